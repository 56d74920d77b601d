"""A checkpoint that release 0.4.0 trained on rendered hands, with the boxes that it gave. Never write it again."""

import json
import lzma
from pathlib import Path

import gestures
import numpy as np

from edgewright.export import convert
from edgewright.models.loading import load_checkpoint
from edgewright.models.training.validation import pipeline
from edgewright.runtime import Detector

RELEASED = Path(__file__).with_name("format3")


def test_it_gives_the_same_boxes_in_torch_and_once_converted(tmp_path):
    path = tmp_path / "edge.safetensors"
    path.write_bytes(lzma.decompress((RELEASED / "edge.safetensors.xz").read_bytes()))
    saved, network = load_checkpoint(path)
    convert(path, tmp_path / "bundle", precision="fp32")
    in_torch, converted = pipeline(network.eval(), saved.spec), Detector(tmp_path / "bundle")
    for seed, expected in enumerate(json.loads((RELEASED / "edge-boxes.json").read_text()), 100):
        frame = gestures.render(seed, odd=False)[0]
        for found in (in_torch(frame, 0.25), converted(frame)):
            np.testing.assert_allclose(np.column_stack((found.xyxy, found.scores)), expected, atol=0.01)
