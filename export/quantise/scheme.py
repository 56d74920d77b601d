"""What an engine asks of a Q/DQ graph before it will run it in INT8."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Scheme:
    saturates: bool = False
    """It may run on a CPU without VNNI. Every CPU graph is made safe for one, so it computes the same on all."""
    symmetric: bool = False
    """int8 around zero, not uint8 with a zero point."""
    shifts: bool = False
    """An Add for each channel ahead of a Q is free."""
    fused_chains: bool = False
    """A chain of simple functions for each channel fuses into a convolution, and costs less than an exponential."""
    follows_copies: bool = False
    """Splits, concatenations and pools stay in eight bits without a Q of their own, which would cost a pass."""
    raw_input: bool = False
    """The first convolution can read the uint8 picture itself, with the mean as a zero point for each channel."""
    quantised_outputs: bool = False
    """A convolution is INT8 only if a Q follows it directly and its bias is INT32."""
    quantised_skips: bool = False
    """A residual Add fuses into the convolution only if its other operand is INT8."""
    byte_maps: bool = False
    """Storing a map of floats costs much, so what is quantised for one reader is for all, and for a global pool."""
    finest: float = 0.0
    """The least scale of a weight."""


OPENVINO = Scheme(saturates=True, shifts=True, fused_chains=True, follows_copies=True, raw_input=True)
# The compiled engine folds every factor into a stage, and has the true SiLU. OpenVINO runs the same graph in INT8,
# for a device that lacks the compiler.
NATIVE = Scheme(saturates=True, shifts=True, follows_copies=True, raw_input=True, byte_maps=True)
ONNXRUNTIME = Scheme(saturates=True, quantised_outputs=True)
# For an engine that is not known. OpenVINO runs it in INT8, and ONNX Runtime at least computes what it says.
PORTABLE = Scheme(saturates=True)
# Scales may become FP16, whose smallest normal number this is.
SYMMETRIC = Scheme(symmetric=True, finest=2**-14)
TENSORRT = Scheme(symmetric=True, finest=2**-14, quantised_skips=True)
