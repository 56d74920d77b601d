"""What a state dict does not hold is called assumed, all the way to the reference."""

from dataclasses import replace

import onnx
import pytest
import torch
from torchvision.models import detection

from edgewright.calib_data import MODEL, conveyor
from edgewright.export import Overrides
from edgewright.export.importers.embedded_spec import embedded_spec, statement
from edgewright.export.importers.onnx_file import read_onnx
from edgewright.export.importers.source import Source
from edgewright.models.loading import load_checkpoint
from edgewright.runtime import InputError
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent


def test_they_survive_a_checkpoint_of_ours(tmp_path):
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    torch.save(model, tmp_path / "whole.pth")
    load_checkpoint(tmp_path / "weights.pth")[0].save(tmp_path / "ours.safetensors")
    assert load_checkpoint(tmp_path / "ours.safetensors")[0].spec.guessed == ("mean", "std", "anchors", "names")
    assert load_checkpoint(tmp_path / "whole.pth")[0].spec.guessed == ("names",)


@pytest.fixture
def misdescribed(tmp_path):
    """The demo's model, as from a reader that assumed a wrong normalisation; and the right spec."""
    graph, metadata = read_onnx(MODEL)
    spec = embedded_spec(graph, metadata)[1]
    wrong = replace(spec.input, mean=(0, 0, 0), std=(1, 1, 1) if spec.input.std[0] > 1 else (255, 255, 255))
    model = graph.to_onnx()
    onnx.helper.set_model_props(
        model, statement("edge", replace(spec, input=wrong, guessed=("mean", "std", "activation")))
    )
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx", spec


def test_they_are_not_called_stated_until_the_user_states_them(misdescribed):
    path, _ = misdescribed
    model, line = Source(path, Overrides(), []).reference(None, silent)
    assert model.spec.guessed == ("mean", "std", "activation") and "stated" not in line
    assert Source(path, Overrides(mean=[0], std=[255]), []).reference(None, silent)[0].spec.guessed == ("activation",)
    with pytest.raises(InputError, match="--anchors does not apply"):
        Source(path, Overrides(anchors=[8, 8]), [])


def test_an_assumed_normalisation_is_checked_on_the_pictures(misdescribed, tmp_path):
    path, right = misdescribed
    conveyor.write(tmp_path / "parts", range(16))
    pictures = open_dataset(tmp_path / "parts")
    assert Source(path, Overrides(), [pictures]).reference(pictures, silent)[0].spec.input == right.input
