"""A user's file as the readers see it, and the ways in which they carry its weights over."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path
from typing import Any, Iterable, Mapping

import safetensors
from torch import Tensor, nn

from edgewright.models.readers.common.pickles import StandIn, is_torch, modules, unpickle
from edgewright.runtime.errors import InputError, gist

# Where training scripts keep a model, the averaged copy first.
_HOLDERS = (
    *("ema", "model_ema", "state_dict_ema", "ema_state_dict"),
    *("model", "state_dict", "model_state_dict", "net", "module"),
)
# What wrappers put before every name: the averaged copy's, then DataParallel's, torch.compile's and Lightning's.
_AVERAGED = ("avg_model.", "ema.", "model_ema.", "ema_model.")
_WRAPPERS = ("module.", "_orig_mod.", "model.", "net.", "network.", "detector.")
_MAX_SHARING = 16


class File:
    """A file that may hold a model. Each part is read when a reader first asks for it."""

    def __init__(self, path: Path, fetched: bool = False) -> None:
        self.path = path
        self.fetched = fetched
        """Whether it was downloaded from its publisher by name."""

    @cached_property
    def start(self) -> bytes:
        """Its first bytes, or none if it is a folder."""
        if not self.path.is_file():
            return b""
        with self.path.open("rb") as stream:
            return stream.read(4096)

    @cached_property
    def _safetensors(self) -> tuple[dict[str, Tensor], dict[str, str]] | None:
        if self.start[8:10] != b'{"':
            return None
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, file.metadata() or {}
        except safetensors.SafetensorError as error:
            raise InputError(f"not a whole, valid checkpoint ({gist(error)})") from None

    @property
    def metadata(self) -> dict[str, str]:
        """A safetensors file's metadata. Other files have none."""
        return self._safetensors[1] if self._safetensors else {}

    @cached_property
    def tree(self) -> Any:
        """What a torch pickle or a safetensors file holds, or None."""
        if self._safetensors:
            return self._safetensors[0]
        return unpickle(self.path) if is_torch(self.start) else None

    @cached_property
    def _held(self) -> Any:
        """The model or the state dict, out of whatever a training script wrapped it in."""
        held = self.tree
        for _ in range(8):
            if _is_module(held):
                children = held._modules
                inner = next((children[key[:-1]] for key in _WRAPPERS[:2] if key[:-1] in children), None)
            else:
                places = {**getattr(held, "__dict__", {}), **held} if isinstance(held, dict) else {}
                inner = next(
                    (places[key] for key in _HOLDERS if isinstance(places.get(key), dict) and places[key]), None
                )
            if inner is None:
                break
            held = inner
        return held

    @property
    def model(self) -> StandIn | None:
        """The whole model, if the file has one."""
        return self._held if _is_module(self._held) else None

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        """The state dict in FP32, without wrappers' prefixes. `model.` stays where a layer's number follows it."""
        return _unwrapped(self.tensors)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The weights with their wrappers' prefixes, and those wrappers' own tensors."""
        pairs: Iterable[tuple[Any, Any]] = self._held.items() if isinstance(self._held, dict) else ()
        if self.model:
            pairs = (
                (f"{prefix}{name}", value)
                for prefix, module in modules(self.model)
                for name, value in (*module._parameters.items(), *module._buffers.items())
            )
        found = {
            name: value
            for name, value in pairs
            if isinstance(name, str) and isinstance(value, Tensor) and not name.endswith("n_averaged")
        }
        # Layers may share their weights, but each name gets a copy below.
        if found and sum(map(Tensor.numel, found.values())) > _MAX_SHARING * self.path.stat().st_size + 2**20:
            raise InputError("not a whole, valid checkpoint (its tensors are far larger than the file)")
        return {name: value.float() if value.is_floating_point() else value for name, value in found.items()}


def _is_module(value: Any) -> bool:
    return isinstance(value, StandIn) and isinstance(vars(value).get("_modules"), dict)


def _unwrapped(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    for prefix in (*_AVERAGED, *_WRAPPERS * 3):
        inside = {name[len(prefix) :]: value for name, value in weights.items() if name.startswith(prefix)}
        # Outside a wrapped model there may be a loss's buffers or a metric's, but no layer.
        layers = any(name.endswith(".bias") and not name.startswith(prefix) for name in weights)
        if (
            inside
            and (prefix in _AVERAGED or not layers)
            and not (prefix == "model." and next(iter(inside))[:1].isdigit())
        ):
            weights = inside
    return weights


def renamed(weights: Mapping[str, Tensor], rules: Iterable[tuple[str, Any]]) -> dict[str, Tensor]:
    """Apply each pattern and replacement in turn to every name. One that ends up empty is dropped."""
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return {name: value for name, value in weights.items() if name}


def in_order(weights: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Give the weights the names of a module that has the same layers in the same order."""
    theirs, ours = (
        [pair for pair in side.items() if not pair[0].endswith("num_batches_tracked")]
        for side in (weights, network.state_dict())
    )
    for (name, value), (_, needed) in zip(theirs, ours):
        if value.shape != needed.shape:
            raise InputError(f"{name} is {list(value.shape)}, and should be {list(needed.shape)}")
    if len(theirs) > len(ours):
        raise InputError(f"{theirs[len(ours)][0]} has no place in its architecture")
    if len(theirs) < len(ours):
        raise InputError(f"it ends before {ours[len(theirs)][0]}")
    return {name: value for (name, _), (_, value) in zip(ours, theirs)}
