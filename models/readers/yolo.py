"""The pickled models of YOLOv5, YOLOv7 and Ultralytics' package: a table of layers, of which the last is the head."""

from __future__ import annotations

from torch import Tensor

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.readers.common import yolo_files as files
from edgewright.models.readers.common.file import File
from edgewright.models.readers.common.pickles import StandIn, modules
from edgewright.models.readers.common.yolo_layers import children, layer, name, part, sequence, unknown
from edgewright.models.yolo.described import Layer
from edgewright.runtime.errors import InputError

_PACKAGES = ("models.yolo.", "models.common.", "yolov5.models.", "yolov7.models.", "ultralytics.")
_V7_ONLY = {"MP", "SP", "SPPCSPC", "DownC", "IDetect", "IAuxDetect"}
_BY_STEM = {16: "n", 32: "s", 48: "m", 64: "l", 80: "x", 96: "x"}


def read(file: File) -> Checkpoint | None:
    model = file.model
    if not model or not model.kind.startswith(_PACKAGES) or "model" not in children(model):
        return None
    kinds = [name(module) for _, module in modules(model)]
    # What `torch.hub.load` and `YOLO` give is a wrapper.
    while name(model.model) != "Sequential":
        model = model.model
    *rows, head = children(model.model).values()
    files.refuse_other_tasks(name(head))
    path = f"model.{len(rows)}"
    reads = [_sources(row, index) for index, row in enumerate((*rows, head))]
    strides = files.strides(head) if name(head) in ("Detect", "IDetect", "IAuxDetect") else []
    # Rows that only an auxiliary head reads are left out.
    needed = set(reads[-1][: len(strides)] or reads[-1])
    for index in reversed(range(len(rows))):
        if index in needed:
            needed.update(reads[index])
    layers = {index: layer(row, f"model.{index}") for index, row in enumerate(rows) if index in needed}
    if not strides:
        raise unknown(head, path)
    anchors = _anchors(head, strides) if "m" in children(head) else []
    yolov7 = bool(_V7_ONLY & set(kinds))
    levels = [
        _joint(head, path, level, len(anchors[level]) // 2, yolov7) if anchors else _towers(head, path, level)
        for level in range(len(strides))
    ]
    order = sorted(range(len(strides)), key=strides.__getitem__)
    backbone, neck = _halves(layers, reads, [reads[-1][level] for level in order])
    anchors = [anchors[level] for level in order if anchors]
    levels = [levels[level] for level in order]
    arch = _arch(kinds, next(iter(file.weights.values())), bool(anchors))
    return files.described(
        file, model, arch, head.nc, sorted(strides), anchors, backbone=backbone, neck=neck, levels=levels
    )


def _sources(row: StandIn, index: int) -> list[int]:
    """The rows that it reads. -1 is the picture."""
    sources = [source if source >= 0 else index + source for source in (row.f if isinstance(row.f, list) else [row.f])]
    if not all(-1 <= source < index for source in sources):
        raise InputError(f"the layer model.{index} reads a layer that does not come before it")
    return sources


def _halves(layers: dict[int, Layer], reads: list[list[int]], outputs: list[int]) -> tuple[Layer, Layer]:
    """The neck starts where a map first goes up in size."""
    cut = next((index for index, row in layers.items() if row["kind"] in ("Upsample", "Transposed")), max(layers) + 1)
    early = [index for index in layers if index < cut]
    late = [index for index in layers if index >= cut]
    crossing = sorted({source for source in (*outputs, *(s for index in late for s in reads[index])) if source < cut})

    def table(inputs: list[int], rows: list[int], leaving: list[int]) -> Layer:
        place = {index: number for number, index in enumerate(inputs + rows)}
        placed = [(layers[index], [place[source] for source in reads[index]]) for index in rows]
        return files.table(len(inputs), placed, [place[index] for index in leaving])

    return table([-1], early, crossing), table(crossing, late, outputs)


def _anchors(head: StandIn, strides: list[int]) -> list[list[float]]:
    """In pixels. Where a file also has them so, that is the copy that its own code decodes with."""
    if isinstance(head._buffers.get("anchor_grid"), Tensor):
        return head.anchor_grid.float().flatten(1).tolist()
    return [(sides.float() * stride).flatten().tolist() for sides, stride in zip(head.anchors, strides)]


def _joint(head: StandIn, path: str, level: int, anchors: int, yolov7: bool) -> Layer:
    joint = files.last_weights(head.m._modules[str(level)], f"{path}.m.{level}")
    # Fusing leaves the implicit vectors in the file, after folding them in.
    implicit = "ia" in children(head) and "forward" not in vars(head)
    vectors = [getattr(head, key)._modules[str(level)].implicit for key in ("ia", "im") if implicit]
    box, classes = files.split(joint, anchors, yolov7, *vectors)
    return {"kind": "Level", "box": files.prediction(box), "classes": files.classifier(classes, anchors)}


def _towers(head: StandIn, path: str, level: int) -> Layer:
    """Of a model that also has a head for use without NMS, the ordinary head, unless fusing has removed it."""
    found = {}
    for role, key, ending in (("box", "cv2", files.prediction), ("classes", "cv3", files.classifier)):
        key = next((option for option in (key, f"one2one_{key}") if option in children(head)), "")
        if not key:
            raise unknown(head, path, " without its output layers")
        tower = head._modules[key]._modules[str(level)]
        place = f"{path}.{key}.{level}"
        *steps, last = children(tower)
        output = ending(files.last_weights(tower._modules[last], f"{place}.{last}"))
        found[role] = sequence(*(part(tower, place, step) for step in steps), output)
    return {"kind": "Level", **found}


def _arch(kinds: list[str], stem: Tensor, anchored: bool) -> str:
    """The nearest published form. It decides the loss, and the file decides the layers."""
    size = _BY_STEM[min(_BY_STEM, key=lambda width: abs(width - len(stem)))]
    if anchored and _V7_ONLY & set(kinds):
        if "SP" in kinds:
            return "yolov7-tiny"
        return "yolov7-base" if len(stem) == 32 else "yolov7-x"
    if anchored or "C3" in kinds:
        return f"yolov5-{size}{'' if anchored else 'u'}"
    if "C3k2" in kinds:
        return f"yolo11-{'m' if size == 'l' and kinds.count('PSABlock') == 1 else size}"
    return f"yolov8-{size}"
