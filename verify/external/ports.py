"""What an external engine takes, and how to feed it."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from typing import Callable, Mapping, NamedTuple, Sequence

import cv2
import numpy as np

from edgewright.runtime import engines
from edgewright.runtime.engines import Session
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Input

MAX_SIDE = 4096
_MAX_BATCH = 64
_PIXEL_TYPES = ("float32", "float16", "uint8")
# Inputs that tell a graph the picture's size, so that it can scale its boxes: whether they give the width first.
_SIZES = {"im_shape": False, "image_shape": False, "orig_target_sizes": True}

Run = Callable[[], Mapping[str, np.ndarray]]


class Port(NamedTuple):
    """One input or output of an engine."""

    name: str
    shape: tuple[int, ...]
    """0 stands for a size that is left open."""
    dtype: np.dtype


class ExternalEngine(ABC):
    """An engine that another tool made, loaded in one runtime."""

    runtime: str
    inputs: list[Port]
    precision: str
    """The lowest precision that any of its layers has."""

    @abstractmethod
    def start(self, feeds: Mapping[str, np.ndarray]) -> Run:
        """A function that runs on whatever these arrays then hold. Its next call may overwrite its outputs."""

    def facts(self) -> dict[str, str]:
        """What a report says about the runtime and the device."""
        return engines.adapter(self.runtime).facts()


class Picture(NamedTuple):
    """The input that takes the picture. 0 stands for a size that is left open."""

    port: Port
    channels_last: bool
    batch: int
    width: int
    height: int


def picture_port(ports: Sequence[Port]) -> Picture:
    """Find the input that takes the picture, and its layout. It is an error unless there is exactly one."""
    found = [p for p in ports if len(p.shape) == 4 and 3 in p.shape[1::2] and p.dtype.name in _PIXEL_TYPES]
    # Some exporters leave even the channels open.
    found = found or [p for p in ports if len(p.shape) == 4 and not any(p.shape[1:]) and p.dtype.kind == "f"]
    if len(found) != 1:
        has = ", ".join(f"{port.dtype} {[side or '?' for side in port.shape]}" for port in ports).replace("'", "")
        raise InputError(f"not a detector that takes one picture of three channels, as floats or bytes: takes {has}")
    shape = found[0].shape
    last = shape[3] == 3 and shape[1] != 3
    height, width = shape[1:3] if last else shape[2:]
    if max(width, height) > MAX_SIDE or shape[0] > _MAX_BATCH:
        raise InputError(f"an input of {list(shape)} is past the limit of {MAX_SIDE} a side and {_MAX_BATCH} a batch")
    return Picture(found[0], last, shape[0], width, height)


def side_input(port: Port, width: int, height: int, batch: int = 1) -> np.ndarray:
    """What another input holds if the picture fills the whole input, and boxes are wanted in its pixels."""
    name, rank = port.name.lower(), len(port.shape)
    if "mask" in name and rank == 3 and max(port.shape[1:]) <= MAX_SIDE:
        # The mask of transformers marks pixels, and that of the original DETR marks padding.
        shape = (batch, port.shape[1] or height, port.shape[2] or width)
        return np.full(shape, "pixel" in name, port.dtype)
    if name == "scale_factor" and rank == 2:
        return np.ones((batch, 2), port.dtype)
    if name in _SIZES and rank == 2:
        return np.array([(width, height) if _SIZES[name] else (height, width)] * batch, port.dtype)
    raise InputError(f"takes {port.name} beside the picture, and edgewright does not know what to give it")


def session(engine: ExternalEngine, given: Input) -> Session:
    """Buffers that take a resized and padded BGR frame, as those of our own graphs do."""
    port, channels_last, batch, _, _ = picture_port(engine.inputs)
    batch = batch or 1
    sides = given.height, given.width
    pixels = np.zeros((1, *sides, 3), np.uint8)
    blob = np.zeros((batch, *sides, 3) if channels_last else (batch, 3, *sides), port.dtype)
    run = engine.start({p.name: blob if p == port else side_input(p, *sides[::-1], batch) for p in engine.inputs})
    # A table is quicker than arithmetic, above all in FP16, which OpenCV takes only when viewed as integers.
    view_type = np.uint16 if port.dtype == np.float16 else port.dtype
    tables = [((np.arange(256) - m) / s).astype(port.dtype).view(view_type) for m, s in zip(given.mean, given.std)]
    planes = np.moveaxis(blob.view(view_type), 3 if channels_last else 1, 0)
    outputs: dict[str, np.ndarray] = {}
    # Each place of a batch is read in its turn, since an export may be right in only the first.
    places = itertools.cycle(range(batch))

    def feed_and_run() -> None:
        channels = cv2.split(pixels[0])
        if given.color != "bgr":
            channels = channels[::-1]
        for plane, channel, table in zip(planes, channels, tables):
            plane[...] = cv2.LUT(channel, table)
        place = next(places)
        for name, array in run().items():
            # Seven columns are one list for the whole batch, however many rows it happens to have.
            batched = batch > 1 and array.shape[:1] == (batch,) and array.shape[1:] != (7,)
            outputs[name] = array[place : place + 1] if batched else array

    return Session(pixels, outputs, feed_and_run)
