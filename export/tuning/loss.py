"""How far a student's outputs are from its teacher's, in the terms that detections depend on."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgewright.export.graph.core import Graph
from edgewright.export.graph.trace import Traced
from edgewright.export.model.one_graph import Model
from edgewright.export.tuning.running import Runner
from edgewright.runtime import heads

# So many of the surest rows count as detections.
_ROWS = 128
# Beyond this, an error counts by its size and not by its square: a box that has moved so far is simply lost.
_KNEE = 0.1
_LOGITS_WEIGHT = 0.5


class Errors(NamedTuple):
    """The two terms of the loss."""

    detections: Tensor
    """Of the boxes and scores that could be reported. Sure ones weigh more."""
    logits: Tensor
    """Of all outputs. Few rows are detections, and this keeps the others in place."""

    @property
    def total(self) -> Tensor:
        """What training minimises."""
        return self.detections + _LOGITS_WEIGHT * self.logits


class _Rows(NamedTuple):
    box: Tensor
    logits: Tensor


class Loss:
    """Called with the teacher's outputs and then the student's, it gives their `Errors`."""

    def __init__(self, model: Model) -> None:
        self._head = model.spec.head
        self._classes = len(model.spec.names)
        self._sparse = {name: torch.tensor(value) for name, value in model.sparse.items()}
        self._decoders: dict[int, Runner] = {}

    def __call__(self, targets: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> Errors:
        wanted, given = self._rows(targets), self._rows(outputs)
        maps = [targets[f"box{level}"].shape[1:3] for level in range(len(self._head.strides))]
        priors = torch.tensor(np.concatenate([heads.priors(self._head, k, *sides) for k, sides in enumerate(maps)]))
        with torch.no_grad():
            best = [side.logits[:, : self._classes].max(1) for side in (wanted, given)]
            scores = [self._scores(side, top.values) for side, top in zip((wanted, given), best)]
            # The student's own surest rows count too, or it could make boxes up for free.
            sure = torch.maximum(*scores)
            rows = sure.topk(min(_ROWS, len(sure))).indices
        # Each row twice: for the teacher's class, and for the student's.
        labels = torch.cat([top.indices[rows] for top in best])[:, None]
        twice = rows.repeat(2)
        (old_scores, old), (new_scores, new) = (
            self._decoded(_Rows(side.box[twice], side.logits[twice]), labels, priors[twice]) for side in (wanted, given)
        )
        moved = (new - old) / (old[:, 2:] - old[:, :2]).clamp(min=4).repeat(1, 2)
        errors = _huber(new_scores - old_scores) + _huber(moved).sum(1) * old_scores
        detections = (errors * sure[twice]).sum() / (sure[twice].sum() + 1).sqrt()
        weight = sure.sqrt() + 0.01
        squares = sum(((a - b) ** 2).mean(1) for a, b in zip(wanted, given))
        return Errors(detections, (squares * weight).sum() / weight.sum())

    def _rows(self, outputs: Mapping[str, Tensor]) -> _Rows:
        levels = []
        for level in range(len(self._head.strides)):
            box, logits = outputs[f"box{level}"], outputs[f"class{level}"]
            if f"weight{level}" in self._sparse:
                logits = logits @ self._sparse[f"weight{level}"] + self._sparse[f"bias{level}"]
            count = box.shape[1] * box.shape[2] * self._head.per_cell(level)
            levels.append((box.reshape(count, -1), logits.reshape(count, -1)))
        return _Rows(*map(torch.cat, zip(*levels)))

    def _scores(self, rows: _Rows, best: Tensor) -> Tensor:
        return torch.from_numpy(heads.scores(self._head, *(x.detach().numpy() for x in (*rows, best))))

    def _decoded(self, rows: _Rows, labels: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
        """The rows' scores and boxes, by the runtime's own formulas traced into a graph."""
        given = {"box": rows.box, "logits": rows.logits, "best": rows.logits.gather(1, labels)[:, 0], "priors": priors}
        if len(labels) not in self._decoders:
            graph = Graph([], {}, {}, [])
            traced: dict[str, Any] = {name: Traced(graph, name, value.shape) for name, value in given.items()}
            results: list[Any] = [
                heads.scores(self._head, traced["box"], traced["logits"], traced["best"]),
                heads.boxes(self._head, traced["box"], traced["priors"]),
            ]
            graph.outputs = [graph.add("Identity", [x.name], name) for x, name in zip(results, ("scores", "xyxy"))]
            self._decoders[len(labels)] = Runner(graph)
        values = self._decoders[len(labels)](given)
        return values["scores"], values["xyxy"]


def _huber(errors: Tensor) -> Tensor:
    return torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), "none", _KNEE)
