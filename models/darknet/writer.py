"""Writing a cfg's sections from Python, with the blocks that the published networks share."""

from __future__ import annotations

from typing import Any, Sequence

from edgewright.models.darknet.cfg import Section
from edgewright.models.darknet.steps import Shape, step
from edgewright.models.parts.backbone import Backbone
from edgewright.runtime.errors import InputError


class Writer:
    """Builds a cfg's sections.

    Each method adds layers after the last one, or after the layer `at`, and returns the number of its own last.
    """

    def __init__(self, backbone: Backbone | None, classes: int, size: int, width: float) -> None:
        if not 0 < width <= 2:
            raise InputError(f"width must be above 0 and at most 2, not {width}")
        self.backbone = backbone
        self.classes = classes
        self.activation = "leaky"
        self._width = width
        self.sections = [Section("net", -1, {"width": str(size), "height": str(size)})]
        self.shapes = {-1: Shape(3, size, size)}
        self.given: list[Shape] = []

    @property
    def last(self) -> int:
        """The number of the last layer."""
        return len(self.sections) - 2

    def add(self, kind: str, at: int | None = None, **options: Any) -> int:
        """Add one section with these options."""
        if at not in (None, self.last):
            self.add("route", layers=at)
        texts = {key: ",".join(map(str, x)) if isinstance(x, (tuple, list)) else str(x) for key, x in options.items()}
        section = Section(kind, self.last + 1, texts)
        self.sections.append(section)
        self.shapes[self.last] = step(section, self.shapes).shape
        return self.last

    def taps(self, widths: Sequence[int]) -> list[int]:
        """The other backbone's maps, at strides 8, 16, 32 and on. Those that it lacks are made, with these widths."""
        assert self.backbone is not None
        strides = (8, 16, 32) if 32 in self.backbone.strides else (8, 16)
        self.backbone = self.backbone.at(*strides)
        size = self.shapes[-1].rows
        for channels, stride in zip(self.backbone.channels, self.backbone.strides):
            self.sections.append(Section("backbone", self.last + 1))
            self.given.append(Shape(channels, -(-size // stride), -(-size // stride)))
            self.shapes[self.last] = self.given[-1]
        return [*range(len(self.given)), *(self.conv(width, 3, 2) for width in widths[len(self.given) :])]

    def scaled(self, filters: int) -> int:
        """A published number of filters at this network's width, as a multiple of 4."""
        return max(1, round(filters * self._width / 4)) * 4

    def conv(self, filters: int, size: int = 1, stride: int = 1, at: int | None = None, **options: Any) -> int:
        """A convolution with batch norm and the current activation."""
        given = {"activation": self.activation, "batch_normalize": 1, "filters": self.scaled(filters), **options}
        return self.add("convolutional", at, size=size, stride=stride, pad=1, **given)

    def pairs(self, narrow: int, wide: int, count: int) -> int:
        """`count` convolutions: 1×1 and 3×3 in turn."""
        for number in range(count):
            if number % 2:
                self.conv(wide, 3)
            else:
                self.conv(narrow, 1)
        return self.last

    def residuals(self, narrow: int, wide: int, count: int) -> int:
        """`count` residual blocks, each a 1×1 and a 3×3 convolution."""
        for _ in range(count):
            self.pairs(narrow, wide, 2)
            self.join(self.last - 2)
        return self.last

    def join(self, other: int) -> int:
        """Add the map of the layer `other` to the last."""
        return self.add("shortcut", **{"from": other})

    def route(self, *layers: int) -> int:
        """Concatenate the maps of these layers."""
        return self.add("route", layers=layers)

    def pool(self, stride: int = 2) -> int:
        """A 2×2 max pool."""
        return self.add("maxpool", size=2, stride=stride)

    def pyramid(self, sizes: Sequence[int] = (5, 9, 13)) -> int:
        """Spatial pyramid pooling."""
        source = self.last
        return self.route(*[self.add("maxpool", source, size=size, stride=1) for size in sizes][::-1], source)

    def up(self, filters: int, at: int | None = None) -> int:
        """A 1×1 convolution, and then twice the size."""
        self.conv(filters, at=at)
        return self.add("upsample", stride=2)

    def predict(self, kind: str, anchors: Sequence[float], vectors: Sequence[int] = (), **options: Any) -> int:
        """The output layer, between YOLOR's two `vectors` if there are any, and its [yolo] or [region]."""
        count = len(anchors) // 2
        if vectors:
            self.add("shift_channels", **{"from": vectors[0]})
        self.add("convolutional", filters=count * (5 + self.classes), activation="linear")
        if vectors:
            self.add("control_channels", **{"from": vectors[1]})
        return self.add(kind, anchors=anchors, num=count, classes=self.classes, **options)
