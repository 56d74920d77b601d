"""What `convert --precision int8` loses on the shared models.

python benchmarks/accuracy.py [--target NAME] [--seed N] [--pictures N] [MODEL]...
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from common import CALIB, VAL, chosen_models, row

from edgewright.export import Overrides, convert

_FITS = {"corner": "letterbox-top-left", "centre": "letterbox", "stretch": "stretch"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pictures", type=int, help="calibrate on a random sample of this many")
    arguments = parser.parse_args()
    row("model", "float mAP", "drop", "upper bound", "INT8 share", "FPS", "verdict", "seconds")
    drops = []
    with tempfile.TemporaryDirectory() as scratch:
        calib = Path(scratch, "calib")
        calib.mkdir()
        files = np.random.default_rng(arguments.seed).permutation(sorted((CALIB / "images").iterdir()))
        for file in files[: arguments.pictures]:
            shutil.copy(file, calib)
        for name, model in chosen_models(arguments.models).items():
            given = Overrides("rgb" if model.rgb else "bgr", model.mean, model.std, _FITS[model.fit])
            options = {"targets": [arguments.target], "seed": arguments.seed, "overrides": given}
            start = time.perf_counter()
            report = convert(model.path, Path(scratch, "out"), calib=calib, data=VAL, precision="int8", **options)
            r, seconds = report.targets[0], round(time.perf_counter() - start)
            row(name, r.reference_map, r.drop, r.drop_interval[1], r.int8_share, r.fps, r.verdict, seconds)
            drops.append(r.drop)
    row("mean", "", float(np.mean(drops)))


if __name__ == "__main__":
    main()
