"""`demo`: the whole flow, on a small detector and pictures that come with edgewright."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgewright import calib_data
from edgewright.calib_data import conveyor
from edgewright.export.conversion import convert
from edgewright.export.importers.embedded_spec import compact_onnx
from edgewright.runtime import Detector
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.engines import Settings
from edgewright.runtime.errors import InputError
from edgewright.runtime.io.files import claimed, is_empty, new_file
from edgewright.runtime.io.media import read_picture
from edgewright.verify.benchmark import timing
from edgewright.verify.outcome import Report
from edgewright.verify.progress import Progress, silent

# No picture is in two splits. The samples are seeds 0 to 3.
_SEEDS = {"calib": range(100, 196), "val": range(1000, 1400), "train": range(10_000, 11_200)}
_EPOCHS = 7
_NOTE = "about.txt"


@dataclass
class Demo:
    """What the demo made and measured."""

    report: Report
    float_fps: float
    """The speed of the float model as it came, in the engine that runs the reference."""
    speed_up: float
    picture: str
    """The path of the annotated picture."""


def demo(output: str | os.PathLike[str], retrain: bool = False, progress: Progress = silent) -> Demo:
    """Fill `output` with the pictures, a judged bundle and an annotated picture. `retrain` first trains the model."""
    folder = Path(output)
    with claimed(folder):
        _mark(folder)
        return _fill(folder, retrain, progress)


def _fill(folder: Path, retrain: bool, progress: Progress) -> Demo:
    model = _retrained(folder, progress) if retrain else calib_data.MODEL
    for split in progress(("calib", "val"), "Rendering pictures", 2):
        conveyor.write(folder / split, _SEEDS[split])
    report = convert(model, folder / "bundle", calib=folder / "calib", data=folder / "val", progress=progress)
    bundle = Bundle(report.bundle)
    detector = Detector(report.bundle)
    frames = [read_picture(path) for path in sorted(calib_data.SAMPLES.glob("*.jpg"))]
    reference = bundle.manifest.reference
    plain = bundle.pipeline(reference, reference.engines[0], Settings(), cached=False)
    seconds = timing.time_in_turns({"float": timing.at_work(plain), "selected": detector}, frames * 4, 9)
    drawn = [detector(frame).draw(frame) for frame in frames]
    picture = folder / "detections.jpg"
    with new_file(picture) as draft:
        draft.write_bytes(cv2.imencode(".jpg", np.vstack((np.hstack(drawn[:2]), np.hstack(drawn[2:]))))[1])
    return Demo(report, 1 / seconds["float"], seconds["float"] / seconds["selected"], str(picture))


def _mark(folder: Path) -> None:
    """Use only a new folder, or one that the demo has used before."""
    note = folder / _NOTE
    text = f"{conveyor.DESCRIPTION}\n".encode()
    if not is_empty(folder) and not (note.is_file() and note.read_bytes() == text):
        raise InputError(f"{folder}: exists and is not the demo's, so it is left alone; choose another -o")
    with new_file(note) as draft:
        draft.write_bytes(text)


def _retrained(folder: Path, progress: Progress) -> Path:
    from edgewright.models.training import train

    model = folder / calib_data.MODEL.name
    with tempfile.TemporaryDirectory() as scratch, new_file(model) as draft:
        conveyor.write(Path(scratch, "parts"), _SEEDS["train"])
        train("edge", Path(scratch, "parts"), Path(scratch, "run"), epochs=_EPOCHS, progress=progress)
        draft.write_bytes(compact_onnx(Path(scratch, "run/best.safetensors")))
    return model
