"""EfficientDet as the `effdet` package saves it, from d0 to d7x, with or without `tf_`."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from torch import Tensor

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.detectors.efficientdet import FORMS
from edgewright.models.readers.common.anchors import imagenet, per_anchor, reorder
from edgewright.models.readers.common.file import File, renamed
from edgewright.models.readers.common.published import NORMALISATION, checkpoint
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.classes import COCO_BY_ID

_RULES = [
    (r"^backbone", "backbone.stages.0"),
    (r"^fpn\.resample\.3", "neck.deeper"),
    (r"^fpn\.cell\.(\d+)\.fnode", r"neck.cells.\1"),
    (r"\.combine\.edge_weights", ".weights"),
    (r"\.combine\.resample\.\d+", ".laterals.0"),
    (r"\.after_combine\.conv\.bn", ".norm"),
    (r"\.after_combine", ""),
    (r"\.conv\.conv\.", ".0."),
    (r"\.conv\.bn\.", ".1."),
    (r"^class_net", "classes"),
    (r"^box_net", "box"),
    (r"\.conv_rep", ".convs"),
    (r"\.bn_rep\.(\d+\.\d+)\.bn", r".norms.\1"),
    # With `head_bn_level_first`.
    (r"\.bn_rep\.(\d+)\.(\d+)", r".norms.\2.\1"),
    (r"\.predict", ".last"),
    (r"^(?!backbone)(.*)\.conv_dw", r"\1.0"),
    (r"^(?!backbone)(.*)\.conv_pw", r"\1.1"),
]


def read(file: File) -> Checkpoint | None:
    if not any(name.startswith("class_net.conv_rep.") for name in file.weights):
        return None
    weights = renamed(file.weights, _RULES)
    # Some of its models differ in nothing that their weights show. Its training script records the name.
    hints = f"{file.tree.get('arch', '')} {file.path.name}".lower().replace("-", "_")
    known = next((x for name, x in file.tensors.items() if name.endswith("anchors.boxes")), None)
    form = _form(weights, "" if known is None else "d6", hints)
    tensorflow = "box.convs.0.1.bias" in weights
    backbone = FORMS[form]["backbone"].removeprefix("tf_")
    if tensorflow and not re.search(r"(?<!tf_)efficientdet_d[45]", str(file.tree.get("arch", ""))):
        backbone = f"tf_{backbone}"
    config: dict[str, Any] = {"backbone": backbone, "tensorflow": tensorflow}
    anchors = per_anchor(weights, "box.last.1", 4)
    width = height = FORMS[form]["size"]
    if known is not None:
        # Top, left, bottom and right of every anchor. The last is in the middle of the last cell.
        sizes = (known[:anchors, 2:] - known[:anchors, :2]).flip(1)
        config["anchors"] = [round(side / 8, 4) for side in sizes.flatten().tolist()]
        half = 2 << FORMS[form].get("levels", 5)
        height, width = (round(x / 2) + half for x in (known[-1, :2] + known[-1, 2:]).tolist())
    elif anchors != 9:
        raise InputError(
            f"has {anchors} anchors a cell, not 9, and lacks their sizes; save the state dict of its bench"
        )
    # It gives y before x, and height before width.
    reorder(weights, "box.last.1", anchors, 1, (1, 0, 3, 2))
    pixels = imagenet(width, height, "letterbox-top-left")
    if re.search(r"efficientdet_d\d_ap(?![a-z])", hints):
        pixels = replace(pixels, mean=(127.5,) * 3, std=(127.5,) * 3, fill=0)
    count = per_anchor(file.weights, "class_net.predict.conv_pw", anchors)
    names = COCO_BY_ID[1:] if count == len(COCO_BY_ID) - 1 else count
    assumed = [*NORMALISATION, "activation"]
    if known is None:
        assumed += ["anchors", "size"]
    return checkpoint(f"efficientdet-{form}", weights, names, pixels, config, assumed=assumed)


def _form(weights: dict[str, Tensor], fallback: str, hints: str) -> str:
    width = len(weights.get("box.last.0.weight", ()))
    levels = sum(name.startswith("box.norms.0.") and name.endswith(".bias") for name in weights)
    forms = [name for name, form in FORMS.items() if (form["width"], form.get("levels", 5)) == (width, levels)]
    if not forms or "backbone.stages.0.blocks.0.0.se.conv_reduce.bias" not in weights:
        raise InputError("is one of effdet's models, but not EfficientDet d0 to d7x, which alone can be read")
    if len(forms) > 1:
        forms = [form for form in forms if re.search(rf"(?<![a-z0-9]){form}(?![a-z0-9])", hints)] or [fallback]
    if len(forms) > 1 or not forms[0]:
        raise InputError("EfficientDet d6 and d7 have the same layers but other anchors; put which in the file's name")
    return forms[0]
