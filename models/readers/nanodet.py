"""State dicts and Lightning checkpoints of NanoDet and NanoDet-Plus, on ShuffleNetV2."""

from __future__ import annotations

import re

import torch

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.parts.necks.pan import BINS
from edgewright.models.readers.common.file import File, renamed
from edgewright.models.readers.common.published import NORMALISATION, checkpoint
from edgewright.runtime.errors import InputError

# By the width of half of the first stage.
_BACKBONES = {24: ("shufflenetv2_050", "m-0.5x"), 58: ("shufflenetv2", "m"), 88: ("shufflenetv2_150", "m-1.5x")}
_RULES = [
    # Upstream keeps these, and never reads them.
    (r"^head\.(gfl_reg|distribution_project)\..*", ""),
    (r"^backbone\.conv1", "backbone.stages.0.0"),
    (r"^backbone\.stage2", "backbone.stages.0.2"),
    (r"^backbone\.stage3", "backbone.stages.1"),
    (r"^backbone\.stage4", "backbone.stages.2"),
    (r"^fpn", "neck"),
    (r"^aux_fpn", "teacher.neck"),
    (r"lateral_convs\.(\d)\.conv", r"laterals.\1"),
    (r"reduce_layers", "laterals"),
    (r"top_down_blocks\.(\d)\.blocks\.0", r"rising.\1"),
    (r"bottom_up_blocks\.(\d)\.blocks\.0", r"falling.\1"),
    (r"downsamples", "shrink"),
    (r"extra_lvl_(in|out)_conv\.0", r"of_\1put"),
    (r"(primary|cheap)_\w+\.0", r"\1.conv"),
    (r"(primary|cheap)_\w+\.1", r"\1.bn"),
    (r"shortcut\.([0-3])", lambda match: f"shortcut.{int(match[1]) // 2}.{('conv', 'bn')[int(match[1]) % 2]}"),
    (r"depthwise", "0.conv"),
    (r"dwnorm", "0.bn"),
    (r"pointwise", "1.conv"),
    (r"pwnorm", "1.bn"),
    (r"^head\.cls_convs\.(\d)", r"levels.\1.shared"),
    (r"^(aux_head\.\w+\.\d)\.conv", r"\1.0"),
    (r"^(aux_head\.\w+\.\d)\.gn", r"\1.1"),
    (r"^aux_head\.gfl_(cls|reg)", r"aux_head.\1_convs.4"),
    (r"^aux_head\.cls_convs", "teacher.head.classes"),
    (r"^aux_head\.reg_convs", "teacher.head.box"),
]


def read(file: File) -> Checkpoint | None:
    if "head.gfl_cls.0.weight" not in file.weights:
        return None
    weights = dict(file.weights)
    half = len(weights.get("backbone.stage2.0.branch2.0.weight", ()))
    plus = "fpn.extra_lvl_in_conv.0.depthwise.weight" in weights
    if half not in _BACKBONES or not (plus or "fpn.lateral_convs.0.conv.bias" in weights):
        raise InputError(
            "is a NanoDet with another backbone or neck than the m forms'; export it to ONNX, and convert that"
        )
    bins = len(weights.get("head.distribution_project.project", range(BINS)))
    if bins != BINS:
        raise InputError(f"head.distribution_project has {bins} bins, not {BINS}; export it to ONNX, and convert that")
    for name in list(weights):
        if match := re.fullmatch(r"head\.gfl_cls\.(\d)\.(\w+)", name):
            level, parameter = match.groups()
            joint = weights.pop(name)
            weights[f"levels.{level}.classes.{parameter}"] = joint[: -4 * BINS]
            weights[f"levels.{level}.box.{parameter}"] = joint[-4 * BINS :]
    if scales := sorted(name for name in weights if name.startswith("aux_head.scales.")):
        weights["teacher.scales"] = torch.stack([weights.pop(name) for name in scales])
    classes, width = weights["levels.0.classes.weight"].shape[:2]
    backbone, form = _BACKBONES[half]
    config = {"backbone": backbone, "width": width}
    if plus:
        config["teacher"] = len(weights.get("aux_head.cls_convs.0.conv.weight", ()))
    arch = f"nanodet_plus-{form.replace('-0.5x', '')}" if plus else f"nanodet-{form}"
    return checkpoint(arch, renamed(weights, _RULES), classes, config=config, assumed=(*NORMALISATION, "activation"))
