"""Which pictures train, and which choose the best checkpoint. Those of `test` do neither."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgewright.models.training.pictures import Pictures
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets import sources, thumbnails
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.datasets.reading.builder import Builder

# Without a `val` split, one part in this many is held out.
_PARTS = 6


def usable(path: Path, notes: list[str]) -> tuple[Dataset, int]:
    """The pictures that may be used, and how many of them, at the end, are the dataset's own `val`."""
    found = sources.Splits(path)
    # What calibrates also trains: train, else trainval, else what lies outside the splits.
    own, (main, _) = {part.split for part in found.parts}, found.choose(None, calibration=True)
    if main.split == "test":
        raise InputError(f"{path}: has only a test split, which is never trained on")
    first = found.read(main, Builder())
    if not first.names:
        raise InputError(f"{path}: has no labels to train on")
    val = found.read(found.choose("val")[0], Builder()) if "val" in own - {main.split} else Dataset(path, [])
    test = found.read(found.choose("test")[0], Builder(boxes=False)).items if "test" in own else []
    notes += dict.fromkeys([*first.notes, *val.notes])
    taken, kept = {item.key for item in test}, []
    for part in (val, first):
        kept.append([item for item in part.items if item.truth is not None and item.key not in taken])
        taken.update(item.key for item in part.items)
    if not kept[1]:
        raise InputError(f"{path}: all of its training pictures are in val or test too")
    left_out = len(val) + len(first) - sum(map(len, kept))
    if left_out:
        notes.append(f"{left_out} pictures were left out, since a later split lists them too")
    return replace(first, items=kept[1] + kept[0]), len(kept[0])


def divisions(
    pictures: Pictures, own_val: int, folds: int | None, seed: int, notes: list[str]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each run, the indexes of its training and its validation pictures."""
    dataset, indexes = pictures.dataset, np.arange(len(pictures.dataset))
    if own_val and not folds:
        held = [indexes >= len(dataset) - own_val]
    else:
        # Copies of a picture, and frames close in time, fall on one side.
        groups = np.array([item.group for item in dataset.items])
        groups[len(dataset) - own_val :] += groups.max() + 1
        groups = groups[thumbnails.originals(pictures.thumbnails)]
        order = np.random.default_rng(seed).permutation(np.unique(groups))
        if len(order) < (folds or 2):
            raise InputError(f"{dataset.path}: has {len(order)} different pictures, too few to hold some out")
        held = [np.isin(groups, order[fold :: folds or _PARTS]) for fold in range(folds or 1)]
        if not folds:
            notes.append(f"there is no val split, so the seed held out {held[0].sum()} pictures")
    labelled = np.array([len(labels.classes) > 0 for labels in pictures.labels])
    for mask in held:
        for kind, part in (("training", ~mask), ("validation", mask)):
            if not labelled[part].any():
                raise InputError(f"{dataset.path}: its {part.sum()} {kind} pictures have no labelled objects")
    return [(indexes[~mask], indexes[mask]) for mask in held]
