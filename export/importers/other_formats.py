"""Files that are given as a model but that edgewright does not read: what each one is, and what to do instead."""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgewright.runtime.errors import InputError


class Format(NamedTuple):
    """A kind of file, in the words of its message."""

    name: str
    advice: str


_DESCRIBE = "if its head is not recognised, state its spec with edgewright.export.describe"
GIT_LFS = Format(
    "a Git LFS pointer, which stands in for a file that was not downloaded",
    "run `git lfs pull` in the clone that it came from, or download the file itself",
)
OPENVINO = Format(
    "part of an OpenVINO IR, which edgewright judges but does not convert",
    "give the ONNX file or checkpoint that it was made from; to judge the IR against that model, "
    "run `edgewright verify IR.xml --reference MODEL --data PATH`",
)
LITERT = Format(
    "a LiteRT (TensorFlow Lite) model, which edgewright does not read",
    "give the ONNX file or checkpoint that it was made from; failing that, a float model can be made ONNX with "
    f"tf2onnx's --tflite, and {_DESCRIBE}",
)
CAFFE = Format(
    "a Caffe model, which edgewright does not read",
    f"convert it to an ONNX file of standard operators that gives boxes and class scores; {_DESCRIBE}",
)
TENSORFLOW = Format(
    "a TensorFlow or Keras model, which edgewright does not read",
    f"convert it to ONNX with tf2onnx, and give that file; {_DESCRIBE}",
)

# Caffe's and TensorFlow's files are protobuf messages, which have no magic number. They are known by the fields of
# their first layer, where each text is a tag, a length and the letters.
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_TEXT = _LENGTH + rb"[\w./:-]+"
_NAME_AND_TYPE = _LENGTH + rb"\x0a" + _TEXT + rb"\x12.[A-Z]"
_CAFFE_START = rb"(?=[\x0a\x12\x1a\xa2]).*?"
_SIGNATURES = (
    (rb"version https://git-lfs\.github\.com/spec/", GIT_LFS),
    (rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net\s[^>]*>\s*<layers>", OPENVINO),
    (rb"....TFL3", LITERT),
    # A frozen graph, a graph as text, a SavedModel, and Keras's HDF5.
    (rb"\x0a" + _NAME_AND_TYPE, TENSORFLOW),
    (rb"\s*node\s*\{\s*name:", TENSORFLOW),
    (rb"\x08\x01\x12" + _LENGTH + rb"\x0a", TENSORFLOW),
    (rb"\x89HDF\r\n", TENSORFLOW),
    # Weights, weights with the layers of Caffe's first releases, and a prototxt.
    (_CAFFE_START + rb"\xa2\x06" + _NAME_AND_TYPE, CAFFE),
    (_CAFFE_START + rb"\x1a" + _TEXT + rb"\x22" + _TEXT + rb"\x28", CAFFE),
    (rb"([^\x00\x08]*\n)?[ \t]*layers?\s*\{\s*(name|bottom|top|type):", CAFFE),
)
_SUFFIXES = {".tflite": LITERT, ".caffemodel": CAFFE, ".pb": TENSORFLOW}
_GLANCE = 4096


def refuse_other_formats(path: Path) -> None:
    """Raise an InputError that says what to do, if the file is of one of these formats or the folder holds only such.

    It reads just the start of a file, and needs no torch.
    """
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    starts = {file: _start(file) for file in files if file.is_file()}
    # A folder from a hub may hold one model in several formats, of which only the checkpoint has to be there.
    if any(starts_as_checkpoint(start) and not _is_keras(file) for file, start in starts.items()):
        return
    for file, start in starts.items():
        if found := _format(file, start):
            raise InputError(f"{file}: {found.name}; {found.advice}")
    named = _SUFFIXES.get(path.suffix.lower())
    if named and path in starts and not starts_as_onnx(starts[path]):
        raise InputError(f"{path}: damaged or encrypted, but by its name {named.name}; {named.advice}")


def starts_as_checkpoint(start: bytes) -> bool:
    """Whether these are the first bytes of a pickle, a zip archive or a safetensors file."""
    return start.startswith((b"\x80", b"PK")) or start[8:10] == b'{"'


def starts_as_onnx(start: bytes) -> bool:
    """Whether these bytes begin with the tag of an ONNX file's first field, its version."""
    return start.startswith(b"\x08")


def _format(file: Path, start: bytes) -> Format | None:
    if _is_keras(file):
        return TENSORFLOW
    for pattern, found in _SIGNATURES:
        if re.match(pattern, start, re.DOTALL):
            return found
    # An IR's weights are bare numbers, so they are known by the graph beside them.
    graph = file.with_suffix(".xml")
    if file.suffix.lower() == ".bin" and graph.is_file() and _format(graph, _start(graph)) == OPENVINO:
        return OPENVINO
    return None


def _is_keras(file: Path) -> bool:
    """Keras saves a zip archive, as torch does."""
    if _start(file).startswith(b"PK"):
        # A damaged archive is left to the checkpoint's reader, which says what is wrong with it.
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError, OSError), zipfile.ZipFile(file) as archive:
            return "model.weights.h5" in archive.namelist()
    return False


def _start(file: Path) -> bytes:
    """Nothing for a file that cannot be read, since its reader reports that."""
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(_GLANCE)
    return b""
