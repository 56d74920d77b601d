"""Once-for-All's MobileNetV3, with its ImageNet weights: the largest subnet, or one that `subnet` has named."""

from __future__ import annotations

from pathlib import Path

import torch

from edgewright.models.parts.backbone import Backbone
from edgewright.models.parts.layers import elastic
from edgewright.models.parts.layers.subnet import Subnet
from edgewright.runtime.errors import InputError

_PUBLISHED = "https://raw.githubusercontent.com/han-cai/files/master/ofa/ofa_nets/"


def build(pretrained: bool, name: str = "ofa") -> Backbone:
    subnet = Subnet.named(name)
    if not pretrained:
        return subnet.backbone()
    path = Path(torch.hub.get_dir(), "checkpoints", f"ofa_mbv3_d234_e346_k357_w{subnet.width}")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(_PUBLISHED + path.name, str(path), progress=False)
    network = elastic.read(path)
    if not isinstance(network, elastic.Elastic):
        raise InputError(f"{path}: is no elastic network")
    return network.extract(subnet)
