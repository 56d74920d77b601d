"""Step 3: make the reference, and each target's candidates from it. Nothing is timed, judged or written."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Callable

from edgewright.export.calibration.frame_cache import FrameCache, frame_sizes
from edgewright.export.calibration.stage_inputs import record_stage_inputs
from edgewright.export.candidates.builder import Candidate, CandidateBuilder, Quantised
from edgewright.export.candidates.multi_stage import MultiStageBuilder
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.model.base import BaseModel
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.export.model.one_graph import Model
from edgewright.export.options import Options
from edgewright.export.steps.load import Inputs
from edgewright.export.steps.prepare_data import Data
from edgewright.export.targets.profiles import Target
from edgewright.runtime.engines.base import BF16
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress


@dataclass(frozen=True)
class TargetBuild:
    """All that may ship for one target."""

    builder: CandidateBuilder
    candidates: list[Candidate]
    """From the one that should be fastest to the safest."""
    smaller: list[Candidate]
    """For `--min-fps`: the first candidate at lower resolutions, largest first."""

    @property
    def target(self) -> Target:
        return self.builder.target


@dataclass(frozen=True)
class Build:
    """The reference, and the candidates of every target."""

    reference: BaseModel
    """The user's model in FP32, with no graph optimisation. Every verdict compares with it."""
    preprocessing: str
    """A line on how the reference's input was chosen."""
    targets: list[TargetBuild]

    @property
    def notes(self) -> list[str]:
        return [note for built in self.targets for note in built.builder.notes]


def build(inputs: Inputs, data: Data, cache: FrameCache, progress: Progress) -> Build:
    """Optimise and quantise the model for each target."""
    reference, preprocessing = inputs.source.reference(data.calibration, progress)
    builder_for = _builders(reference, data.calibration, inputs.options, cache, progress)
    targets = [_build_target(builder_for(target), inputs.options, progress) for target in inputs.targets]
    return Build(reference, preprocessing, targets)


def _builders(
    reference: Model | MultiStageModel,
    pictures: Dataset | None,
    options: Options,
    cache: FrameCache,
    progress: Progress,
) -> Callable[[Target], CandidateBuilder]:
    """Do the work that all targets share, and return a function that gives each target its builder."""
    shared_work: Quantised = {}
    calibrates = pictures is not None and options.precision != "fp32"
    if isinstance(reference, MultiStageModel):
        stage_inputs = record_stage_inputs(reference, pictures, progress) if pictures and calibrates else {}
        return lambda target: MultiStageBuilder(reference, target, pictures, stage_inputs, shared_work)
    resized = pictures
    sizes: list[tuple[int, int]] = []
    if pictures and calibrates:
        resized, sizes = cache.resized(pictures, reference.spec)
    elif pictures and not options.frame:
        sizes = frame_sizes(pictures)
    if options.frame:
        sizes = [options.frame]
    return lambda target: OneGraphBuilder(reference, target, resized, sizes, shared_work)


def _build_target(builder: CandidateBuilder, options: Options, progress: Progress) -> TargetBuild:
    target, precisions = builder.target, options.precisions(builder.target)
    candidates = [
        builder.quantised(name, options.seed, progress, options.tune) for name in precisions if name != "fp32"
    ]
    precision_is_open = len(precisions) > 1
    if precision_is_open and target.cpu and target.here and candidates:
        # Some models depend on their padding, and should not lose INT8 for that.
        candidates += builder.with_one_shape(candidates[0])
    if target.bfloat16 and precision_is_open:
        candidates.append(Candidate(BF16, builder.multi_shape))
    if "fp32" in precisions:
        candidates.append(Candidate("fp32", builder.multi_shape))
        # On an accelerator, one more candidate would cost minutes of building.
        if target.cpu and builder.multi_shape is not builder.full_size:
            candidates.append(Candidate("fp32", builder.full_size))
    smaller = builder.smaller(candidates[0].model) if options.min_fps else []
    return TargetBuild(builder, candidates, [replace(candidates[0], model=model) for model in smaller])
