"""Which pictures train, and which choose the best checkpoint. Those of `test` do neither."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np

from edgewright.models.training.pictures import Pictures
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets import sources, thumbnails
from edgewright.verify.datasets.dataset import Dataset, Item
from edgewright.verify.datasets.reading.builder import Builder

# Without a `val` split, one part in this many is held out.
_PARTS = 6


class Usable(NamedTuple):
    """The pictures of a dataset that training may use."""

    dataset: Dataset
    own_val: int
    """How many of them, at the end, are the dataset's own `val` split."""
    notes: list[str]


def usable_pictures(path: Path) -> Usable:
    """Read the training and validation splits. A picture that several splits list stays only in the last."""
    found = sources.Splits(path)
    # What calibrates also trains: train, else trainval, else what lies outside the splits.
    own = {part.split for part in found.parts}
    main, _ = found.choose(None, calibration=True)
    if main.split == "test":
        raise InputError(f"{path}: has only a test split, which is never trained on")
    first = found.read(main, Builder())
    if not first.names:
        raise InputError(f"{path}: has no labels to train on")
    val = found.read(found.choose("val")[0], Builder()) if "val" in own - {main.split} else Dataset(path, [])
    test = found.read(found.choose("test")[0], Builder(boxes=False)).items if "test" in own else []
    notes = list(dict.fromkeys([*first.notes, *val.notes]))
    val_items = _labelled(val.items, excluded=test)
    train_items = _labelled(first.items, excluded=[*test, *val.items])
    if not train_items:
        raise InputError(f"{path}: all of its training pictures are in val or test too")
    left_out = len(val) + len(first) - len(val_items) - len(train_items)
    if left_out:
        notes.append(f"{left_out} pictures were left out, since a later split lists them too")
    return Usable(replace(first, items=train_items + val_items), len(val_items), notes)


def _labelled(items: Sequence[Item], excluded: Sequence[Item]) -> list[Item]:
    keys = {item.key for item in excluded}
    return [item for item in items if item.truth is not None and item.key not in keys]


def divisions(pictures: Pictures, own_val: int, folds: int | None, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each run, the indexes of its training and its validation pictures."""
    dataset = pictures.dataset
    indexes = np.arange(len(pictures.dataset))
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
    labelled = np.array([len(labels.classes) > 0 for labels in pictures.labels])
    for mask in held:
        for kind, part in (("training", ~mask), ("validation", mask)):
            if not labelled[part].any():
                raise InputError(f"{dataset.path}: its {part.sum()} {kind} pictures have no labelled objects")
    return [(indexes[~mask], indexes[mask]) for mask in held]
