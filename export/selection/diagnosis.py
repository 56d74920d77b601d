"""Where, on the way from the reference to an engine, accuracy is lost."""

from __future__ import annotations

from dataclasses import replace
from importlib.util import find_spec

from edgewright.export.candidates.builder import Candidate, CandidateBuilder
from edgewright.export.importers.preprocessing.search import shrunk
from edgewright.export.quantise.sensitivity import Sensitivity
from edgewright.runtime.layer_names import listed
from edgewright.verify.reference.detections import throughput_mode

_PICTURES = 24
_ADVICE = {
    "passes": "this is a fault in edgewright; please report it with the model",
    "fitting": "this model depends on its padding or its resizing; use --precision fp32",
    "int8": "calibrate on more pictures from the real site, {tune}or use --precision fp16 or fp32",
    "fp16": "use --precision fp32",
    "engine": "the engine does not compute what the graph says; try another --target, or another version of it",
}


def diagnose(candidates: CandidateBuilder, candidate: Candidate, engine: str | None) -> str:
    """Which stage moves the boxes most. `engine` is the one that ran the last stage, unless it was simulated."""
    assert candidates.pictures
    whole, last, precision = candidates.whole, candidate.model, candidate.precision
    frames = [shrunk(frame, whole.spec.input) for frame in candidates.pictures.frames(_PICTURES)]
    hosted, stages = bool(whole.spec.host), {"passes": whole}
    stages |= {} if hosted else {"fitting": replace(whole, spec=last.spec, shapes=last.shapes)}
    stages |= {} if precision == "fp32" else {precision: last}
    literal = replace(throughput_mode(), unoptimised=True)
    pipelines = [model.pipeline("onnxruntime", literal) for model in (candidates.reference, *stages.values())]
    harms = {name: Sensitivity(before, frames)(after) for name, before, after in zip(stages, pipelines, pipelines[1:])}
    if engine:
        real = last.pipeline(engine, replace(throughput_mode(), precision=precision, exact=last.exact))
        # Two sound runs of a rounded graph round differently, so only what the engine adds to that counts.
        base = pipelines[-2] if precision in stages else pipelines[-1]
        harms["engine"] = max(0.0, Sensitivity(base, frames)(real) - harms.get(precision, 0))
    worst = max(harms, key=harms.__getitem__)
    text = "boxes move, by stage: " + ", ".join(f"{name} {harm:.1f}%" for name, harm in harms.items())
    layers = [name for group in candidate.sensitive if not group.kept_float for name in group.layers]
    if worst == "int8":
        text += f"; most in {listed(layers)}" if layers else "; spread over many layers"
    extra = "" if find_spec("torch") else " with the [train] extra"
    tune = "tune for longer, " if candidate.tuned else f"try --tune 10{extra}, "
    advice = _ADVICE[worst].format(tune="" if hosted else tune)
    return f"{text}; {advice}" if harms[worst] > 0.1 else f"{text}; none explains the verdict"
