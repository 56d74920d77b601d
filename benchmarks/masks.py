"""Mask AP against pycocotools: `python benchmarks/masks.py [PICTURES]`.

The masks are simulated: an ellipse in each box of `metrics.py`'s sets. Times are the process's CPU seconds.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

import metrics
import numpy as np
from common import row
from pycocotools import mask

from edgewright.verify import evaluate

_TURN = np.linspace(0, 2 * np.pi, 25)[:-1]
_CIRCLE = (1 + np.column_stack([np.cos(_TURN), np.sin(_TURN)])) / 2


def outline(labels: Path, results: Path) -> None:
    """Polygons for the labels, and compressed runs for the results."""
    data, found = (json.loads(path.read_text()) for path in (labels, results))
    for box in (*data["annotations"], *found):
        box["segmentation"] = [(box["bbox"][:2] + _CIRCLE * box["bbox"][2:]).round(2).ravel().tolist()]
    for box in found:
        runs = mask.frPyObjects(box["segmentation"], 720, 720)[0]
        box["segmentation"] = {"size": runs["size"], "counts": runs["counts"].decode()}
    labels.write_text(json.dumps(data))
    results.write_text(json.dumps(found))


def main() -> None:
    metrics.PICTURES = int(sys.argv[1]) if sys.argv[1:] else 1000
    row("Set", "pycocotools, masks", "pycocotools, boxes and masks", "edgewright eval, both")
    row(*["---"] * 4)
    for name, shape in list(metrics.SETS.items())[:2]:
        with tempfile.TemporaryDirectory() as folder:
            labels, results = metrics.simulate(Path(folder), *shape)
            outline(labels, results)
            masks, (_, twelve) = metrics.timed(metrics.peer, labels, results, "segm")
            both = masks + metrics.timed(metrics.peer, labels, results)[0]
            ours, scores = metrics.timed(evaluate, results, labels)
        np.testing.assert_allclose(list(scores.masks.coco.values()), twelve, atol=1e-6, rtol=0)
        row(name, f"{masks:.1f}", f"{both:.1f}", f"{ours:.1f} ({both / ours:.1f}×)")


if __name__ == "__main__":
    main()
