"""From a name, such as `ssdlite-mobilenetv3` or `yolov5n`, to a network."""

from __future__ import annotations

import difflib
import importlib
import re
from types import ModuleType
from typing import Any, Mapping

from edgewright.models.catalogue import registered
from edgewright.models.network import Network
from edgewright.models.parts.backbone import Backbone, from_timm
from edgewright.models.parts.layers.subnet import Subnet
from edgewright.runtime.errors import EdgewrightError, InputError, gist, require

MAX_CLASSES = 10_000


def full_name(arch: str) -> str:
    """The name in its full form, `<detector>-<form>` or `<detector>-<backbone>`. An unknown one is refused."""
    arch = arch.strip()
    for detector in sorted(registered("detectors"), key=len, reverse=True):
        if not (match := re.fullmatch(f"{detector.replace('_', '[-_]')}([-_]?)(.*)", arch, re.IGNORECASE)):
            continue
        module = _module("detectors", detector)
        dash, rest = match.groups()
        forms = {_plain(form): form for form in getattr(module, "FORMS", ())}
        rest = rest or module.BACKBONE
        if _plain(rest) in forms:
            return f"{detector}-{forms[_plain(rest)]}"
        if dash or not match[2]:
            return f"{detector}-{_backbone_name(rest, list(forms.values()))}"
    raise InputError(
        f"there is no detector {arch.partition('-')[0]!r}; choose from {', '.join(registered('detectors'))}"
    )


def build(arch: str, classes: int, pretrained: bool = False, config: Mapping[str, Any] | None = None) -> Network:
    """A new network. With `pretrained`, its backbone has its published weights, if there are any.

    `config` is laid over the form's, and both go to the detector's `build`.
    """
    if not 0 < classes <= MAX_CLASSES:
        raise InputError(f"a detector has from 1 to {MAX_CLASSES} classes, not {classes}")
    detector, _, name = full_name(arch).partition("-")
    module = _module("detectors", detector)
    options = {**getattr(module, "FORMS", {}).get(name, {"backbone": name}), **(config or {})}
    backbone = options.pop("backbone", None)
    if backbone:
        backbone = _backbone(_backbone_name(backbone, []), pretrained)
    return module.build(backbone, classes, **options)


def _plain(form: str) -> str:
    return form.lower().replace("_", "-")


def _backbone_name(name: str, forms: list[str]) -> str:
    own = registered("backbones")
    if name.lower() in own:
        return name.lower()
    if name.lower().startswith("ofa_"):
        return Subnet.named(name.lower()).name
    timm = require("timm", "train")
    # timm would also take the address of a repository or a folder, and a checkpoint must not be able to name one.
    if ":" in name or not timm.is_model(name):
        near = difflib.get_close_matches(name, [*forms, *own, *timm.list_models()], 1)
        hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join([*forms, *own])}, or timm's"
        kind = "form or backbone" if forms else "backbone"
        raise InputError(f"there is no {kind} {name!r}; {hint}")
    return name


def _backbone(name: str, pretrained: bool) -> Backbone:
    try:
        if name.startswith("ofa_"):
            return _module("backbones", "ofa").build(pretrained, name)
        own = name in registered("backbones")
        return _module("backbones", name).build(pretrained) if own else from_timm(name, pretrained)
    except EdgewrightError:
        raise
    except Exception as error:  # Each supplier has a downloader of its own, with errors of its own.
        if not pretrained:
            raise InputError(f"{name} cannot serve as a backbone ({gist(error)})") from None
        # If the backbone cannot be built at all, this raises that error, and the download is not blamed.
        _backbone(name, False)
        raise InputError(
            f"the pretrained weights of {name} cannot be downloaded; to train from scratch, give --no-pretrained "
            f"({gist(error)})"
        ) from None


def _module(kind: str, name: str) -> ModuleType:
    return importlib.import_module(f"edgewright.models.{kind}.{name}")
