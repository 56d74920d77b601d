"""Writing what a stream finds: annotated pictures and video, JSON Lines, COCO results and YOLO labels."""

from __future__ import annotations

import json
import os
import re
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import cv2

from edgewright.runtime.errors import InputError
from edgewright.runtime.io.files import check_output, naming, output_file, output_folder, taken
from edgewright.runtime.io.media import PICTURES, VIDEOS
from edgewright.runtime.streams import Seen
from edgewright.runtime.streams.sources import Plan

_CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "mp4v", ".mov": "mp4v"}
_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "coco"}

Write = Callable[[Seen], object]


class CocoIds(NamedTuple):
    """A dataset's own ids."""

    images: Mapping[str, Any]
    """By real path."""
    categories: Sequence[Any] | None
    """For each of the detector's classes; None where the dataset lacks it."""


def output_kind(path: Path, kind: str | None) -> str:
    """One of jsonl, coco, yolo, yolo-scores and annotated. If `kind` is None, the suffix decides."""
    return kind or _BY_SUFFIX.get(path.suffix.lower(), "annotated")


@contextmanager
def writer(path: Path, kind: str | None, sources: Plan, names: Sequence[str], ids: CocoIds | None) -> Iterator[Write]:
    """Yield a function that writes one frame's results to `path`, in its `output_kind`. Nothing is overwritten."""
    kind = output_kind(path, kind)
    is_folder = kind in ("yolo", "yolo-scores") or (kind == "annotated" and not sources.alone)
    if path.exists() and not (is_folder and path.is_dir()):
        raise taken(path)
    if kind not in ("jsonl", "coco"):
        _check_suffix(path, is_folder, sources)
    if kind == "jsonl":
        with _lines(path, live=bool(sources.addresses)) as write:
            yield write
    elif kind == "coco":
        with output_file(path) as draft, _coco(draft, sources, ids) as write:
            yield write
    elif kind == "annotated" and is_folder:
        with output_folder(path) as draft, _annotated(lambda seen: draft / _media_name(seen), path) as write:
            yield write
    elif kind == "annotated":
        with output_file(path) as draft, _annotated(lambda _: draft, path) as write:
            yield write
    else:
        with output_folder(path) as draft:
            yield _yolo(draft, sources, names, kind == "yolo-scores")


def _check_suffix(path: Path, is_folder: bool, sources: Plan) -> None:
    suffix = path.suffix.lower()
    if is_folder:
        wanted = "a folder"
        suits = path.is_dir() or suffix not in {*PICTURES, *VIDEOS, *_BY_SUFFIX, ".txt"}
    elif any(file.is_picture for file in sources.files):
        wanted = "a picture such as .jpg"
        suits = suffix in PICTURES
    else:
        wanted = "a video such as .mp4"
        suits = suffix in _CODECS
    if not suits:
        raise InputError(f"{path}: here -o takes {wanted}, a .jsonl file or a .json file")


@contextmanager
def _lines(path: Path, live: bool) -> Iterator[Write]:
    """For a live source each line goes straight to the file, so that it can be followed and outlasts a crash."""
    check_output(path)
    with ExitStack() as stack:
        stack.enter_context(naming(path))
        target = Path(os.path.realpath(path)) if live else stack.enter_context(output_file(path))
        file = stack.enter_context(target.open("x", 1 if live else -1, encoding="utf-8"))
        try:
            yield lambda seen: file.write(json.dumps(seen.to_record()) + "\n")
        finally:
            # A source that never opened leaves nothing in the way of the next try.
            if live and not file.tell():
                target.unlink()


@contextmanager
def _coco(path: Path, sources: Plan, ids: CocoIds | None) -> Iterator[Write]:
    """Without a dataset, pictures that are all named by distinct numbers have those ids; otherwise ids are names."""
    stems = [file.path.stem for file in sources.files if file.is_picture]
    numbered = len({int(stem) for stem in stems if stem.isdecimal()}) == len(stems)
    for source in sources.files:
        if ids and os.path.realpath(source.path) not in ids.images:
            raise InputError(f"{source.path}: the dataset does not list this file, so it has no id")

    def image_id(seen: Seen) -> Any:
        if seen.number is not None or seen.path is None:
            return seen.number if sources.alone else f"{seen.source}#{seen.number}"
        if ids:
            return ids.images[os.path.realpath(seen.path)]
        return int(seen.path.stem) if numbered else seen.source

    with path.open("w", encoding="utf-8") as file:
        separator = "\n"

        def write(seen: Seen) -> None:
            nonlocal separator
            for entry in seen.found.to_coco(image_id(seen), ids.categories if ids else None):
                file.write(separator + json.dumps(entry))
                separator = ",\n"

        file.write("[")
        yield write
        file.write("\n]\n")


def _yolo(folder: Path, sources: Plan, names: Sequence[str], scores: bool) -> Write:
    owners = {Path("classes.txt"): "the list of classes"}
    for file in sources.files:
        other = owners.setdefault(Path(file.name).with_suffix(".txt"), file.name)
        if other != file.name:
            raise InputError(f"{file.path}: its labels would have the same file name as {other}; rename it")
    (folder / "classes.txt").write_text("".join(f"{' '.join(name.split())}\n" for name in names), encoding="utf-8")

    def write(seen: Seen) -> None:
        name = _relative(seen)
        stem = name.stem if seen.number is None else f"{name.stem}_{seen.number:06}"
        path = folder / name.with_name(f"{stem}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(seen.found.to_yolo(seen.frame.shape[1], seen.frame.shape[0], scores), encoding="utf-8")

    return write


class _AnnotatedVideo:
    """A video being written, of its first frame's size and rate. `shown` is the path that errors name."""

    def __init__(self, path: Path, first: Seen, shown: Path) -> None:
        self._path = path
        self._shown = shown
        self._size = first.frame.shape[1::-1]
        self._count = 0
        codec = cv2.VideoWriter_fourcc(*_CODECS[path.suffix.lower()])
        # MPEG-4 cannot store a rate with more digits.
        self._writer = cv2.VideoWriter(str(path), codec, round(first.fps or 25, 2), self._size)
        if not self._writer.isOpened():
            raise InputError(f"{shown}: this OpenCV cannot write such a video there")

    def add(self, seen: Seen) -> None:
        frame = seen.found.draw(seen.frame)
        # A camera may come back at another size, and the writer would skip such frames without a word.
        self._writer.write(frame if frame.shape[1::-1] == self._size else cv2.resize(frame, self._size))
        self._count += 1

    def finish(self) -> None:
        """Close the file. OpenCV's writer reports no errors, so the last frame is read back."""
        self._writer.release()
        capture = cv2.VideoCapture(str(self._path))
        capture.set(cv2.CAP_PROP_POS_FRAMES, self._count - 1)
        if not capture.grab():
            raise InputError(f"{self._shown}: the video was not written whole; is the disk full?")


@contextmanager
def _annotated(place: Callable[[Seen], Path], shown: Path) -> Iterator[Write]:
    # Files come one after another, so they share one entry, and few encoders are open at once.
    videos: dict[str | None, tuple[str, _AnnotatedVideo]] = {}
    written = False

    def write(seen: Seen) -> None:
        nonlocal written
        written = True
        path = place(seen)
        key = None if seen.path else seen.source
        path.parent.mkdir(parents=True, exist_ok=True)
        if seen.number is None:
            suffix = {".jfif": ".jpg", ".pgm": ".pnm"}.get(path.suffix.lower(), path.suffix.lower())
            path.write_bytes(cv2.imencode(suffix, seen.found.draw(seen.frame))[1].tobytes())
            return
        if key in videos and videos[key][0] != seen.source:
            videos.pop(key)[1].finish()
        if key not in videos:
            videos[key] = seen.source, _AnnotatedVideo(path, seen, shown)
        videos[key][1].add(seen)

    yield write
    for _, video in videos.values():
        video.finish()
    if not written:
        raise InputError(f"{shown}: not written, since no frame could be read")


def _relative(seen: Seen) -> Path:
    """A source's name as a path that stays inside the output folder."""
    if seen.path is None:
        return Path(re.sub(r"\W+", "-", seen.source).strip("-"))
    name = Path(seen.source)
    return Path(name.name) if name.is_absolute() or ".." in name.parts else name


def _media_name(seen: Seen) -> Path:
    name = _relative(seen)
    return name if seen.number is None or name.suffix.lower() in _CODECS else name.with_name(f"{name.name}.mp4")
