"""Reading the outputs of graphs that decode their own boxes.

A row is left, top, right, bottom, score and label. `rows` has them all, and `top`, where there are many, the best in
order. `rows` then stays on the device, unless a frame has more boxes than `top` holds.
"""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.engines.base import ON_DEMAND, Session
from edgewright.runtime.inference.decode import Decoder
from edgewright.runtime.spec import Spec

TOP, ROWS = "top", ON_DEMAND


def decoder(spec: Spec, session: Session, sparse: Mapping[str, np.ndarray]) -> Callable[[float], Detections]:
    """A function from the lowest score to the boxes, before NMS, of the session's last run."""
    if ROWS not in session.outputs:
        return Decoder(spec, session.outputs, sparse)
    rows = session.outputs[ROWS]
    top = session.outputs.get(TOP)

    def read(score: float) -> Detections:
        if top is not None and top[0, -1, 4] < score:
            return as_detections(top[0], score)
        session.fetch()
        return as_detections(rows[0], score)

    return read


def as_detections(rows: np.ndarray, score: float) -> Detections:
    """The rows with at least this score, copied out of the engine's buffer."""
    rows = rows[rows[:, 4] >= score]
    return Detections(rows[:, :4].copy(), rows[:, 4].copy(), rows[:, 5].astype(np.int64))
