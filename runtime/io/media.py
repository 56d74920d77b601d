"""Reading pictures and videos as BGR frames."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Container, Iterator

import cv2
import numpy as np

from edgewright.runtime.errors import InputError

PICTURES = {".bmp", ".jpeg", ".jpg", ".jpe", ".jfif", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
VIDEOS = {".avi", ".h264", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"}
# This is an hour of video. A file may state any length, so there has to be a limit.
_MAX_UNDECODABLE = 100_000
# Reads a file's packets without decoding them. The first line keeps the working directory's modules from being run.
_DEMUX = """import sys; sys.path[:] = filter(None, sys.path)
import cv2
capture = cv2.VideoCapture(sys.argv[1], cv2.CAP_FFMPEG)
capture.set(cv2.CAP_PROP_FORMAT, -1)
print(chr(0))
while capture.grab(): pass
"""
# This matches any error, as newer and older OpenCV print it, and the one warning that means lost data.
_COMPLAINT = re.compile(rb"FFMPEG:(0?8|16)\]|^\[[^]]+ @ |Packet corrupt", re.MULTILINE)


def read_picture(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a picture as BGR. Pillow is imported only now: it is slow to import, and arrays never need it."""
    from edgewright.runtime.io import pictures

    return pictures.read_picture(path)


def list_media(folder: Path, suffixes: set[str]) -> list[Path]:
    """The files under a folder that have one of these suffixes, sorted. Hidden files and folders are passed over."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, n) for n in names if not n.startswith(".") and Path(n).suffix.lower() in suffixes]
    return sorted(found)


class Video:
    """A video file."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        self._capture = cv2.VideoCapture(str(path))
        if not self._capture.isOpened():
            raise InputError(f"{path}: not a readable video")
        # Where a file states no rate, OpenCV gives 0, -1 or the ticks of its clock.
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps: float = fps if 0 < fps <= 1000 else 25.0
        self.length = self._declared_length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        """As the file states it, until `frames` has counted them."""
        self.time = 0.0
        """Seconds from the start to the last frame that was read."""
        self._undecodable = False
        self._longest_step = self._end = 0.0

    def frames(self, wanted: Container[object] | None = None) -> Iterator[np.ndarray]:
        """All frames in order, or only those whose numbers are `wanted`. Damaged ones are passed over, uncounted."""
        count = 0
        try:
            while self._grab(count):
                time = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                if count:
                    self._longest_step = max(self._longest_step, time - self.time)
                self.time = time
                self._end = max(self._end, time)
                if wanted is None or count in wanted:
                    decoded, frame = self._capture.retrieve()
                    if not decoded:
                        raise InputError(f"{self._path}: frame {count} cannot be decoded")
                    yield frame
                count += 1
        finally:
            self._capture.release()
        if not count:
            raise InputError(f"{self._path}: holds no frames")
        self.length = count

    def _grab(self, count: int) -> bool:
        """OpenCV answers a frame that it cannot decode as it does the end of the file, so it is asked again."""
        if self._capture.grab():
            return True
        tries = min(self._declared_length - count, _MAX_UNDECODABLE)
        if not any(self._capture.grab() for _ in range(tries)):
            return False
        # A recording of a broadcast may start before its first key frame.
        if count or self._path.suffix.lower() != ".ts":
            self._undecodable = True
        return True

    def damage(self) -> InputError | None:
        """Once `frames` has ended: an error that says so, if frames were lost."""
        if not (self._undecodable or self._lacks_frames()):
            return None
        of = f" of its {self._declared_length}" if self._declared_length > self.length else ""
        return InputError(f"{self._path}: is damaged; only {self.length}{of} frames could be read")

    def _lacks_frames(self) -> bool:
        has_gap = self._longest_step * self.fps > 1.5
        if self.length >= self._declared_length and not has_gap:
            return False
        suffix = self._path.suffix.lower()
        if suffix == ".avi":  # It states its length exactly, and frames that are lost leave no gap in its times.
            return max(self.length, (self._end + self._longest_step) * self.fps) < self._declared_length - 1
        if suffix in (".mpg", ".mpeg") and has_gap:  # Its rate never varies.
            return self._longest_step * self.fps > 2.5
        # An intact file too may vary its rate, have been trimmed, or have sound that outlasts the picture.
        return _demuxer_complains(self._path)


def _demuxer_complains(path: Path) -> bool:
    """OpenCV lets FFmpeg's errors be seen only as what a process prints, so another one goes through the file."""
    import subprocess

    if getattr(sys, "frozen", False) or not path.is_file():
        return False
    command = [sys.executable, "-u", "-c", _DEMUX, os.path.abspath(path)]
    environment = {**os.environ, "OPENCV_FFMPEG_LOGLEVEL": "24"}
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
        )
    except OSError:
        return False
    return bool(_COMPLAINT.search(done.stdout.partition(b"\0")[2]))
