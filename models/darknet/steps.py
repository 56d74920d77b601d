"""What each layer of a cfg reads, gives and stores. This is arithmetic alone, so limits hold before any allocation."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod
from typing import Any, Callable, Mapping, NamedTuple

from edgewright.models.darknet.cfg import MAX_LAYERS, Section

MAX_CHANNELS = 2**16
ACTIVATIONS = ("linear", "leaky", "mish", "swish", "silu", "logistic", "relu", "relu6", "relie", "elu", "tanh")
ENDS = ("yolo", "region", "detection")
# Darknet ignores options that it does not know, and so do we. These it knows, and they change what a layer computes.
_REFUSED = {
    "convolutional": "xnor binary antialiasing share_index flipped coordconv sway rotate stretch stretch_sway "
    "stride_x stride_y dontload dontloadscales",
    "connected": "batch_normalize dontload",
    "maxpool": "maxpool_depth antialiasing stride_x stride_y",
    "shortcut": "weights_type",
    "reorg": "reverse",
    "reorg3d": "reverse",
}


class Shape(NamedTuple):
    """The size of a feature map."""

    channels: int
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.columns}x{self.rows}x{self.channels}"


@dataclass
class Step:
    """One checked layer: the layers that it reads, and the shape of its output."""

    section: Section
    reads: tuple[int, ...]
    shape: Shape
    settings: dict[str, Any] = field(default_factory=dict)
    """What its module is made from."""
    stored: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shapes of its weights, by our names, in the order of a .weights file."""


Shapes = Mapping[int, Shape]


def step(section: Section, shapes: Shapes) -> Step:
    """Check one section, given the output shapes of the layers before it."""
    if section.kind not in _RULES:
        raise section.error("this kind of layer is not supported")
    for key in _REFUSED.get(section.kind, "").split():
        if key in section.options and (section.options[key].lower() not in ("0", "none") or key == "share_index"):
            raise section.error(f"the option {key} is not supported")
    made = _RULES[section.kind](section, shapes[section.index - 1], shapes)
    if min(made.shape) < 1 or made.shape.channels > MAX_CHANNELS:
        raise section.error(f"would give a map of {made.shape}; sides start at 1, and channels end at {MAX_CHANNELS:,}")
    return made


def _following(section: Section, shape: Shape, stored: Any = (), **settings: Any) -> Step:
    return Step(section, (section.index - 1,), shape, settings, dict(stored))


def _after_kernel(given: Shape, channels: int, size: int, stride: int, padding: int) -> Shape:
    return Shape(channels, *((side + padding - size) // stride + 1 for side in given[1:]))


def _activation(section: Section, default: str = "logistic") -> str:
    return section.choice("activation", ACTIVATIONS, default)


def _kernel_options(section: Section) -> tuple[int, int, int]:
    filters = section.integer("filters", 1, MAX_CHANNELS, 1)
    return filters, section.integer("size", 1, 31, 1), section.integer("stride", 1, 32, 1)


def _convolutional(section: Section, given: Shape, _: Shapes) -> Step:
    filters, size, stride = _kernel_options(section)
    groups = section.integer("groups", 1, MAX_CHANNELS, 1)
    dilation = section.integer("dilation", 1, 32, 1)
    if given.channels % groups or filters % groups:
        raise section.error(f"{groups} groups do not divide its {given.channels} inputs and {filters} filters")
    dilation = dilation if size > 1 else 1
    padding = size // 2 if section.flag("pad") else section.integer("padding", 0, 31, 0)
    norm = section.flag("batch_normalize") or section.flag("cbn")
    vectors = [f"norm.{name}" for name in ("bias", "weight", "running_mean", "running_var")] if norm else ["conv.bias"]
    stored = {**dict.fromkeys(vectors, (filters,)), "conv.weight": (filters, given.channels // groups, size, size)}
    shape = _after_kernel(given, filters, (size - 1) * dilation + 1, stride, 2 * padding * dilation)
    geometry = (given.channels, filters, size, stride, padding * dilation, dilation, groups)
    return _following(section, shape, stored, geometry=geometry, norm=norm, activation=_activation(section))


def _connected(section: Section, given: Shape, _: Shapes) -> Step:
    inputs = prod(given)
    outputs = section.integer("output", 1, MAX_CHANNELS, 1)
    stored = {"conv.bias": (outputs,), "conv.weight": (outputs, inputs, 1, 1)}
    return _following(section, Shape(outputs, 1, 1), stored, inputs=inputs, activation=_activation(section))


def _local(section: Section, given: Shape, _: Shapes) -> Step:
    filters, size, stride = _kernel_options(section)
    padding = section.integer("pad", 0, 1, 0)
    if padding and size != 3:
        raise section.error("pad=1 needs size=3")
    shape = _after_kernel(given, filters, size, stride, 2 * padding)
    inputs = given.channels * size**2
    stored = {"bias": tuple(shape), "conv.weight": (prod(shape), inputs, 1, 1)}
    geometry = (inputs, size, stride, padding)
    return _following(section, shape, stored, geometry=geometry, activation=_activation(section))


def _maxpool(section: Section, given: Shape, _: Shapes) -> Step:
    stride = section.integer("stride", 1, 32, 1)
    size = section.integer("size", 1, 63, stride)
    padding = section.integer("padding", 0, size, size - 1) if size > 1 else 0
    shape = _after_kernel(given, given.channels, size, stride, padding)
    return _following(section, shape, size=size, stride=stride, padding=padding)


def _upsample(section: Section, given: Shape, _: Shapes) -> Step:
    stride = section.integer("stride", 1, 32, 2)
    if section.number("scale", -1e6, 1e6, 1) != 1:
        raise section.error("the option scale is not supported")
    return _following(section, Shape(given.channels, given.rows * stride, given.columns * stride), stride=stride)


def _reorg(section: Section, given: Shape, _: Shapes) -> Step:
    stride = section.integer("stride", 1, 8, 1)
    if given.rows % stride or given.columns % stride or (section.kind == "reorg" and given.channels % stride**2):
        raise section.error(f"stride {stride} does not divide its input of {given}")
    shape = Shape(given.channels * stride**2, given.rows // stride, given.columns // stride)
    return _following(section, shape, stride=stride)


def _sources(section: Section, key: str) -> tuple[int, ...]:
    numbers = section.integers(key, -MAX_LAYERS, MAX_LAYERS)
    found = tuple(section.index + number if number < 0 else number for number in numbers)
    for number, index in zip(numbers, found):
        if not 0 <= index < section.index:
            raise section.error(f"{key}={number} is not a layer before it")
    return found


def _same_sides(section: Section, reads: tuple[int, ...], shapes: Shapes) -> None:
    if len({shapes[index][1:] for index in reads}) > 1:
        sizes = ", ".join(f"layer {index} is {shapes[index]}" for index in reads[:4])
        raise section.error(f"joins maps of different sizes ({sizes}); check width and height in [net]")


def _route(section: Section, _: Shape, shapes: Shapes) -> Step:
    reads = _sources(section, "layers")
    groups = section.integer("groups", 1, MAX_CHANNELS, 1)
    _same_sides(section, reads, shapes)
    if any(shapes[index].channels % groups for index in reads):
        raise section.error(f"{groups} groups do not divide the channels that it reads")
    shape = shapes[reads[0]]._replace(channels=sum(shapes[index].channels for index in reads) // groups)
    return Step(section, reads, shape, {"groups": groups, "group": section.integer("group_id", 0, groups - 1, 0)})


def _shortcut(section: Section, given: Shape, shapes: Shapes) -> Step:
    reads = (section.index - 1, *_sources(section, "from"))
    _same_sides(section, reads, shapes)
    return Step(section, reads, given, {"activation": _activation(section, "linear")})


def _pair(section: Section, given: Shape, shapes: Shapes) -> Step:
    """A product, or for `shift_channels` a sum, in which one side may be a vector."""
    reads = (section.index - 1, *_sources(section, "from"))
    small, large = sorted((given, shapes[reads[1]]), key=prod)
    if len(reads) > 2 or any(side not in (1, full) for side, full in zip(small, large)):
        raise section.error(f"cannot combine {given} with {shapes[reads[1]]}")
    return Step(section, reads, large, {"activation": _activation(section, "linear")})


def _implicit(section: Section, _: Shape, __: Shapes) -> Step:
    return Step(section, (), Shape(section.integer("filters", 1, MAX_CHANNELS), 1, 1))


_RULES: dict[str, Callable[[Section, Shape, Shapes], Step]] = {
    "convolutional": _convolutional,
    "connected": _connected,
    "local": _local,
    "maxpool": _maxpool,
    "upsample": _upsample,
    "route": _route,
    "shortcut": _shortcut,
    "avgpool": lambda section, given, _: _following(section, Shape(given.channels, 1, 1)),
    "dropout": lambda section, given, _: _following(section, given, p=section.number("probability", 0, 0.99, 0.2)),
    **dict.fromkeys(("reorg", "reorg3d", "focus"), _reorg),
    **dict.fromkeys(("sam", "scale_channels", "shift_channels", "control_channels"), _pair),
    **dict.fromkeys(("implicit_add", "implicit_mul"), _implicit),
    **dict.fromkeys(ENDS, lambda section, given, _: _following(section, given)),
}
