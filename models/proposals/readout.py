"""What R-CNN and SPP-Net fit to the tuned layers' features: an SVM and a ridge regression for each class."""

from __future__ import annotations

from typing import Iterator

import numpy as np
import torch
from scipy import linalg
from torch import Tensor, nn

from edgewright.models.classical.svm import Negatives, Svm
from edgewright.models.parts import boxes
from edgewright.models.proposals.base import Look, Proposed
from edgewright.models.proposals.examples import Example, ExampleSource
from edgewright.models.proposals.layers import Separate
from edgewright.models.region.sampling import Regions, moves

# As R-CNN was published: the features' mean norm, the two penalties that go with it, and the two overlaps.
NORM, _COST, _PENALTY = 20, 1e-3, 1000
_NEGATIVE, _NEAR = 0.3, 0.6
# That cost was chosen for hundreds of positives. A class with fewer would not reach its margin, so it pays more.
_USUAL = 100
# A class's SVM is fitted again once it has so many new hard negatives.
_REFIT = 2000
# For all classes together, the memory of each of the three stores; and the most rows of one class's regression.
_MEGABYTES, _RIDGE_ROWS = 768, 1500
_CHUNK, _LEAST_PICTURES = 64, 4


@torch.no_grad()
def fit(network: Proposed, course: ExampleSource, most: int) -> None:
    """One pass for positives and one for hard negatives, over `most` pictures or as many as there is time for."""
    judge = network.judge
    assert isinstance(judge, Separate)
    positives, near = _positives(network, judge, course, _pictures(course, most, (course.elapsed() * 2 + 1) / 3))
    _store(judge.ridge, [_regression(rows, judge.ridge.in_features) for rows in near])
    scale = _scale([row for rows in positives for row in rows])
    known = {label: np.stack(rows) * scale for label, rows in enumerate(positives) if rows}
    svms = _mined(network, course, known, scale, _pictures(course, most, 1))
    # A class with no object in these pictures is never found.
    absent = np.append(np.zeros(judge.svms.in_features), -10)
    fitted = {label: np.append(svm.weights * scale, svm.bias) for label, svm in svms.items()}
    _store(judge.svms, [fitted.get(label, absent)[None] for label in range(len(positives))])


def _pictures(course: ExampleSource, most: int, until: float) -> Iterator[Example]:
    for count, example in enumerate(course.shuffled(), 1):
        yield example
        if count == most or (count >= _LEAST_PICTURES and course.elapsed() >= until):
            return


def _pooled(look: Look, regions: Regions, rows: Tensor) -> Tensor:
    return torch.cat([look(regions.only(some)) for some in rows.split(_CHUNK)])


def _positives(
    network: Proposed, judge: Separate, course: ExampleSource, pictures: Iterator[Example]
) -> tuple[list[list], list[list]]:
    """For each class: fc7 of its true boxes; and pooled features of regions near them, each followed by its deltas."""
    classes = judge.svms.out_features
    positives: list[list[np.ndarray]] = [[] for _ in range(classes)]
    near: list[list[np.ndarray]] = [[] for _ in range(classes)]
    room, ridge_room = (_MEGABYTES * 2**18 // classes // layer.in_features + 1 for layer in (judge.svms, judge.ridge))
    for example in pictures:
        regions, targets = course.labelled([example])
        close, true = (regions.overlap >= _NEAR).nonzero()[:, 0], len(example.regions)
        wanted = [
            (row, label - 1)
            for row, label in zip(close.tolist(), regions.labels[close].tolist())
            if (
                len(positives[label - 1]) < room if row >= true else len(near[label - 1]) < min(ridge_room, _RIDGE_ROWS)
            )
        ]
        if not wanted:
            continue
        rows = close.new_tensor([row for row, _ in wanted])
        pooled = _pooled(network.look([example], course), regions, rows)
        both = torch.cat((pooled, moves(regions.only(rows), targets)), 1)
        for (row, label), dense, pair in zip(wanted, judge.dense(pooled).cpu().numpy(), both.cpu().numpy()):
            (positives if row >= true else near)[label].append((dense if row >= true else pair).copy())
    return positives, near


def _mined(
    network: Proposed,
    course: ExampleSource,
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
        regions, targets = course.labelled([example])
        # Other classes' true boxes are negatives too.
        rows = targets.labels.new_tensor(np.flatnonzero(np.append(example.proposed, np.ones(len(example.labels)))))
        features = network.judge.dense(_pooled(network.look([example], course), regions, rows)).cpu().numpy() * scale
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
    penalty, means = _PENALTY / _scale(table[:, :length]) ** 2, table.mean(0)
    table -= means
    rows, deltas = table[:, :length], table[:, length:]
    weights = linalg.solve(rows @ rows.T + penalty * np.eye(len(rows)), deltas, assume_a="pos").T @ rows
    return np.column_stack((weights, means[length:] - weights @ means[:length]))


def _store(layer: nn.Linear, classes: list[np.ndarray]) -> None:
    """Each class has [outputs, inputs + 1], with the biases last. In the layer, classes are the inner axis."""
    table = torch.from_numpy(np.stack(classes, 1)).flatten(0, 1)
    layer.weight.copy_(table[:, :-1])
    layer.bias.copy_(table[:, -1])
