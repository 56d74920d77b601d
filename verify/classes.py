"""Matching a dataset's classes to a model's by name, so that ids, order and letter case cannot skew a score."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Sequence

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.verify.dataset import Dataset
from edgewright.verify.metrics import Truth


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def placeholders(count: int) -> tuple[str, ...]:
    return tuple(f"class{index}" for index in range(count))


def labelled_names(dataset: Dataset) -> list[str]:
    """The classes that have at least one box."""
    used = {int(label) for item in dataset.items if item.truth is not None for label in item.truth.labels}
    return [dataset.names[label] for label in sorted(used)]


def relabel(dataset: Dataset, model_names: Sequence[str], kept: Sequence[str]) -> Dataset:
    """The dataset with labels that index `kept`, which are all of the model's classes or those of `--classes`."""
    if not dataset.names:
        return dataset
    if tuple(model_names) == placeholders(len(dataset.names)):
        dataset = replace(dataset, names=tuple(model_names))
    index = {plain(name): label for label, name in enumerate(kept)}
    used = labelled_names(dataset)
    unknown = [name for name in used if plain(name) not in index]
    if unknown and (len(kept) == len(model_names) or unknown == used):
        raise InputError(
            f"{dataset.path}: labels such as {', '.join(unknown[:4])} are not among the model's {len(kept)} classes "
            f"({', '.join(kept[:4])}{', ...' * (len(kept) > 4)}); name the model's classes with --names, "
            "or pick shared ones with --classes"
        )
    new = np.array([index.get(plain(name), -1) for name in dataset.names], np.int64)

    def convert(truth: Truth) -> Truth:
        labels = new[truth.labels]
        return Truth(truth.xyxy[labels >= 0], labels[labels >= 0], truth.crowd[labels >= 0])

    items = [item._replace(truth=convert(item.truth)) for item in dataset.items if item.truth is not None]
    if all(item.truth is None or item.truth.crowd.all() for item in items):
        raise InputError(
            f"{dataset.path}: has no labelled objects; give the folder of pictures to judge without labels"
        )
    return replace(dataset, items=items, names=tuple(kept), category_ids=())
