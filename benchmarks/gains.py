"""What each step gains in OpenVINO: the time a frame with that one step left out, over the time with all. Run it alone.

python benchmarks/gains.py [MODEL]...

Only the graphs' structure matters here, so they are calibrated on a few pictures and are not judged.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from unittest import mock

from common import CALIB, VAL, chosen_models, row

from edgewright.export import Overrides, passes
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.importers.source import Source
from edgewright.export.model.one_graph import Model
from edgewright.export.targets.profiles import TARGETS
from edgewright.runtime.device import this_device
from edgewright.verify.benchmark.timing import at_work, time_in_turns
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent

STEPS = ("shapes", "SiLU stand-in", "sparse head", "fold_focus", "permute_shuffles", "fit_widths")


def without(step: str, reference: Model) -> Model:
    calib, target = open_dataset(CALIB), TARGETS["openvino"]
    target = replace(target, scheme=replace(target.scheme, fused_chains=step != "SiLU stand-in"))
    sizes = [] if step == "shapes" else [item.size for item in calib.items]
    with (
        mock.patch.object(passes, "ON_CPU", tuple(p for p in passes.ON_CPU if p.__name__ != step)),
        mock.patch("edgewright.export.candidates.sparse._WORTH", 2 if step == "sparse head" else 0.05),
        mock.patch("edgewright.export.quantise.search", return_value=[]),
    ):
        return OneGraphBuilder(reference, target, calib.subset(range(4)), sizes).quantised("int8", 0, silent).model


def main() -> None:
    print(this_device())
    row("model", *STEPS, "engine GMAC/s")
    frames = list(open_dataset(VAL).frames(16))
    for name, published in chosen_models(sys.argv[1:]).items():
        reference, _ = Source(published.path, Overrides(), []).reference(None, silent)
        models = {step: without(step, reference) for step in ("nothing", *STEPS)}
        whole = models["nothing"]
        same = {
            step
            for step in STEPS
            if models[step].graph_for(models[step].input_shapes[0]).to_bytes()
            == whole.graph_for(whole.input_shapes[0]).to_bytes()
        }
        times = time_in_turns(
            {step: at_work(m.pipeline("openvino")) for step, m in models.items() if step not in same}, frames
        )
        session = whole.pipeline("openvino").engine(-1).session()
        rate = (
            sum(whole.graph.multiply_adds().values()) / time_in_turns({0: lambda _, run=session.run: run()}, frames)[0]
        )
        row(
            name,
            *("-" if step in same else f"{times[step] / times['nothing']:.2f}×" for step in STEPS),
            round(rate / 1e9),
        )


if __name__ == "__main__":
    main()
