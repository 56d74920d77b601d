"""Running a detector over a source, and writing what it finds."""

from __future__ import annotations

import itertools
import json
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

import cv2
import numpy as np

from edgewright.runtime.annotate import as_records, draw
from edgewright.runtime.detections import Detections
from edgewright.runtime.detector import Detector
from edgewright.runtime.errors import InputError
from edgewright.runtime.files import new_file, new_folder
from edgewright.runtime.media import PICTURES, Video, list_media, read_picture

_CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "mp4v", ".mov": "mp4v"}


class Seen(NamedTuple):
    name: str
    number: int | None
    """Of a video's frame."""
    frame: np.ndarray
    found: Detections

    def record(self, names: list[str]) -> dict[str, Any]:
        return {"source": self.name, "frame": self.number, "detections": as_records(self.found, names)}


class Source:
    """A picture, a folder of them, a video file, a camera's number or a stream's URL."""

    def __init__(self, source: str) -> None:
        path = Path(source)
        self.live = not path.exists() and (source.isdecimal() or "://" in source)
        self.folder = path.is_dir()
        self.unreadable: list[InputError] = []
        """Files of a folder that were passed over, so that one bad file does not stop the rest."""
        self._root = path if self.folder else path.parent
        if not self.live and not path.exists():
            raise InputError(f"{path}: no such file or folder")
        self._files = list_media(path, PICTURES) if self.folder else [path]
        if not self._files:
            raise InputError(f"{path}: holds no pictures")
        still = self.folder or (not self.live and path.suffix.lower() in PICTURES)
        self.video = None if still else Video(int(source) if self.live and source.isdecimal() else source)
        self.length = (self.video.length or None) if self.video else len(self._files)

    def detect(self, detector: Detector) -> Iterator[Seen]:
        frames, copies = itertools.tee(self._frames())
        # Reading ahead raises the rate, but would make a camera's boxes late.
        many = detector.map if not self.live and self.length != 1 else lambda items: map(detector, items)
        return (Seen(*entry, found) for found, entry in zip(many(entry[2] for entry in copies), frames))

    def _frames(self) -> Iterator[tuple[str, int | None, np.ndarray]]:
        if self.video:
            yield from ((self.video.name, number, frame) for number, frame in enumerate(self.video.frames()))
            return
        for file in self._files:
            try:
                yield file.relative_to(self._root).as_posix(), None, read_picture(file)
            except InputError as error:
                if not self.folder:
                    raise
                self.unreadable.append(error)


@contextmanager
def writer(path: Path, source: Source, names: list[str]) -> Iterator[Callable[[Seen], object]]:
    """Write JSON Lines, or annotated pictures or video, by the path's suffix. Nothing that exists is overwritten."""
    if path.exists() and not (source.folder and path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path}: exists, so it is left alone; choose another -o")
    suffix = path.suffix.lower()
    with ExitStack() as stack:
        if suffix == ".jsonl":
            lines = stack.enter_context(stack.enter_context(new_file(path)).open("w", encoding="utf-8"))
            yield lambda seen: lines.write(json.dumps(seen.record(names)) + "\n")
        elif source.video and suffix in _CODECS:
            draft, film, fps = stack.enter_context(new_file(path)), cv2.VideoWriter(), source.video.fps
            stack.callback(film.release)

            def add_frame(seen: Seen) -> None:
                codec, size = cv2.VideoWriter_fourcc(*_CODECS[suffix]), seen.frame.shape[1::-1]
                if not film.isOpened() and not film.open(str(draft), codec, fps, size):
                    raise InputError(f"{path}: this OpenCV cannot write such a video")
                film.write(draw(seen.frame, seen.found, names))

            yield add_frame
        elif source.folder and suffix not in {*PICTURES, *_CODECS, ".json"}:
            folder = stack.enter_context(new_folder(path))
            yield lambda seen: _save(folder / seen.name, draw(seen.frame, seen.found, names))
        elif not source.video and not source.folder and suffix in PICTURES:
            draft = stack.enter_context(new_file(path))
            yield lambda seen: _save(draft, draw(seen.frame, seen.found, names))
        else:
            kind = "a video such as .mp4" if source.video else "a folder" if source.folder else "a picture such as .jpg"
            raise InputError(f"{path}: for this source, -o takes a .jsonl file or {kind}")


def _save(path: Path, frame: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    path.write_bytes(cv2.imencode({".jfif": ".jpg", ".pgm": ".pnm"}.get(suffix, suffix), frame)[1].tobytes())
