"""From the stand-ins of pickled YOLO layers to descriptions (`yolo/described.py`), with their weights beside them.

Every width, stride and activation is taken from the layer itself, so pruned, fused and altered models load too.
"""

from __future__ import annotations

from typing import Any, Callable

from torch import Tensor

from edgewright.models.readers.common.pickles import StandIn
from edgewright.models.yolo.described import ACTIVATIONS, WIRED, Layer
from edgewright.runtime.errors import InputError

_BLOCKS = {block.__name__: block.__annotations__ for block in WIRED}
# Other names of the same wiring.
_SAME = {
    "C3": ("C3k", "C3Ghost", "BottleneckCSPA", "BepC3"),
    "C2f": ("C3k2",),
    "Halves": ("C2", "C2PSA"),
    "SPP": ("SPPF", "SimSPPF", "SPPFModule"),
    "CrossSPP": ("SPPCSPC", "CSPSPPFModule", "SimCSPSPPF"),
    "Conv": ("DWConv", "SimConv", "Conv_C3", "ConvModule", "RealVGGBlock"),
    "Rep": ("RepConv", "RepVGGBlock"),
    "Sequence": ("Sequential", "ModuleList", "RepBlock"),
}
_KINDS = {name: kind for kind, names in _SAME.items() for name in names}
_WRAPPERS = {"ConvBN", "ConvBNReLU", "ConvBNSiLU", "ConvBNHS", "ConvWrapper", "SimConvWrapper", "Transpose", "MP", "SP"}
_WRAPPERS |= {"SPPF", "SimSPPF", "CSPSPPF", "SimCSPSPPF"}
_WEIGHTED = ("Conv2d", "ConvTranspose2d", "BatchNorm2d", "BottleRep")
_NORM = ("weight", "bias", "running_mean", "running_var")
_IDENTITY: Layer = {"kind": "Identity"}


def name(module: StandIn) -> str:
    """The name of a module's class, without its package."""
    return module.kind.rpartition(".")[2]


def children(module: StandIn) -> dict[str, StandIn]:
    """A module's submodules by name."""
    return {key: child for key, child in module._modules.items() if child is not None}


def unknown(module: StandIn, path: str, why: str = "") -> InputError:
    """An error to raise for a layer that cannot be read. `why` follows the name of its class."""
    return InputError(
        f"the layer {path[:200]} is a {module.kind[:100]}{why}, which edgewright cannot read; "
        "export the model to ONNX, and convert that"
    )


def layer(module: StandIn, path: str) -> Layer:
    """The description of a pickled layer.

    `path` is its name in the file. Weights are under the key `weights`, until `without_weights` takes them out.
    """
    kind = _KINDS.get(name(module), name(module))
    parts = children(module)
    if kind not in _WEIGHTED and (own := [key for key, value in module._parameters.items() if value is not None]):
        raise unknown(module, path, f" with an added weight, {own[0]:.50}")
    if kind in ("Concat", "Shortcut", "ReOrg"):
        _expect(module, path)
    if name(module) in _WRAPPERS and len(parts) == 1:
        return part(module, path, *parts)
    if kind in _READERS:
        return _READERS[kind](module, path)
    if kind in [activation.__name__ for activation in ACTIVATIONS]:
        return {"kind": kind} | ({"negative_slope": float(module.negative_slope)} if kind == "LeakyReLU" else {})
    if kind not in _BLOCKS:
        raise unknown(module, path)
    settings = _settings(kind, module, path)
    _expect(module, path, *_BLOCKS[kind])
    block = {"kind": kind} | {key: part(module, path, key) for key in _BLOCKS[kind] if key not in settings} | settings
    # YOLO26's pooling has a shortcut.
    return _residual(block) if kind == "SPP" and getattr(module, "add", False) else block


def part(module: StandIn, path: str, *keys: str) -> Layer:
    """The first of these parts that a module has."""
    for key in keys:
        if key in children(module):
            return layer(module._modules[key], f"{path}.{key}")
    raise unknown(module, path, f" without its {keys[0]}")


def _expect(module: StandIn, path: str, *keys: str) -> None:
    """A fork may have changed a block and kept its name."""
    for key, child in children(module).items():
        if key not in keys and name(child) != "Identity":
            raise unknown(module, path, f" with an added part, {key[:50]}")


def _settings(kind: str, module: StandIn, path: str) -> dict[str, Any]:
    if kind in ("SPP", "CrossSPP"):
        if name(module.m) == "MaxPool2d":
            repeats = min(module.n, 16) if hasattr(module, "n") else 3
            windows = [(_side(module.m.kernel_size) - 1) * (count + 1) + 1 for count in range(repeats)]
        else:
            windows = [_side(pool.kernel_size) for pool in children(module.m).values()]
        order = {"round_first": name(module) != "SPPCSPC"} if kind == "CrossSPP" else {}
        return {"m": {"kind": "Pyramid", "windows": windows}} | order
    if kind == "Attention":
        return {"heads": int(module.num_heads), "key": int(module.key_dim)}
    if kind == "Bottleneck":
        return {"add": bool(module.add)}
    shortcut = {"PSABlock": "add", "C3": "concat"}.get(kind)
    if shortcut and not getattr(module, shortcut, True):
        raise unknown(module, path, " without its shortcut")
    return {"which": int(name(module) == "C2PSA")} if kind == "Halves" else {}


def _side(value: Any) -> int:
    """Of a square."""
    (side,) = set(value) if isinstance(value, (tuple, list)) else {value}
    return int(side)


def _residual(block: Layer) -> Layer:
    return {"kind": "GhostBottleneck", "conv": block, "shortcut": _IDENTITY}


def _convolution(conv: StandIn, path: str, norm: StandIn | None, act: Layer, rows: slice = slice(None)) -> Layer:
    """`rows` are the norm's channels that belong to it."""
    if name(conv) != "Conv2d":
        raise unknown(conv, path)
    if norm and name(norm) not in ("BatchNorm2d", "SyncBatchNorm"):
        raise unknown(norm, path)
    outputs, inputs, kernel, _ = conv.weight.shape
    shape = (*conv.weight.shape[2:], *conv.padding, *conv.dilation, *conv.stride[:1])
    if shape != (kernel, kernel, *[(kernel - 1) // 2] * 2, 1, 1, *conv.stride[1:]):
        raise unknown(conv, path, " with an unusual kernel, padding or dilation")
    weights = {"conv.weight": conv.weight}
    if norm:
        weights |= {f"bn.{key}": getattr(norm, key)[rows] for key in _NORM}
        if conv.bias is not None:
            weights["bn.running_mean"] = weights["bn.running_mean"].float() - conv.bias
    else:
        weights["conv.bias"] = conv.weight.new_zeros(outputs) if conv.bias is None else conv.bias
    sizes = {"inputs": inputs * conv.groups, "outputs": outputs, "kernel": kernel, "stride": conv.stride[0]}
    eps = norm.eps if norm else None
    return {"kind": "Conv", **sizes, "groups": conv.groups, "act": act, "eps": eps, "weights": weights}


def _conv(module: StandIn, path: str) -> Layer:
    _expect(module, path, "conv", "bn", "act", "relu")
    act = part(module, path, "act", "relu") if {"act", "relu"} & children(module).keys() else _IDENTITY
    return _convolution(module.conv, path, children(module).get("bn"), act)


def _rep(module: StandIn, path: str) -> Layer:
    act = part(module, path, "act", "nonlinearity")
    parts = children(module)
    _expect(module, path, "act", "nonlinearity", "rbr_reparam", "rbr_dense", "rbr_1x1", "rbr_identity")
    if "rbr_reparam" in parts:
        return _convolution(module.rbr_reparam, path, None, act)
    branches = {}
    for ours, theirs in (("dense", "rbr_dense"), ("point", "rbr_1x1")):
        conv, *norm = children(parts[theirs]).values()
        branches[ours] = _convolution(conv, f"{path}.{theirs}", norm[0] if norm else None, _IDENTITY)
    branches["point"]["stride"] = 1
    identity = part(module, path, "rbr_identity") if "rbr_identity" in parts else None
    return {"kind": "Rep", **branches, "identity": identity, "act": act}


def _old_csp(module: StandIn, path: str) -> Layer:
    """One norm follows its two paths. Each takes its half, which makes it a C3, and lets engines fuse the layers."""
    _expect(module, path, "cv1", "cv2", "cv3", "cv4", "bn", "act", "m")
    act = part(module, path, "act")
    half = len(module.cv3.weight)
    closing = _convolution(module.cv3, path, module.bn, act, slice(half))
    beside = _convolution(module.cv2, path, module.bn, act, slice(half, None))
    through = sequence(part(module, path, "m"), closing)
    return {
        "kind": "C3",
        "cv1": part(module, path, "cv1"),
        "cv2": beside,
        "cv3": part(module, path, "cv4"),
        "m": through,
    }


def _weighted(module: StandIn, path: str) -> Layer:
    _expect(module, path, "conv1", "conv2")
    first = part(module, path, "conv1")
    second = part(module, path, "conv2")
    if module.shortcut and isinstance(module.alpha, Tensor):
        return {"kind": "Weighted", "conv1": first, "conv2": second, "weights": {"alpha": module.alpha}}
    return {"kind": "Bottleneck", "cv1": first, "cv2": second, "add": bool(module.shortcut)}


def _transposed(module: StandIn, path: str) -> Layer:
    inputs, outputs, kernel, _ = module.weight.shape
    if (_side(module.stride), _side(module.padding), module.groups) != (kernel, 0, 1) or module.bias is None:
        raise unknown(module, path, " with an unusual stride, padding or bias")
    weights = {"weight": module.weight, "bias": module.bias}
    return {"kind": "Transposed", "inputs": inputs, "outputs": outputs, "kernel": kernel, "weights": weights}


def _upsample(module: StandIn, path: str) -> Layer:
    if not module.scale_factor or getattr(module, "align_corners", None):
        raise unknown(module, path, " with a fixed size or aligned corners")
    return {"kind": "Upsample", "factor": _side(module.scale_factor), "mode": str(module.mode)}


def sequence(*layers: Layer) -> Layer:
    """The description of these layers in a row."""
    return {"kind": "Sequence", "layers": list(layers)}


_READERS: dict[str, Callable[[StandIn, str], Layer]] = {
    "Conv": _conv,
    "Conv2d": lambda module, path: _convolution(module, path, None, _IDENTITY),
    "Rep": _rep,
    "BottleneckCSP": _old_csp,
    "BottleRep": _weighted,
    "ConvTranspose2d": _transposed,
    "Upsample": _upsample,
    "Sequence": lambda module, path: sequence(*(part(module, path, key) for key in children(module))),
    "BatchNorm2d": lambda module, _: {
        "kind": "Norm",
        "outputs": len(module.weight),
        "eps": module.eps,
        "weights": {key: getattr(module, key) for key in _NORM},
    },
    "MaxPool2d": lambda module, _: (
        {"kind": "MaxPool2d", "ceil_mode": bool(module.ceil_mode)}
        | {key: _side(getattr(module, key)) for key in ("kernel_size", "stride", "padding")}
    ),
    "ZeroPad2d": lambda module, _: {"kind": "ZeroPad2d", "padding": [int(side) for side in module.padding]},
    "ReOrg": lambda *_: {"kind": "Focus", "conv": _IDENTITY},
    "Concat": lambda *_: {"kind": "Join"},
    "Shortcut": lambda *_: {"kind": "Sum"},
    "Identity": lambda *_: _IDENTITY,
}


def without_weights(value: Any, prefix: str, weights: dict[str, Tensor]) -> Any:
    """The description alone. Its weights go into `weights`, under the names that they have in our network."""
    if isinstance(value, list):
        return [without_weights(item, f"{prefix}{index}.", weights) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    weights.update({prefix + key: tensor for key, tensor in value.get("weights", {}).items()})
    return {
        key: without_weights(item, prefix if value["kind"] == "Sequence" else f"{prefix}{key}.", weights)
        for key, item in value.items()
        if key != "weights"
    }
