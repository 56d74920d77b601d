"""Learning a HOG template for each class: its window from the labels, and its SVM from hard negatives."""

from __future__ import annotations

import itertools
from typing import Iterator

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

from edgewright.models.classical.svm import Negatives, Svm
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.device import cores
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.classical.gradients import CELL, Level, Shape, blocks, levels, margins
from edgewright.runtime.hosts.classical.hog import FINEST, PYRAMID, STEP
from edgewright.runtime.inference.nms import areas, intersections
from edgewright.runtime.inference.pipeline import overlapped
from edgewright.verify.metrics.truth import Truth

_COST = 0.01
# By default, passes go on until `_SEARCHED` pictures have been searched, or `_MOST_EPOCHS` have been made.
_SEARCHED = 100
_MOST_EPOCHS = 4
# The least and the most pixels of an object's side in its window, taken as the square root of its area.
_SIDES = (32, 64)
# A window's longer side is at most this many times its shorter.
_ASPECT = 4
# A window is a negative if it overlaps each object less than this.
_APART = 0.4
# This many negatives are taken from a picture at a time.
_EACH_PICTURE = 40
# The positives of one class, and of all, may take this much memory. The negatives get as much again.
_MEGABYTES = 96
_ALL_MEGABYTES = 768
# A class of few objects gets this many positives, by shifting them as the grid of windows would.
_LEAST_POSITIVES = 1000
_MOST_COPIES = 16


class Template:
    """One class's window, its SVM, and the examples that it is fitted to."""

    def __init__(self, label: int, shape: Shape, megabytes: float) -> None:
        self.label = label
        self.shape = shape
        self.svm = Svm(shape.length, _COST)
        self.negatives = Negatives(self.svm, megabytes)
        self.positives = np.zeros((0, shape.length), np.float32)
        self.loss = 0.0
        self.unseen = 0

    def mine(
        self, number: int, pyramid: list[tuple[Level, np.ndarray]], truth: Truth, random: np.random.Generator
    ) -> None:
        """Keep a picture's worst mistakes."""
        shape = self.shape
        found = [np.zeros((0, 8))]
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
        """Refit the SVM, if there are negatives that it has not seen."""
        if self.unseen:
            self.loss = self.svm.fit(self.positives, self.negatives.rows)
            self.unseen = 0
            self.negatives.prune()


def mined(data: TrainingData) -> Iterator[list[Template]]:
    """The templates after each pass over the pictures."""
    templates = _started(data)
    random = data.random
    shapes = [template.shape for template in templates]
    usual = min(-(-_SEARCHED // len(data)), _MOST_EPOCHS)

    def prepared(number: int) -> tuple[int, list[tuple[Level, np.ndarray]], Truth]:
        frame, truth = data[number]
        return number, [(level, level.blocks(frame)) for level in levels(frame, shapes, *PYRAMID)], truth

    for epoch in itertools.count():
        before = [template.loss for template in templates]
        pictures = overlapped(prepared, random.permutation(len(data)).tolist(), min(cores(), 4))
        for count, (number, pyramid, truth) in enumerate(pictures, 1):
            for template in templates:
                # In Open Images, a class that was not checked in a picture may well be there.
                if truth.verified is None or template.label in truth.verified:
                    template.mine(number, pyramid, truth, random)
                if template.unseen >= max(_EACH_PICTURE, len(template.negatives) / 3):
                    template.fit()
            data.epoch = epoch + count / len(data)
            if data.done(usual) >= 1:
                break
        for template in templates:
            template.fit()
        # One that has met no negative would accept every window.
        yield [template for template in templates if template.loss]
        if data.done(usual) >= 1:
            return
        if np.allclose([template.loss for template in templates], before, rtol=2e-3):
            data.log("no hard negatives are left, so more passes would change nothing")
            return


def _started(data: TrainingData) -> list[Template]:
    """A template for each class, with its window and its positives."""
    truths = [truth.select(~truth.crowd) for truth in map(data.truth, range(len(data)))]
    numbers = np.repeat(np.arange(len(truths)), [len(truth.labels) for truth in truths])
    xyxy = np.concatenate([t.xyxy for t in truths])
    labels = np.concatenate([t.labels for t in truths])
    sides = xyxy[:, 2:] - xyxy[:, :2]
    names = data.spec.names
    # Even enlarged, a smaller object is a blur in its window.
    visible = (sides > 0).all(1) & (sides.prod(1) >= (_SIDES[0] * FINEST * 0.75) ** 2)
    if not visible.any():
        raise InputError("all the objects are too small for HOG's windows at this size; give a larger --size")
    if not visible.all():
        data.log(f"{(~visible).sum()} of {len(visible)} objects are too small for HOG at this --size")
    megabytes = min(_MEGABYTES, _ALL_MEGABYTES / len(np.unique(labels[visible])))
    templates = []
    wanted: dict[int, list[tuple[Template, int, np.ndarray]]] = {}
    for label in np.unique(labels[visible]).tolist():
        own = data.random.permutation(np.flatnonzero(visible & (labels == label)))
        template = Template(label, _shape(sides[own]), megabytes)
        count = min(max(2 * len(own), min(_LEAST_POSITIVES, _MOST_COPIES * len(own))), template.negatives.room)
        template.positives = np.empty((count, template.shape.length), np.float32)
        for row in range(count):
            box = own[row // 2 % len(own)]
            jitter = data.random.uniform(-0.5, 0.5, 3)
            if row < 2 * len(own):
                # Each object first appears as it is, and mirrored.
                jitter = np.zeros(3)
            warp = _warp(xyxy[box], template.shape, row % 2 == 1, jitter)
            wanted.setdefault(numbers[box], []).append((template, row, warp))
        templates.append(template)
        data.log(f"{names[label]}: {len(own)} objects, in a window of {'x'.join(map(str, template.shape.window))}")
    for number, crops in wanted.items():
        frame = data[number][0]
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


def _warp(box: np.ndarray, shape: Shape, mirrored: bool, jitter: np.ndarray) -> np.ndarray:
    """From the frame to the box's window and a cell around it. `jitter` is in cells across and down, and in levels."""
    zoom = np.sqrt(shape.width * shape.height / areas(box)) * STEP ** jitter[2]
    factors = zoom * np.array((-1 if mirrored else 1, 1))
    # OpenCV counts from the centres of pixels.
    shift = shape.window / 2 + CELL * (1 + jitter[:2]) - 0.5 - factors * ((box[:2] + box[2:]) / 2 - 0.5)
    return np.column_stack((np.diag(factors), shift))
