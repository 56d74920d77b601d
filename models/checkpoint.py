"""Checkpoints: safetensors files whose metadata holds the architecture's name and the spec. No code is in them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from edgewright.runtime.io.files import new_file
from edgewright.runtime.spec import Spec

FORMAT = 3
"""Earlier formats lack only fields that have defaults."""
KEY = "edgewright"
STATE = "state/"


@dataclass
class Checkpoint:
    """A detector as it is stored: its architecture's name, its spec and its weights."""

    arch: str
    spec: Spec
    weights: dict[str, Tensor]
    run: dict[str, Any] = field(default_factory=dict)
    """How it was trained, and how far."""
    state: dict[str, Tensor] = field(default_factory=dict)
    """What else `--resume` needs."""
    config: dict[str, Any] = field(default_factory=dict)
    """What the architecture's name leaves unsaid, as JSON."""

    def save(self, path: Path) -> None:
        """Write it as a safetensors file, atomically."""
        tensors = self.weights | {STATE + name: value for name, value in self.state.items()}
        facts = {"format": FORMAT, "arch": self.arch, "spec": asdict(self.spec), "run": self.run, "config": self.config}
        # Copies, since safetensors refuses layers that share their weights.
        packed = {name: x.detach().cpu().clone(memory_format=torch.contiguous_format) for name, x in tensors.items()}
        with new_file(path) as draft:
            draft.write_bytes(safetensors.torch.save(packed, {KEY: json.dumps(facts)}))
