"""Every label format. What is read must be boxes."""

from functools import partial

import atheris
import numpy as np
from harness import WORK, fuzz, replacing

with atheris.instrument_imports(include=["edgewright"]):
    from edgewright.verify.datasets.sources import open_dataset

import label_writers


def read(folder):
    for item in open_dataset(folder).items:
        if item.truth is not None:
            assert np.isfinite(item.truth.xyxy).all() and (item.truth.xyxy[:, 2:] >= item.truth.xyxy[:, :2]).all()


cases = []
for writer in label_writers.WRITERS:
    folder = label_writers.written(WORK / writer.__name__, writer, label_writers.random_set(0, 3))
    files = sorted((path for path in folder.rglob("*.*") if path.suffix != ".jpg"), key=lambda p: p.stat().st_size)
    # The longest of each kind in each folder.
    cases += [replacing(path, partial(read, folder)) for path in {(p.parent, p.suffix): p for p in files}.values()]
fuzz(cases)
