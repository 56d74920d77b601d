"""The weights and settings of torchvision's Faster and Mask R-CNN, as the region skeleton has them."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from edgewright.models.readers.common.file import File, renamed
from edgewright.models.readers.common.pickles import modules
from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.pooling import WEIGHTS
from edgewright.runtime.hosts.region import BINS, PROPOSAL_IOU

# In older files, the first published ones too, a convolution is not grouped with its norm and activation.
_RULES: list[tuple[str, Any]] = [
    (r"^backbone\.body\.([0-6])\.", r"backbone.stages.0.\1."),
    (r"^backbone\.body\.13\.block\.0\.", "backbone.stages.1.6."),
    (r"^backbone\.body\.13\.block\.(\d)", lambda m: f"backbone.stages.2.{int(m[1]) - 1}"),
    (r"^backbone\.body\.(1[4-6])", lambda m: f"backbone.stages.2.{int(m[1]) - 11}"),
    (r"^backbone\.body\.(\d+)", lambda m: f"backbone.stages.1.{int(m[1]) - 7}"),
    (r"^backbone\.body", "backbone.stages.0"),
    (r"^backbone\.fpn", "neck"),
    (r"^(neck\.\w+\.\d)\.(weight|bias)", r"\1.0.\2"),
    (r"^rpn\.head\.conv\.(weight|bias)", r"proposer.convs.0.0.\1"),
    (r"^rpn\.head\.conv", "proposer.convs"),
    (r"^rpn\.head\.cls_logits", "proposer.objects"),
    (r"^rpn\.head\.bbox_pred", "proposer.deltas"),
    (r"^roi_heads\.box_head\.(fc6|5)", "heads.0.dense.0"),
    (r"^roi_heads\.box_head\.fc7", "heads.0.dense.1"),
    (r"^roi_heads\.box_head", "heads.0.convs"),
    (r"^roi_heads\.box_predictor\.cls_score", "heads.0.predictor.classes"),
    (r"^roi_heads\.box_predictor\.bbox_pred", "heads.0.predictor.box"),
    (r"^roi_heads\.mask_head\.mask_fcn(\d)", lambda m: f"masks.convs.{int(m[1]) - 1}.0"),
    (r"^roi_heads\.mask_head", "masks.convs"),
    (r"^roi_heads\.mask_predictor\.conv5_mask", "masks.doubling"),
    (r"^roi_heads\.mask_predictor\.mask_fcn_logits", "masks.logits"),
]


def translated(file: File) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The file's weights under our names, and the config that they need."""
    weights = renamed(file.weights, _RULES)
    if any(name.startswith("roi_heads.keypoint") for name in weights):
        raise InputError("is torchvision's Keypoint R-CNN; of its R-CNNs, Faster and Mask can be read")
    levels = sum(name.startswith("neck.inner_blocks.") and name.endswith(".0.weight") for name in weights)
    resnet, mobile = (f"backbone.stages.{name}.weight" in weights for name in ("0.layer3.0.conv2", "2.5.0"))
    if (resnet, mobile, levels) not in ((True, False, 4), (False, True, 2)):
        raise InputError("is torchvision's R-CNN, but not with its pyramid on a ResNet or on MobileNetV3-Large")
    if not any(name.startswith("backbone") and name.endswith("running_var") for name in weights):
        raise InputError("is torchvision's R-CNN, but its backbone's norms are not batch norms")
    width = len(weights["proposer.convs.0.0.weight"])
    first, classes, box = (f"heads.0.{name}.weight" for name in ("dense.0", "predictor.classes", "predictor.box"))
    if weights[first].shape[1] != width * BINS**2:
        raise InputError(f"its box head does not read regions of {BINS}x{BINS} cells, as torchvision's does")
    weights[first] = weights[first].unflatten(1, (width, BINS**2)).mT.flatten(1)
    for name in (box, box.replace("weight", "bias")):
        weights[name] = weights[name].unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1)
    weights |= {name: weights[name][..., None, None] for name in (classes, box)}
    config: dict[str, Any] = {"width": width, "hidden": len(weights[first])}
    config |= {"v2": "heads.0.convs.0.0.weight" in weights, "norms": "neck.inner_blocks.0.1.weight" in weights}
    # Frozen norms count no steps.
    config["frozen_norms"] = not any(x.startswith("backbone") and x.endswith("num_batches_tracked") for x in weights)
    if "masks.doubling.bias" in weights:
        config["mask_hidden"] = len(weights["masks.doubling.bias"])
    if file.model:
        return weights, config | _settings(file.model)
    count = len(weights["proposer.objects.bias"])
    usual = 3 if resnet else 15
    if count != usual:
        raise InputError(
            f"has {count} anchors a cell, not {usual}, and a state dict lacks their sizes; save the whole model"
        )
    return weights, config


def _settings(model: Any) -> dict[str, Any]:
    """The settings that people change, which only a whole model holds."""
    rpn = model.rpn
    heads = model.roi_heads
    mask_pool = getattr(heads, "mask_roi_pool", None)
    dilations = {getattr(layer, "dilation", 1) for _, layer in modules(model.backbone)}
    usual = {
        "fixed_size": not getattr(model.transform, "fixed_size", None),
        "dilation": dilations <= {1, (1, 1)},
        "rpn_nms_thresh": rpn.nms_thresh == PROPOSAL_IOU,
        "bbox_reg_weights": tuple(heads.box_coder.weights) == WEIGHTS,
        "box_roi_pool": _pools_as_usual(heads.box_roi_pool, BINS),
        "mask_roi_pool": not mask_pool or _pools_as_usual(mask_pool, 2 * BINS),
    }
    if changed := [name for name, same in usual.items() if not same]:
        raise InputError(f"can be read only with torchvision's default {' and '.join(changed)}")
    return {
        "anchors": [(x[:, 2:] - x[:, :2]).flatten().tolist() for x in rpn.anchor_generator.cell_anchors],
        "candidates": rpn._pre_nms_top_n["testing"],
        "proposals": rpn._post_nms_top_n["testing"],
        "floor": float(getattr(rpn, "score_thresh", 0)),
    }


def _pools_as_usual(pool: Any, bins: int) -> bool:
    """Older releases number the maps, and cannot change which level a box is pooled from."""
    levels = getattr(pool, "canonical_scale", 224), getattr(pool, "canonical_level", 4)
    found = tuple(pool.output_size), pool.sampling_ratio, "".join(map(str, pool.featmap_names)), levels
    return found == ((bins, bins), 2, "0123", (224, 4))
