"""What `convert` is asked for, checked before any work is done."""

from __future__ import annotations

from dataclasses import dataclass, field

from edgewright.export import handover
from edgewright.export.targets import PRECISIONS, Target
from edgewright.runtime.errors import InputError, require
from edgewright.verify.judging import checked_drop

_MAX_FRAME = 16384
_MAX_MINUTES = 7 * 24 * 60


@dataclass(frozen=True)
class Request:
    targets: list[Target]
    precision: str
    max_drop: float
    tune: float = 0
    min_fps: float | None = None
    frame: tuple[int, int] | None = None
    handovers: list[str] = field(default_factory=list)
    carry: bool = False
    seed: int = 0
    has_pictures: bool = False

    def __post_init__(self) -> None:
        precision, frame = self.precision, self.frame
        handover.check(self.handovers, self.targets, half=precision in ("auto", "fp16") and self.has_pictures)
        checked_drop(self.max_drop)
        if precision not in ("auto", *PRECISIONS):
            raise InputError(f"precision must be one of auto, {', '.join(PRECISIONS)}, not {precision!r}")
        if self.carry and not self.has_pictures:
            raise InputError("--carry needs pictures to carry; give --data")
        for target in self.targets:
            if precision == "int8" and precision not in target.precisions:
                raise InputError(f"{target.name} has no fast INT8; use --precision auto or fp16")
        if frame and not 0 < min(frame) <= max(frame) <= _MAX_FRAME:
            raise InputError(f"--frame takes sides from 1 to {_MAX_FRAME}, not {frame[0]}x{frame[1]}")
        if self.min_fps is not None and (
            self.handovers or not (self.min_fps > 0 and all(t.here for t in self.targets))
        ):
            raise InputError("--min-fps takes a rate above 0, targets that can be timed here, and no --handover")
        if not 0 <= self.tune <= _MAX_MINUTES:
            raise InputError(f"--tune takes minutes, from 0 to {_MAX_MINUTES}, not {self.tune:g}")
        if self.tune:
            if not any("int8" in self.precisions(target) for target in self.targets):
                raise InputError("--tune is for INT8: it needs --calib, and a precision and a target that have INT8")
            require("torch", "train")

    def precisions(self, target: Target) -> tuple[str, ...]:
        """Those to make for a target, boldest first."""
        if not self.has_pictures:
            return ("fp32",)
        return target.precisions if self.precision == "auto" else (self.precision,)
