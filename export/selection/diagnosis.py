"""Where, on the way from the reference to an engine, accuracy is lost."""

from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec

from edgewright.export.candidates.builder import Candidate, CandidateBuilder
from edgewright.export.importers.preprocessing.search import shrunk
from edgewright.export.model.one_graph import Model
from edgewright.export.quantise.sensitivity import Sensitivity
from edgewright.runtime.layer_names import listed
from edgewright.verify.reference.detections import throughput_mode

_PICTURES = 24
# In percent. A step that moves the boxes less explains nothing.
_NEGLIGIBLE = 0.1
_OPTIMISATION, _PREPROCESSING, _ENGINE = "graph optimisation", "preprocessing", "engine"
_ADVICE = {
    _OPTIMISATION: "this is a fault in edgewright; please report it with the model",
    _PREPROCESSING: "this model depends on its padding or its resizing; --precision auto also tries the full input",
    "int8": "calibrate on more pictures from the real site, {tune}or use --precision fp16 or fp32",
    "fp16": "use --precision fp32",
    _ENGINE: "the engine does not compute what the graph says; try another --target, or another version of it",
}


def diagnose(builder: CandidateBuilder, candidate: Candidate, engine: str | None) -> str:
    """A sentence on which step moves the boxes most, and what to try. `engine` is None for a simulation."""
    errors = _errors(builder, candidate, engine)
    worst = max(errors, key=errors.__getitem__)
    text = "how far each step moves the boxes: " + ", ".join(f"{step} {error:.1f}%" for step, error in errors.items())
    if worst == "int8":
        layers = [name for group in candidate.sensitive if not group.kept_float for name in group.layers]
        text += f"; most in {listed(layers)}" if layers else "; spread over many layers"
    if errors[worst] <= _NEGLIGIBLE:
        return f"{text}; none explains the verdict"
    return f"{text}; {_ADVICE[worst].format(tune=_tuning_advice(candidate))}"


def _errors(builder: CandidateBuilder, candidate: Candidate, engine: str | None) -> dict[str, float]:
    """For each step from the reference to the engine, how far its boxes are from those of the step before."""
    assert builder.pictures
    optimised, model, precision = builder.full_size, candidate.model, candidate.precision
    frames = [shrunk(frame, optimised.spec.input) for frame in builder.pictures.frames(_PICTURES)]
    steps = {_OPTIMISATION: optimised}
    if isinstance(model, Model):
        steps[_PREPROCESSING] = replace(optimised, spec=model.spec, shapes=model.shapes)
    if precision != "fp32":
        steps[precision] = model
    settings = replace(throughput_mode(), unoptimised=True)
    pipelines = [one.pipeline("onnxruntime", settings) for one in (builder.reference, *steps.values())]
    errors = {step: Sensitivity(before, frames)(after) for step, before, after in zip(steps, pipelines, pipelines[1:])}
    if engine:
        real = model.pipeline(engine, replace(throughput_mode(), precision=precision, fp32_nodes=model.fp32_nodes))
        # Two sound runs of a rounded graph round differently, so only what the engine adds to that counts.
        in_float = pipelines[-2] if precision in steps else pipelines[-1]
        errors[_ENGINE] = max(0.0, Sensitivity(in_float, frames)(real) - errors.get(precision, 0))
    return errors


def _tuning_advice(candidate: Candidate) -> str:
    if not isinstance(candidate.model, Model):
        return ""
    if candidate.tuned:
        return "tune for longer, "
    return "try --tune 10, " if find_spec("torch") else "try --tune 10 with the [train] extra, "
