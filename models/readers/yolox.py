"""State dicts of Megvii's YOLOX, of any width, depth and number of classes."""

from __future__ import annotations

import re

import torch

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.detectors.yolox import FORMS
from edgewright.models.readers.common.file import File, renamed
from edgewright.models.readers.common.published import NORMALISATION, checkpoint
from edgewright.runtime.errors import InputError

_PARTS = {
    "backbone.backbone.stem": "backbone.stages.0.0",
    "backbone.backbone.dark2": "backbone.stages.0.1",
    "backbone.backbone.dark3": "backbone.stages.0.2",
    "backbone.backbone.dark4": "backbone.stages.1",
    "backbone.backbone.dark5": "backbone.stages.2",
    "backbone.lateral_conv0": "neck.narrow.0",
    "backbone.reduce_conv1": "neck.narrow.1",
    "backbone.C3_p4": "neck.rising.0",
    "backbone.C3_p3": "neck.rising.1",
    "backbone.bu_conv2": "neck.shrink.0",
    "backbone.bu_conv1": "neck.shrink.1",
    "backbone.C3_n3": "neck.falling.0",
    "backbone.C3_n4": "neck.falling.1",
}
_RULES = [
    *((f"^{re.escape(theirs)}", ours) for theirs, ours in _PARTS.items()),
    (r"\.conv(\d)\.", r".cv\1."),
    (r"\.dconv\.", ".0."),
    (r"\.pconv\.", ".1."),
    (r"^head\.stems\.(\d)", r"levels.\1.shared"),
    (r"^head\.cls_convs\.(\d)", r"levels.\1.classes"),
    (r"^head\.cls_preds\.(\d)", r"levels.\1.classes.2"),
    (r"^head\.reg_convs\.(\d)", r"levels.\1.box"),
    (r"^head\.reg_preds\.(\d)", r"levels.\1.box.2"),
]


def read(file: File) -> Checkpoint | None:
    if not {"head.obj_preds.0.weight", "head.stems.0.conv.weight"} <= file.weights.keys():
        return None
    weights = dict(file.weights)
    stem = weights.get("backbone.backbone.stem.conv.conv.weight")
    if stem is None:
        raise InputError("is a YOLOX whose backbone is not CSPDarknet; export it to ONNX, and convert that")
    for name in [name for name in weights if name.startswith("head.reg_preds.")]:
        weights[name] = torch.cat((weights[name], weights.pop(name.replace("reg_", "obj_"))))
    depth = sum(bool(re.fullmatch(r"backbone\.C3_p4\.m\.\d+\.conv1\.conv\.weight", name)) for name in weights)
    config = {"width": len(stem), "depth": depth, "depthwise": any(".dconv." in name for name in weights)}
    form = min(FORMS, key=lambda name: abs(FORMS[name]["width"] - len(stem)))
    classes = len(weights["head.cls_preds.0.weight"])
    assumed = ("color", *NORMALISATION, "activation")
    return checkpoint(f"yolox-{form}", renamed(weights, _RULES), classes, config=config, assumed=assumed)
