"""YOLOX and NanoDet, with real weights: those of their ONNX exports, under the names that their checkpoints have."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from edgewright.models.architecture import build
from edgewright.models.dense import as_rows
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Targets, merge
from edgewright.models.readers import nanodet
from edgewright.models.readers.common.file import renamed
from edgewright.runtime import InputError


def yolox_layers():
    """Each convolution and its norm, in the order in which they run."""

    def wide(name):
        return [f"{name}.dconv", f"{name}.pconv"]

    def csp(name, depth=1):
        inner = [x for n in range(depth) for x in (f"{name}.m.{n}.conv1", *wide(f"{name}.m.{n}.conv2"))]
        return [f"{name}.conv1", f"{name}.conv2", *inner, f"{name}.conv3"]

    dark = ["stem.conv"]
    for stage, depth in ((2, 1), (3, 3), (4, 3)):
        dark += wide(f"dark{stage}.0") + csp(f"dark{stage}.1", depth)
    dark += [*wide("dark5.0"), "dark5.1.conv1", "dark5.1.conv2", *csp("dark5.2")]
    body = [f"backbone.{name}" for name in dark] + ["lateral_conv0", *csp("C3_p4"), "reduce_conv1", *csp("C3_p3")]
    body += wide("bu_conv2") + csp("C3_n3") + wide("bu_conv1") + csp("C3_n4")
    names = [f"backbone.{name}" for name in body]
    for n in range(3):
        names += [f"head.stems.{n}", *wide(f"head.cls_convs.{n}.0"), *wide(f"head.cls_convs.{n}.1")]
        names += [*wide(f"head.reg_convs.{n}.0"), *wide(f"head.reg_convs.{n}.1")]
    return [(f"{name}.conv", f"{name}.bn") for name in names]


def nanodet_layers():
    yield "backbone.conv1.0", "backbone.conv1.1"
    for stage, depth in ((2, 4), (3, 8), (4, 4)):
        for block in range(depth):
            for branch, n in [(1, 0), (1, 2)] * (block == 0) + [(2, 0), (2, 3), (2, 5)]:
                yield tuple(f"backbone.stage{stage}.{block}.branch{branch}.{n + step}" for step in (0, 1))
    for name in (f"head.cls_convs.{level}.{n}" for level in range(3) for n in range(2)):
        yield from ((f"{name}.depthwise", f"{name}.dwnorm"), (f"{name}.pointwise", f"{name}.pwnorm"))


def poured(path, layers, epsilon):
    """The export has folded each norm into a convolution, which it has numbered. The others keep their names."""
    graph = onnx.load(path).graph
    values = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in graph.initializer}
    convs = [node.input[1:] for node in graph.node if node.op_type == "Conv"]
    weights = {name: values[name] for pair in convs for name in pair if not name.isdigit()}
    for (conv, norm), (weight, bias) in zip(layers, (pair for pair in convs if pair[0].isdigit()), strict=True):
        ones = torch.ones_like(values[bias])
        # A small variance, so that a wrong epsilon shows.
        parts = {
            "weight": ones / 10,
            "bias": values[bias],
            "running_mean": ones * 0,
            "running_var": ones / 100 - epsilon,
        }
        weights |= {f"{conv}.weight": values[weight]} | {f"{norm}.{name}": x for name, x in parts.items()}
    return weights


@pytest.fixture(scope="module")
def yolox_weights(shared):
    return poured(shared / "models/yolox_nano.onnx", yolox_layers(), 1e-3)


@pytest.fixture(scope="module")
def nanodet_weights(shared):
    return poured(shared / "models/nanodet_m_320.onnx", nanodet_layers(), 1e-5)


def loaded(content, folder):
    torch.save(content, folder / "model.pth")
    return load_checkpoint(folder / "model.pth")


def both(saved, network, path, scale):
    """Our rows and the export's outputs, for one input."""
    side = saved.spec.input.width
    pixels = torch.rand(1, 3, side // 16, side // 16, generator=torch.Generator().manual_seed(0)) * scale
    pixels = torch.nn.functional.interpolate(pixels, (side, side), mode="bilinear")
    session = onnxruntime.InferenceSession(path)
    with torch.no_grad():
        return as_rows(network(pixels), saved.spec.head), session.run(
            None, {session.get_inputs()[0].name: pixels.numpy()}
        )


def test_yolox_computes_what_its_export_does(shared, yolox_weights, tmp_path):
    saved, network = loaded({"model": yolox_weights, "start_epoch": 300, "best_ap": np.float64(0.258)}, tmp_path)
    rows, (expected,) = both(saved, network, shared / "models/yolox_nano.onnx", 255)
    found = torch.cat((rows.box[..., :4], rows.box[..., 4:].sigmoid(), rows.logits.sigmoid()), 2)
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert (saved.arch, str(saved.spec.input)) == (
        "yolox-nano",
        "416x416 bgr, mean 0, std 1, letterbox-top-left (fill 114), linear",
    )


def test_nanodet_computes_what_its_export_does_with_the_averaged_weights(shared, nanodet_weights, tmp_path):
    weights = nanodet_weights | {
        "head.gfl_reg.0.bias": torch.zeros(32),
        "head.distribution_project.project": torch.arange(8.0),
    }
    state = {f"model.{name}": x + 1 for name, x in weights.items()} | {
        f"avg_model.{name}": x for name, x in weights.items()
    }
    saved, network = loaded({"state_dict": state, "pytorch-lightning_version": "1.9.5"}, tmp_path)
    rows, expected = both(saved, network, shared / "models/nanodet_m_320.onnx", 2)
    np.testing.assert_allclose(rows.logits.sigmoid(), np.concatenate(expected[:3], 1), atol=1e-3)
    np.testing.assert_allclose(rows.box, np.concatenate(expected[3:], 1), atol=2e-3)
    assert (saved.arch, saved.spec.input.color, saved.spec.input.mean[0]) == ("nanodet-m", "bgr", 103.53)


def test_classes_are_counted_from_half_precision_weights(yolox_weights, nanodet_weights, tmp_path):
    for weights, last, kept in ((yolox_weights, "cls_preds", 3), (nanodet_weights, "gfl_cls", 35)):
        fewer = {f"module.{name}": (x[-kept:] if last in name else x).half() for name, x in weights.items()}
        assert len(loaded(fewer, tmp_path)[0].spec.names) == 3


@pytest.mark.parametrize(
    ("family", "without", "message"),
    [
        ("yolox", "backbone.backbone.stem", "backbone is not CSPDarknet"),
        ("yolox", "head.obj_preds.2", "head.obj_preds.2"),
        ("yolox", "backbone.C3_n4.conv3", "lacks neck.falling.1.cv3"),
        ("nanodet", "backbone.stage2", "another backbone or neck"),
        ("nanodet", "head.gfl_cls.2", "lacks levels.2.box"),
    ],
)
def test_what_does_not_fit_is_named(family, without, message, request, tmp_path):
    weights = request.getfixturevalue(f"{family}_weights")
    with pytest.raises(InputError, match=message):
        loaded({name: x for name, x in weights.items() if not name.startswith(without)}, tmp_path)


def test_nanodet_plus_names_find_their_layers():
    with torch.device("meta"):
        ours = build("nanodet-plus", 80).state_dict()
    theirs = {
        "fpn.reduce_layers.2.conv.weight": (96, 464, 1, 1),
        "fpn.top_down_blocks.1.blocks.0.ghost1.primary_conv.0.weight": (48, 192, 1, 1),
        "fpn.bottom_up_blocks.0.blocks.0.ghost2.cheap_operation.1.running_var": (48,),
        "fpn.bottom_up_blocks.1.blocks.0.shortcut.2.weight": (96, 192, 1, 1),
        "fpn.extra_lvl_out_conv.0.depthwise.weight": (96, 1, 5, 5),
        "aux_fpn.downsamples.1.pwnorm.bias": (96,),
        "head.cls_convs.3.1.pointwise.weight": (96, 96, 1, 1),
        "aux_head.reg_convs.3.gn.weight": (192,),
        "aux_head.gfl_cls.weight": (80, 192, 3, 3),
    }
    assert [ours[name].shape for name in renamed(theirs, nanodet._RULES)] == list(theirs.values())


def test_the_training_head_chooses_the_rows_and_is_not_deployed():
    torch.manual_seed(0)
    network = build("nanodet-plus-edgenet", 2, config={"teacher": 32})
    maps = [x.detach() for x in network.maps(torch.randn(2, 3, 96, 96))]
    targets = Targets(torch.tensor([0]), torch.tensor([[10.0, 10, 70, 60]]), torch.tensor([1]))
    other = maps[:8] + [x + torch.randn_like(x) for x in maps[8:]]
    assert len(maps) == 16 and network.loss(maps, targets)["class"] != network.loss(other, targets)["class"]
    merge(network.eval())
    assert len(network(torch.zeros(1, 3, 96, 96))) == 8 and not list(network.teacher.parameters())


@pytest.mark.parametrize(("arch", "config"), [("yolox", {"depth": 10**6}), ("picodet-l", {"width": "wide"})])
def test_a_config_is_bounded(arch, config):
    with pytest.raises(InputError, match="must be a whole number"):
        build(arch, 1, config=config)
