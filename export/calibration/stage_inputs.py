"""What each stage is given when the float detector runs on the calibration pictures."""

from __future__ import annotations

import math

import numpy as np

from edgewright.export.calibration.pictures import MAX_CALIBRATION, picture_budget
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress

# Low, so that the last stages see doubtful boxes as well as sure ones.
_SCORE = 0.05
_MAX_BYTES, _MAX_RUNS = 512 * 2**20, 300
_FEWEST_PICTURES = 32


class _Reservoir:
    """An even sample of all the rows that it is shown, in bounded memory."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, random: np.random.Generator) -> None:
        self._batch = shape[0]
        self._random = random
        self._room = shape[0] * min(max(1, _MAX_BYTES // int(np.prod(shape) * dtype.itemsize)), _MAX_RUNS)
        self._rows: list[np.ndarray] = []
        self._seen = 0

    def add(self, rows: np.ndarray) -> None:
        for row in rows:
            self._seen += 1
            if len(self._rows) < self._room:
                self._rows.append(row.copy())
            elif (place := self._random.integers(self._seen)) < self._room:
                self._rows[place] = row.copy()

    def batches(self) -> list[np.ndarray]:
        """The rows as batches, shuffled so that the first few stand for all. Rows are repeated to fill the last."""
        count = math.ceil(len(self._rows) / self._batch)
        order = np.resize(self._random.permutation(len(self._rows)), (count, self._batch))
        return [np.stack([self._rows[index] for index in batch]) for batch in order]


def record_stage_inputs(model: MultiStageModel, pictures: Dataset, progress: Progress) -> dict[str, list[np.ndarray]]:
    """Run the detector, and keep a sample of each stage's inputs. One that is never reached has none."""
    random = np.random.default_rng(0)
    kept = {name: _Reservoir(*graph.inputs[graph.input], random) for name, graph in model.stages.items()}
    work = sum(sum(graph.multiply_adds().values()) for graph in model.stages.values())
    count = min(picture_budget(MAX_CALIBRATION, _FEWEST_PICTURES, work), len(pictures))
    pipeline = model.watched("onnxruntime", lambda name, rows: kept[name].add(rows))
    for frame in progress(pictures.frames(count), "Running the stages", count):
        pipeline(frame, _SCORE)
    return {name: kept.pop(name).batches() for name in model.stages}
