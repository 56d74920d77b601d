"""The three networks of MTCNN."""

from __future__ import annotations

from dataclasses import asdict

from torch import Tensor, nn

from edgewright.models.parts.layers.basic import Prediction
from edgewright.models.staged import Fitted, Stage
from edgewright.runtime.hosts.mtcnn import SIDES, WIDTHS, Options
from edgewright.runtime.spec import Host, Input

# Only a larger frame is shrunk, and so loses its smallest faces.
_LIMIT = 8192
# Rows, height and width of each graph. Smaller ones cost more calls, and larger ones run half empty.
SHAPES = {"pnet": (1, 144, 160), "rnet": (16, 24, 24), "onet": (4, 48, 48)}


class Net(nn.Module):
    """One of the three networks. It gives face logits, box offsets and perhaps landmarks."""

    def __init__(self, convolutions: list[tuple[int, int, int]], dense: tuple[int, int] | None, values: int) -> None:
        """Each convolution has its channels, its kernel and the size of the pool after it, or 0."""
        super().__init__()
        self.body = nn.Sequential()
        given = 3
        for channels, kernel, pool in convolutions:
            self.body.extend([nn.Conv2d(given, channels, kernel), nn.PReLU(channels)])
            if pool:
                self.body.append(nn.MaxPool2d(pool, 2, ceil_mode=True))
            given = channels
        if dense:
            self.body.extend([nn.Flatten(), nn.Linear(*dense), nn.PReLU(dense[1]), nn.Unflatten(1, (-1, 1, 1))])
        # It starts by seeing no faces, which spares the next network a flood of crops.
        self.head = Prediction(dense[1] if dense else given, [1.0] + [0.0] * 5 + [0.5] * (values - 6))
        self.dense = dense

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        values = self.head(self.body(pixels))
        return (values.flatten(1) if self.dense else values.permute(0, 2, 3, 1),)


class FaceNetworks(Fitted):
    """The proposal, refinement and output networks, each a stage of the host program."""

    largest = _LIMIT

    def __init__(self, options: Options, trained: bool) -> None:
        super().__init__(Input(_LIMIT, _LIMIT, "rgb", (127.5,) * 3, (128.0,) * 3), 0.7)
        self.options = options
        self.trained = trained
        self.pnet = Net([(10, 3, 2), (16, 3, 0), (32, 3, 0)], None, WIDTHS["pnet"])
        self.rnet = Net([(28, 3, 3), (48, 3, 3), (64, 2, 0)], (576, 128), WIDTHS["rnet"])
        self.onet = Net([(32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, 0)], (1152, 256), WIDTHS["onet"])

    def host(self, width: int, height: int) -> Host:
        return Host("mtcnn", asdict(self.options))

    def stages(self, width: int, height: int) -> dict[str, Stage]:
        return {name: Stage(getattr(self, name), (*SHAPES[name], 3), ("values",), False) for name in SIDES}
