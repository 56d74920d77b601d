"""The pickled models of Meituan's YOLOv6, releases 2 and 3, with three levels or four."""

from __future__ import annotations

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.readers.common import yolo_files as files
from edgewright.models.readers.common.file import File
from edgewright.models.readers.common.pickles import StandIn, modules
from edgewright.models.readers.common.yolo_layers import children, name, part, sequence, unknown
from edgewright.models.yolo.described import Layer


def read(file: File) -> Checkpoint | None:
    model = file.model
    if not model or not model.kind.startswith("yolov6."):
        return None
    kinds = {name(module) for _, module in modules(model)}
    head = model.detect
    body = model.backbone
    if not name(body).startswith(("EfficientRep", "CSPBepBackbone")):
        raise unknown(body, "backbone")
    if "obj_preds" in children(head) or "seg_preds" in children(head):
        raise unknown(head, "detect", " with objectness or masks")
    strides = files.strides(head)
    rows = [(part(body, "backbone", key), [-1]) for key in children(body)]
    # BiFusion also reads the map that is finer than the finest level.
    taps = len(strides) + 1 if "BiFusion" in kinds else len(strides)
    backbone = files.table(1, rows, list(range(len(rows) + 1))[-taps:])
    levels = [_level(head, str(level)) for level in range(len(strides))]
    stem = len(next(iter(file.weights.values())))
    arch = f"yolov6-{_form(stem)}"
    neck = _neck(model.neck, len(strides), taps)
    return files.described(file, model, arch, head.nc, strides, [], backbone=backbone, neck=neck, levels=levels)


def _form(stem: int) -> str:
    """The nearest published size, by the width of the stem."""
    for form, width in (("n", 16), ("s", 32), ("m", 48)):
        if stem <= width:
            return form
    return "l"


def _neck(neck: StandIn, levels: int, taps: int) -> Layer:
    """Its parts are numbered by the level that they serve, in ways that differ between three levels and four."""
    if "PANNeck" not in name(neck):
        raise unknown(neck, "neck")
    rows: list[tuple[Layer, list[int]]] = []

    def add(key: str, *sources: int) -> int:
        rows.append((part(neck, "neck", key) if key else {"kind": "Join"}, list(sources or [-1])))
        return taps + len(rows) - 1

    passed = []
    for step in range(levels - 1):
        passed.append(add(f"reduce_layer{step}"))
        beside = taps - 2 - step
        if taps > levels:
            add(f"Bifusion{step}", -1, beside, beside - 1)
        else:
            add("", add(f"upsample{step}"), beside)
        top = add(f"Rep_p{levels + 1 - step}")
    outputs = [top]
    for step in range(levels - 1):
        add("", add(f"downsample{2 - step}"), passed.pop())
        outputs.append(add(f"Rep_n{levels + step}"))
    return files.table(taps, rows, outputs)


def _level(head: StandIn, level: str) -> Layer:
    """The heads that only help in training, with anchors or for distillation, are left out."""
    found = {"shared": part(head.stems, "detect.stems", level)}
    for role, key, ending in (("box", "reg", files.prediction), ("classes", "cls", files.classifier)):
        last = files.last_weights(getattr(head, f"{key}_preds")._modules[level], f"detect.{key}_preds.{level}")
        found[role] = sequence(part(getattr(head, f"{key}_convs"), f"detect.{key}_convs", level), ending(last))
    return {"kind": "Level", **found}
