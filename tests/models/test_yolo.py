"""YOLO checkpoints, against Ultralytics' own models and the real YOLOv5n."""

import copy
import json
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from edgewright.models import checkpoint
from edgewright.models.architecture import build
from edgewright.models.dense import as_rows
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Targets, merge
from edgewright.models.parts import boxes
from edgewright.models.parts.layers.csp import Pyramid
from edgewright.models.parts.losses import decoding, ratios
from edgewright.models.readers.common.file import File
from edgewright.models.training.start import fine_tuned
from edgewright.models.yolo import criteria
from edgewright.runtime.errors import InputError

PIXELS = torch.rand(2, 3, 128, 192, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def shaken(model):
    """With norms that are not the identity, and statistics that keep every layer's output alive."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.3, 0.7)
            layer.bias.normal_(0, 0.2)
    model.train()(PIXELS)
    return model.half().float().eval()


def theirs(name, kind="DetectionModel"):
    torch.manual_seed(0)
    model = getattr(pytest.importorskip("ultralytics.nn.tasks"), kind)(f"{name}.yaml", nc=3, verbose=False)
    model.names = {0: "cat", 1: "dog", 2: "gnu"}
    return shaken(model)


@pytest.fixture(scope="module")
def yolov8():
    return theirs("yolov8n")


@pytest.fixture
def load(tmp_path):
    def loaded(content):
        torch.save(content, tmp_path / "model.pt")
        return load_checkpoint(tmp_path / "model.pt")

    return loaded


@torch.no_grad()
def assert_same(network, model):
    expected, rows = model(PIXELS)[0].mT, as_rows(network(PIXELS), network.design.head)
    found = torch.cat(boxes.centre_and_size(decoding.gfl(rows.box, rows.priors)), -1)
    torch.testing.assert_close(found, expected[..., :4], atol=0.05, rtol=0)
    torch.testing.assert_close(rows.logits, expected[..., 4:].logit(), atol=2e-3, rtol=0)
    assert rows.logits[:, :100].std(1).min() > 0.01


@pytest.mark.parametrize(("name", "arch"), [("yolov5n", "yolov5-nu"), ("yolov8n", "yolov8-n"), ("yolo11n", "yolo11-n")])
def test_ultralytics_models_give_the_same_outputs(name, arch, load):
    model = theirs(name)
    saved, network = load({"model": None, "ema": copy.deepcopy(model).half(), "train_args": {"imgsz": 416}})
    assert (saved.arch, saved.spec.names, saved.spec.input.width) == (arch, ("cat", "dog", "gnu"), 416)
    assert_same(network, model)
    merge(network)
    assert_same(network, model)
    # A state dict goes into the trainable form, so this checks that too.
    saved, network = load({f"module.{key}": value for key, value in model.state_dict().items()})
    assert (saved.arch, saved.spec.guessed) == (arch, ("mean", "std", "activation", "names"))
    assert_same(network, model)


@pytest.mark.parametrize("name", ["yolov8n-p6", "yolov8n-ghost", "yolo26n"])
def test_other_tables_load(name, load):
    model = theirs(name)
    assert_same(load({"model": model})[1], model)


def test_a_model_saved_with_its_wrapper_or_its_loss_loads(yolov8, load):
    wrapper = object.__new__(pytest.importorskip("ultralytics").YOLO)
    nn.Module.__init__(wrapper)
    wrapper.model = copy.deepcopy(yolov8)
    wrapper.model.args = {}
    wrapper.model.criterion = wrapper.model.init_criterion()
    saved, network = load(wrapper)
    assert saved.spec.names == ("cat", "dog", "gnu")
    assert_same(network, yolov8)


def test_the_types_that_dill_names_are_stand_ins_too(tmp_path):
    def read(builtin):
        with zipfile.ZipFile(tmp_path / "dill.pt", "w") as archive:
            archive.writestr("a/data.pkl", b"\x80\x02cdill._dill\n_load_type\nV%b\n\x85R]\x85R." % builtin)
        return File(tmp_path / "dill.pt").tree

    assert read(b"set").kind == "builtins.set"
    with pytest.raises(InputError, match="not allowed"):
        read(b"print")


def test_fused_models_load(yolov8, load):
    fused = copy.deepcopy(yolov8).fuse(verbose=False)
    for content in ({"model": fused}, fused.state_dict()):
        assert_same(load(content)[1], yolov8)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("yolov8n-seg", "SegmentationModel", "this model segments"),
        ("yolov8n-pose", "PoseModel", "finds poses"),
        ("yolov8n-obb", "OBBModel", "finds rotated boxes"),
        ("yolov8n-cls", "ClassificationModel", "classifies whole pictures"),
        ("yolov10n", "DetectionModel", r"model\.5 is a .*SCDown"),
    ],
)
def test_other_models_are_refused_by_cause(name, kind, cause, load):
    with pytest.raises(InputError, match=cause):
        load({"model": theirs(name, kind)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[2].add_module("gate", nn.Sigmoid()), r"model\.2 is a .*C2f with an added part, gate"),
        (lambda rows: setattr(rows[4].m[1].cv1, "act", nn.GELU()), r"model\.4\.m\.1\.cv1\.act is a .*GELU"),
        (lambda rows: setattr(rows[1].conv, "dilation", (2, 2)), r"model\.1 is .* dilation"),
        (lambda rows: setattr(rows[11], "f", [-1, 4]), r"neck\.layers\.1 does not fit"),
        (lambda rows: setattr(rows[11], "f", [-1, 12]), r"model\.11 reads a layer that does not come before"),
        (lambda rows: setattr(rows[10], "scale_factor", 1e4), r"neck\.layers\.0 does not fit"),
        (lambda rows: setattr(rows[22], "stride", torch.tensor([4, 8, 16])), "do not fit 3 classes at strides"),
        (lambda rows: setattr(rows[0], "conv", nn.Conv2d(1, 16, 3, 2, 1)), "pictures of 1 channels"),
    ],
)
def test_an_altered_model_is_refused_by_layer(change, cause, yolov8, load):
    model = copy.deepcopy(yolov8)
    change(model.model)
    with pytest.raises(InputError, match=cause):
        load({"model": model})


def test_a_description_cannot_ask_for_any_size(yolov8, load):
    saved, _ = load({"model": yolov8})
    config = json.loads(json.dumps(saved.config))
    config["layers"]["backbone"]["layers"][1]["outputs"] = 10**9
    for given in (config, {"width": 50}, {"depth": 1e6}, {"tower": 10**6}):
        with pytest.raises(InputError, match=r"limit|at most"):
            build(saved.arch, 3, config=given)


@torch.no_grad()
def test_yolov5n_gives_the_outputs_of_its_onnx_file(shared):
    saved, network = load_checkpoint(shared / "models/yolov5n.pt")
    assert (saved.arch, saved.spec.names[15], saved.spec.head.anchors[2][4:]) == ("yolov5-n", "cat", (373, 326))
    pixels = nn.functional.interpolate(PIXELS[:1, :, :8, :8], 640, mode="bilinear").half()
    session = onnxruntime.InferenceSession(shared / "models/yolov5n_fp16.onnx")
    expected = session.run(None, {session.get_inputs()[0].name: pixels.numpy()})[0][0].astype(np.float32)
    rows = as_rows(network(pixels.float()), saved.spec.head)
    found = torch.cat((*boxes.centre_and_size(ratios.decoded(rows.box, rows.priors)), rows.logits.sigmoid()), -1)[0]
    # Its rows are by anchor and then by cell.
    found = torch.cat([x.unflatten(0, (-1, 3)).transpose(0, 1).flatten(0, 1) for x in found.split([19200, 4800, 1200])])
    np.testing.assert_allclose(found[:, :4], expected[:, :4], atol=1, rtol=0.03)
    np.testing.assert_allclose(found[:, 4:], expected[:, 5:], atol=0.02)


@torch.no_grad()
def test_fine_tuning_keeps_the_classes_that_a_file_knows(shared, tmp_path):
    saved, before = load_checkpoint(shared / "models/yolov5n.pt")
    after = fine_tuned(saved, ["gnu", "cat"]).eval()
    checkpoint.Checkpoint(saved.arch, after.spec(["gnu", "cat"], 64, 64), after.state_dict(), config=saved.config).save(
        tmp_path / "tuned.safetensors"
    )
    old, new = (
        as_rows(n(PIXELS), saved.spec.head) for n in (before, load_checkpoint(tmp_path / "tuned.safetensors")[1])
    )
    torch.testing.assert_close(new.logits[..., 1], old.logits[..., 15])
    torch.testing.assert_close(new.box, old.box)


@torch.no_grad()
@pytest.mark.parametrize(("arch", "config"), [("yolov6-n", {}), ("yolov6-m", {"width": 0.125, "depth": 0.2})])
def test_merged_branches_give_the_same_outputs(arch, config):
    torch.manual_seed(0)
    network = shaken(build(arch, 3, config=config))
    expected = network(PIXELS)
    merge(network)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    torch.testing.assert_close(network(PIXELS), expected, atol=1e-3, rtol=0)


def test_fine_tuning_keeps_class_layers_whose_width_followed_from_the_classes():
    first = build("yolov8-n", 90)
    saved = checkpoint.Checkpoint("yolov8-n", first.spec(90, 64, 64), first.state_dict(), config=first.derived_config)
    assert torch.equal(*(n.levels[0].classes[1].conv.weight for n in (first, fine_tuned(saved, ["gnu"]))))


def test_pools_in_series_equal_pools_side_by_side():
    windows = (13, 3, 9, 5)
    expected = torch.cat([PIXELS, *(nn.functional.max_pool2d(PIXELS, side, 1, side // 2) for side in windows)], 1)
    assert torch.equal(Pyramid(windows)(PIXELS), expected)


@pytest.fixture(scope="module")
def anchored():
    """Seeded rows of 128×128, and three objects."""
    generator = torch.Generator().manual_seed(0)
    maps = [torch.randn(2, width, side, side, generator=generator) for side in (16, 8, 4) for width in (15, 9)]
    shares = torch.tensor([[0.31, 0.42, 0.2, 0.3], [0.72, 0.66, 0.4, 0.15], [0.53, 0.47, 0.7, 0.8]])
    targets = Targets(torch.tensor([0, 0, 1]), boxes.about(shares[:, :2], shares[:, 2:]) * 128, torch.tensor([1, 0, 2]))
    return as_rows(maps, build("yolov5-n", 3).design.head), targets


@pytest.mark.parametrize(
    ("assign", "expected"),
    [(ratios.match, [0.115483, 0.175448, 0.042806]), (criteria.refined, [0.069365, 0.175331, 0.040097])],
)
def test_anchor_losses_equal_the_published_ones(assign, expected, anchored):
    """The figures are what YOLOv5's ComputeLoss and YOLOv7's ComputeLossOTA give for these rows."""
    assert [x.item() for x in ratios.loss(*anchored, assign).values()] == pytest.approx(expected, rel=1e-3)
    nothing = Targets(*(values[:0] for values in anchored[1]))
    assert [x.item() > 0 for x in ratios.loss(anchored[0], nothing, assign).values()] == [False, True, False]


def test_an_object_that_no_anchor_fits_takes_the_nearest(anchored):
    sliver = Targets(torch.tensor([0]), torch.tensor([[0.0, 0, 1, 127]]), torch.tensor([0]))
    assert len(ratios.match(anchored[0], sliver)[0]) > 0
