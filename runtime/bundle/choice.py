"""Which of a bundle's variants this device can run, and which target suits it."""

from __future__ import annotations

from typing import Container, NamedTuple

from edgewright.runtime import engines, jetson
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.identity import spec_hash
from edgewright.runtime.bundle.manifest import Variant
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.device import machine, this_device
from edgewright.runtime.engines.base import BF16
from edgewright.runtime.errors import InputError, MissingExtraError


class Choice(NamedTuple):
    """How a device runs a bundle: a variant, on an engine, with so many threads."""

    variant: Variant
    engine: str
    threads: int = 0
    """0 leaves the count to the engine."""


def runnable(bundle: Bundle, target: str | None, recorded: Container[str]) -> list[Choice]:
    """Every variant and installed engine for a target: by default, the one that best suits this device.

    Of two targets that suit it alike, one that is among the `recorded` comes first.
    """
    if target not in (None, *bundle.targets):
        raise InputError(f"{bundle.folder}: has no target {target!r}, only {', '.join(bundle.targets)}")
    wanted = [Choice(v, engine) for v in bundle.manifest.variants if target in (None, v.target) for engine in v.engines]
    choices = [choice for choice in wanted if not obstacle(choice)]
    if not choices:
        lacks = dict.fromkeys(f"{choice.variant.target}: {obstacle(choice)}" for choice in wanted)
        raise MissingExtraError(f"{bundle.folder}: no engine here; {'; '.join(lacks)}")

    def unsuitability(choice: Choice) -> tuple[object, ...]:
        variant = choice.variant
        return (
            other_device(choice) is not None,
            bool(variant.tensorrt) and variant.tensorrt > _tensorrt(),
            variant.target not in recorded,
            choice.engine in engines.ON_CPU,
            variant.machine is None,
            [-number for number in variant.tensorrt],
        )

    best = min(choices, key=unsuitability).variant.target
    return [choice for choice in choices if choice.variant.target == best]


def obstacle(choice: Choice) -> str | None:
    """Why this device cannot run a choice, if it cannot."""
    if not engines.installed(choice.engine):
        return engines.missing(choice.engine) or f"{choice.engine} is not installed"
    if choice.variant.precision == BF16 and not this_device().bfloat16:
        return "this CPU has no bfloat16"
    # TensorRT 8 would read FP16 scales as FP32, and build the wrong network without a word.
    if choice.variant.tensorrt >= (10, 0) and _tensorrt() < (10, 0):
        return "made for TensorRT 10 or newer, and this is 8; convert for this device's version (see `edgewright list`)"
    return None


def other_device(choice: Choice) -> str | None:
    """How this device differs from the kind that the choice's target is for. A run here then proves nothing."""
    variant = choice.variant
    if variant.machine not in (None, machine()):
        return f"{variant.target} is for an {variant.machine} CPU, and this one is {machine()}"
    wanted = jetson.board(variant.target) if variant.tensorrt else None
    if wanted and engines.installed(choice.engine):
        found = jetson.board(engines.adapter(choice.engine).facts().get("gpu", ""))
        if found not in (None, wanted):
            return f"{variant.target} is for a Jetson {wanted}, and this is a Jetson {found}"
    return None


def unjudged(bundle: Bundle, variant: Variant, engine: str) -> Result:
    """A result that says only which graphs and engine it is about."""
    size, graphs = f"{variant.input.width}x{variant.input.height}", [graph.path for graph in variant.graphs]
    result = Result(variant.target, variant.precision, engine, size, graphs, bundle.identity(variant))
    result.spec_hash = spec_hash(bundle.manifest, variant)
    return result


def unjudged_here(bundle: Bundle, choice: Choice) -> Result:
    """The same, with this device and its version of the engine."""
    result = unjudged(bundle, choice.variant, choice.engine)
    if engines.installed(choice.engine):
        adapter = engines.adapter(choice.engine)
        result.threads, result.engine_version, result.facts = choice.threads, adapter.version(), adapter.facts() or None
        result.device = ", ".join(filter(None, [result.subject.gpu, str(this_device())]))
    return result


def _tensorrt() -> tuple[int, ...]:
    from edgewright.runtime.engines.plan import library

    return library().release
