"""Matching a dataset's classes to a model's by name, so that ids, order and letter case cannot skew a score."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import replace
from functools import partial
from typing import Sequence

import numpy as np

from edgewright.runtime.detections import COCO_IDS
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.dataset import Dataset, Item, items_of

UNNAMED = "object"
"""The class of boxes that are given none."""
SPARE = "unused0"
"""A first class that is the background by convention only, so that a model may have learnt it or not."""
# VOC's names, which Darknet's COCO list also uses, and COCO's.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
COCO_NAMES = tuple(
    name.replace("_", " ")
    for name in """person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant stop_sign
    parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe backpack umbrella handbag tie suitcase
    frisbee skis snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle
    wine_glass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair
    couch potted_plant bed dining_table toilet tv laptop mouse remote keyboard cell_phone microwave oven toaster sink
    refrigerator book clock vase scissors teddy_bear hair_drier toothbrush""".split()  # noqa: SIM905
)
COCO_BY_ID = tuple(dict(zip(COCO_IDS, COCO_NAMES)).get(key, f"unused{key}") for key in range(91))
"""For models that have an output for each of COCO's ids from 0, used or not."""


def plain(name: str) -> str:
    """A class name without case, spaces, `_` and `-`, so that its spellings compare equal."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold()) or name


def placeholders(count: int) -> tuple[str, ...]:
    """The names of classes that have only numbers."""
    return tuple(f"class{index}" for index in range(count))


def labelled_names(dataset: Dataset) -> list[str]:
    """The classes that have at least one box; or all, if the boxes were not read."""
    if dataset.items and dataset.items[0].truth is None:
        return list(dataset.names)
    used = {label for item in dataset.items if item.truth is not None for label in item.truth.labels.tolist()}
    return [dataset.names[label] for label in sorted(used)]


def match(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """The index in `known` of each name, or -1. The very name wins, so that `a` and `A` can be two classes."""
    found = np.full(len(names), -1, np.int64)
    # Each way of comparing is stricter than the one before, and overrides it.
    for canonicalise in (_with_synonyms, plain, str):
        index = {canonicalise(name): label for label, name in enumerate(known)}
        found = np.array([index.get(canonicalise(name), before) for name, before in zip(names, found)], np.int64)
    return found


def _with_synonyms(name: str) -> str:
    return _SYNONYMS.get(plain(name), plain(name))


def relabel(dataset: Dataset, model_names: Sequence[str], kept: Sequence[str]) -> Dataset:
    """The dataset with labels that index `kept`, which are all of the model's classes or those of `--classes`."""
    if not dataset.names:
        return dataset
    dataset = _named_by_model(dataset, model_names)
    own = match(dataset.names, kept)
    new = _or_nearest_ancestor(own, dataset.ancestors)
    notes = dataset.notes + _check_unmatched(dataset, new, model_names, kept)
    items = items_of(len(dataset), partial(_relabelled, dataset.items, new, own))
    if all(item.truth is None or item.truth.crowd.all() for item in items):
        raise InputError(
            f"{dataset.path}: has no labelled objects; give the folder of pictures to judge without labels"
        )
    ancestors: tuple[tuple[int, ...], ...] = ()
    if dataset.ancestors:
        lineage = {own[label]: own[list(above)].tolist() for label, above in enumerate(dataset.ancestors)}
        ancestors = tuple(tuple(a for a in lineage.get(label, ()) if a >= 0) for label in range(len(kept)))
    return replace(dataset, items=items, names=tuple(kept), category_ids=(), notes=notes, ancestors=ancestors)


def _named_by_model(dataset: Dataset, model_names: Sequence[str]) -> Dataset:
    """Where either side has no real names, classes go by number, and the dataset takes the model's names."""
    count = len(dataset.names)
    if tuple(model_names) == placeholders(count) or (dataset.names == (UNNAMED,) and len(model_names) == 1):
        return replace(dataset, names=tuple(model_names))
    if dataset.names == placeholders(count) and count <= len(model_names):
        note = f"{dataset.path}: nothing names its classes, so their numbers are taken to be the model's"
        return replace(dataset, names=tuple(model_names[:count]), notes=[*dataset.notes, note])
    return dataset


def _or_nearest_ancestor(own: np.ndarray, ancestors: Sequence[Sequence[int]]) -> np.ndarray:
    """Give each unmatched class its nearest ancestor's label. A model that knows only "Animal" may find a cat."""
    new = own.copy()
    for label, above in enumerate(ancestors):
        known = [parent for parent in above if own[parent] >= 0]
        if own[label] < 0 and known:
            new[label] = own[max(known, key=lambda parent: len(ancestors[parent]))]
    return new


def _check_unmatched(dataset: Dataset, new: np.ndarray, model_names: Sequence[str], kept: Sequence[str]) -> list[str]:
    """Refuse labelled classes that the model lacks, unless they are left out on purpose. Returns notes."""
    used = labelled_names(dataset)
    matched = {name for name, label in zip(dataset.names, new) if label >= 0}
    unknown = [name for name in used if name not in matched]
    if not unknown:
        return []
    # A model of one class has no others that --classes could leave out.
    one_class = len(model_names) == 1
    all_kept = len(kept) == len(model_names)
    if unknown == used or (all_kept and not one_class):
        listed = ", ".join(kept[:4])
        if len(kept) > 4:
            listed += ", ..."
        raise InputError(
            f"{dataset.path}: labels such as {', '.join(unknown[:4])} are not among the model's {len(kept)} classes "
            f"({listed}); name the model's classes with --names, or pick shared ones with --classes"
        )
    if one_class:
        return [f"{dataset.path}: only {kept[0]} is scored, since the model has no other class"]
    return []


def _relabelled(items: Sequence[Item], new: np.ndarray, own: np.ndarray, index: int) -> Item:
    item = items[index]
    if item.truth is None:
        return item
    # That there is no cat does not show that there is no animal.
    return item._replace(truth=item.truth.relabel(new)._replace(verified=item.truth.relabel(own).verified))
