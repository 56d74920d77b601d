"""torchvision's SSD300, SSDLite, RetinaNet, and Faster and Mask R-CNN: a state dict, a whole model, or a name."""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.readers.common import rcnn
from edgewright.models.readers.common.anchors import imagenet, per_anchor
from edgewright.models.readers.common.file import File, renamed
from edgewright.models.readers.common.pickles import modules
from edgewright.models.readers.common.published import NORMALISATION, assuming, checkpoint
from edgewright.runtime.errors import InputError, gist, require
from edgewright.runtime.spec import Input
from edgewright.verify.datasets.classes import COCO_BY_ID, SPARE

SCHEME = "torchvision"
NAMES = (
    *("ssd300_vgg16", "ssdlite320_mobilenet_v3_large", "retinanet_resnet50_fpn", "retinanet_resnet50_fpn_v2"),
    *("fasterrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn_v2", "maskrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn_v2"),
    *("fasterrcnn_mobilenet_v3_large_fpn", "fasterrcnn_mobilenet_v3_large_320_fpn"),
)

_SSD_HEAD = [
    (r"^head\.classification_head\.module_list\.(\d)", r"levels.\1.classes"),
    (r"^head\.regression_head\.module_list\.(\d)", r"levels.\1.box"),
]
_SSD300: list[tuple[str, Any]] = [
    (r"^backbone\.scale_weight", "backbone.scale"),
    (r"^backbone\.features", "backbone.stages.0"),
    (r"^backbone\.extra\.0\.7\.(\d)", lambda m: f"backbone.stages.1.{7 + int(m[1])}"),
    (r"^backbone\.extra\.0", "backbone.stages.1"),
    (r"^backbone\.extra\.(\d)", lambda m: f"neck.blocks.{int(m[1]) - 1}"),
    *_SSD_HEAD,
]
_SSDLITE: list[tuple[str, Any]] = [
    (r"^backbone\.features\.0\.([0-6])\.", r"backbone.stages.0.\1."),
    (r"^backbone\.features\.0\.(\d+)", lambda m: f"backbone.stages.1.{int(m[1]) - 7}"),
    (r"^backbone\.features\.1\.0\.(\d)", lambda m: f"backbone.stages.2.{int(m[1]) - 1}"),
    (r"^backbone\.features\.1\.(\d)", lambda m: f"backbone.stages.2.{int(m[1]) + 2}"),
    (r"^backbone\.extra", "neck.blocks"),
    *_SSD_HEAD,
]
# In older files, the published one too, a convolution is not grouped with its norm and activation.
_RETINANET: list[tuple[str, Any]] = [
    (r"^backbone\.body", "backbone.stages.0"),
    (r"^backbone\.fpn\.inner_blocks\.(\d)(\.0)?", r"neck.laterals.\1"),
    (r"^backbone\.fpn\.layer_blocks\.(\d)(\.0)?", r"neck.blends.\1"),
    (r"^backbone\.fpn\.extra_blocks", "neck"),
    (r"^head\.classification_head", "classes"),
    (r"^head\.regression_head", "box"),
    (r"\.conv\.(\d)\.0\.", r".convs.\1."),
    (r"\.conv\.(\d)\.1\.", r".norms.\1.0."),
    (r"\.conv\.(\d)\.", lambda m: f".convs.{int(m[1]) // 2}."),
    (r"\.(cls_logits|bbox_reg)\.", ".last."),
]
_STAGE = "backbone.stages.0.layer3"
# By the third stage: its blocks, its middle kernel's outputs and inputs, and the width that it ends with.
_RESNETS = {
    (2, 256, 256, 256): "resnet18",
    (6, 256, 256, 256): "resnet34",
    (6, 256, 256, 1024): "resnet50",
    (23, 256, 256, 1024): "resnet101",
    (36, 256, 256, 1024): "resnet152",
    (6, 512, 16, 1024): "resnext50_32x4d",
    (23, 1024, 32, 1024): "resnext101_32x8d",
    (6, 512, 512, 1024): "wide_resnet50_2",
    (23, 512, 512, 1024): "wide_resnet101_2",
}


def fetch(name: str) -> Path:
    """Download a detector's published weights into torchvision's own cache."""
    if name.lower() not in NAMES:
        raise InputError(f"torchvision's detectors that can be read are {', '.join(NAMES)}")
    url = require("torchvision", "train").models.get_model_weights(name).DEFAULT.url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.is_file():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2], sys.stderr.isatty())
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"its weights cannot be downloaded ({gist(error)}); get {url} and give that file"
            ) from None
    return path


def read(file: File) -> Checkpoint | None:
    saved = _read(file)
    # What `fetch` downloads is torchvision's own, and has the settings that it was published with.
    if saved is None or file.model or file.fetched:
        return saved
    return replace(saved, spec=assuming(saved.spec, *NORMALISATION, "anchors"))


def _read(file: File) -> Checkpoint | None:
    weights = file.weights
    if "head.regression_head.bbox_ctrness.bias" in weights:
        raise InputError("is torchvision's FCOS; of its detectors, SSD, RetinaNet and R-CNNs can be read")
    if "rpn.head.cls_logits.bias" in weights:
        return _two_stage(file)
    if "head.classification_head.cls_logits.bias" in weights:
        return _retinanet(file)
    if not any(name.startswith("head.regression_head.module_list.") for name in weights):
        return None
    if "backbone.scale_weight" in weights:
        pixels = Input(300, 300, "rgb", (122.99925, 116.9991, 103.9992), fit="stretch")
        config, anchors = _default_boxes(file, 300, [8, 16, 32, 64, 100, 300])
        names = _names(per_anchor(weights, "head.classification_head.module_list.0", anchors or 4) - 1, 1)
        return checkpoint("ssd300-vgg16_atrous", renamed(weights, _SSD300), names, _pixels(file, pixels), config)
    last = weights.get("backbone.features.1.3.0.weight")
    if last is None:
        raise InputError("is torchvision's SSD, but on neither its VGG16 nor its MobileNetV3-Large")
    arch = f"ssdlite-mobilenetv3_{'reduced' if len(last) == 480 else 'expanded'}"
    pixels = _pixels(file, Input(320, 320, "rgb", (127.5,) * 3, (127.5,) * 3, "stretch"))
    config, anchors = _default_boxes(file, 320, [])
    count = per_anchor(weights, "head.classification_head.module_list.0.1", anchors or 6) - 1
    return checkpoint(arch, renamed(weights, _SSDLITE), _names(count, 1), pixels, config, epsilon=1e-3)


def _default_boxes(file: File, side: int, steps: list[int]) -> tuple[dict[str, Any], int]:
    """A whole SSD's own anchors as a config, since people change them, and how many a cell of the first level has."""
    if not file.model:
        return {}, 0
    maker = file.model.anchor_generator
    if (list(file.model.transform.fixed_size), list(maker.steps or ())) != ([side, side], steps):
        raise InputError(
            "its input size or its anchors' steps are not torchvision's; export it to ONNX, and convert that"
        )
    shares = [(pairs.clamp(0, 1) if maker.clip else pairs).flatten().tolist() for pairs in maker._wh_pairs]
    return {"anchors": [[round(side * share, 3) for share in level] for level in shares]}, len(shares[0]) // 2


def _retinanet(file: File) -> Checkpoint:
    weights = renamed(file.weights, _RETINANET)
    if f"{_STAGE}.0.conv2.weight" not in weights or "neck.p6.weight" not in weights:
        raise InputError("is torchvision's RetinaNet, but not on a ResNet with a pyramid from stride 8 to 128")
    resnet = _resnet(weights)
    config: dict[str, Any] = {"v2": "box.norms.0.0.weight" in weights, "raw": weights["neck.p6.weight"].shape[1] != 256}
    # Frozen norms count no steps.
    config["frozen_norms"] = "backbone.stages.0.bn1.num_batches_tracked" not in weights
    anchors = per_anchor(weights, "box.last", 4)
    side = 1024
    if file.model:
        # Its anchors suit the scale that it was trained at. This is the longer side of a picture of 4:3.
        sizes = file.model.transform
        side = 128 * max(2, round(min(sizes.min_size[-1] * 4 / 3, sizes.max_size) / 128))
        epsilon = file.model.backbone.body.bn1.eps
        config["anchors"] = [(x[:, 2:] - x[:, :2]).flatten().tolist() for x in file.model.anchor_generator.cell_anchors]
    elif anchors != 9:
        raise InputError(
            f"has {anchors} anchors a cell, not 9, and a state dict lacks their sizes; save the whole model"
        )
    else:
        epsilon = _epsilon(weights, config["frozen_norms"] and resnet == "resnet50" and not config["v2"])
    names = _names(per_anchor(file.weights, "head.classification_head.cls_logits", anchors), 0)
    pixels = _pixels(file, imagenet(side, side, "letterbox-top-left"))
    saved = checkpoint(f"retinanet-{resnet}", weights, names, pixels, config, epsilon)
    # The first class is the background by convention only: some train it as any other, so it stays.
    return replace(saved, spec=replace(saved.spec, names=(SPARE, *saved.spec.names[1:])))


def _two_stage(file: File) -> Checkpoint:
    weights, config = rcnn.translated(file)
    if f"{_STAGE}.0.conv2.weight" in weights:
        form = _resnet(weights)
        short = 800
    else:
        # The two forms have the same weights, so only the name that torchvision gave the file tells them apart.
        form, short = ("mobilenet-320", 320) if "_320_" in file.path.name else ("mobilenet", 800)
    epsilon = _epsilon(weights, config["frozen_norms"] and form == "resnet50" and not config["v2"])
    long = short * 1.5
    if file.model:
        # Of several sizes, torchvision trains on all and detects at the last.
        short = file.model.transform.min_size[-1]
        long = min(short * 1.5, file.model.transform.max_size)
        epsilon = next(layer.eps for _, layer in modules(file.model.backbone) if "running_var" in layer._buffers)
    # Landscape pictures up to 3:2 are then at torchvision's scale.
    width, height = (32 * max(2, math.ceil(side / 32)) for side in (long, min(short, long)))
    pixels = _pixels(file, imagenet(width, height, "letterbox-top-left"))
    arch = f"{'mask' if 'masks.logits.bias' in weights else 'faster'}_rcnn-{form}"
    names = _names(len(weights["heads.0.predictor.classes.bias"]) - 1, 1)
    saved = checkpoint(arch, weights, names, pixels, config, epsilon)
    if file.model:
        return replace(saved, spec=replace(saved.spec, iou=float(file.model.roi_heads.nms_thresh)))
    # A state dict does not hold its `min_size`.
    return replace(saved, spec=replace(saved.spec, guessed=("size", "names")))


def _resnet(weights: dict[str, torch.Tensor]) -> str:
    blocks = sum(name.startswith(_STAGE) and name.endswith(".conv2.weight") for name in weights)
    shape = (blocks, *weights[f"{_STAGE}.0.conv2.weight"].shape[:2], len(weights[f"{_STAGE}.0.downsample.0.weight"]))
    if shape not in _RESNETS:
        raise InputError("backbone.body.layer3 is that of none of torchvision's ResNets")
    return _RESNETS[shape]


def _epsilon(weights: dict[str, torch.Tensor], like_published: bool) -> float:
    """The first published weights' frozen norms have none, and most models like them come from those."""
    varied = all(value.min() > 0 for name, value in weights.items() if name.endswith("running_var"))
    return 0 if like_published and varied else 1e-5


def _names(count: int, first: int) -> tuple[str, ...] | int:
    return COCO_BY_ID[first:] if first + count == len(COCO_BY_ID) else count


def _pixels(file: File, usual: Input) -> Input:
    """A whole model says how it normalises."""
    if not file.model:
        return usual
    own = file.model.transform
    mean, std = (tuple(round(255 * float(x), 5) for x in values) for values in (own.image_mean, own.image_std))
    return replace(usual, mean=mean, std=std)
