"""What R-CNN and SPP-Net fit to the tuned layers' features: an SVM and a ridge regression for each class."""

from __future__ import annotations

from typing import Iterator

import numpy as np
import torch
from scipy import linalg
from torch import Tensor, nn

from edgewright.models.classical.svm import Negatives, Svm
from edgewright.models.parts import boxes
from edgewright.models.proposals.base import Pooler, Proposed
from edgewright.models.proposals.examples import Example, ExampleSource
from edgewright.models.proposals.layers import Separate
from edgewright.models.region.sampling import Regions, moves

# These are as R-CNN was published. Features are scaled to this mean norm, which the next two assume.
NORM = 20
_COST = 1e-3
_PENALTY = 1000
# A region is an SVM's negative below this IoU with the objects of its class.
_NEGATIVE = 0.3
# A region teaches the box regression from this IoU.
_NEAR = 0.6
# `_COST` was chosen for hundreds of positives. A class with fewer would not reach its margin, so it pays more.
_USUAL = 100
# A class's SVM is fitted again once it has so many new hard negatives.
_REFIT = 2000
# The positives, the negatives and the regression's rows may each take this much memory, over all classes.
_MEGABYTES = 768
# One class's regression has at most this many rows.
_RIDGE_ROWS = 1500
_CHUNK = 64
_LEAST_PICTURES = 4


@torch.no_grad()
def fit(network: Proposed, source: ExampleSource, most: int) -> None:
    """Fit the SVMs and the box regression.

    One pass for positives and one for hard negatives, over `most` pictures or as many as there is time for.
    """
    judge = network.judge
    assert isinstance(judge, Separate)
    positives, near = _positives(network, judge, source, _pictures(source, most, (source.elapsed() * 2 + 1) / 3))
    _store(judge.ridge, [_regression(rows, judge.ridge.in_features) for rows in near])
    scale = _scale([row for rows in positives for row in rows])
    known = {label: np.stack(rows) * scale for label, rows in enumerate(positives) if rows}
    svms = _mined(network, source, known, scale, _pictures(source, most, 1))
    # A class with no object in these pictures is never found.
    absent = np.append(np.zeros(judge.svms.in_features), -10)
    fitted = {label: np.append(svm.weights * scale, svm.bias) for label, svm in svms.items()}
    _store(judge.svms, [fitted.get(label, absent)[None] for label in range(len(positives))])


def _pictures(source: ExampleSource, most: int, until: float) -> Iterator[Example]:
    for count, example in enumerate(source.shuffled(), 1):
        yield example
        if count == most or (count >= _LEAST_PICTURES and source.elapsed() >= until):
            return


def _pooled(pooler: Pooler, regions: Regions, rows: Tensor) -> Tensor:
    return torch.cat([pooler(regions.only(some)) for some in rows.split(_CHUNK)])


def _positives(
    network: Proposed, judge: Separate, source: ExampleSource, pictures: Iterator[Example]
) -> tuple[list[list], list[list]]:
    """For each class: fc7 of its true boxes; and pooled features of regions near them, each followed by its deltas."""
    classes = judge.svms.out_features
    positives: list[list[np.ndarray]] = [[] for _ in range(classes)]
    near: list[list[np.ndarray]] = [[] for _ in range(classes)]
    room, ridge_room = (_MEGABYTES * 2**18 // classes // layer.in_features + 1 for layer in (judge.svms, judge.ridge))
    for example in pictures:
        regions, targets = source.labelled([example])
        close = (regions.overlap >= _NEAR).nonzero()[:, 0]
        # The true boxes follow the regions that the search found.
        first_true = len(example.regions)
        wanted = []
        for row, label in zip(close.tolist(), (regions.labels[close] - 1).tolist()):
            if row >= first_true:
                has_room = len(positives[label]) < room
            else:
                has_room = len(near[label]) < min(ridge_room, _RIDGE_ROWS)
            if has_room:
                wanted.append((row, label))
        if not wanted:
            continue
        rows = close.new_tensor([row for row, _ in wanted])
        pooled = _pooled(network.pooler([example], source), regions, rows)
        both = torch.cat((pooled, moves(regions.only(rows), targets)), 1)
        for (row, label), dense, pair in zip(wanted, judge.dense(pooled).cpu().numpy(), both.cpu().numpy()):
            if row >= first_true:
                positives[label].append(dense.copy())
            else:
                near[label].append(pair.copy())
    return positives, near


def _mined(
    network: Proposed,
    source: ExampleSource,
    positives: dict[int, np.ndarray],
    scale: float,
    pictures: Iterator[Example],
) -> dict[int, Svm]:
    svms = {label: Svm(rows.shape[1], _COST * max(1, _USUAL / len(rows))) for label, rows in positives.items()}
    hard = {label: Negatives(svm, min(128, _MEGABYTES / len(svms))) for label, svm in svms.items()}
    new = dict.fromkeys(svms, _REFIT)
    for example in pictures:
        if not example.proposed.any():
            continue
        regions, targets = source.labelled([example])
        # Other classes' true boxes are negatives too.
        rows = targets.labels.new_tensor(np.flatnonzero(np.append(example.proposed, np.ones(len(example.labels)))))
        features = network.judge.dense(_pooled(network.pooler([example], source), regions, rows)).cpu().numpy() * scale
        touching = (boxes.iou(targets.xyxy[:, None], regions.xyxy[rows]) >= _NEGATIVE).cpu().numpy()
        for label, svm in svms.items():
            wrong = ~touching[example.labels == label].any(0) & (svm.margins(features) > -1)
            new[label] += hard[label].add(features[wrong])
            if new[label] >= _REFIT and len(hard[label]):
                svm.fit(positives[label], hard[label].rows)
                hard[label].prune()
                new[label] = 0
    for label, svm in svms.items():
        svm.fit(positives[label], hard[label].rows)
    return svms


def _scale(rows: list[np.ndarray] | np.ndarray) -> float:
    """What brings these features to a mean norm of 20. It ends up in the weights."""
    return NORM * len(rows) / max(sum(float(np.linalg.norm(row)) for row in rows), 1e-9)


def _regression(pairs: list[np.ndarray], length: int) -> np.ndarray:
    """[4, length + 1]: weights, and a bias that is not penalised. Rows are fewer than features, hence the dual."""
    if not pairs:
        return np.zeros((4, length + 1))
    table = np.stack(pairs)
    penalty = _PENALTY / _scale(table[:, :length]) ** 2
    means = table.mean(0)
    table -= means
    rows = table[:, :length]
    deltas = table[:, length:]
    weights = linalg.solve(rows @ rows.T + penalty * np.eye(len(rows)), deltas, assume_a="pos").T @ rows
    return np.column_stack((weights, means[length:] - weights @ means[:length]))


def _store(layer: nn.Linear, classes: list[np.ndarray]) -> None:
    """Each class has [outputs, inputs + 1], with the biases last. In the layer, classes are the inner axis."""
    table = torch.from_numpy(np.stack(classes, 1)).flatten(0, 1)
    layer.weight.copy_(table[:, :-1])
    layer.bias.copy_(table[:, -1])
