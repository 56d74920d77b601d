"""Darknet's .cfg with its .weights, or with the state dict of a PyTorch port such as YOLOR."""

from __future__ import annotations

import re
from math import prod
from pathlib import Path
from typing import Mapping

from torch import Tensor

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.darknet import sidecars, weights
from edgewright.models.darknet.cfg import parse
from edgewright.models.darknet.network import spec
from edgewright.models.darknet.plan import Plan, plan
from edgewright.models.darknet.writer import Writer
from edgewright.models.detectors import yolor
from edgewright.models.readers.common.file import File
from edgewright.models.readers.common.published import NORMALISATION, assuming
from edgewright.runtime.errors import InputError

_PORT_SUFFIXES = (".pt", ".pth")
# The weights of each form before its output layers.
_MILLIONS: dict[str, dict[str, float]] = {
    "yolov1": {"tiny": 8.7, "full": 176},
    "yolov2": {"tiny": 11, "full": 50.6},
    "yolo9000": {"full": 19.8},
    "yolov3": {"tiny": 8.7, "full": 61.5, "spp": 62.6},
    "yolov4": {"tiny": 5.9, "full": 64},
    "scaled_yolov4": {"csp": 52.5, "p5": 70.3, "csp-x": 99.3, "p6": 126.8},
    "yolor": {"p6": 36.9, "csp": 52.5, "w6": 79.3, "csp-x": 99.3},
    "yolo_fastest": {"1.1": 0.29, "1.1-xl": 0.87},
}


def read(file: File) -> Checkpoint | None:
    path = file.path
    suffix = file.path.suffix.lower()
    if file.start and (suffix == ".cfg" or re.match(rb"(\xef\xbb\xbf)?(\s|[#;].*\n)*\[net(work)?\]", file.start, re.I)):
        # Its own faults come before the lack of weights.
        parse(sidecars.text_of(path))
        found = sidecars.partner(path, ".weights") or sidecars.partner(path, *_PORT_SUFFIXES)
        if not found:
            raise InputError(f"is a Darknet cfg, and no weights lie beside it; put {path.stem}.weights there")
        return _paired(path, File(found), other=found)
    if not (suffix == ".weights" or weights.header_size(file.start) or _is_port(file)):
        return None
    if not (_is_port(file) or weights.header_size(file.start)):
        raise InputError("does not start with the version numbers of Darknet's weights")
    found = sidecars.partner(path, ".cfg")
    try:
        if not found:
            raise InputError(f"holds weights but not their layers; put its cfg beside it, as {path.stem}.cfg")
        return _paired(found, file, other=found)
    except InputError:
        # A cfg that fits comes first, since it may have anchors of its own.
        if not sidecars.namesakes(path, ".cfg") and (published := _published(path, file.weights)):
            return published
        raise


def _is_port(file: File) -> bool:
    return any(name.startswith("module_list.") for name in file.weights)


def _paired(cfg: Path, file: File, other: Path) -> Checkpoint:
    """Errors name the `other` file, which the user did not."""
    try:
        text = sidecars.text_of(cfg)
        ported = _is_port(file)
        made = plan(parse(text), ported=ported)
        if ported:
            _check_decoding(made)
            stored = weights.from_port(made, file.weights)
        else:
            with file.path.open("rb") as stream:
                stored = weights.from_file(made, stream)
        first = made.ends[0]
        region = first.section.kind == "region" and "tree" in first.section.options
        tree = sidecars.tree(cfg, first.section, first.classes) if region else []
        named = weights.named(made, stored)
    except InputError as error:
        raise InputError(f"with {other.name}: {error}") from None
    names = sidecars.names([file.path, cfg], first.classes)
    config = {"cfg": text, "ported": ported, "tree": tree}
    return Checkpoint(_name(made, bool(tree)), spec(made, names, bool(tree)), named, config=config)


def _check_decoding(made: Plan) -> None:
    for end in made.ends:
        if not end.implicit and "new_coords" not in end.section.options:
            raise end.section.error(
                "the PyTorch ports decode boxes in two ways, and neither file says which; add new_coords=1 to each "
                "[yolo] for YOLOR or Scaled-YOLOv4, or new_coords=0 for Ultralytics' first YOLOv3"
            )


def _published(path: Path, given: Mapping[str, Tensor]) -> Checkpoint | None:
    """One of YOLOR's forms, for any classes. Its last vector has a gain for each channel of three anchors."""
    vectors = {name: value for name, value in given.items() if re.fullmatch(r"module_list\.\d{3}\.implicit", name)}
    classes = vectors[max(vectors)].numel() // 3 - 5 if vectors else 0
    if classes <= 0:
        return None
    for name, form in yolor.FORMS.items():
        try:
            writer = Writer(None, classes, form["size"], 1)
            yolor.write(writer, name)
            made = plan(writer.sections, ported=True)
            stored = weights.from_port(made, given)
        except InputError:
            continue
        usual = spec(made, sidecars.names([path], classes), False)
        usual = assuming(usual, *NORMALISATION, "size", "anchors", "activation")
        return Checkpoint(f"yolor-{name}", usual, weights.named(made, stored))
    return None


def _name(made: Plan, tree: bool) -> str:
    """That of the nearest published form. It is only a name: the cfg decides the layers and the loss."""
    family = _family(made, tree)
    count = sum(prod(shape) for step in made.needed for shape in step.stored.values())
    forms = _MILLIONS[family]
    return f"{family}-{min(forms, key=lambda form: abs(forms[form] - count / 1e6))}"


def _family(made: Plan, tree: bool) -> str:
    end = made.ends[0]
    if end.section.kind == "detection":
        return "yolov1"
    if end.section.kind == "region":
        return "yolo9000" if tree else "yolov2"
    if made.head.kind == "yolov5":
        return "yolor" if end.implicit else "scaled_yolov4"
    before = made.steps.get(end.feature - 1)
    if before and before.stored.get("conv.weight", ())[1:] == (1, 5, 5):
        return "yolo_fastest"
    return "yolov3" if end.section.options.get("iou_loss", "mse") == "mse" else "yolov4"
