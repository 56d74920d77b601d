"""Targets: what runs the graphs there, and what it asks of them. docs/targets.md describes each."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgewright.export import passes
from edgewright.export.quantise import scheme
from edgewright.export.targets import operators
from edgewright.runtime import engines
from edgewright.runtime.device import machine, this_device
from edgewright.runtime.errors import InputError, gist
from edgewright.verify.datasets.reading.syntax import read_yaml

PRECISIONS = ("int8", "fp16", "fp32")
# The first with a scale for each channel of a weight.
_OLDEST_OPSET = 13
_FOLDERS = ("engines", "reference", "verdicts", "bundle.json", "report.html")


@dataclass(frozen=True)
class Target:
    name: str
    about: str
    engines: tuple[str, ...]
    """All of them race in float. INT8 is made for the first."""
    scheme: scheme.Scheme
    precisions: tuple[str, ...] = ("int8", "fp32")
    """What `auto` offers, boldest first."""
    outputs: str = "logits"
    """Or `top`, the best boxes before NMS; or `final`, with fitting and NMS inside the graph too."""
    machine: str | None = None
    tensorrt: tuple[int, ...] = ()
    opset: int | None = None
    """The newest that it reads."""
    operators: frozenset[str] | None = None
    without: frozenset[str] = frozenset()
    dla: bool = False
    native: bool = False
    """Whether INT8 is made for the compiled engine instead, where this machine and the graph allow it."""

    @property
    def cpu(self) -> bool:
        return self.engines[0] in engines.ENGINES

    @property
    def passes(self) -> tuple[passes.Pass, ...]:
        if self.engines[0] == "onnxruntime":
            return passes.ON_ONNXRUNTIME
        return passes.ON_CPU if self.cpu else passes.EVERYWHERE

    @property
    def here(self) -> bool:
        """Whether this machine is such a device, so that `convert` can give a real verdict."""
        return self.machine in (None, machine()) and engines.installed(self.engines[0])

    @property
    def bfloat16(self) -> bool:
        """Whether its float graphs can run faster in bfloat16, and be judged so here. The graph does not say so."""
        return self.here and "openvino" in self.engines and self.outputs == "logits" and this_device().bfloat16

    @property
    def typed(self) -> bool:
        """Whether the layers between INT8 ones are FP16 only if the graph says so, which takes opset 19."""
        return self.tensorrt >= (10, 0) and (self.opset or 19) >= 19

    def takes(self, op: str) -> bool:
        return op not in self.without and (self.operators is None or op in self.operators)


def _tensorrt(name: str, device: str, release: tuple[int, int], **more: Any) -> Target:
    opset = 13 if release < (8, 5) else 17 if release < (10, 0) else 19
    # TensorRT 8.2 comes with Python 3.6, where edgewright does not run.
    engine = "trtexec" if release < (8, 5) else "tensorrt"
    fields = {"precisions": PRECISIONS, "operators": operators.of_tensorrt(release), **more}
    about = f"{device}, TensorRT {release[0]}.{release[1]}"
    return Target(name, about, (engine,), scheme.TENSORRT, outputs="top", tensorrt=release, opset=opset, **fields)


_JETPACKS = {"4.6": (8, 2), "5.1": (8, 5), "6.0": (8, 6), "6.1": (10, 3), "6.2": (10, 3), "7.2": (10, 16)} | {
    "7.2.2": (11, 4)
}
# The first JetPack is the default.
_JETSONS: dict[str, tuple[str, dict[str, Any]]] = {
    "nano": ("4.6", {"precisions": ("fp16", "fp32")}),
    "tx2": ("4.6", {"precisions": ("fp16", "fp32")}),
    "xavier": ("5.1 4.6", {"dla": True}),
    "orin": ("6.2 5.1 6.0 6.1 7.2 7.2.2", {"dla": True}),
    "thor": ("7.2 7.2.2", {}),
}
_DESKTOP = {"10": (10, 1), "8.5": (8, 5), "8.6": (8, 6), "11": (11, 0)}

VERSIONS: dict[str, dict[str, Target]] = {
    "tensorrt": {key: _tensorrt("", "An NVIDIA GPU", release) for key, release in _DESKTOP.items()},
    **{
        f"jetson-{board}": {
            key: _tensorrt("", f"JetPack {key}", _JETPACKS[key], machine="aarch64", **more) for key in jetpacks.split()
        }
        for board, (jetpacks, more) in _JETSONS.items()
    },
}
TARGETS = {
    target.name: target
    for target in (
        Target("cpu", "This machine, with its fastest engine", engines.ENGINES, scheme.OPENVINO, native=True),
        Target("openvino", "This machine, with OpenVINO", ("openvino",), scheme.OPENVINO),
        Target("onnxruntime", "This machine, with ONNX Runtime", ("onnxruntime",), scheme.ONNXRUNTIME),
        Target("standalone", "One graph from picture to boxes", engines.ENGINES, scheme.PORTABLE, outputs="final"),
        Target("arm-cpu", "A Raspberry Pi or the like", engines.ENGINES[::-1], scheme.ONNXRUNTIME, machine="aarch64"),
        Target("intel-gpu", "An Intel GPU, with OpenVINO", ("openvino-gpu",), scheme.SYMMETRIC, PRECISIONS),
        Target("intel-npu", "An Intel NPU, with OpenVINO", ("openvino-npu",), scheme.SYMMETRIC, PRECISIONS),
        *(replace(next(iter(versions.values())), name=name) for name, versions in VERSIONS.items()),
    )
}


def find_target(name: str) -> Target:
    """By name, by NAME:VERSION, or from a user's file."""
    return _from_file(name) if Path(name).suffix.lower() in (".yaml", ".yml") else _built_in(name)


def _built_in(name: str) -> Target:
    family, _, version = name.strip().lower().partition(":")
    if family not in TARGETS:
        raise InputError(f"there is no target {name!r}; choose from {', '.join(TARGETS)}, or give a .yaml file")
    if not version:
        return TARGETS[family]
    versions = VERSIONS.get(family, {})
    # JetPack 5.1.3 is 5.1, and 6 is the default among 6.x, or else the first.
    known = [key for key in sorted(versions, key=len, reverse=True) if f"{version}.".startswith(f"{key}.")]
    known += [key for key in versions if key.startswith(f"{version}.")]
    if not known or not re.fullmatch(r"[0-9.]+", version):
        raise InputError(f"{family} has no version {version!r}; it has {', '.join(versions) or 'none to choose'}")
    return replace(versions[known[0]], name=f"{family}:{version}")


def _from_file(path: str) -> Target:
    data = read_yaml(path)
    try:
        if not isinstance(data, dict):
            raise ValueError("it needs lines such as `like: jetson-orin`")
        data = {key.lower(): value for key, value in data.items()}
        name, like = data.pop("name", Path(path).stem).lower(), _built_in(data.pop("like"))
        target = replace(like, name=name, about=f"Like {like.name}")
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,39}", name) or name in (*TARGETS, *_FOLDERS):
            raise ValueError("its name must be a new one, of up to 40 letters, digits, dots, _ and -")
        if "opset" in data:
            target = replace(target, opset=int(data.pop("opset")))
        precisions = [word.lower() for word in _words(data.pop("precisions", target.precisions))]
        if not set(precisions) <= set(PRECISIONS) or (target.opset or _OLDEST_OPSET) < _OLDEST_OPSET:
            raise ValueError(f"precisions are among {', '.join(PRECISIONS)}, and the opset is {_OLDEST_OPSET} or more")
        without = frozenset(map(operators.spelled, _words(data.pop("without", ()))))
        if data:
            raise ValueError(f"{next(iter(data))!r} is none of name, like, precisions, opset and without")
    except (KeyError, ValueError, TypeError, AttributeError, InputError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else gist(error)
        raise InputError(f"{path}: not a target ({cause})") from None
    return replace(target, precisions=tuple(p for p in PRECISIONS if p in (*precisions, "fp32")), without=without)


def _words(value: Any) -> list[str]:
    return re.findall(r"[^\s,;]+", value if isinstance(value, str) else " ".join(value))
