"""From a checkpoint, or the demo's model, to an engine."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch

from edgewright import calib_data
from edgewright.calib_data import conveyor
from edgewright.export import Overrides, convert, evaluate_model
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.demo import demo
from edgewright.export.importers.source import Source
from edgewright.export.targets.profiles import TARGETS
from edgewright.models import checkpoint
from edgewright.models.architecture import build
from edgewright.models.loading import load_checkpoint
from edgewright.models.training.validation import pipeline
from edgewright.runtime import Detector, InputError
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.engines import Settings
from edgewright.runtime.engines.plan import Library
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent


@pytest.fixture(scope="module")
def ssd(tmp_path_factory):
    """Random weights, with scores that vary."""
    torch.manual_seed(0)
    network = build("ssd300-edgenet", 3).eval()
    for level in network.levels:
        torch.nn.init.normal_(level.classes.bias, std=2)
        level.classes.weight.data *= 100
    spec, path = network.spec(["a", "b", "c"], 300, 300), tmp_path_factory.mktemp("ssd") / "ssd.safetensors"
    checkpoint.Checkpoint("ssd300-edgenet", spec, network.state_dict()).save(path)
    return network, spec, path


def test_a_checkpoint_scores_in_onnx_as_it_did_in_training(trained, parts):
    assert evaluate_model(trained.runs[0].checkpoint, parts, split="val").map == pytest.approx(trained.map, abs=0.05)


@pytest.mark.parametrize("kind", ["edge", "ssd"])
def test_tensorrt_builds_it_in_int8(kind, ssd, shared):
    rtx = Library(pytest.importorskip("tensorrt_rtx_bindings"))
    reference, _ = Source(ssd[2] if kind == "ssd" else calib_data.MODEL, Overrides(), []).reference(None, silent)
    pictures = open_dataset(shared / "data/coco/calib").subset(range(3))
    candidates = OneGraphBuilder(reference, TARGETS["tensorrt"], pictures, [])
    with mock.patch("edgewright.export.quantise.search", return_value=[]):
        model = candidates.lowered(candidates.quantised("int8", 0, silent).model)
    assert rtx.build(model.graph_for(model.input_shapes[0]).to_bytes(), Settings(precision="int8"))


def test_an_ssd_converts_with_nothing_guessed_and_keeps_its_scores_under_classes(ssd, tmp_path):
    (network, spec, path), frame = ssd, conveyor.render(0)[0]
    convert(path, tmp_path / "bundle", classes=["c", "a"])
    assert Bundle(tmp_path / "bundle").manifest.spec == replace(spec, names=("c", "a"))
    expected, found = pipeline(network, spec)(frame, 0.5, 1.0), Detector(tmp_path / "bundle", score=0.5, iou=1.0)(frame)
    expected = expected[expected.labels != 1]
    assert len(expected) > 20
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    assert (found.labels == 0).sum() == (expected.labels == 2).sum()
    np.testing.assert_allclose(np.sort(found.xyxy, 0), np.sort(expected.xyxy, 0), atol=0.05)


def test_bad_checkpoints_get_one_line(trained, tmp_path):
    good, path = Path(trained.runs[0].checkpoint), tmp_path / "bad.safetensors"
    saved, _ = load_checkpoint(good)
    name = next(iter(saved.weights))
    huge = replace(saved.spec, input=replace(saved.spec.input, width=2**20))
    for spoil, message in (
        (lambda: path.write_bytes(good.read_bytes()[:-100]), "not a whole, valid checkpoint"),
        (lambda: safetensors.torch.save_file({"x": torch.ones(1)}, path), "no architecture that edgewright knows"),
        (lambda: replace(saved, arch="edge-hf-hub:some/repository").save(path), "no backbone"),
        (lambda: replace(saved, arch="edge-squeezenet").save(path), "not a whole, valid checkpoint"),
        (lambda: replace(saved, spec=huge).save(path), "multiples of 32 from 64 to 4096"),
        (lambda: replace(saved, weights={**saved.weights, name: saved.weights[name] / 0}).save(path), "not finite"),
    ):
        spoil()
        with pytest.raises(InputError, match=f"bad.safetensors: .*{message}"):
            convert(path, tmp_path / "bundle")


def test_a_stated_spec_is_checked_and_yields_to_options(tmp_path):
    assert Source(calib_data.MODEL, Overrides(names=list("abcd")), []).names == tuple("abcd")
    model = onnx.load(calib_data.MODEL)
    model.metadata_props[0].value = model.metadata_props[0].value.replace('"nut", ', "")
    onnx.save(model, tmp_path / "wrong.onnx")
    with pytest.raises(InputError, match="the spec that it states does not fit it"):
        Source(tmp_path / "wrong.onnx", Overrides(), [])


def test_the_demo_passes_without_torch(tmp_path):
    code = (
        "import sys; sys.modules['torch'] = None; from edgewright.export import demo; "
        "demo._SEEDS.update(calib=range(100, 132), val=range(1000, 1150)); from edgewright.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", code, "demo", "--json"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shown = json.loads(done.stdout)
    assert shown["targets"][0]["verdict"] == "pass" and shown["targets"][0]["map"] > 70 and shown["speed_up"] > 0
    assert cv2.imread(str(tmp_path / shown["picture"])).shape == (720, 960, 3)
    assert calib_data.MODEL.stat().st_size < 2e6


def test_the_demo_leaves_other_folders_alone(tmp_path):
    (tmp_path / "detections.jpg").write_text("mine")
    with pytest.raises(InputError, match="left alone"):
        demo(tmp_path)


def test_the_demos_pictures_calibrate_no_other_model(shared, tmp_path):
    (tmp_path / "copies").mkdir()
    for seed in range(6):
        small = cv2.resize(conveyor.render(seed)[0], (320, 180))
        cv2.imwrite(str(tmp_path / f"copies/{seed}.jpg"), small, [cv2.IMWRITE_JPEG_QUALITY, 40])
    for calib in (tmp_path / "copies", calib_data.SAMPLES.parent):
        with pytest.raises(InputError, match="synthetic pictures"):
            convert(shared / "models/fastestdet.onnx", tmp_path / "bundle", calib=calib)
    photos = sorted((shared / "data/coco/calib/images").iterdir())[:100]
    assert not any(conveyor.is_rendered(cv2.imread(str(path))) for path in photos)
