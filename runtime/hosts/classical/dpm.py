"""Deformable part models (Felzenszwalb et al., 2010): a mixture of templates for each class, on one pyramid."""

from __future__ import annotations

from typing import Iterator, Mapping, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.hosts.base import Program, Stage, within
from edgewright.runtime.hosts.classical.deformable import PART, Scan, Template
from edgewright.runtime.hosts.classical.fhog import FEATURES, pyramid
from edgewright.runtime.hosts.margins import as_margin, as_scores
from edgewright.runtime.spec import Spec

MAX_CLASSES, MAX_COMPONENTS, MAX_PARTS = 20, 6, 16
SIDES = PART // 2, 16
"""The least and the most cells along a root."""
# NMS compares every pair of these.
_CANDIDATES = 2000


def layout(models: int, components: int, parts: int) -> dict[str, tuple[int, ...]]:
    """The tables' shapes. A root fills the corner of its table that `sides` gives, and an unused one has sides of 0.

    An unused part has anchors of -1.
    """
    each = {"roots": (FEATURES, SIDES[1], SIDES[1]), "sides": (2,), "biases": ()}
    each.update(parts=(parts, FEATURES, PART, PART), anchors=(parts, 2), costs=(parts, 2, 2))
    return {name: (models, components, *shape) for name, shape in each.items()}


def check(tables: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise a ValueError unless each table has its shape, and values of a sane size."""
    for name, shape in shapes.items():
        if tables[name].shape != shape or not (np.abs(tables[name]) < 1e6).all():
            raise ValueError(f"{name} must be {list(shape)}, with every value below a million")


def mixtures(tables: Mapping[str, np.ndarray], surrounds: Sequence[float]) -> list[list[Template]]:
    """The templates of each model."""
    _, components, parts, _ = tables["anchors"].shape
    if len(surrounds) > MAX_CLASSES or components > MAX_COMPONENTS or parts > MAX_PARTS:
        raise ValueError(f"the limits are {MAX_CLASSES} classes, {MAX_COMPONENTS} components and {MAX_PARTS} parts")
    check(tables, layout(len(surrounds), components, parts))
    found: list[list[Template]] = [[] for _ in surrounds]
    for model, component in np.argwhere(tables["sides"].any(2)):
        sides, anchors = (tables[name][model, component].astype(int) for name in ("sides", "anchors"))
        used = anchors.min(1) >= 0
        if sides.min() < SIDES[0] or sides.max() > SIDES[1] or (anchors > 2 * sides - PART).any():
            raise ValueError(f"a root must have sides of {SIDES[0]} to {SIDES[1]} cells, and hold its parts")
        root, filters, costs = (tables[key][model, component].astype(np.float32) for key in ("roots", "parts", "costs"))
        root = root[:, : sides[0], : sides[1]]
        bias = float(tables["biases"][model, component])
        found[model].append(Template(root, filters[used], anchors[used], costs[used], bias, surrounds[model]))
    return found


def scans(frame: np.ndarray, models: Sequence[Sequence[Template]]) -> Iterator[tuple[int, Scan]]:
    """Each template on each level that its box nearly fits, with its model's number."""
    needs = [
        (model, template, 0.8 * np.array(template.root.shape[1:]) / template.surround)
        for model, templates in enumerate(models)
        for template in templates
    ]
    for level in pyramid(frame, min((cells.min() for _, _, cells in needs), default=np.inf)):
        for model, template, cells in needs:
            if (cells <= level.coarse.shape[1:]).all():
                yield model, template.scan(level)


def candidates(model: int, scan: Scan, places: np.ndarray) -> Detections:
    """The best of these places, with margins for scores."""
    places = places[np.argsort(-scan.margins.flat[places], kind="stable")[:_CANDIDATES]]
    return Detections(scan.boxes(places), scan.margins.flat[places], np.full(len(places), model, np.int64))


def best(parts: Sequence[Detections]) -> Detections:
    """Join the parts, and keep as many of the best boxes as NMS can afford to compare."""
    return Detections.join(parts)[:_CANDIDATES]


class Dpm(Program):
    """Scans each class's templates over a HOG pyramid."""

    def __init__(self, spec: Spec, stages: Mapping[str, Stage], tables: Mapping[str, np.ndarray]) -> None:
        super().__init__(spec, stages, tables)
        self._models = mixtures(tables, [1.0] * len(spec.names))

    def find(self, frame: np.ndarray, score: float) -> Detections:
        frame, back = within(frame, self.spec.input)
        least = as_margin(score)
        found = best([candidates(model, scan, scan.peaks(least)) for model, scan in scans(frame, self._models)])
        return Detections(found.xyxy * np.tile(back, 2), as_scores(found.scores), found.labels)


PROGRAM = Dpm
