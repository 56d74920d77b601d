"""A bundle's manifest, its verdicts and its arrays: opened, and run on a frame."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import atheris
import numpy as np
from harness import WORK, fuzz, replacing

with atheris.instrument_imports(include=["edgewright"]):
    from edgewright.runtime import Detector
    from edgewright.runtime.bundle.folder import Bundle
    from edgewright.runtime.bundle.record import Record
    from edgewright.verify import verdicts

os.environ["XDG_CACHE_HOME"] = str(WORK / "cache")
folder = Path(shutil.copytree(Path(__file__).parents[2] / "tests/runtime/format1", WORK / "bundle"))
manifest = json.loads((folder / "bundle.json").read_bytes())
for variant in (manifest["reference"], *manifest["variants"]):
    # The engine that builds fastest, and little that is only a list of layers.
    variant["engines"], variant["work"] = ["onnxruntime"], {"layer": 1}
(folder / "bundle.json").write_text(json.dumps(manifest))
record = Record(Bundle(folder))
record.add(record.result(record.allowed(None)[0]))
record.save()
arrays = manifest["variants"][0]["sparse_head"]


def run():
    verdicts(folder)
    Detector(folder, score=0.01, threads=1)(np.full((64, 96, 3), 99, np.uint8))


def rehashed():
    """As if it had been made so."""
    files = manifest["files"] | {arrays: hashlib.sha256((folder / arrays).read_bytes()).hexdigest()}
    replacing(folder / "bundle.json", run)[1](json.dumps(manifest | {"files": files}).encode())


verdict = next(folder.glob("verdicts/*.json"))
fuzz([*[replacing(folder / "bundle.json", run)] * 3, replacing(verdict, run), replacing(folder / arrays, rehashed)])
