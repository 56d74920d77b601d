"""The orders in which text files give a detection's five numbers, and telling them apart."""

from __future__ import annotations

import numpy as np

from edgewright.verify.datasets.formats.yolo import MAX_FRACTION

LAYOUTS = {
    "xywh": "class, score, left, top, width, height",
    "xyxy": "class, score, left, top, right, bottom",
    "cxcywh": "class, score, centre and size in fractions",
    "yolo": "class, centre and size in fractions, score",
}
RELATIVE = ("cxcywh", "yolo")
# Among this many boxes, some would be narrower than their distance from the edge if the last two numbers were sizes.
ENOUGH = 20
# Detectors that do not clip their boxes overshoot the picture by about this share.
_MARGIN = 0.1


def split(values: np.ndarray, layout: str) -> tuple[np.ndarray, np.ndarray]:
    """The scores and the corners of [row, 5] values in one of the `LAYOUTS`."""
    if layout not in LAYOUTS:
        raise ValueError(f"--boxes must be one of {', '.join(LAYOUTS)}, not {layout!r}")
    if layout == "yolo":
        scores, box = values[:, 4], values[:, :4]
    else:
        scores, box = values[:, 0], values[:, 1:]
    first, second = np.hsplit(box, 2)
    if layout in RELATIVE:
        return scores, np.hstack([first - second / 2, first + second / 2])
    return scores, np.hstack([first, first + second if layout == "xywh" else second])


def infer(values: np.ndarray, sizes: np.ndarray) -> str:
    """The one layout under which the rows are boxes inside their pictures. `sizes` may be NaN."""
    if not len(values):
        return "xyxy"
    relative = np.abs(values[:, 1:4]).max() <= MAX_FRACTION
    wrong = {}
    for layout in RELATIVE if relative else ("xywh", "xyxy"):
        corners = split(values, layout)[1]
        shares = corners if relative else corners / np.tile(sizes, 2)
        outside = ((shares < -_MARGIN) | (shares > 1 + _MARGIN)).any(1).mean()
        wrong[layout] = 1 if (corners[:, 2:] < corners[:, :2]).any() else outside
    if not relative and wrong["xyxy"] == wrong["xywh"] == 0 and len(values) >= ENOUGH:
        return "xyxy"
    best, other = sorted(wrong, key=wrong.__getitem__)
    if wrong[other] <= 3 * wrong[best] or wrong[best] > 0.2:
        raise ValueError(f"its rows could be ({LAYOUTS[best]}) or ({LAYOUTS[other]}); give --boxes {best} or {other}")
    return best
