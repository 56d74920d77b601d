"""Faults of an engine that can be put straight into its detections, each at several strengths."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from edgewright.runtime import Detections


def _sides(found: Detections) -> np.ndarray:
    return np.tile(found.xyxy[:, 2:] - found.xyxy[:, :2], 2)


def shifted(found: Detections, pixels: float, _: Generator) -> Detections:
    return replace(found, xyxy=found.xyxy + pixels)


def resized(found: Detections, share: float, _: Generator) -> Detections:
    return replace(found, xyxy=found.xyxy + _sides(found) * share * (-0.5, -0.5, 0.5, 0.5))


def jittered(found: Detections, share: float, random: Generator) -> Detections:
    return replace(found, xyxy=found.xyxy + _sides(found) * random.normal(0, share, found.xyxy.shape))


def doubtful_jittered(found: Detections, share: float, random: Generator) -> Detections:
    """Only the boxes with a score under 0.5."""
    moved = jittered(found, share, random).xyxy
    return replace(found, xyxy=np.where(found.scores[:, None] < 0.5, moved, found.xyxy))


def displaced(found: Detections, share: float, random: Generator) -> Detections:
    """Some boxes move sideways by a fifth of their width."""
    moved = random.random((len(found), 1)) < share
    return replace(found, xyxy=found.xyxy + np.where(moved, _sides(found) * (0.2, 0, 0.2, 0), 0))


def on_a_grid(found: Detections, pixels: float, _: Generator) -> Detections:
    """As when decoded boxes are rounded to INT8."""
    return replace(found, xyxy=(found.xyxy / pixels).round() * pixels)


def noisy_scores(found: Detections, logits: float, random: Generator) -> Detections:
    odds = found.scores / (1.000001 - found.scores) * np.exp(random.normal(0, logits, len(found)))
    return Detections.join([replace(found, scores=odds / (1 + odds))])


def thinned(found: Detections, share: float, random: Generator) -> Detections:
    return found[random.random(len(found)) >= share]


def misnamed(found: Detections, share: float, random: Generator) -> Detections:
    """Some boxes take the class of another box in their picture."""
    return replace(found, labels=np.where(random.random(len(found)) < share, found.labels[::-1], found.labels))


def invented(found: Detections, share: float, random: Generator) -> Detections:
    """Some boxes are there again, a width further to the right."""
    copies = found[random.random(len(found)) < share]
    return Detections.join([found, replace(copies, xyxy=copies.xyxy + _sides(copies) * (1, 0, 1, 0))])


def floored(found: Detections, score: float, _: Generator) -> Detections:
    return found[found.scores >= score]


FAULTS: dict[Callable[[Detections, float, Generator], Detections], tuple[float, ...]] = {
    shifted: (1, 2, 3.5),
    resized: (-0.03, -0.05, -0.08, 0.03, 0.05, 0.08),
    jittered: (0.012, 0.02, 0.035),
    doubtful_jittered: (0.03, 0.06),
    displaced: (0.03, 0.06, 0.12),
    on_a_grid: (3, 6, 11),
    noisy_scores: (0.3, 0.5, 0.9),
    thinned: (0.02, 0.04, 0.08),
    misnamed: (0.03, 0.06, 0.12),
    invented: (0.04, 0.08, 0.16),
    floored: (0.08, 0.2),
}


def spoiled(sound: Sequence[Detections]) -> Iterator[tuple[str, list[Detections]]]:
    """The name of each fault and strength, and what an engine with it finds."""
    random = np.random.default_rng(0)
    for fault, strengths in FAULTS.items():
        for strength in strengths:
            yield f"{fault.__name__}, {strength}", [fault(found, strength, random) for found in sound]
