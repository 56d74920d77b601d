"""Learning a HOG template for each class: its window from the labels, and its SVM from hard negatives."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Iterator

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

from edgewright.models.classical.svm import Negatives, Svm
from edgewright.runtime.device import cores
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.classical.gradients import CELL, Level, Shape, blocks, levels, margins
from edgewright.runtime.hosts.classical.hog import FINEST, PYRAMID, STEP
from edgewright.runtime.inference.nms import areas, intersections
from edgewright.runtime.inference.pipeline import overlapped
from edgewright.verify.metrics.truth import Truth

if TYPE_CHECKING:
    from edgewright.models.training.training_data import TrainingData

_COST = 0.01
# By default, passes go on until so many pictures have been searched, but no more than so many are made.
_SEARCHED, _MOST_EPOCHS = 100, 4
# The square root of an object's area in its window, in pixels; and how much longer than wide it may be.
_SIDES, _ASPECT = (32, 64), 4
# A window is a negative if it overlaps each object less than this. So many are taken from a picture at a time.
_APART, _EACH_PICTURE = 0.4, 40
# For the positives of one class and of all; and as much again for the negatives.
_MEGABYTES = 96, 768
# A class of few objects gets this many positives, by shifting them as the grid of windows would.
_LEAST_POSITIVES, _MOST_COPIES = 1000, 16


class Template:
    def __init__(self, label: int, shape: Shape, megabytes: float) -> None:
        self.label, self.shape, self.svm = label, shape, Svm(shape.length, _COST)
        self.negatives = Negatives(self.svm, megabytes)
        self.positives = np.zeros((0, shape.length), np.float32)
        self.loss, self.unseen = 0.0, 0

    def mine(
        self, number: int, pyramid: list[tuple[Level, np.ndarray]], truth: Truth, random: np.random.Generator
    ) -> None:
        """Keep a picture's worst mistakes."""
        shape, found = self.shape, [np.zeros((0, 8))]
        for index, (level, grid) in enumerate(pyramid):
            if level.scale >= shape.finest:
                values = margins(grid, shape, self.svm.weights, self.svm.bias)
                x, y = np.nonzero(values > -1)
                found.append(np.column_stack((level.boxes(shape, x, y), values[x, y], np.full(len(x), index), x, y)))
        # Shuffled, since before the first fit all margins are equal.
        rows = random.permutation(np.concatenate(found))
        own = truth.select(truth.labels == self.label)
        overlaps = box_iou(torch.from_numpy(rows[:, :4]), torch.from_numpy(own.xyxy.astype(np.float64))).numpy()
        wrong = overlaps.max(1, initial=0) < _APART
        for crowd in own.xyxy[own.crowd]:
            wrong &= intersections(crowd, rows[:, :4]) < areas(rows[:, :4]) / 2
        places = rows[wrong][np.argsort(-rows[wrong, 4], kind="stable")[:_EACH_PICTURE], 5:].astype(int).tolist()
        windows = [pyramid[i][1][x : x + shape.columns, y : y + shape.rows].ravel() for i, x, y in places]
        self.unseen += self.negatives.add(np.array(windows), [(number, *place) for place in places])

    def fit(self) -> None:
        if self.unseen:
            self.loss, self.unseen = self.svm.fit(self.positives, self.negatives.rows), 0
            self.negatives.prune()


def mined(lessons: TrainingData) -> Iterator[list[Template]]:
    """The templates after each pass over the pictures."""
    templates, random = _started(lessons), lessons.random
    shapes, usual = [template.shape for template in templates], min(-(-_SEARCHED // len(lessons)), _MOST_EPOCHS)

    def prepared(number: int) -> tuple[int, list[tuple[Level, np.ndarray]], Truth]:
        frame, truth = lessons[number]
        return number, [(level, level.blocks(frame)) for level in levels(frame, shapes, *PYRAMID)], truth

    for epoch in itertools.count():
        before = [template.loss for template in templates]
        pictures = overlapped(prepared, random.permutation(len(lessons)).tolist(), min(cores(), 4))
        for count, (number, pyramid, truth) in enumerate(pictures, 1):
            for template in templates:
                # In Open Images, a class that was not checked in a picture may well be there.
                if truth.verified is None or template.label in truth.verified:
                    template.mine(number, pyramid, truth, random)
                if template.unseen >= max(_EACH_PICTURE, len(template.negatives) / 3):
                    template.fit()
            lessons.epoch = epoch + count / len(lessons)
            if lessons.done(usual) >= 1:
                break
        for template in templates:
            template.fit()
        # One that has met no negative would accept every window.
        yield [template for template in templates if template.loss]
        if lessons.done(usual) >= 1:
            return
        if np.allclose([template.loss for template in templates], before, rtol=2e-3):
            return lessons.log("no hard negatives are left, so more passes would change nothing")


def _started(lessons: TrainingData) -> list[Template]:
    """With their windows and their positives."""
    truths = [truth.select(~truth.crowd) for truth in map(lessons.truth, range(len(lessons)))]
    numbers = np.repeat(np.arange(len(truths)), [len(truth.labels) for truth in truths])
    xyxy, labels = np.concatenate([t.xyxy for t in truths]), np.concatenate([t.labels for t in truths])
    sides, names = xyxy[:, 2:] - xyxy[:, :2], lessons.spec.names
    # Even enlarged, a smaller object is a blur in its window.
    visible = (sides > 0).all(1) & (sides.prod(1) >= (_SIDES[0] * FINEST * 0.75) ** 2)
    if not visible.any():
        raise InputError("all the objects are too small for HOG's windows at this size; give a larger --size")
    if not visible.all():
        lessons.log(f"{(~visible).sum()} of {len(visible)} objects are too small for HOG at this --size")
    megabytes = min(_MEGABYTES[0], _MEGABYTES[1] / len(np.unique(labels[visible])))
    templates, wanted = [], dict[int, list[tuple[Template, int, np.ndarray]]]()
    for label in np.unique(labels[visible]).tolist():
        own = lessons.random.permutation(np.flatnonzero(visible & (labels == label)))
        template = Template(label, _shape(sides[own]), megabytes)
        count = min(max(2 * len(own), min(_LEAST_POSITIVES, _MOST_COPIES * len(own))), template.negatives.room)
        template.positives = np.empty((count, template.shape.length), np.float32)
        for row in range(count):
            box = own[row // 2 % len(own)]
            shaken = row >= 2 * len(own)
            warp = _warp(xyxy[box], template.shape, row % 2 == 1, lessons.random.uniform(-0.5, 0.5, 3) * shaken)
            wanted.setdefault(numbers[box], []).append((template, row, warp))
        templates.append(template)
        lessons.log(f"{names[label]}: {len(own)} objects, in a window of {'x'.join(map(str, template.shape.window))}")
    for number, crops in wanted.items():
        frame = lessons[number][0]
        for template, row, warp in crops:
            size = tuple((template.shape.window + 2 * CELL).tolist())
            crop = cv2.warpAffine(frame, warp, size, borderMode=cv2.BORDER_REPLICATE)
            template.positives[row] = blocks(crop)[1:-1, 1:-1].ravel()
    return templates


def _shape(sides: np.ndarray) -> Shape:
    """The usual aspect, as large as most of the objects are, with a cell of their surroundings on each side."""
    aspect = np.clip(np.median(sides[:, 0] / sides[:, 1]), 1 / _ASPECT, _ASPECT)
    least, small = np.quantile(np.sqrt(sides.prod(1)), (0.05, 0.2))
    side = np.clip(small, *_SIDES)
    width, height = side * aspect**0.5, side / aspect**0.5
    return Shape(round(height / CELL) + 1, round(width / CELL) + 1, width, height, max(FINEST, least / side / 1.3))


def _warp(box: np.ndarray, shape: Shape, mirrored: bool, shake: np.ndarray) -> np.ndarray:
    """From the frame to the box's window and a cell around it. `shake` is in cells across and down, and in levels."""
    zoom = np.sqrt(shape.width * shape.height / areas(box)) * STEP ** shake[2]
    factors = zoom * np.array((-1 if mirrored else 1, 1))
    # OpenCV counts from the centres of pixels.
    shift = shape.window / 2 + CELL * (1 + shake[:2]) - 0.5 - factors * ((box[:2] + box[2:]) / 2 - 0.5)
    return np.column_stack((np.diag(factors), shift))
