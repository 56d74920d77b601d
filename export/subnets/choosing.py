"""Choosing a subnet, or taking a published one, and saving a detector on it for `train` to start from."""

from __future__ import annotations

import importlib
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from edgewright.export.conversion import convert
from edgewright.export.subnets import blocks
from edgewright.export.subnets.ladder import climb, ladder
from edgewright.export.targets.profiles import find_target
from edgewright.models import architecture
from edgewright.models.checkpoint import Checkpoint
from edgewright.models.network import Network
from edgewright.models.parts.layers import elastic
from edgewright.models.parts.layers.subnet import DEPTHS, Subnet
from edgewright.runtime.bundle.result import Result
from edgewright.runtime.errors import InputError
from edgewright.runtime.io.files import check_output, output_file
from edgewright.verify.benchmark.timing import bench
from edgewright.verify.progress import Progress, silent


@dataclass
class Chosen:
    """The detector that `subnet` chose, and what was measured on the way."""

    arch: str
    """What `train` takes."""
    parameters: int
    input: str
    ms: float | None = None
    """The whole detector's median time, from a frame to boxes."""
    engine: str | None = None
    device: str | None = None
    trials: dict[str, float] = field(default_factory=dict)
    """The time of each subnet that was built."""
    checkpoint: str | None = None


def subnet(
    detector: str,
    *,
    ms: float | None = None,
    target: str = "cpu",
    size: tuple[int, int] | None = None,
    classes: int = 80,
    wide: bool = False,
    weights: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
) -> Chosen:
    """The largest subnet on which `detector` takes at most `ms` here, in FP32. The options are the command's."""
    detector, _, given = detector.strip().partition("-")
    if given:
        raise InputError(f"give the detector alone, as in `subnet {detector}`: its backbone is what is being chosen")
    if (weights is None) != (output is None):
        raise InputError("--weights and -o go together")
    if output is not None:
        if os.path.exists(output) or Path(output).suffix != ".safetensors":
            raise InputError(f"{output}: must be a new .safetensors file")
        check_output(Path(output))
    published = None if weights is None else elastic.read(Path(weights))
    # A published subnet leaves nothing to choose. Anything else needs a time to choose by.
    is_subnet = isinstance(published, tuple)
    has_time = ms is not None and 0 < ms < 1e6
    if (is_subnet and ms is not None) or not (is_subnet or has_time):
        raise InputError(f"give either --ms, a time above 0, or --weights with the folder of a {elastic.CONFIG}")
    trials = _Trials(architecture.full_name(f"{detector}-ofa").partition("-")[0], classes, size, target)
    if isinstance(published, tuple):
        found, backbone = published
    else:
        width = 1.2 if wide else 1.0
        found = trials.search(published.width if published else width, ms or 0, progress)
        backbone = published.extract(found) if published else found.backbone()
    network = importlib.import_module(f"edgewright.models.detectors.{trials.detector}").build(backbone, classes)
    count = sum(p.numel() for p in network.parameters())
    chosen = Chosen(f"{trials.detector}-{found.name}", count, "{}x{}".format(*trials.size), trials=trials.times)
    if result := trials.results.get(found.name):
        chosen.ms = trials.times[found.name]
        chosen.engine = result.engine
        chosen.device = result.device
    if output is not None:
        with output_file(Path(output), checked=True) as draft:
            trials.save(found, network, draft)
        chosen.checkpoint = str(output)
    return chosen


class _Trials:
    """Whole detectors, converted and timed as the trained one would be."""

    def __init__(self, detector: str, classes: int, size: tuple[int, int] | None, target: str) -> None:
        self.detector = detector
        self._classes = classes
        self._target = target
        network = architecture.build(f"{detector}-{_smallest(1.0).name}", classes)
        self.size = size or (network.design.size, network.design.size)
        network.check_size(*self.size)
        self.times: dict[str, float] = {}
        self.results: dict[str, Result] = {}

    def search(self, width: float, budget: float, progress: Progress) -> Subnet:
        """The largest subnet of this width on which the detector takes at most `budget` milliseconds."""
        target = find_target(self._target)
        smallest = _smallest(width)
        if not target.here:
            raise InputError(f"{target.name} is not this machine, so its latency cannot be measured here")
        counter = iter(progress(range(6), "Timing subnets", None))

        def timed(candidate: Subnet) -> float:
            next(counter, None)
            return self._timed(candidate)

        lowest = timed(smallest)
        if lowest > budget:
            raise InputError(
                f"{self.detector} takes {lowest:.3g} ms here on the smallest subnet; raise --ms, or lower --size"
            )
        ran = self.results[smallest.name]
        costs = blocks.measure(width, self.size, target, ran.engine, ran.threads, progress)
        least = sum(first[blocks.OPTIONS[0]][0] + later[blocks.OPTIONS[0]][0] for first, later in costs)
        rungs = ladder(costs)
        # Noise may make a larger subnet seem faster than the smallest, which is the one that has been timed.
        rungs = [rungs[0]._replace(ms=least, stages=smallest.stages), *(rung for rung in rungs if rung.ms > least)]
        highest, _ = climb(rungs, budget, lowest, lambda rung: timed(Subnet(rung.stages, width)))
        return Subnet(highest.stages, width)

    def _timed(self, candidate: Subnet) -> float:
        with tempfile.TemporaryDirectory() as folder:
            model, bundle = Path(folder, "model.safetensors"), Path(folder, "bundle")
            self.save(candidate, architecture.build(f"{self.detector}-{candidate.name}", self._classes), model)
            self.results[candidate.name] = convert(model, bundle, targets=[self._target]).targets[0]
            self.times[candidate.name] = bench(bundle, seconds=1).median_ms
        return self.times[candidate.name]

    def save(self, candidate: Subnet, network: Network, path: Path) -> None:
        """Write the detector as a checkpoint."""
        spec = network.spec(self._classes, *self.size)
        Checkpoint(f"{self.detector}-{candidate.name}", spec, network.state_dict()).save(path)


def _smallest(width: float) -> Subnet:
    return Subnet(((blocks.OPTIONS[0],) * DEPTHS[0],) * 5, width)
