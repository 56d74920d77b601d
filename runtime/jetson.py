"""What a Jetson says about itself. Elsewhere, and where a file cannot be read, there is nothing to say."""

from __future__ import annotations

import re
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

ROOT = Path("/")
_SAMPLE_SECONDS = 0.05


def model() -> str:
    """The name of this Jetson, or an empty string on any other machine."""
    name = _text(ROOT / "proc/device-tree/model")
    return name if "jetson" in name.lower() or (ROOT / "etc/nv_tegra_release").exists() else ""


def board(name: str) -> str | None:
    """The generation of Jetson that a target's or a GPU's name mentions, if any."""
    return next((board for board in ("Xavier", "Orin", "Thor") if board.lower() in name.lower()), None)


@contextmanager
def watch() -> Iterator[dict[str, str]]:
    """Yield a mapping that, after the block, has the power mode, and the watts and temperature during it."""
    facts: dict[str, str] = {}
    if not model():
        yield facts
        return
    watts: list[float] = []
    done = threading.Event()

    def sample() -> None:
        watts.append(_watts())
        while not done.wait(_SAMPLE_SECONDS):
            watts.append(_watts())

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield facts
    finally:
        done.set()
        thread.join()
    if release := re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", _text(ROOT / "etc/nv_tegra_release")):
        facts["Jetson Linux"] = f"{release[1]}.{release[2]}"
    if mode := _power_mode():
        facts["power mode"] = mode
    if any(watts):
        facts["watts"] = f"{sum(watts) / len(watts):.1f}"
    if celsius := _temperature():
        facts["temperature"] = f"{celsius:.0f} C"


def _temperature() -> float:
    # The power controller's zone always reads 100 degrees.
    zones = [zone for zone in ROOT.glob("sys/class/thermal/thermal_zone*") if "PMIC" not in _text(zone / "type")]
    return max((_number(zone / "temp") for zone in zones), default=0) / 1000


def _power_mode() -> str:
    mode = re.search(r"pmode:(\d+)", _text(ROOT / "var/lib/nvpmodel/status"))
    names = dict(re.findall(r"^< *POWER_MODEL ID=(\d+) NAME=(\S+?) *>", _text(ROOT / "etc/nvpmodel.conf"), re.M))
    return names.get(str(int(mode[1])), str(int(mode[1]))) if mode else ""


def _watts() -> float:
    """The module's input where that is measured, as on NX and Nano. An AGX measures only its separate rails."""
    rails = {}
    for label in ROOT.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label"):
        millivolts, milliamps = (_number(label.with_name(f"{kind}{label.name[2]}_input")) for kind in ("in", "curr"))
        rails[_text(label)] = millivolts * milliamps / 1e6
    # This rail is fed by another.
    rails.pop("VDDQ_VDD2_1V8AO", None)
    return rails.get("VDD_IN", sum(rails.values()))


def _number(path: Path) -> float:
    text = _text(path)
    return float(text) if text.isdecimal() else 0.0


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="ascii", errors="replace").strip("\0\n ")
    except (OSError, TypeError):  # A sensor that is powered down reads as "try again", which Python gives as None.
        return ""
