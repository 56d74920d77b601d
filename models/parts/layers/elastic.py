"""Once-for-All's elastic network, whose subnets share its weights, and the files in which they were published."""

from __future__ import annotations

import json
from itertools import groupby
from pathlib import Path
from typing import Any, Mapping

import torch
from torch import Tensor, nn

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers.subnet import Subnet
from edgewright.models.readers.common.file import File, in_order
from edgewright.runtime.errors import InputError, gist

CONFIG = "net.config"
WEIGHTS = "init"
_CLASSIFIER = ("final_expand_layer.", "feature_mix_layer.", "classifier.")
_MAX_CONFIG = 2**20


class Elastic(nn.Module):
    """The supernet.

    A subnet has the first blocks of each stage, the first channels of each block, and transformed kernels.
    """

    def __init__(self, width: float = 1.0) -> None:
        super().__init__()
        self.width = width
        self.largest = Subnet.largest(width).backbone()
        self._kernels = [name for name, p in self.largest.named_parameters() if p.shape[2:] == (7, 7)]
        self.to3, self.to5 = (nn.ParameterList(torch.eye(side**2) for _ in self._kernels) for side in (3, 5))

    def forward(self, x: Tensor, subnet: Subnet) -> list[Tensor]:
        """Gradients reach the shared weights."""
        layers, weights = self._share(subnet)
        return torch.func.functional_call(layers, weights, (x,))

    @torch.no_grad()
    def extract(self, subnet: Subnet) -> Backbone:
        """A plain network with a copy of its share of the weights."""
        layers, weights = self._share(subnet)
        copies = {name: value.clone(memory_format=torch.contiguous_format) for name, value in weights.items()}
        layers.load_state_dict(copies, assign=True)
        return layers

    def _share(self, subnet: Subnet) -> tuple[Backbone, dict[str, Tensor]]:
        if subnet.width != self.width:
            raise InputError(f"{subnet.name} has width {subnet.width}, and the elastic network has {self.width}")
        with torch.device("meta"):
            layers = subnet.backbone().train(self.training)
        whole = self.largest.state_dict(keep_vars=True)
        weights = {}
        for name, needed in layers.state_dict().items():
            value = whole[name]
            while value.ndim == 4 and value.shape[3] > needed.shape[3]:
                # The middle of a kernel serves several sizes, so each step down has a learnt matrix.
                middle = value[:, :, 1:-1, 1:-1]
                matrix = (self.to5 if middle.shape[3] == 5 else self.to3)[self._kernels.index(name)]
                value = (middle.flatten(2) @ matrix.T).reshape(middle.shape)
            weights[name] = value[tuple(map(slice, needed.shape))]
        return layers, weights


def read(path: Path) -> Elastic | tuple[Subnet, Backbone]:
    """The published file of an elastic network, or the folder of a specialised subnet, or a file in that folder."""
    folder = path.parent if path.name in (CONFIG, WEIGHTS) else path
    if folder.is_dir():
        subnet = read_config(folder / CONFIG)
        path = folder / WEIGHTS
    try:
        if not path.is_file():
            raise InputError("no such file")
        weights = {name: x for name, x in File(path).weights.items() if not name.startswith(_CLASSIFIER)}
        return (subnet, _filled(subnet.backbone(), weights)) if folder.is_dir() else _elastic(weights)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _elastic(weights: Mapping[str, Tensor]) -> Elastic:
    to3, to5 = ({name: x for name, x in weights.items() if name.endswith(f"to{side}_matrix")} for side in (3, 5))
    if not to3 or "first_conv.conv.weight" not in weights:
        raise InputError(f"is no elastic network of Once-for-All; for a subnet, give the folder of its {CONFIG}")
    network = Elastic(1.0 if weights["first_conv.conv.weight"].shape[:1] == (16,) else 1.2)
    _filled(network.largest, {name: x for name, x in weights.items() if not name.endswith("_matrix")})
    _filled(network.to3, to3)
    _filled(network.to5, to5)
    return network


def _filled(layers: Any, weights: Mapping[str, Tensor]) -> Any:
    layers.load_state_dict(in_order(weights, layers), strict=False)
    return layers


def read_config(path: Path) -> Subnet:
    """The subnet that a published net.config describes."""
    try:
        with path.open("rb") as file:
            config = json.loads(file.read(_MAX_CONFIG))
        if config["name"] != "MobileNetV3":
            raise ValueError(f"it is a {config['name']}")
        blocks = [block.get("conv") or block["mobile_inverted_conv"] for block in config["blocks"]]
        stages = groupby(blocks[1:], lambda block: block["out_channels"])
        code = ("".join(f"{b['kernel_size']}{b['expand_ratio']}" for b in stage) for _, stage in stages)
        subnet = Subnet.named("_".join(["ofa" if blocks[0]["in_channels"] == 16 else "ofa_w12", *code]))
        # The weights' shapes show none of these.
        theirs = [(b["stride"], b["act_func"], bool(whole["shortcut"])) for b, whole in zip(blocks, config["blocks"])]
        ours = [(b.stride, "h_swish" if b.hard else "relu", b.residual) for stage in subnet.table() for b in stage]
        if theirs != ours or config.get("bn", {}).get("eps", 1e-5) != 1e-5:
            raise ValueError("its strides, activations, shortcuts or norms differ")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, InputError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else gist(error)
        raise InputError(f"{path}: not a subnet of Once-for-All's MobileNetV3 ({cause})") from None
    return subnet
