"""Bare state dicts of YOLOv5, v7, v8 and 11. They do not describe their layers, so they must be of a published size."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor

from edgewright.models.architecture import build
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.parts.backbone import STRIDES
from edgewright.models.readers.common import yolo_files as files
from edgewright.models.readers.common.file import File, renamed
from edgewright.models.readers.common.published import NORMALISATION, assuming
from edgewright.runtime.errors import InputError

# By the number of the head's row, and then by the width of the stem.
_FORMS = {
    22: ("yolov8", {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"}),
    23: ("yolo11", {16: "n", 32: "s", 64: "l", 96: "x"}),
    24: ("yolov5", {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"}),
    77: ("yolov7", {32: "tiny"}),
    105: ("yolov7", {32: "base"}),
    121: ("yolov7", {40: "x"}),
}
_BRANCHES = [
    (r"rbr_dense\.", "dense."),
    (r"rbr_1x1\.", "point."),
    (r"(dense|point)\.0\.", r"\1.conv."),
    (r"(dense|point)\.1\.", r"\1.bn."),
    (r"rbr_identity\.", "identity."),
    (r"rbr_reparam\.", "conv."),
]


def read(file: File) -> Checkpoint | None:
    weights = {} if file.model else renamed(file.weights, [(r"^model\.", "")])
    has_stem = "0.conv.weight" in weights or "0.conv.conv.weight" in weights
    if not has_stem or not all(re.match(r"\d+\.", key) for key in weights):
        return None
    last = max(int(key.partition(".")[0]) for key in weights)
    head = {key.partition(".")[2]: weights.pop(key) for key in list(weights) if key.startswith(f"{last}.")}
    if any(key.startswith(("cv4.", "proto.", "linear.")) for key in head):
        raise InputError(
            "this model gives masks, poses, angles or labels alone, and edgewright takes only axis-aligned boxes"
        )
    detector, sizes = _FORMS.get(last, ("", {}))
    size = sizes.get(len(weights.get("0.conv.weight", ())))
    if not size or not {"m.0.weight", "cv3.0.2.weight"} & head.keys():
        raise InputError("holds only the weights of a YOLO of no published size; give the file with the whole model")
    if (detector, size) == ("yolo11", "l") and "2.m.1.cv1.conv.weight" not in weights:
        size = "m"
    config: dict[str, Any] = {"fused": True} if "0.conv.bias" in weights else {}
    if detector == "yolov7":
        config["implicit"] = False
    if "m.0.weight" in head:
        pixels = (
            head["anchor_grid"] if "anchor_grid" in head else head["anchors"] * torch.tensor(STRIDES).view(-1, 1, 1)
        )
        config["anchors"] = pixels.flatten(1).tolist()
        levels = _joint(head, len(config["anchors"][0]) // 2, detector == "yolov7", "fused" not in config)
        classes = len(levels["levels.0.classes.bias"]) * 2 // len(config["anchors"][0])
    else:
        if detector == "yolov5":
            size += "u"
        classes, config["tower"] = head["cv3.0.2.weight"].shape[:2]
        levels = renamed(
            head, [(r"^dfl\..*", ""), (r"^cv2\.(\d)", r"levels.\1.box"), (r"^cv3\.(\d)", r"levels.\1.classes")]
        )
    network = build(f"{detector}-{size}", classes, config=config)
    cut = len(network.get_submodule("backbone.stages.0.layers")._modules)

    def placed(match: re.Match[str]) -> str:
        row = int(match[0])
        return f"backbone.stages.0.layers.{row}" if row < cut else f"neck.layers.{row - cut}"

    weights = renamed(weights, [*_BRANCHES, (r"^\d+", placed)]) | levels
    spec = assuming(files.spec(file, network, classes), *NORMALISATION, "activation")
    return Checkpoint(f"{detector}-{size}", spec, weights, config=config)


def _joint(head: dict[str, Tensor], anchors: int, yolov7: bool, implicit: bool) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for level in range(len(STRIDES)):
        joint = {key: head[f"m.{level}.{key}"] for key in ("weight", "bias")}
        vectors = [head.get(f"{key}.{level}.implicit") for key in ("ia", "im") if implicit]
        for role, rows in zip(("box", "classes"), files.split(joint, anchors, yolov7, *vectors)):
            weights |= {f"levels.{level}.{role}.{key}": value for key, value in rows.items()}
    return weights
