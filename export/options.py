"""What `convert` is asked for, checked before any work is done."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Sequence

from edgewright.export import deploy
from edgewright.export.importers.conventions import Overrides
from edgewright.export.targets.profiles import find_target
from edgewright.export.targets.target import PRECISIONS, Target
from edgewright.runtime.errors import InputError, require
from edgewright.verify.verdict.judging import checked_drop

_MAX_FRAME = 16384
_MAX_MINUTES = 7 * 24 * 60


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `convert`. docs/commands.md describes each."""

    calib: str | os.PathLike[str] | None = None
    """Pictures or a video to calibrate INT8 on."""
    data: str | os.PathLike[str] | None = None
    """Pictures for the verdict, best with labels."""
    split: str | None = None
    targets: Sequence[str] = ("cpu",)
    precision: str = "auto"
    max_drop: float = 1.0
    """The points of mAP that may be lost."""
    tune: float = 0
    """Minutes of quantisation-aware tuning."""
    min_fps: float | None = None
    frame: tuple[int, int] | None = None
    """The camera's width and height, if they are fixed."""
    classes: Sequence[str] | None = None
    handovers: Sequence[str] = ()
    """The kinds of deployment files to write."""
    carry: bool = False
    """Whether to embed the verdict's pictures in the bundle."""
    report_pictures: bool = True
    overrides: Overrides | None = None
    """What the user states about the model's input and head."""
    seed: int = 0

    def __post_init__(self) -> None:
        with_fp16 = self.precision in ("auto", "fp16") and self.has_pictures
        deploy.check(self.handovers, self.profiles, with_fp16)
        checked_drop(self.max_drop)
        self._check_precision()
        self._check_speed()
        self._check_tuning()
        if self.carry and not self.has_pictures:
            raise InputError("--carry needs pictures to carry; give --data")

    @cached_property
    def profiles(self) -> list[Target]:
        """The targets that were named, each once."""
        return list({target.name: target for target in map(find_target, self.targets or ["cpu"])}.values())

    @property
    def has_pictures(self) -> bool:
        return self.calib is not None or self.data is not None

    def precisions(self, target: Target) -> tuple[str, ...]:
        """Those to build for a target, from the fastest to the safest."""
        if not self.has_pictures:
            return ("fp32",)
        return target.precisions if self.precision == "auto" else (self.precision,)

    def _check_precision(self) -> None:
        if self.precision not in ("auto", *PRECISIONS):
            raise InputError(f"precision must be one of auto, {', '.join(PRECISIONS)}, not {self.precision!r}")
        for target in self.profiles:
            if self.precision == "int8" and "int8" not in target.precisions:
                raise InputError(f"{target.name} has no fast INT8; use --precision auto or fp16")

    def _check_speed(self) -> None:
        if self.frame and (min(self.frame) < 1 or max(self.frame) > _MAX_FRAME):
            raise InputError(f"--frame takes sides from 1 to {_MAX_FRAME}, not {self.frame[0]}x{self.frame[1]}")
        if self.min_fps is None:
            return
        if self.handovers or not self.min_fps > 0 or not all(target.here for target in self.profiles):
            raise InputError("--min-fps takes a rate above 0, targets that can be timed here, and no --handover")

    def _check_tuning(self) -> None:
        if not 0 <= self.tune <= _MAX_MINUTES:
            raise InputError(f"--tune takes minutes, from 0 to {_MAX_MINUTES}, not {self.tune:g}")
        if self.tune:
            if not any("int8" in self.precisions(target) for target in self.profiles):
                raise InputError("--tune is for INT8: it needs --calib, and a precision and a target that have INT8")
            require("torch", "train")
