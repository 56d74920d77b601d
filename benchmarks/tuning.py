"""What tuning gives back: one INT8 graph, judged before and after.

python benchmarks/tuning.py MODEL [--target NAME] [--steps N] [--pictures N] [--hard-swish]

With --hard-swish, every SiLU of an OpenVINO graph becomes a hard-swish that is fitted to each channel.
"""

from __future__ import annotations

import argparse
import time
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import numpy as np
from common import CALIB, VAL, chosen_models, row

from edgewright.export import Overrides
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.importers.source import Source
from edgewright.export.model.one_graph import Model
from edgewright.export.quantise import silu
from edgewright.export.targets.profiles import TARGETS
from edgewright.export.tuning import tune
from edgewright.runtime.device import this_device
from edgewright.runtime.engines import Settings
from edgewright.verify.benchmark.timing import at_work
from edgewright.verify.datasets.classes import relabel
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent
from edgewright.verify.reference.detections import run, throughput_mode
from edgewright.verify.verdict import parity


def hard_swish(candidates: OneGraphBuilder) -> Model:
    """The stand-in for SiLU, with the slopes and offsets around its hard-swish held where they do nothing."""
    chain = silu._chain

    def held(parameters: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, derivatives = chain(parameters, x)
        derivatives[:, 2:6] = 0
        return values, derivatives

    with ExitStack() as stack:
        stack.enter_context(mock.patch("edgewright.export.quantise._SILU_WORTH", np.inf))
        stack.enter_context(mock.patch.multiple(silu, _chain=held, _START=(1.0, 0, 1, 0, 0, 1, 1, 0)))
        model = candidates.quantised("int8", 0, silent).rounded
    graph = model.graph
    for node in graph.nodes:
        value = graph.constants.get(node.inputs[-1])
        if node.op in ("PRelu", "Add") and value is not None and np.allclose(value, node.op == "PRelu"):
            graph.redirect(node.output, node.inputs[0])
    return replace(model, graph=graph.tidy())


def milliseconds(models: list[Model], frames: list[np.ndarray]) -> list[float]:
    """CPU time for a frame, on one thread, with the rivals in turns."""
    rivals = [at_work(model.pipeline("openvino", Settings(1))) for model in models]
    times = np.zeros((9, len(rivals)))
    for turn, index in np.ndindex(times.shape):
        start = time.process_time()
        list(map(rivals[index], frames))
        times[turn, index] = (time.process_time() - start) * 1000 / len(frames)
    return np.median(times, 0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--pictures", type=int, default=300, help="calibrate and tune on so many")
    parser.add_argument("--hard-swish", action="store_true")
    arguments = parser.parse_args()
    (published,), target = chosen_models([arguments.model]).values(), TARGETS[arguments.target]
    reference, _ = Source(published.path, Overrides(), []).reference(None, silent)
    calib, names = open_dataset(CALIB).subset(range(arguments.pictures)), reference.spec.names
    val, sizes = relabel(open_dataset(VAL), names, names), [item.size for item in calib.items]
    candidates = OneGraphBuilder(reference, target, calib, sizes)
    plain = hard_swish(candidates) if arguments.hard_swish else candidates.quantised("int8", 0, silent).rounded
    print(this_device())
    expected, truths = run(reference.pipeline("openvino", throughput_mode()), val, "", silent)

    def judge(label: str, model: Model, second_try: bool) -> None:
        engine = target.engines[0] if target.here else "onnxruntime"
        found, _ = run(model.pipeline(engine, replace(throughput_mode(), unoptimised=not target.here)), val, "", silent)
        units = range(len(val))
        first, second = (parity.judge(expected, found, x, units, names, 1.0, second_try) for x in (truths, None))
        row(label, first.drop, first.drop_interval[1], first.verdict, second.disagreement, second.verdict)

    row("INT8", "drop", "upper bound", "verdict", "disagreement", "verdict without labels")
    judge("plain", plain, False)
    start = time.process_time()
    tuned = tune(candidates.multi_shape, plain, target.scheme, calib, range(arguments.steps), 0)
    seconds = time.process_time() - start
    judge(f"{tuned.steps} steps, {seconds:.0f} s of CPU, held-out error × {tuned.error:.2f}", tuned.model, True)
    if arguments.hard_swish:
        # Only its structure matters here.
        with mock.patch("edgewright.export.quantise.search", return_value=[]):
            usual = (
                OneGraphBuilder(reference, target, calib.subset(range(4)), sizes).quantised("int8", 0, silent).rounded
            )
        row("ms a frame, usual and hard-swish", *milliseconds([usual, tuned.model], list(val.frames(8))))


if __name__ == "__main__":
    main()
