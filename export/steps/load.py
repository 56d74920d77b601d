"""Step 1: read the model file and the datasets, and refuse what cannot be done with them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from edgewright.export.candidates.multi_stage import ONE_GRAPH, refusal
from edgewright.export.importers.conventions import Overrides
from edgewright.export.importers.source import Source
from edgewright.export.model.multi_stage import MultiStageModel
from edgewright.export.options import Options
from edgewright.export.targets.profiles import Target
from edgewright.runtime.engines import NO_GRAPH
from edgewright.runtime.errors import InputError
from edgewright.verify.datasets.classes import relabel
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.datasets.sources import open_dataset, splits

_NO_NETWORK = "this detector has no network, and so no INT8 or FP16 form"


@dataclass(frozen=True)
class Inputs:
    """What the user gave, read and checked. Nothing has been run on a picture yet."""

    source: Source
    calibration: Dataset | None
    validation: Dataset | None
    """The pictures for the verdict, with the model's own classes as labels."""
    targets: list[Target]
    options: Options
    notes: list[str]


def load(model: Path, options: Options) -> Inputs:
    """Read the model and the datasets that the options name."""
    calibration, validation = _datasets(options)
    datasets = [dataset for dataset in (validation, calibration) if dataset]
    source = Source(model, options.overrides or Overrides(), datasets, options.classes)
    if validation:
        validation = relabel(validation, source.names, source.kept_names)
    if calibration:
        calibration = _unlabelled(calibration)
    notes = [note for dataset in (validation, calibration) if dataset for note in dataset.notes]
    targets, multi_stage = options.profiles, source.multi_stage
    if multi_stage:
        _check_multi_stage(multi_stage, options)
    if multi_stage and not multi_stage.stages:
        notes.append(f"{_NO_NETWORK}: it runs as it is, on the CPU")
        targets = [replace(target, engines=(NO_GRAPH,), tensorrt=()) for target in targets]
        options = replace(options, precision="fp32")
    # This is checked last, so that a detector with no network gets its own error, and not the advice to give pictures.
    if options.precision in ("int8", "fp16") and not options.has_pictures:
        raise InputError(f"--precision {options.precision} needs pictures to measure ranges on; give --calib")
    return Inputs(source, calibration, validation, targets, options, notes)


def _datasets(options: Options) -> tuple[Dataset | None, Dataset | None]:
    """The pictures to calibrate on and to judge on, cropped to the camera's aspect."""
    calib, data, split = options.calib, options.data, options.split
    if data is None and split:
        data = calib
    validation = None if data is None else replace(open_dataset(data, split), aspect=options.frame)
    if calib is None and data is not None and (split or "").lower() != "train":
        names = splits(data)
        # Calibrating on the dataset's own training split leaves all of the verdict's pictures to the verdict.
        if "train" in names and len(set(names)) > 1:
            calib = data
    calibration = None if calib is None else replace(open_dataset(calib, calibration=True), aspect=options.frame)
    return calibration, validation


def _unlabelled(dataset: Dataset) -> Dataset:
    items = [item._replace(truth=None, size=None) for item in dataset.items]
    return replace(dataset, items=items, names=(), category_ids=())


def _check_multi_stage(model: MultiStageModel, options: Options) -> None:
    for option, given in (("--handover", options.handovers), ("--tune", options.tune)):
        if given:
            raise InputError(f"{option} {ONE_GRAPH}")
    for target in options.profiles:
        if reason := refusal(model, target):
            raise InputError(reason)
    if not model.stages and options.precision not in ("auto", "fp32"):
        raise InputError(f"{_NO_NETWORK}; leave out --precision")
