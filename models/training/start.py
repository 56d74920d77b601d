"""The network that a run starts from: a new one, or a checkpoint's, given the dataset's classes."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Sequence

import numpy as np

from edgewright.models.architecture import build
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.network import Network
from edgewright.models.parts.layers.basic import Classifier
from edgewright.models.staged import Fitted
from edgewright.verify.datasets.classes import COCO_NAMES, match

_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".tar", ".bin", ".weights", ".cfg", ".onnx")


def is_checkpoint(source: str) -> bool:
    """Whether ARCH is a checkpoint, and not an architecture's name. A folder does not hide such a name."""
    path = Path(source)
    named = bool(re.fullmatch(r"[\w-]+-[\w.:/-]+|\w+", source)) and path.suffix.lower() not in _SUFFIXES
    return path.is_file() or (path / "config.json").is_file() or not named


def fine_tuned(saved: Checkpoint, names: Sequence[str]) -> Network:
    """The checkpoint's network for other classes. Those that it already knows, by name, keep their weights."""
    network = build(saved.arch, len(names), config=saved.config)
    coco = "names" in saved.spec.guessed and len(saved.spec.names) == len(COCO_NAMES)
    old_labels = match(names, COCO_NAMES if coco else saved.spec.names).tolist()
    pairs = [(new, old) for new, old in enumerate(old_labels) if old >= 0]
    weights = dict(saved.weights)
    for path, layer in network.named_modules():
        if isinstance(layer, Classifier):
            rows = [(0, 0), *((new + 1, old + 1) for new, old in pairs)] if layer.background else pairs
            for key, fresh in layer.state_dict(prefix=f"{path}.").items():
                ours, theirs = (x.unflatten(0, (layer.anchors, -1)) for x in (fresh, weights[key]))
                for new, old in rows:
                    ours[:, new] = theirs[:, old]
                weights[key] = fresh
    # Other layers that depend on the classes start anew.
    fitting = {
        name: weights[name]
        for name, x in network.state_dict().items()
        if name in weights and weights[name].shape == x.shape
    }
    network.load_state_dict(fitting, strict=False)
    return network


def input_size(network: Network, side: int, sizes: np.ndarray) -> tuple[int, int]:
    """The least input that holds nine in ten of the pictures, with their longer side at `side`."""
    if network.design.fixed or (isinstance(network, Fitted) and not network.padded):
        return side, side
    cell = network.design.cell
    needs = np.quantile(sizes / sizes.max(1, keepdims=True), 0.9, axis=0, method="higher") * side
    width, height = (max(2, math.ceil(max(round(need), 32) / cell)) * cell for need in needs)
    return width, height
