"""What each step of the quantiser pays: how far boxes move, in percent, with that step left out.

python benchmarks/ablation.py [MODEL]...
"""

from __future__ import annotations

import sys
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

from common import CALIB, VAL, chosen_models, row

from edgewright.export import Overrides
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.importers.source import Source
from edgewright.export.quantise import place, quantise, ranges, reconstruction, rounding
from edgewright.export.quantise.sensitivity import Sensitivity
from edgewright.export.targets.profiles import TARGETS
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent
from edgewright.verify.reference.detections import throughput_mode

CALIBRATION_PICTURES, PICTURES = 32, 64


def with_trained_bias(graph, conv, codes, scale, _, scheme):
    place.place_weights(graph, conv, codes, scale, graph.weights(conv)[1], scheme)


NO_LEAST_SQUARES = mock.patch.object(rounding, "_RIDGE", 1e9)
WITHOUT = {
    "equalisation": [mock.patch.object(ranges, "_STRENGTHS", (0.0,))],
    "errors handed on": [mock.patch.object(rounding, "_DAMPING", 1e9)],
    "least squares": [NO_LEAST_SQUARES],
    # Weights that least squares has moved need their own bias.
    "that and bias correction": [
        NO_LEAST_SQUARES,
        mock.patch.object(reconstruction, "place_weights", with_trained_bias),
    ],
    "layers in float": [],
}


def main() -> None:
    row("model", "with all", *(f"without {step}" for step in WITHOUT))
    calib, frames = open_dataset(CALIB).subset(range(CALIBRATION_PICTURES)), list(open_dataset(VAL).frames(PICTURES))
    # The stand-in for SiLU is for speed, and would blur what the others gain.
    scheme = replace(TARGETS["openvino"].scheme, fused_chains=False)
    for name, published in chosen_models(sys.argv[1:]).items():
        reference, _ = Source(published.path, Overrides(), []).reference(None, silent)
        model = OneGraphBuilder(reference, TARGETS["openvino"], None, []).full_size
        harm = Sensitivity(model.pipeline("openvino", throughput_mode()), frames)
        whole, sensitive = quantise(model, scheme, calib, 0, silent)
        models = [whole]
        for step, patches in WITHOUT.items():
            found = [] if step == "layers in float" else sensitive
            with ExitStack() as stack:
                for patch in (*patches, mock.patch("edgewright.export.quantise.search", return_value=found)):
                    stack.enter_context(patch)
                models.append(quantise(model, replace(scheme, shifts=step != "equalisation"), calib, 0, silent)[0])
        row(name, *(f"{harm(int8.pipeline('openvino', throughput_mode())):.1f}" for int8 in models))


if __name__ == "__main__":
    main()
