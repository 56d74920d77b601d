"""Integer weights for one convolution that best reproduce the float model's output from the quantised input."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# As shares of each input's variance: how strongly the fit is held to the trained weights, and rounding to the fit.
_RIDGE = 0.05
_DAMPING = 0.002
# With few samples for each input a fit would learn their noise, so it is held by at least this many over that number.
_SCARCE = 0.5
_WIDE, _BLOCK = 6144, 512
PAIR_LIMIT = 128


class Rounded(NamedTuple):
    codes: np.ndarray
    scale: np.ndarray
    bias: np.ndarray


def partners(shape: tuple[int, ...], group: int, saturates: bool) -> tuple[np.ndarray | None, int]:
    """Which weights of a filter share a 16-bit sum, if that is known; and the limit of a single weight.

    Without VNNI, a CPU adds the uint8 × int8 products of input channels 2i and 2i + 1 in 16 bits. That cannot saturate
    while two such weights of one sign add up to at most `PAIR_LIMIT`, which costs far less than seven-bit weights do.
    Depthwise kernels widen first.
    """
    if not saturates or (group > 1 and shape[:2] == (group, 1)):
        return None, 127
    if group > 1 or shape[1] % 2:
        return None, PAIR_LIMIT // 2
    return np.arange(np.prod(shape[1:])).reshape(shape[1] // 2, 2, -1)[:, ::-1].ravel(), 127


def fitted(
    weight: np.ndarray, patches: np.ndarray, targets: np.ndarray, saturates: bool, finest: float = 0.0
) -> Rounded:
    """`patches` is [group, inputs, samples] and `targets` [group, outputs, samples]. Both are overwritten.

    Least squares first takes up what earlier layers got wrong. Weights are then rounded one input at a time, and each
    error is handed on to the inputs that are correlated with it. The bias takes the mean of what is left.

    A wide layer keeps its trained weights, and hands errors on only within blocks of inputs.
    """
    mean_in, mean_out = (values.mean(2, dtype=np.float64) for values in (patches, targets))
    patches -= mean_in[..., None].astype(np.float32)
    targets -= mean_out[..., None].astype(np.float32)
    trained = weight.reshape(*targets.shape[:2], -1)
    covariance = None if is_wide(weight) else _covariance(patches)
    ideal = trained if covariance is None else _refitted(trained, patches, targets, covariance)
    bias = mean_out - (ideal @ mean_in[..., None])[..., 0]
    partner, limit = partners(weight.shape, len(patches), saturates)
    scale = np.abs(ideal).max(2) / limit
    if partner is not None:
        scale = np.maximum(scale, np.abs(ideal + ideal[..., partner]).max(2) / PAIR_LIMIT)
    # Engines keep the bias in 32 bits at this scale, so a dead channel's scale may not be too fine.
    scale = np.maximum(scale, np.abs(bias) / 2**20 + max(finest, 1e-12))[..., None]
    codes, step = np.empty_like(trained), _BLOCK if covariance is None else trained.shape[2]
    for start in range(0, trained.shape[2], step):
        block = slice(start, start + step)
        table = _covariance(patches[:, block]) if covariance is None else covariance
        pairs = None if partner is None else partner[block] - start
        codes[..., block] = _rounded(ideal[..., block] / scale, table, pairs, limit)
    bias = mean_out - ((codes * scale) @ mean_in[..., None])[..., 0]
    return Rounded(codes.reshape(weight.shape), scale.ravel(), bias.ravel())


def is_wide(weight: np.ndarray) -> bool:
    """A dense layer of so many inputs that a table of all their pairs would take gigabytes, and minutes to solve."""
    return weight.shape[1] > _WIDE and weight.shape[2:] == (1, 1)


def _covariance(patches: np.ndarray) -> np.ndarray:
    return np.stack([x @ x.T for x in patches]).astype(np.float64) / patches.shape[2]


def _prior(covariance: np.ndarray) -> np.ndarray:
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    return variance + 0.1 * variance.mean(1, keepdims=True) + 0.01


def _refitted(trained: np.ndarray, patches: np.ndarray, targets: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    residual = patches @ (targets - trained @ patches).swapaxes(1, 2) / patches.shape[2]
    ridge = max(_RIDGE, _SCARCE * patches.shape[1] / patches.shape[2])
    held = _with_diagonal(covariance.copy(), ridge * _prior(covariance))
    return trained + np.linalg.solve(held, residual).swapaxes(1, 2)


def _rounded(ideal: np.ndarray, covariance: np.ndarray, partner: np.ndarray | None, limit: int) -> np.ndarray:
    """`covariance` is overwritten."""
    order = np.argsort(np.diagonal(covariance, axis1=1, axis2=2).sum(0), kind="stable")
    # In place where it can be: in a ResNet-50, each of these tables takes 170 MB.
    lower = np.linalg.cholesky(_with_diagonal(covariance, _DAMPING * _prior(covariance))[:, order[:, None], order])
    lower /= np.diagonal(lower, axis1=1, axis2=2)[:, None].copy()
    handed_on = lower.swapaxes(1, 2).astype(np.float32, order="C")
    wanted = ideal[..., order].swapaxes(1, 2).astype(np.float32, order="C")
    errors, codes = np.zeros_like(wanted), np.zeros(ideal.shape, np.float32)
    for index in reversed(range(len(order))):
        carried = (handed_on[:, index, None, index + 1 :] @ errors[:, index + 1 :])[:, 0]
        code = np.clip(np.round(wanted[:, index] + carried), -limit, limit)
        if partner is not None:
            other = codes[..., partner[order[index]]]
            code = np.clip(code, -PAIR_LIMIT - other, PAIR_LIMIT - other)
        codes[..., order[index]] = code
        errors[:, index] = wanted[:, index] - code
    return codes


def _with_diagonal(tables: np.ndarray, more: np.ndarray) -> np.ndarray:
    np.einsum("gii->gi", tables)[:] += more
    return tables
