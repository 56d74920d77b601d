"""The SSD300 of sgrvinod's "a PyTorch Tutorial to Object Detection": the whole model, or its state dict."""

from __future__ import annotations

from edgewright.models.checkpoint import Checkpoint
from edgewright.models.readers.common.anchors import imagenet, per_anchor
from edgewright.models.readers.common.file import File, renamed
from edgewright.models.readers.common.published import NORMALISATION, checkpoint

_VOC = """aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant
sheep sofa train tvmonitor"""
_MAPS = ("4_3", "7", "8_2", "9_2", "10_2", "11_2")
_GRIDS = (38, 19, 10, 5, 3, 1)
_COUNTS = (4, 6, 6, 6, 4, 4)
_SCALES = (0.1, 0.2, 0.375, 0.55, 0.725, 0.9, 1 / 0.9)
_RATIOS = {4: (2, 0.5), 6: (2, 3, 0.5, 0.333)}
# Where each block's first convolution lies in the backbone's two stages.
_BLOCKS = {"1": (0, 0), "2": (0, 5), "3": (0, 10), "4": (0, 17), "5": (1, 1), "6": (1, 8), "7": (1, 10)}


def read(file: File) -> Checkpoint | None:
    if "pred_convs.cl_conv4_3.bias" not in file.weights:
        return None

    def base(block: str, layer: str | None) -> str:
        stage, first = _BLOCKS[block]
        return f"backbone.stages.{stage}.{first + 2 * (int(layer or 1) - 1)}"

    weights = renamed(
        file.weights,
        [
            (r"^base\.conv([1-7])(?:_(\d))?", lambda m: base(*m.groups())),
            (r"^aux_convs\.conv(\d+)_(\d)", lambda m: f"neck.blocks.{int(m[1]) - 8}.{2 * int(m[2]) - 2}"),
            *((rf"^pred_convs\.loc_conv{name}\b", f"levels.{level}.box") for level, name in enumerate(_MAPS)),
            *((rf"^pred_convs\.cl_conv{name}\b", f"levels.{level}.classes") for level, name in enumerate(_MAPS)),
        ],
    )
    weights["backbone.scale"] = weights.pop("rescale_factors").flatten()
    count = per_anchor(file.weights, "pred_convs.cl_conv4_3", _COUNTS[0]) - 1
    config = {"strides": [300 / grid for grid in _GRIDS], "anchors": _anchors(file)}
    names = _VOC.split() if count == 20 else count
    assumed = () if file.model else (*NORMALISATION, "anchors")
    return checkpoint("ssd300-vgg16_atrous", weights, names, imagenet(300, 300, "stretch"), config, assumed=assumed)


def _anchors(file: File) -> list[list[float]]:
    """The model's own, since people change them; or the tutorial's."""
    if file.model:
        levels = file.model.priors_cxcy.float().split([count * grid**2 for count, grid in zip(_COUNTS, _GRIDS)])
        shares = [priors[:count, 2:].flatten().tolist() for priors, count in zip(levels, _COUNTS)]
    else:
        shares = [
            [scale] * 2
            + [(scale * following) ** 0.5] * 2
            + [scale * ratio**power for ratio in _RATIOS[count] for power in (0.5, -0.5)]
            for scale, following, count in zip(_SCALES, _SCALES[1:], _COUNTS)
        ]
    return [[round(300 * min(share, 1), 3) for share in level] for level in shares]
