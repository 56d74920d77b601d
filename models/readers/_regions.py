"""The weights and settings of torchvision's Faster and Mask R-CNN, as the region skeleton has them."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from edgewright.models.readers._file import File, renamed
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


def carried(file: File) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Its weights, and its config."""
    weights = renamed(file.weights, _RULES)
    if any(name.startswith("roi_heads.keypoint") for name in weights):
        raise InputError("is torchvision's Keypoint R-CNN; of its R-CNNs, Faster and Mask can be read")
    levels = sum(name.startswith("neck.inner_blocks.") and name.endswith(".0.weight") for name in weights)
    resnet, mobile = (f"backbone.stages.{name}.weight" in weights for name in ("0.layer3.0.conv2", "2.5.0"))
    if (resnet, mobile, levels) not in ((True, False, 4), (False, True, 2)):
        raise InputError("is torchvision's R-CNN, but not with its pyramid on a ResNet or on MobileNetV3-Large")
    width = len(weights["proposer.convs.0.0.weight"])
    first, classes, box = (f"heads.0.{name}.weight" for name in ("dense.0", "predictor.classes", "predictor.box"))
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
    if (count := len(weights["proposer.objects.bias"])) != (usual := 3 if resnet else 15):
        raise InputError(
            f"has {count} anchors a cell, not {usual}, and a state dict lacks their sizes; save the whole model"
        )
    return weights, config


def _settings(model: Any) -> dict[str, Any]:
    """Those that people change, which only a whole model holds."""
    rpn, heads = model.rpn, model.roi_heads
    pool = heads.box_roi_pool
    found = tuple(heads.box_coder.weights), pool.sampling_ratio, len(pool.featmap_names), rpn.nms_thresh
    if found != (WEIGHTS, 2, 4, PROPOSAL_IOU) or model.transform.fixed_size:
        raise InputError("its resizing, its pooling, its deltas' weights or its proposals' NMS are not torchvision's")
    return {
        "anchors": [(x[:, 2:] - x[:, :2]).flatten().tolist() for x in rpn.anchor_generator.cell_anchors],
        "candidates": rpn._pre_nms_top_n["testing"],
        "proposals": rpn._post_nms_top_n["testing"],
        "floor": float(getattr(rpn, "score_thresh", 0)),
    }
