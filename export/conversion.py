"""The main job: a model file in, a judged bundle out."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Sequence

import numpy as np

from edgewright.export.candidates import Candidates
from edgewright.export.conventions import Overrides
from edgewright.export.model import Model
from edgewright.export.pictures import MAX_CALIBRATION, share_out
from edgewright.export.source import Source
from edgewright.export.targets import find_target
from edgewright.export.write import Draft, check_replaceable
from edgewright.runtime.bundle import Manifest, Variant
from edgewright.runtime.engines import ENGINES
from edgewright.runtime.errors import InputError
from edgewright.runtime.files import new_folder
from edgewright.runtime.record import Choice, Result
from edgewright.verify import evaluation
from edgewright.verify.classes import relabel
from edgewright.verify.dataset import Dataset
from edgewright.verify.judging import Judge, Report, checked_drop, guess_note
from edgewright.verify.progress import Progress, silent
from edgewright.verify.reference import CALIBRATION, STORED, bulk
from edgewright.verify.sources import open_dataset

PRECISIONS = ("auto", "int8", "fp16", "fp32")
_MAX_FRAME = 16384
_TRTEXEC = {"int8": " --int8 --fp16", "fp16": " --fp16", "fp32": ""}


@dataclass
class _Offer:
    """The variants of one target that are in the draft."""

    candidates: Candidates
    variants: list[Variant]
    """From the boldest to the safest."""
    smaller: list[Variant]


def convert(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    calib: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    targets: Sequence[str] = ("cpu",),
    precision: str = "auto",
    max_drop: float = 1.0,
    min_fps: float | None = None,
    frame: tuple[int, int] | None = None,
    classes: Sequence[str] | None = None,
    overrides: Overrides | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Report:
    """Write a bundle to `output`, judged on this machine where a target runs here. The options are the command's."""
    chosen = [find_target(name) for name in dict.fromkeys(targets or ["cpu"])]
    checked_drop(max_drop)
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    if calib is None and data is None and precision in ("int8", "fp16"):
        raise InputError(f"--precision {precision} needs pictures to measure ranges on; give --calib")
    if frame and not 0 < min(frame) <= max(frame) <= _MAX_FRAME:
        raise InputError(f"--frame takes sides from 1 to {_MAX_FRAME}, not {frame[0]}x{frame[1]}")
    if min_fps is not None and not (min_fps > 0 and all(target.cpu for target in chosen)):
        raise InputError("--min-fps takes a rate above 0, and only targets that can be timed on this machine")
    folder = Path(output).resolve()
    check_replaceable(Path(output))
    calibration, judged = (
        None if path is None else replace(open_dataset(path), aspect=frame) for path in (calib, data)
    )
    source = Source(Path(model), overrides or Overrides(), [d for d in (judged, calibration) if d], classes)
    judged = judged and relabel(judged, source.names, source.kept_names)
    calibration = calibration and _unlabelled(calibration)
    notes = list(judged.notes) if judged else []
    try:
        with new_folder(folder) as path:
            draft = Draft(path)
            if precision == "fp32" or not (calibration or judged):
                calibration, judged, precision = calibration or judged, judged or calibration, "fp32"
            else:
                calibration, judged, seen = share_out(calibration, judged, np.random.default_rng(seed), notes, progress)
                draft.add_arrays(CALIBRATION, {"thumbnails": seen})
            reference, how = source.reference(calibration, progress)
            notes.insert(0, how)
            sizes = (
                [frame]
                if frame
                else [f.shape[1::-1] for f in calibration.frames(MAX_CALIBRATION)]
                if calibration
                else []
            )
            offers = [
                _offer(
                    draft, Candidates(reference, target, calibration, sizes, notes), precision, min_fps, seed, progress
                )
                for target in chosen
            ]
            made = {
                "edgewright": version("edgewright"),
                "model": source.path.name,
                "model_sha256": hashlib.sha256(source.path.read_bytes()).hexdigest(),
                "family": source.family,
                "calibration_pictures": len(calibration or ()),
                "seed": seed,
            }
            stored = draft.add_model(reference, "reference", "fp32", ENGINES, {})
            everything = tuple(variant for offer in offers for variant in (*offer.variants, *offer.smaller))
            manifest = Manifest(reference.spec, stored, everything, source.names, frame, max_drop, made, {})
            judge = Judge(draft.open(manifest), judged, max_drop, progress)
            report = Report(str(output), [], notes)
            shipped = [variant for offer in offers for variant in _ship(judge, offer, min_fps, report)]
            if judge.reference:
                draft.add_arrays(STORED, judge.reference.pack())
            report.notes += guess_note(draft.finish(replace(manifest, variants=tuple(shipped))))
            if judge.record.results:
                judge.record.save()
            # Minutes have passed, and the user may have put something there.
            check_replaceable(Path(output))
    except OSError as error:
        raise InputError(f"{output}: cannot be written ({error.strerror})") from None
    return report


def evaluate_model(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    overrides: Overrides | None = None,
    progress: Progress = silent,
) -> evaluation.Scores:
    """Score a model file in strict FP32, as the verdict's reference runs it."""
    dataset = evaluation.labelled(data, split)
    source = Source(Path(model), overrides or Overrides(), [dataset])
    dataset = relabel(dataset, source.names, source.names)
    return evaluation.score(source.reference(dataset, progress)[0].pipeline("openvino", bulk()), dataset, progress)


def _unlabelled(dataset: Dataset) -> Dataset:
    items = [item._replace(truth=None, size=None) for item in dataset.items]
    return replace(dataset, items=items, names=(), category_ids=())


def _offer(
    draft: Draft, candidates: Candidates, precision: str, min_fps: float | None, seed: int, progress: Progress
) -> _Offer:
    target = candidates.target
    models: list[tuple[str, Model]] = []
    if precision != "fp32":
        reduced = "int8" if precision == "auto" else precision
        models.append((reduced, candidates.reduced(reduced, seed, progress)))
    if precision in ("auto", "fp32"):
        models += [("fp32", candidates.shaped), *[("fp32", candidates.whole)] * bool(candidates.shaped.shapes)]

    def add(precision: str, model: Model) -> Variant:
        engines = target.engines[:1] if precision == "int8" else target.engines
        return draft.add_model(model, target.name, precision, engines, candidates.work)

    smaller = [add(models[0][0], model) for model in candidates.smaller(models[0][1])] if min_fps else []
    return _Offer(candidates, [add(*entry) for entry in models], smaller)


def _ship(judge: Judge, offer: _Offer, min_fps: float | None, report: Report) -> list[Variant]:
    """Judge a target's variants into the report, and return those that stay in the bundle."""
    target, safest = offer.candidates.target, offer.variants[-1]
    by_identity = {judge.bundle.identity(variant): variant for variant in (*offer.variants, *offer.smaller)}
    if not target.cpu:
        return _hand_over(judge, offer, report)
    *rejected, result = judge.decide([Choice(variant, e) for variant in offer.variants for e in variant.engines])
    first = next(iter(rejected), result)
    if first.verdict in ("fail", "inconclusive") and first.precision == offer.variants[0].precision:
        first.reasons.append(offer.candidates.diagnose(first.engine))
    if result.precision != offer.variants[0].precision:
        report.notes.append(_why_float(result, rejected))
    if min_fps and (result.fps or 0) < min_fps:
        result = _shrink(judge, offer, result, min_fps, rejected)
    report.targets.append(result)
    report.rejected += rejected
    winner = by_identity[result.identity]
    judge.record.add(result)
    if min_fps and (result.fps or 0) < min_fps:
        nearest = max(
            [result, *rejected], key=lambda r: min(r.fps or 0, min_fps) - 1e-3 * (r.drop or r.disagreement or 0)
        )
        reason = (
            f"nothing both passes and reaches {min_fps:g} FPS; the nearest is {nearest.precision} at "
            f"{nearest.input}, with {nearest.fps:.0f} FPS and the verdict {nearest.verdict}"
        )
        report.targets[-1] = replace(result, verdict="fail", reasons=[*result.reasons, reason])
    # Another device may lack this engine, or fail this graph, so float on the full input stays as well.
    return [winner] if winner is safest or safest.precision != "fp32" else [winner, safest]


def _hand_over(judge: Judge, offer: _Offer, report: Report) -> list[Variant]:
    """For a device that is not here: the boldest variant that passes in simulation, and those safer than it."""
    variants = list(offer.variants)
    while True:
        result = judge.simulate(Choice(variants[0], variants[0].engines[0]))
        if result.verdict != "unverified":
            result.reasons.insert(0, f"simulated in ONNX Runtime: {result.verdict}")
        shown = replace(result, verdict="unverified")
        if result.verdict in ("pass", "unverified") or len(variants) == 1:
            break
        report.rejected.append(shown)
        del variants[0]
    report.targets.append(shown)
    report.notes.append(f"build it on the device: trtexec --onnx={result.graphs[0]}{_TRTEXEC[result.precision]}")
    return variants


def _shrink(judge: Judge, offer: _Offer, full: Result, min_fps: float, rejected: list[Result]) -> Result:
    """Lower the resolution until it is fast enough. Only time picks the size, so its verdict stays honest."""
    for variant in offer.smaller:
        result = judge.measure(Choice(variant, full.engine if full.engine in variant.engines else variant.engines[0]))
        fast = (result.fps or 0) >= min_fps
        if fast and result.verdict in ("pass", "unverified"):
            rejected.append(full)
            return result
        rejected.append(result)
        if fast:
            break
    return full


def _why_float(shipped: Result, rejected: list[Result]) -> str:
    int8 = next((result for result in rejected if result.precision == "int8"), None)
    if int8 is None:
        return "float is shipped, because INT8 is no faster on this machine"
    gain = (int8.fps or 0) / (shipped.fps or 1)
    return f"float is shipped, because the verdict on INT8 is {int8.verdict}; INT8 would run {gain:.1f}× as fast"
