"""OpenCV's cascade files; and by name, the cascades and the HOG people detectors that come with it."""

from __future__ import annotations

import re
from pathlib import Path

import cv2
import torch

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.detectors import hog, viola_jones
from edgewright.models.network import MAX_SIDE
from edgewright.models.readers.common.cascade_xml import parsed
from edgewright.models.readers.common.file import File
from edgewright.runtime.errors import InputError, gist
from edgewright.runtime.hosts.classical.gradients import Shape
from edgewright.runtime.hosts.opencv import contrib
from edgewright.verify.datasets.reading.syntax import xml_root

SCHEME = "opencv"
# OpenCV's function for the weights, and the window's rows and columns of blocks.
_PEOPLE = {
    "opencv:people": ("HOGDescriptor_getDefaultPeopleDetector", (15, 7)),
    "opencv:people_daimler": ("HOGDescriptor_getDaimlerPeopleDetector", (11, 5)),
}
# A cascade does not say what it finds, but OpenCV's names for its own do.
_CLASSES = {"catface": "cat face", "fullbody": "person", "upperbody": "upper body", "lowerbody": "lower body"} | {
    word: word for word in ("face", "eye", "nose", "mouth", "smile", "plate")
}
_MAX_MIB = 32


def fetch(name: str) -> Path:
    """The path of a detector that comes with OpenCV. Nothing is downloaded."""
    contrib("CascadeClassifier")
    folder = getattr(getattr(cv2, "data", None), "haarcascades", None)
    files = sorted(Path(folder).glob("*.xml")) if folder else []
    known = {key.partition(":")[2]: Path(key) for key in _PEOPLE}
    known |= {path.stem.removeprefix("haarcascade_"): path for path in files}
    key = name.lower().replace("-", "_").removeprefix("haarcascade_").removesuffix(".xml")
    if key not in known:
        raise InputError(f"this OpenCV has {', '.join(known)}; give any other cascade as a file")
    return known[key]


def read(file: File) -> Checkpoint | None:
    path = file.path
    if str(path) in _PEOPLE:
        return _people(*_PEOPLE[str(path)])
    if b"<" not in file.start[:64] or xml_root(str(path)) != "opencv_storage":
        return None
    if path.stat().st_size > _MAX_MIB * 2**20:
        raise InputError(f"larger than the limit of {_MAX_MIB} MiB for a cascade")
    try:
        cascade = parsed(path.read_bytes())
    except ValueError as error:
        raise InputError(f"not a whole, valid cascade ({gist(error)})") from None
    weights = {f"cascade.{name}": torch.from_numpy(table) for name, table in cascade._asdict().items()}
    names = [name for word, name in _CLASSES.items() if re.match(f"(haar|lbp)cascade_.*{word}", path.stem.lower())]
    spec = viola_jones.build(None, 1, **cascade.sizes).spec(names[:1] or 1, MAX_SIDE, MAX_SIDE)
    return Checkpoint("viola_jones-cascade", spec, weights, config=cascade.sizes)


def _people(function: str, blocks: tuple[int, int]) -> Checkpoint:
    network = hog.build(None, 1, stock=True)
    values = contrib(function)().ravel()
    network.set(0, Shape.whole(*blocks), values[:-1], float(values[-1]))
    # As in OpenCV, frames are searched at their own size.
    spec = network.spec(["person"], MAX_SIDE, MAX_SIDE)
    return Checkpoint("hog-linear", spec, network.state_dict(), config={"stock": True})
