"""The optimiser, its schedule, and the running average of the weights."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from edgewright.models.network import Network
from edgewright.models.parts.layers.basic import Prediction

LEARNING_RATE = 6e-3
_DECAY = 0.05
_MOMENTUM = 0.9
_WARM_UP = 0.03
_HELD = 0.3
_FLOOR = 0.02
# A pretrained backbone gets this share of the learning rate.
_PRETRAINED_SHARE = 0.2
# A dense layer of more weights is evened out in bands of rows. Whole, it would cost more than the step itself.
_WIDE = 2**22
_BAND = 64


def schedule(done: float) -> float:
    """The share of the learning rate at a share of the run: a short rise, a plateau, and a straight fall."""
    return _FLOOR + (1 - _FLOOR) * max(0.0, min(done / _WARM_UP, 1, (1 - done) / (1 - _HELD)))


class Optimiser:
    """Muon for the kernels that mix channels, and Adam for the rest.

    Muon evens out the singular values of each step. Small networks learn far more from each picture that way. torch's
    own takes only matrices, and works in bfloat16, which most CPUs emulate.
    """

    def __init__(self, network: Network, rate: float, pretrained: bool) -> None:
        last = {p for layer in network.modules() if isinstance(layer, Prediction) for p in layer.parameters()}
        slow = set(network.backbone.parameters()) if pretrained else set()
        self._parameters = dict(network.named_parameters())
        self._rates = {name: rate * (_PRETRAINED_SHARE if p in slow else 1) for name, p in self._parameters.items()}
        self.state = {f"mean/{name}": torch.zeros_like(p) for name, p in self._parameters.items()}
        for name, p in self._parameters.items():
            if p.ndim < 2 or p.shape[1] == 1 or p in last:
                self.state[f"square/{name}"] = torch.zeros_like(p)
            if p in last:
                # Adam moves every weight as far, so a 3×3 kernel would move its output nine times as far, and diverge.
                self._rates[name] /= math.prod(p.shape[2:])

    @torch.no_grad()
    def step(self, number: int, share: float) -> None:
        """Update the weights from their gradients, at step `number` and this `share` of the learning rate."""
        for name, p in self._parameters.items():
            if p.grad is None:
                continue
            mean = self.state[f"mean/{name}"].lerp_(p.grad, 1 - _MOMENTUM)
            square = self.state.get(f"square/{name}")
            if square is None:
                update = _orthogonal(p.grad.lerp(mean, _MOMENTUM))
            else:
                spread = square.lerp_(p.grad.square(), 0.01).div(1 - 0.99 ** (number + 1)).sqrt_().add_(1e-8)
                update = mean / spread.mul_(1 - _MOMENTUM ** (number + 1))
            rate = self._rates[name] * share
            if p.ndim > 1:
                p.mul_(1 - rate * _DECAY)
            p.sub_(update, alpha=rate)


def _orthogonal(step: Tensor) -> Tensor:
    """Nearly the closest orthogonal matrix, by Newton and Schulz's iteration, scaled to the size of Adam's steps."""
    # Channels last, as the kernels are stored, so that nothing is copied.
    stored = step.movedim(1, -1)
    x = stored.flatten(1)
    if step.ndim == 2 and step.numel() > _WIDE and len(step) > _BAND:
        return torch.cat([_orthogonal(band) for band in step.split(_BAND)])
    tall = x.shape[0] > x.shape[1]
    x = (x.T if tall else x) / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).reshape(stored.shape).movedim(-1, 1) * (0.2 * math.sqrt(max(x.shape)))


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, step: int) -> None:
    """Move the average towards the network. It spans about the last twentieth of the steps so far."""
    pairs = zip((*average.parameters(), *average.buffers()), (*network.parameters(), *network.buffers()))
    for old, new in pairs:
        if old.is_floating_point():
            old.lerp_(new, max(20 / (step + 20), 2e-4))
