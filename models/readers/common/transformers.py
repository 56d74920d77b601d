"""From transformers' weights and config.json to an architecture, its config, and the weights under our names.

Sizes are read from the weights. The rest is in config.json, without which only the published models are recognised.
"""

from __future__ import annotations

import re
from typing import Any, Mapping

from torch import Tensor

from edgewright.models.detectors.yolos import FORMS
from edgewright.models.readers.common.file import renamed
from edgewright.runtime.errors import InputError

Weights = dict[str, Tensor]
Translation = tuple[str, dict[str, Any], Weights]

_NEEDS_CONFIG = "is none of the published models, so it needs its config.json beside it"
_DETR = (
    (r"^model\.", ""),
    (r"^backbone\.(conv_encoder\.)?model\.", "backbone.stages.0."),
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    (r"encoder\.stages\.(\d+)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda found: f".conv{int(found[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda found: f".bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^(backbone\.)?position_embedding\.(row|column)_embeddings\.weight", r"\2s"),
    (r"^query_position_embeddings\.weight", "slots"),
    (r"^input_projection", "projection"),
    (r"^decoder\.layernorm", "norm"),
    (r"^(..coder)\.layers", r"\1"),
    (r"^(..coder\.\d+)\.self_attn", r"\1.attention"),
    (r"^(..coder\.\d+)\.encoder_attn", r"\1.cross"),
    (r"^(..coder\.\d+)\.final", r"\1.mlp"),
    (r"^(..coder\.\d+)\.fc", r"\1.mlp.fc"),
    (r"_layer_norm", "_norm"),
    *((rf"\.{theirs}_proj", f".{ours}") for theirs, ours in (("q", "query"), ("k", "key"), ("v", "value"))),
    (r"\.o(ut)?_proj", ".out"),
    (r"^class_labels_classifier", "classes.0"),
)
_YOLOS = (
    (r"^vit\.(embeddings\.|encoder\.)?(interpolation\.)?", ""),
    (r"^cls_token", "first"),
    (r"^detection_tokens", "slots"),
    (r"position_embeddings$", "places"),
    (r"^patch_embeddings\.projection", "backbone.stages.0"),
    (r"^layernorm", "norm"),
    (r"^layer\.", "layers."),
    (r"layernorm_before", "attention_norm"),
    (r"layernorm_after", "mlp_norm"),
    (r"attention\.attention\.", "attention."),
    (r"attention\.output\.dense", "attention.out"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"^class_labels_classifier\.layers\.(\d)", lambda found: f"classes.{2 * int(found[1])}"),
)


def detr(theirs: Weights, config: Mapping[str, Any]) -> Translation:
    """Translate a DetrForObjectDetection."""
    if any(name.startswith("detr.") for name in theirs):
        raise InputError("is a DETR for segmentation, and edgewright takes only its detectors of boxes")
    weights = _with_heads(renamed(theirs, _DETR))
    queries, width = _shape(weights, "slots")
    if not config and width != 256:
        raise InputError(_NEEDS_CONFIG)
    options = {
        "width": width,
        "queries": queries,
        "activation": config.get("activation_function", "relu"),
        "dropout": config.get("dropout", 0.1),
        "learnt_places": "rows" in weights,
        "renormed": bool(config.get("auxiliary_loss")),
        "frozen_norms": True,
    }
    for part in ("encoder", "decoder"):
        heads = config.get(f"{part}_attention_heads", 8)
        hidden = _shape(weights, f"{part}.0.mlp.fc1.weight")[0]
        options[part] = [_count(weights, part), heads, hidden]
    inner = config.get("backbone_config") or {}
    kind = inner.get("model_type") or ("timm_backbone" if config.get("use_timm_backbone", True) else "resnet")
    if kind not in ("timm_backbone", "resnet") or inner.get("hidden_act", "relu") != "relu":
        raise InputError(f"its backbone is a {kind!r:.40}, and edgewright reads timm's, and ResNets with ReLU")
    # transformers' own ResNet ignores the dilation.
    dilated = kind != "resnet" and bool(config.get("dilation") or inner.get("output_stride") == 16)
    name = inner.get("backbone") or config.get("backbone")
    if kind != "resnet" and name and not dilated:
        return f"detr-{name}", options, weights
    stages = [f"backbone.stages.0.layer{stage + 1}" for stage in range(_count(weights, "backbone.stages.0.layer", ""))]
    bottleneck = "backbone.stages.0.layer1.0.conv3.weight" in weights
    last = "conv3" if bottleneck else "conv2"
    options["resnet"] = {
        "stem": _shape(weights, "backbone.stages.0.conv1.weight")[0],
        "widths": [_shape(weights, f"{stage}.0.{last}.weight")[0] for stage in stages],
        "depths": [_count(weights, stage) for stage in stages],
        "bottleneck": bottleneck,
        "first_stride": 2 if inner.get("downsample_in_first_stage") else 1,
        "early_stride": bool(inner.get("downsample_in_bottleneck")),
        "dilated": dilated,
    }
    return "detr-resnet", options, weights


def yolos(theirs: Weights, config: Mapping[str, Any]) -> Translation:
    """Translate a YolosForObjectDetection."""
    weights = _with_heads(renamed(theirs, _YOLOS))
    for name in weights.keys() & {"first", "slots", "places", "mid_places"}:
        weights[name] = weights[name].squeeze(-3)
    queries, width = _shape(weights, "slots")
    patch = _shape(weights, "backbone.stages.0.weight")[2]
    form = min(FORMS, key=lambda form: abs(FORMS[form]["width"] - width))
    options: dict[str, Any] = {
        "width": width,
        "layers": _count(weights, "layers"),
        "hidden": _shape(weights, "layers.0.mlp.fc1.weight")[0],
        "queries": queries,
        "patch": patch,
        "mid_places": "mid_places" in weights,
        "bias": "layers.0.attention.query.bias" in weights,
    }
    if config:
        options["heads"] = config.get("num_attention_heads", 12)
        options["activation"] = config.get("hidden_act", "gelu")
        options["grid"] = [side // patch for side in config.get("image_size", (512, 864))]
        options["epsilon"] = config.get("layer_norm_eps", 1e-12)
    elif FORMS[form]["width"] != width:
        raise InputError(_NEEDS_CONFIG)
    return f"yolos-{form}", options, weights


def _with_heads(weights: Weights) -> Weights:
    """Our heads are convolutions, and have the logit of no object first, where theirs have it last."""
    weights = renamed(weights, [(r"^bbox_predictor\.layers\.(\d)", lambda found: f"box.{2 * int(found[1])}")])
    last = max((name.rpartition(".")[0] for name in weights if name.startswith("classes.")), default="classes.0")
    _shape(weights, f"{last}.weight")
    for name, value in weights.items():
        if name.startswith(("box.", "classes.")):
            value = value.roll(1, 0) if name.startswith(last) else value
            weights[name] = value[..., None, None] if value.ndim == 2 else value
    return weights


def _shape(weights: Weights, name: str) -> tuple[int, ...]:
    if name not in weights:
        raise InputError(f"is not a whole DETR or YOLOS: it lacks {name}")
    return tuple(weights[name].shape)


def _count(weights: Weights, prefix: str, dot: str = ".") -> int:
    """How many numbered layers there are under this name."""
    return len({found[1] for name in weights if (found := re.match(rf"{re.escape(prefix + dot)}(\d+)\.", name))})
