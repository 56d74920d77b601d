"""The main job: a model file in, a judged bundle out."""

from __future__ import annotations

import os
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from edgewright.export.candidates import Candidates
from edgewright.export.conventions import Overrides
from edgewright.export.handing import hand_over
from edgewright.export.holding import Shelf, frame_sizes
from edgewright.export.hosted.candidates import HostedCandidates, narrowed
from edgewright.export.hosted.inputs import recorded
from edgewright.export.hosted.model import HostedModel
from edgewright.export.model import Model
from edgewright.export.offering import Offering, Quantised
from edgewright.export.pictures import share_out, turned
from edgewright.export.request import Request
from edgewright.export.shipping import make_offer, ship
from edgewright.export.source import Source
from edgewright.export.targets import find_target
from edgewright.export.write import Draft, check_replaceable
from edgewright.runtime.bundle import Manifest, Variant
from edgewright.runtime.errors import InputError
from edgewright.runtime.files import new_folder
from edgewright.verify import carried
from edgewright.verify.classes import relabel
from edgewright.verify.dataset import Dataset
from edgewright.verify.judging import TUNED, Judge, guess_note
from edgewright.verify.outcome import Report
from edgewright.verify.progress import Progress, silent
from edgewright.verify.reference import CALIBRATION, STORED
from edgewright.verify.report import write_report
from edgewright.verify.sources import open_dataset, splits


def convert(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    calib: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    targets: Sequence[str] = ("cpu",),
    precision: str = "auto",
    max_drop: float = 1.0,
    tune: float = 0,
    min_fps: float | None = None,
    frame: tuple[int, int] | None = None,
    classes: Sequence[str] | None = None,
    handovers: Sequence[str] = (),
    carry: bool = False,
    report_pictures: bool = True,
    overrides: Overrides | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Report:
    """Write a bundle to `output`, judged on this machine where a target runs here. The options are the command's."""
    chosen = list({target.name: target for target in map(find_target, targets or ["cpu"])}.values())
    handovers = list(dict.fromkeys(handovers))
    has_pictures = calib is not None or data is not None
    request = Request(chosen, precision, max_drop, tune, min_fps, frame, handovers, carry, seed, has_pictures)
    folder = Path(output).resolve()
    check_replaceable(Path(output))
    calibration, judged = (found and replace(found, aspect=frame) for found in _datasets(calib, data, split))
    source = Source(Path(model), overrides or Overrides(), [d for d in (judged, calibration) if d], classes)
    judged = judged and relabel(judged, source.names, source.kept_names)
    calibration = calibration and _unlabelled(calibration)
    notes = [note for found in (judged, calibration) if found for note in found.notes]
    if source.hosted:
        request = narrowed(request, source.hosted, notes)
    # Only now, since pictures would not help a detector that has no such form.
    if precision in ("int8", "fp16") and not has_pictures:
        raise InputError(f"--precision {precision} needs pictures to measure ranges on; give --calib")
    try:
        with new_folder(folder) as path, closing(Shelf(path, progress)) as shelf:
            draft = Draft(path)
            calibration, judged = (found and shelf.videos(found) for found in (calibration, judged))
            if request.precision == "fp32" or not (calibration or judged):
                calibration, judged = calibration or judged, judged or calibration
            else:
                calibration, judged, seen = share_out(calibration, judged, np.random.default_rng(seed), notes, progress)
                draft.add_arrays(CALIBRATION, {"thumbnails": seen})
            notes += turned(judged) if judged else []
            reference, how = source.reference(calibration, progress)
            notes.insert(0, how)
            offerings = _offerings(reference, request, calibration, shelf, notes, progress)
            offers = [make_offer(draft, candidates, request, progress) for candidates in offerings]
            made = {
                "edgewright": version("edgewright"),
                "model": source.path.name,
                "model_sha256": source.digest,
                "weights_sha256": source.weights,
                "family": source.family,
                "calibration_pictures": len(calibration or ()),
                "seed": seed,
            }
            if tuned := [offer.candidates.target.name for offer in offers if offer.made[0].tuned]:
                made[TUNED] = tuned
            stored = draft.add_reference(reference, calibration, notes)
            everything = tuple(variant for offer in offers for variant in (*offer.variants, *offer.smaller))
            manifest = Manifest(reference.spec, stored, everything, source.names, frame, max_drop, made, {})
            judge = Judge(draft.open(manifest), judged, max_drop, progress)
            report = Report(str(output), [], notes)
            shipped: list[Variant] = []
            for offer in offers:
                kept = ship(judge, offer, min_fps, report)
                shipped += kept
                if offer.candidates.target.tensorrt:
                    hand_over(draft, judge, offer, kept[0], handovers, report)
            if judged:
                draft.add_arrays(STORED, judge.reference.pack())
            if judged and carry:
                draft.add_arrays(carried.INDEX, carried.store(judge.bundle, judged, draft.add, progress))
            bundle = draft.finish(replace(manifest, variants=tuple(shipped)))
            report.notes += guess_note(bundle)
            if judge.record.results:
                judge.record.save()
            report.page = write_report(bundle, report, judge.evidence, report_pictures).name
            # Minutes have passed, and the user may have put something there.
            check_replaceable(Path(output))
    except OSError as error:
        raise InputError(f"{output}: cannot be written ({error.strerror})") from None
    return report


def _offerings(
    reference: Model | HostedModel,
    request: Request,
    pictures: Dataset | None,
    shelf: Shelf,
    notes: list[str],
    progress: Progress,
) -> Iterator[Offering]:
    """One for each target."""
    quantised: Quantised = {}
    calibrating = pictures if request.precision != "fp32" else None
    if isinstance(reference, HostedModel):
        inputs = recorded(reference, calibrating, progress) if calibrating else {}
        return (HostedCandidates(reference, target, pictures, inputs, notes, quantised) for target in request.targets)
    if calibrating:
        pictures, sizes = shelf.resized(calibrating, reference.spec)
    else:
        sizes = frame_sizes(pictures) if pictures and not request.frame else []
    sizes = [request.frame] if request.frame else sizes
    return (Candidates(reference, target, pictures, sizes, notes, quantised) for target in request.targets)


def _datasets(calib: Any, data: Any, split: str | None) -> tuple[Dataset | None, Dataset | None]:
    """A dataset's own training split spares the verdict's pictures."""
    data = calib if data is None and split else data
    judged = None if data is None else open_dataset(data, split)
    if calib is None and judged and {"train"} < set(splits(data)) and (split or "").lower() != "train":
        calib = data
    return None if calib is None else open_dataset(calib, calibration=True), judged


def _unlabelled(dataset: Dataset) -> Dataset:
    items = [item._replace(truth=None, size=None) for item in dataset.items]
    return replace(dataset, items=items, names=(), category_ids=())
