"""Pictures and videos on disk: every frame, in order, at the highest rate."""

from __future__ import annotations

from typing import Callable, Generator, Iterator, NamedTuple

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.errors import InputError
from edgewright.runtime.inference.pipeline import overlapped
from edgewright.runtime.io.media import Video, read_picture
from edgewright.runtime.streams.seen import Seen
from edgewright.runtime.streams.sources import File

Detect = Callable[..., Detections]
"""`Detector.detect`, for BGR frames."""


class Damage(NamedTuple):
    """Follows the frames of a video that could be read only in part."""

    error: InputError


class _Job(NamedTuple):
    file: File
    frame: np.ndarray | None = None
    """None for a picture, which a worker reads."""
    number: int | None = None
    time: float | None = None
    fps: float | None = None


def recorded(files: list[File], detect: Detect, workers: int) -> Generator[Seen | Damage | InputError, None, None]:
    """Detect in each frame of the files, in order. A file that cannot be read gives its error, and the rest go on."""
    crowded = len(files) > 1 or not files[0].is_picture

    def work(job: _Job | Damage | InputError) -> Seen | Damage | InputError:
        if not isinstance(job, _Job):
            return job
        try:
            frame = read_picture(job.file.path) if job.frame is None else job.frame
            return Seen(
                job.file.name, frame, detect(frame, crowded=crowded), job.number, job.time, 0, job.fps, job.file.path
            )
        except InputError as error:
            # Its traceback would keep the file's bytes alive.
            return InputError(*error.args)

    yield from overlapped(work, (job for file in files for job in _jobs(file)), workers)


def _jobs(file: File) -> Iterator[_Job | Damage | InputError]:
    if file.is_picture:
        yield _Job(file)
        return
    try:
        video = Video(file.path)
        for number, frame in enumerate(video.frames()):
            yield _Job(file, frame, number, video.time, video.fps)
        if damage := video.damage():
            yield Damage(damage)
    except InputError as error:
        yield error
