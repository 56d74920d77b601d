"""Opening checkpoints: other tools' pickles, and those that a release wrote."""

import argparse
import hashlib
import json
import os
import pickle
import sys
import types
import warnings
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from edgewright.models import checkpoint
from edgewright.models.architecture import build
from edgewright.models.loading import load_checkpoint
from edgewright.models.readers.common.file import File, in_order
from edgewright.runtime import InputError

RELEASED = Path(__file__).with_name("format1")
LAYERS = [
    x for path in sorted(RELEASED.parent.glob("format*/layers.json")) for x in json.loads(path.read_text()).items()
]


@pytest.fixture
def model(monkeypatch):
    """Of a class in a package that is gone by the time its file is read."""
    package = types.ModuleType("models")
    package.Net = type("Net", (nn.Sequential,), {"__module__": "models"})
    monkeypatch.setitem(sys.modules, "models", package)
    torch.manual_seed(0)
    net = package.Net(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Sequential(nn.SiLU(), nn.Conv2d(4, 2, 1, bias=False)))
    net.names = ["é", "b"]
    return net.to(memory_format=torch.channels_last)


def prefixed(weights, prefix):
    return {prefix + name: value for name, value in weights.items()}


def zeros(model):
    return {name: value * 0 for name, value in model.state_dict().items()}


WAYS = {
    "bare": lambda m: m.state_dict(),
    "half": lambda m: {"model": m.half(), "ema": None},
    "bfloat16": lambda m: m.bfloat16().state_dict(),
    "parallel": lambda m: {"state_dict": prefixed(m.state_dict(), "module.")},
    "whole parallel": lambda m: nn.DataParallel(m),
    "compiled": lambda m: prefixed(m.state_dict(), "module._orig_mod."),
    "ema": lambda m: {"model": zeros(m), "ema": m, "optimizer": torch.optim.SGD(m.parameters())},
    "averaged": lambda m: {"model": zeros(m), "model_ema": torch.optim.swa_utils.AveragedModel(m).state_dict()},
    "counted ema": lambda m: {"model": zeros(m), "ema": {"module": m.state_dict(), "updates": 9}},
    "queue of one": lambda m: {"model": m, "losses": deque([0.5])},
    "expanded anchors": lambda m: {"model": m, "grid": torch.ones(1, 3, 1, 1, 2).expand(1, 3, 160, 160, 2)},
    "lightning": lambda m: {
        "state_dict": {**prefixed(zeros(m), "model."), **prefixed(m.state_dict(), "avg_model.")},
        "hyper_parameters": argparse.Namespace(data=Path("x"), best=np.float64(1), steps=np.arange(3), seen={1}),
    },
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("way", WAYS)
def test_weights_come_out_of_every_wrapper(way, zipped, model, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.save(WAYS[way](model), tmp_path / "saved", _use_new_zipfile_serialization=zipped)
    found = File(tmp_path / "saved").weights
    torch.testing.assert_close(found, model.float().state_dict(), rtol=0, atol=0)
    assert list(found) == list(model.state_dict())


def test_a_stand_in_has_what_was_pickled(model, tmp_path):
    torch.save(model, tmp_path / "saved")
    whole = File(tmp_path / "saved").model
    assert (whole.kind, whole.names, whole._modules["0"].kernel_size) == ("models.Net", ["é", "b"], (3, 3))
    assert not isinstance(whole, nn.Module)


class Calling:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, eval, np.load, torch.load, open, pickle.loads])
def test_a_pickle_that_names_a_callable_is_refused_and_nothing_runs(function, zipped, tmp_path):
    content = {"model": Calling(function, (str(tmp_path / "made"),))}
    torch.save(content, tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=rf"x.pt: its pickle names '.*{function.__name__}', which is not allowed"):
        load_checkpoint(tmp_path / "x.pt")
    assert os.listdir(tmp_path) == ["x.pt"]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_that_is_cut_short_is_refused(zipped, model, tmp_path):
    torch.save(model.state_dict(), tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
    whole = (tmp_path / "x.pt").read_bytes()
    for length in (4, 30, len(whole) // 2, len(whole) - 5):
        (tmp_path / "x.pt").write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"x\.pt: not a whole, valid checkpoint"):
            load_checkpoint(tmp_path / "x.pt")


def test_other_files_get_their_cause(model, tmp_path):
    circle = nn.Sequential()
    circle._modules["inner"] = circle
    for content, message in ((model, "holds a models.Net, of no architecture"), (circle, "contain themselves")):
        torch.save(content, tmp_path / "x.pt")
        with pytest.raises(InputError, match=message):
            load_checkpoint(tmp_path / "x.pt")
    with pytest.raises(InputError, match=r"b is \[1\], and should be \[3\]"):
        in_order({"a": torch.ones(3, 2), "b": torch.ones(1)}, nn.Linear(2, 3))


@pytest.mark.parametrize(("arch", "digest"), LAYERS)
def test_released_architectures_keep_their_weights_names_and_shapes(arch, digest):
    classes = 1 if arch.startswith(("mtcnn", "hands")) else 3
    with torch.device("meta"):
        layers = sorted((name, list(value.shape)) for name, value in build(arch, classes).state_dict().items())
    assert hashlib.sha256(json.dumps(layers).encode()).hexdigest()[:16] == digest


@pytest.mark.parametrize("path", sorted(RELEASED.parent.glob("format*/metadata.json")), ids=lambda x: x.parent.name)
def test_a_checkpoint_of_a_released_format_opens(path, tmp_path):
    text = path.read_text()
    facts = json.loads(text)
    weights = build(facts["arch"], len(facts["spec"]["names"])).state_dict()
    safetensors.torch.save_file(weights, tmp_path / "old.safetensors", {"edgewright": text})
    saved, network = load_checkpoint(tmp_path / "old.safetensors")
    torch.testing.assert_close(network.state_dict(), weights)
    size = facts["spec"]["input"]["width"], facts["spec"]["input"]["height"]
    assert saved.run == facts["run"] and saved.spec == network.spec(saved.spec.names, *size)


def test_a_small_file_cannot_have_a_huge_network_built(tmp_path):
    with torch.device("meta"):
        spec = build("edge", 3).spec(10_000, 320, 320)
    config = {"width": 1024, "depth": 1}
    checkpoint.Checkpoint("retinanet-edgenet", spec, {"a": torch.ones(1)}, config=config).save(tmp_path / "x")
    with pytest.raises(InputError, match="far larger than its weights"):
        load_checkpoint(tmp_path / "x")


def test_a_whole_ssd_keeps_its_own_anchors(tmp_path):
    detection = pytest.importorskip("torchvision.models.detection")
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    model.anchor_generator = detection.anchor_utils.DefaultBoxGenerator([[2, 3]] * 6, min_ratio=0.05)
    torch.save(model, tmp_path / "x.pt")
    saved, network = load_checkpoint(tmp_path / "x.pt")
    assert saved.spec.head.anchors[0][:2] == (16, 16) and network.design.head == saved.spec.head
    model.transform.fixed_size = (512, 512)
    torch.save(model, tmp_path / "x.pt")
    with pytest.raises(InputError, match="its input size"):
        load_checkpoint(tmp_path / "x.pt")


@pytest.mark.parametrize(("sizes", "side"), [({}, 1024), ({"min_size": 512, "max_size": 512}, 512)])
def test_a_whole_retinanet_keeps_its_scale(sizes, side, tmp_path):
    vision = pytest.importorskip("torchvision")
    coarser = vision.ops.feature_pyramid_network.LastLevelP6P7(256, 256)
    detection = vision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, returned_layers=[2, 3, 4], extra_blocks=coarser
    )
    torch.save(detection.RetinaNet(backbone, 3, **sizes), tmp_path / "x.pt")
    assert load_checkpoint(tmp_path / "x.pt")[0].spec.input.width == side
