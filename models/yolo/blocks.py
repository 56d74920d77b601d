"""The blocks that came after YOLOv5's. Parts are named as in published checkpoints."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgewright.models.parts.layers.csp import LINEAR, RELU, SILU, Block, Conv, Maker, Pyramid, folded


class C2f(Block):
    """Both halves of the first layer's map, and the map of every block in `m`, reach the last layer."""

    cv1: nn.Module
    cv2: nn.Module
    m: nn.Sequential

    def forward(self, x: Tensor) -> Tensor:
        maps = list(self.cv1(x).chunk(2, 1))
        for block in self.m:
            maps.append(block(maps[-1]))
        return self.cv2(torch.cat(maps, 1))


class Halves(Block):
    """One half of the first layer's map goes through `m`."""

    cv1: nn.Module
    cv2: nn.Module
    m: nn.Module
    which: int

    def forward(self, x: Tensor) -> Tensor:
        halves = list(self.cv1(x).chunk(2, 1))
        halves[self.which] = self.m(halves[self.which])
        return self.cv2(torch.cat(halves, 1))


class Attention(Block):
    """Among all cells of a map. For each head in turn, `qkv` gives `key` queries, as many keys, and then values."""

    qkv: Conv
    proj: nn.Module
    pe: nn.Module
    heads: int
    key: int

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self._parted(self.qkv(x), 1)
        return self.proj(_attended(queries * self.key**-0.5, keys, values, self.heads) + self.pe(values))

    def _parted(self, x: Tensor, axis: int) -> list[Tensor]:
        by_head = x.unflatten(axis, (self.heads, x.shape[axis] // self.heads))
        return [part.flatten(axis, axis + 1) for part in by_head.tensor_split((self.key, 2 * self.key), axis + 1)]

    def merged(self) -> nn.Module:
        """Three layers give the three maps, so that nothing has to be split or scaled."""
        layers = []
        for weight, bias, scale in zip(*(self._parted(x, 0) for x in self.qkv.folded()), (self.key**-0.5, 1, 1)):
            layers.append(Conv(weight.shape[1], len(weight), act=LINEAR, eps=None))
            layers[-1].conv.load_state_dict({"weight": weight * scale, "bias": bias * scale})
        return _PartedAttention(*layers, self.proj, self.pe, self.heads)


class _PartedAttention(Block):
    queries: nn.Module
    keys: nn.Module
    values: nn.Module
    proj: nn.Module
    pe: nn.Module
    heads: int

    def forward(self, x: Tensor) -> Tensor:
        values = self.values(x)
        return self.proj(_attended(self.queries(x), self.keys(x), values, self.heads) + self.pe(values))


def _attended(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    q, k, v = (x.reshape(len(x), heads, x.shape[1] // heads, x.shape[2:].numel()) for x in (queries, keys, values))
    return (v @ (q.mT @ k).softmax(3).mT).reshape(values.shape)


class PSABlock(Block):
    """Attention and a feed-forward part, each with a shortcut."""

    attn: nn.Module
    ffn: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(x)
        return x + self.ffn(x)


class CrossSPP(Block):
    """Pyramid pooling with a path round it, which YOLOv6 puts first and YOLOv7 last."""

    cv1: nn.Module
    cv2: nn.Module
    cv3: nn.Module
    cv4: nn.Module
    cv5: nn.Module
    cv6: nn.Module
    cv7: nn.Module
    m: nn.Module
    round_first: bool

    def forward(self, x: Tensor) -> Tensor:
        paths = [self.cv6(self.cv5(self.m(self.cv4(self.cv3(self.cv1(x)))))), self.cv2(x)]
        return self.cv7(torch.cat(paths[::-1] if self.round_first else paths, 1))


class DownC(Block):
    """YOLOv7's halving, by a stride and by a pool side by side."""

    cv1: nn.Module
    cv2: nn.Module
    cv3: nn.Module
    mp: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat((self.cv2(self.cv1(x)), self.cv3(self.mp(x))), 1)


class GhostConv(Block):
    """A layer's map, beside a cheap transformation of it."""

    cv1: nn.Module
    cv2: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        x = self.cv1(x)
        return torch.cat((x, self.cv2(x)), 1)


class GhostBottleneck(Block):
    """The sum of two paths."""

    conv: nn.Module
    shortcut: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x) + self.shortcut(x)


class Rep(Block):
    """RepVGG's block: a 3×3 layer, a 1×1 layer and perhaps a norm, side by side. Deployed, they are one layer."""

    dense: Conv
    point: Conv
    identity: nn.BatchNorm2d | None
    act: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        # The 1×1 layer has no stride of its own: on three channels, torch's CPU gradient for that corrupts memory.
        step = self.dense.conv.stride[0]
        y = self.dense(x) + self.point(x[..., ::step, ::step])
        return self.act(y + self.identity(x) if self.identity else y)

    def merged(self) -> Conv:
        weight, bias = self.dense.folded()
        centre, more = self.point.folded()
        if self.identity:
            same = torch.eye(weight.shape[1]).repeat(self.dense.conv.groups, 1)[..., None, None]
            scaled, shift = folded(same, self.identity)
            centre = centre + scaled
            more = more + shift
        return self.dense.replaced(weight + functional.pad(centre, (1, 1, 1, 1)), bias + more, self.act)


class Weighted(nn.Module):
    """A residual block whose shortcut has a learnt weight."""

    def __init__(self, conv1: nn.Module, conv2: nn.Module) -> None:
        super().__init__()
        self.conv1 = conv1
        self.conv2 = conv2
        self.alpha = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x)) + x * self.alpha


class BiFusion(Block):
    """Joins a coarser and a finer map with the one between them."""

    upsample: nn.Module
    cv1: nn.Module
    cv2: nn.Module
    downsample: nn.Module
    cv3: nn.Module

    def forward(self, coarse: Tensor, middle: Tensor, fine: Tensor) -> Tensor:
        return self.cv3(torch.cat((self.upsample(coarse), self.cv1(middle), self.downsample(self.cv2(fine))), 1))


def rep(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, act: nn.Module = RELU) -> Rep:
    """A RepVGG block. It has the third branch where its input and its output have one shape."""
    identity = nn.BatchNorm2d(inputs, 1e-3) if (inputs, stride) == (outputs, 1) else None
    return Rep(Conv(inputs, outputs, kernel, stride, act=LINEAR), Conv(inputs, outputs, act=LINEAR), identity, act)


def c2f(inputs: int, outputs: int, depth: int, block: Maker, share: float = 0.5) -> C2f:
    """A C2f of `depth` blocks. `block` makes a block from its width, which is `share` of the outputs'."""
    width = int(outputs * share)
    return C2f(Conv(inputs, 2 * width), Conv((2 + depth) * width, outputs), [block(width) for _ in range(depth)])


def cross_spp(inputs: int, width: int, outputs: int, round_first: bool, act: nn.Module = SILU) -> CrossSPP:
    """A `CrossSPP` whose inner layers are `width` wide."""
    shapes = [(inputs, 1), (inputs, 1), (width, 3), (width, 1), (4 * width, 1), (width, 3)]
    layers = [Conv(count, width, kernel, act=act) for count, kernel in shapes]
    return CrossSPP(*layers, Conv(2 * width, outputs, act=act), Pyramid(), round_first)
