"""A run's options. None leaves one to its default, or, on resuming, to what the run was started with."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from edgewright.models.loading import load_checkpoint
from edgewright.models.training.history import CURVES, TABLE
from edgewright.runtime.errors import InputError

BEST = "best.safetensors"
LAST = "last.safetensors"
_LIMITS = {
    "epochs": (1, 10**6),
    "minutes": (1e-3, 10**6),
    "seed": (0, 2**63),
    "batch": (2, 4096),
    "lr": (1e-9, 1e30),
    "folds": (2, 100),
}


@dataclass(frozen=True)
class Settings:
    """The options of `edgewright train`, under the same names."""

    epochs: int | None = None
    minutes: float | None = None
    seed: int | None = None
    size: int | None = None
    batch: int | None = None
    lr: float | None = None
    folds: int | None = None
    pretrained: bool | None = None

    def __post_init__(self) -> None:
        for name, (least, most) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise InputError(f"--{name} must be from {least:g} to {most:g}, not {value}")


def for_folder(folder: Path, given: Settings, resume: bool) -> Settings:
    """The settings to train with in this folder, if it may be trained in."""
    places = [folder, *sorted(folder.glob("fold[0-9]*"))]
    found = [place / name for name in (LAST, BEST, TABLE, CURVES) for place in places if (place / name).exists()]
    if not found:
        return given
    if not resume or found[0].name != LAST:
        advice = "give --resume to continue that run, or " if found[0].name == LAST else ""
        raise InputError(f"{found[0]}: exists, so it is left alone; {advice}choose another -o")
    saved = load_checkpoint(found[0])[0]
    if not saved.state:
        raise InputError(f"{found[0]}: holds no state to resume from")
    before = Settings(**saved.run["settings"])
    for name, value in asdict(given).items():
        if value not in (None, getattr(before, name)) and name != "lr":
            raise InputError(
                f"{folder}: --resume cannot change its --{name} from {getattr(before, name)} to {value}; "
                f"to train further, give its {BEST} as ARCH, with another -o"
            )
    return replace(before, lr=given.lr or before.lr)
