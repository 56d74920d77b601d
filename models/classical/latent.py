"""Latent SVM training. Each round places the positives anew, mines negatives, and refits every template."""

from __future__ import annotations

import heapq
import itertools
from typing import Iterator, NamedTuple, Sequence

import cv2
import numpy as np

from edgewright.models.classical import initialisation
from edgewright.models.classical.svm import Negatives, Svm
from edgewright.models.training.training_data import TrainingData
from edgewright.runtime.hosts.classical.deformable import Scan, Template
from edgewright.runtime.hosts.classical.dpm import scans
from edgewright.runtime.hosts.classical.fhog import CELL
from edgewright.verify.metrics.coco import iou
from edgewright.verify.metrics.truth import Truth

ROUNDS = 8
_ROOT_ROUNDS = 3
# With no budget given, a run makes a pass in each round, or sees about this many pictures if that is less.
_PICTURES = 4000
# Parts spoil a model unless they see as many pictures as its roots did in two passes, or as this.
_ENOUGH = 600
_COST = 0.003
_LEAST_QUADRATIC = 0.02
# A positive overlaps its object by this IoU, or failing that as well as it can, down to `_USABLE`.
_POSITIVE = 0.7
_USABLE = 0.5
# A negative overlaps every object by less than this.
_NEGATIVE = 0.35
# Positives are kept from this many passes, in each of which a picture is stretched by up to `_JITTER`.
_VIEWS = 4
_JITTER = 0.08
# A negative is hard above this margin, and a pass takes about `_MINED` of them.
_HARD = -1.05
_MINED = 2000
_MEGABYTES = 192
_ALL_MEGABYTES = 768


class Goal(NamedTuple):
    """What one model finds."""

    label: int
    surround: float = 1.0


class Component:
    """A template and its examples. Positives are held by picture, view and object."""

    def __init__(self, template: Template, objects: int, megabytes: float, learnt: Template | None = None) -> None:
        """`template` finds the examples. `learnt` is the last that was fitted, and only its margins mean anything."""
        self.template = template
        self.learnt = learnt
        self.objects = objects
        weights = template.vector
        lower = np.full(len(weights), -np.inf)
        lower[len(weights) - template.costs.size :: 2] = _LEAST_QUADRATIC
        # A few objects must weigh more, or none of them reaches the threshold.
        self.svm = Svm(len(weights), max(_COST, 0.2 / objects), lower=lower if len(template.parts) else None)
        self.svm.weights = weights
        self.svm.bias = template.bias
        self.negatives = Negatives(self.svm, megabytes)
        self.positives: dict[tuple[int, ...], np.ndarray] = {}

    def refit(self) -> float:
        """Fit the SVM to the examples, and return its objective. It is 0 without positives or negatives."""
        if not self.positives or not len(self.negatives):
            return 0.0
        loss = self.svm.fit(np.stack(list(self.positives.values())), self.negatives.rows)
        self.template = self.learnt = self.template.with_vector(self.svm.weights, self.svm.bias)
        self.negatives.prune()
        return loss


class Training:
    """Trains one mixture of templates for each goal."""

    def __init__(
        self, data: TrainingData, pictures: np.ndarray, goals: Sequence[Goal], components: int, parts: int
    ) -> None:
        """`pictures` are the numbers of those to learn from. `components` is the most that a model gets."""
        self._data = data
        self._pictures = pictures
        self._goals = goals
        self._parts = parts
        self._megabytes = min(_MEGABYTES, _ALL_MEGABYTES / len(goals) / components)
        boxes: list[list[tuple[int, int, np.ndarray]]] = [[] for _ in goals]
        for picture in data.random.permutation(pictures).tolist():
            frame, truth = data[picture]
            for found, goal in zip(boxes, goals):
                found += [(picture, number, box) for number, box in _objects(frame, truth, goal.label).items()]
        self._models = [self._started(found, goal, components) for found, goal in zip(boxes, goals)]

    @property
    def models(self) -> list[list[Template]]:
        """For each goal, the templates that have been fitted so far."""
        return [[component.learnt for component in model if component.learnt] for model in self._models]

    def rounds(self) -> Iterator[float]:
        """The SVMs' objectives, summed, after each equal share of the budget.

        Roots that are still to get parts are not yielded: a few easy validation pictures might choose them.
        """
        data = self._data
        count = len(self._pictures)
        order = itertools.cycle(data.random.permutation(self._pictures).tolist())
        usual = min(ROUNDS, _PICTURES / count)
        mined = max(8, min(64, _MINED // count))
        seen = 0
        parts = self._parts
        # These are shares of the budget: what is spent, what the last validation took, and when the next is due.
        done = pause = due = 0.0
        while done < 1:
            if parts and done >= _ROOT_ROUNDS / ROUNDS:
                if seen >= min(2 * count, _ENOUGH):
                    self._models = [[self._with_parts(root) for root in model] for model in self._models]
                else:
                    data.log("the budget is too short to learn parts, so only roots are trained")
                parts = 0
            first = not seen
            mark = (int(done * ROUNDS) + 1) / ROUNDS
            while done < mark:
                self._visit(next(order), seen // count % _VIEWS, mined, not first)
                seen += 1
                data.epoch = seen / count
                done = data.done(usual) + pause
            loss = sum(component.refit() for model in self._models for component in model)
            if done < 1 and (parts or done < due):
                data.log(f"epoch {data.epoch:.1f}: loss {loss:.3f}")
                continue
            before = data.done(usual)
            yield loss
            pause = data.done(usual) - before
            due = done + 4 * pause

    def _with_parts(self, root: Component) -> Component:
        return Component(
            initialisation.with_parts(root.template, self._parts), root.objects, self._megabytes, root.learnt
        )

    def _started(self, boxes: list[tuple[int, int, np.ndarray]], goal: Goal, most: int) -> list[Component]:
        """Roots that are the mean of their stretched positives."""
        if not boxes:
            return []
        sizes = np.array([box[2:] - box[:2] for _, _, box in boxes])[:, ::-1]
        groups = initialisation.grouped(sizes, most)
        model = []
        for group in range(groups.max() + 1):
            members = np.flatnonzero(groups == group)
            template = initialisation.blank(sizes[members], goal.surround)
            some = [boxes[i] for i in members[:500]]
            roots = [initialisation.warped(self._data[picture][0], box, template) for picture, _, box in some]
            rows = initialisation.facing_alike(np.stack(roots))
            mean = rows.mean(0).reshape(template.root.shape)
            template = template.with_vector((mean - mean.mean((1, 2), keepdims=True)).ravel(), 0.0)
            model.append(Component(template, len(members), self._megabytes))
            model[-1].positives = {(picture, 1, number): row for (picture, number, _), row in zip(some, rows)}
        least = min(component.template.root[0].size for component in model) * CELL**2
        small = int((sizes.prod(1) < _USABLE * least).sum())
        if goal.surround == 1 and small:
            name = self._data.spec.names[goal.label]
            self._data.log(f"{name}: {small} of {len(sizes)} objects are too small to be found at this --size")
        return model

    def _visit(self, picture: int, visit: int, mined: int, latent: bool) -> None:
        frame, truth = _jittered(*self._data[picture], self._data.random)
        found = list(scans(frame, [[component.template for component in model] for model in self._models]))
        for index, (goal, model) in enumerate(zip(self._goals, self._models)):
            own = [scan for number, scan in found if number == index]
            labelled = truth.select(truth.labels == goal.label)
            for component in model:
                _mine(component, [scan for scan in own if scan.template is component.template], labelled, mined)
            if latent:
                _place(model, own, _objects(frame, truth, goal.label), (picture, visit))


def _jittered(frame: np.ndarray, truth: Truth, random: np.random.Generator) -> tuple[np.ndarray, Truth]:
    """Stretched a little, so that the cells fall elsewhere on each object. Parts overfit a single view."""
    size = (np.exp(random.uniform(-_JITTER, _JITTER, 2)) * frame.shape[1::-1]).round().astype(int)
    return cv2.resize(frame, size.tolist()), truth.moved(size / frame.shape[1::-1])


def _objects(frame: np.ndarray, truth: Truth, label: int) -> dict[int, np.ndarray]:
    boxes = truth.xyxy.clip(0, frame.shape[1::-1] * 2)
    wanted = (truth.labels == label) & ~truth.crowd & (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)
    return {number: boxes[number] for number in np.flatnonzero(wanted).tolist()}


def _mine(component: Component, levels: list[Scan], truth: Truth, count: int) -> None:
    hard = []
    for level, scan in enumerate(levels):
        places = scan.peaks(_HARD)
        places = places[(iou(scan.boxes(places), truth.xyxy, truth.crowd) < _NEGATIVE).all(1)]
        hard += [(margin, level, place) for margin, place in zip(scan.margins.flat[places].tolist(), places.tolist())]
    for _, level, place in heapq.nlargest(count, hard):
        # By content, since a place is another example once its parts lie elsewhere.
        row = levels[level].features(place)
        component.negatives.add(row[None], [hash(row.tobytes())])


def _place(model: list[Component], levels: list[Scan], objects: dict[int, np.ndarray], view: tuple[int, int]) -> None:
    """Give each object to the component, level and place that score best on it."""
    if not objects or not levels:
        return
    boxes = np.stack(list(objects.values()))
    best = []
    for scan in levels:
        overlaps = iou(scan.boxes(np.arange(scan.margins.size)), boxes)
        merits = np.where(overlaps < _USABLE, -np.inf, 1e3 * overlaps.clip(0, _POSITIVE) + scan.margins.reshape(-1, 1))
        best.append((merits.max(0), merits.argmax(0)))
    merits, places = map(np.array, zip(*best))
    for column, (number, level) in enumerate(zip(objects, merits.argmax(0))):
        if merits[level, column] == -np.inf:
            continue
        for component in model:
            component.positives.pop((*view, number), None)
            if component.template is levels[level].template and len(component.positives) < component.negatives.room:
                component.positives[(*view, number)] = levels[level].features(places[level, column])
