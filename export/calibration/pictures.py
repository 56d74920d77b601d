"""Splitting pictures between calibration and the verdict, which must never see the same ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.verify.datasets import thumbnails
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress
from edgewright.verify.verdict import duplicates

MAX_CALIBRATION = 300
_ENOUGH = 64
# At most this many of a large folder are even looked at.
_MAX_SURVEYED = 4000
# When one set has to give both kinds of picture, calibration gets a third of it, up to this.
_MAX_BORROWED = 128
# Multiply-adds. A model of more gets fewer pictures in proportion, so that its conversion takes no longer.
_SMALL_MODEL = 3e9


class Split(NamedTuple):
    """Two sets of pictures, neither of which has a copy in the other."""

    calibration: Dataset
    validation: Dataset
    arrays: dict[str, np.ndarray]
    """For the bundle, so that later verdicts can leave the calibration pictures out too."""
    notes: list[str]


def split_pictures(
    calib: Dataset | None, data: Dataset | None, random: np.random.Generator, progress: Progress
) -> Split:
    """Choose varied pictures of `calib` to calibrate on, and keep those of `data` that are left for the verdict.

    Where only one set is given, or too little of `calib` is its own, calibration borrows from the verdict's pictures.
    """
    pool = calib or data
    assert pool is not None
    if len(pool) > _MAX_SURVEYED:
        pool = pool.subset(random.choice(len(pool), _MAX_SURVEYED, replace=False))
    judged = data or pool
    previews = pool.thumbnails(progress)
    shared = thumbnails.among(previews, judged.thumbnails(progress))
    chosen = _varied(previews, np.flatnonzero(~shared), MAX_CALIBRATION, random)
    if len(chosen) < _ENOUGH and shared.any():
        borrowed = _third_of(pool, shared, random)
        empty_scene = _is_empty_scene(pool.subset(borrowed), judged, progress)
        if chosen or not empty_scene.all():
            borrowed = borrowed[~empty_scene]
        chosen += _varied(previews, borrowed, _MAX_BORROWED - len(chosen), random)
    calibration = pool.subset(chosen)
    arrays = duplicates.calibration_arrays(calibration, progress)
    validation = judged.subset(np.flatnonzero(~duplicates.seen_in(arrays, judged, progress)))
    if not validation:
        raise InputError(f"{pool.path}: too few different pictures to calibrate on some and judge on others")

    notes = []
    if len(validation) < len(judged):
        notes.append(f"the pictures were split: {len(chosen)} calibrate, and {len(validation)} others give the verdict")
    elif shared.any():
        notes.append(f"{shared.sum()} calibration pictures were left out, because the verdict uses them")
    if len(chosen) < _ENOUGH:
        notes.append(f"only {len(chosen)} different calibration pictures; INT8 is safer with {_ENOUGH} or more")
    return Split(calibration, validation, arrays, notes)


def picture_budget(most: int, fewest: int, multiply_adds: float) -> int:
    """How many pictures a step of calibration may run a model on: `most` for a small one, and fewer for a larger."""
    return min(most, max(fewest, round(most * _SMALL_MODEL / max(multiply_adds, 1))))


def swapped_frame_notes(pictures: Dataset) -> list[str]:
    """A note if `--frame` has its sides the other way round, which would leave the real frames unjudged."""
    if not pictures.aspect or pictures.aspect[0] == pictures.aspect[1]:
        return []
    height, width = next(pictures.uncropped()).shape[:2]
    if width * pictures.aspect[0] != height * pictures.aspect[1]:
        return []
    return [f"--frame is WIDTHxHEIGHT, and {pictures.path} is {width}x{height}: only its middle is used"]


def _third_of(pool: Dataset, allowed: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The indexes of a random third of the allowed pictures. A video is divided by whole blocks of time."""
    groups = np.array([item.group for item in pool.items])
    order = random.permutation(np.unique(groups[allowed]))
    return np.flatnonzero(allowed & np.isin(groups, order[: max(1, len(order) // 3)]))


def _is_empty_scene(borrowed: Dataset, judged: Dataset, progress: Progress) -> np.ndarray:
    """Which of the borrowed frames are seen again in the video that stays with the verdict.

    A fixed camera shows its empty scene again and again. To calibrate on it would cost the verdict all those blocks.
    """
    keys = {item.key for item in borrowed.items}
    staying = [item.frame_number is not None and item.key not in keys for item in judged.items]
    known = thumbnails.fingerprints(judged.thumbnails(progress)[staying])
    return thumbnails.fingerprinted(borrowed.thumbnails(progress), known, filmed=True)


def _varied(previews: np.ndarray, allowed: np.ndarray, count: int, random: np.random.Generator) -> list[int]:
    """Draw pictures with odds that grow with their thumbnails' distance from those drawn. Copies are never drawn."""
    previews = previews[allowed]
    distance = np.full(len(allowed), 255.0)
    chosen: list[int] = []
    while len(chosen) < count and distance.any():
        index = random.choice(len(allowed), p=distance / distance.sum())
        chosen.append(int(allowed[index]))
        distance = np.minimum(distance, np.abs(previews.astype(np.int16) - previews[index]).mean(1))
        distance[thumbnails.alike(previews[index], previews)] = 0
    return chosen
