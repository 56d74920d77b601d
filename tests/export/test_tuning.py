import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import toys

from edgewright.export import Overrides, convert, tuning
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.source import Source
from edgewright.export.model.one_graph import Model
from edgewright.export.quantise.rounding import partners
from edgewright.export.quantise.sensitivity import Sensitivity
from edgewright.export.targets.profiles import TARGETS
from edgewright.export.tuning import torch
from edgewright.export.tuning.loss import Loss
from edgewright.export.tuning.running import Runner
from edgewright.export.tuning.student import Student
from edgewright.export.tuning.training_data import TrainingData
from edgewright.runtime import InputError, MissingExtraError
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.engines import Settings
from edgewright.runtime.heads import KINDS
from edgewright.runtime.inference.preprocess import preprocessed
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent
from edgewright.verify.verdict import parity

_random = np.random.default_rng(0).normal
SIMPLE, BINARY = "Abs Erf Exp Neg Relu Sigmoid Tanh Elu HardSwish Softplus", "Add Sub Mul Div Min Max PRelu"
UNEVEN = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [0, 1, 2, 0]}
NODES = [
    *((op, [], {}) for op in (*SIMPLE.split(), "GlobalAveragePool")),
    *((op, [_random(size=(4, 1, 1))], {}) for op in BINARY.split()),
    ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", [], {**UNEVEN, "count_include_pad": 1}),
    ("MaxPool", [], UNEVEN),
    ("Conv", [_random(size=(6, 2, 3, 2))], {**UNEVEN, "group": 2, "dilations": [1, 2]}),
    ("ConvTranspose", [_random(size=(4, 3, 4, 4)), _random(size=3)], {"strides": [2, 2], "pads": [1] * 4}),
    ("Clip", [0.0, 0.5], {}),
    ("Expand", [[2, 1, 1, 1]], {}),
    ("Flatten", [], {"axis": 2}),
    ("Gather", [[[3, -1], [0, 1]]], {"axis": -2}),
    ("GatherElements", [np.full((1, 4, 6, 2), -2)], {"axis": 3}),
    ("GridSample", [_random(size=(1, 3, 5, 2))], {}),
    ("HardSigmoid", [], {"alpha": 0.7}),
    ("InstanceNormalization", [_random(size=4), _random(size=4)], {}),
    ("LayerNormalization", [_random(size=8), _random(size=8)], {"epsilon": 0.1}),
    ("LeakyRelu", [], {"alpha": 0.1}),
    ("MatMul", [_random(size=(8, 3))], {}),
    ("Pad", [[0, 0, 1, 2, 0, 0, 3, 4], 0.5], {}),
    ("ReduceMax", [], {"axes": [1], "keepdims": 0}),
    ("ReduceMean", [], {"axes": [2, 3]}),
    ("ReduceSum", [[-1]], {}),
    ("Reshape", [[0, 2, -1]], {}),
    ("Resize", ["", [1.0, 1, 2, 2]], {}),
    ("Resize", ["", "", [1, 4, 11, 15]], {"coordinate_transformation_mode": b"asymmetric", "nearest_mode": b"floor"}),
    ("Resize", ["", [1.0, 1, 2, 2]], {"mode": b"linear"}),
    ("Resize", ["", "", [1, 4, 9, 9]], {"mode": b"linear", "coordinate_transformation_mode": b"align_corners"}),
    ("Slice", [[1, -5], [2**63 - 1, -1], [1, 3], [2, 1]], {}),
    ("Softmax", [], {"axis": 1}),
    ("Squeeze", [[0]], {}),
    ("Transpose", [], {"perm": [0, 2, 3, 1]}),
    ("Unsqueeze", [[-1, 1]], {}),
]
UNKNOWN = [("Sin", [], {}), ("Resize", ["", [1.0, 1, 2, 2]], {"mode": b"cubic"})]


def test_torch_computes_what_onnx_runtime_does_and_passes_gradients():
    x = torch.tensor(_random(size=(1, 4, 6, 8)), dtype=torch.float32, requires_grad=True)
    for index, (op, inputs, attrs) in enumerate(NODES + UNKNOWN):
        toy = toys.Toy()
        toy.graph.inputs = {"input": (tuple(x.shape), np.dtype(np.float32))}
        name = toy.op(op, "input", *inputs, **attrs)
        found = Runner(toy.done(name))({"input": x})[name]
        expected = unoptimised(toy.graph)({"input": x.detach().numpy()})[name]
        np.testing.assert_allclose(found.detach(), expected, atol=1e-5, rtol=1e-5, err_msg=op)
        assert found.requires_grad == (index < len(NODES)), op


@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_minds_a_sure_box_more_than_an_unlikely_one(kind):
    head = Head(kind, (8,), ((8.0, 8.0),))
    loss = Loss(Model(None, Spec(Input(16, 8), head, ("a", "b"), 0.5)))
    sureness = torch.tensor([4.0, -6.0]).reshape(1, 1, 2, 1)
    box = torch.cat([torch.tensor([0.5, 0.5, 1.5, 1.5]).expand(1, 1, 2, 4), *[sureness] * head.objectness], 3)
    targets = {"box0": box, "class0": torch.cat([sureness, sureness - 3], 3)}
    moved = (box + 0.05).requires_grad_()
    loss(targets, {**targets, "box0": moved}).detections.backward()
    sure, unlikely = moved.grad[0, 0, :, :4].abs().sum(1)
    assert loss(targets, targets).total == 0 and sure > 10 * unlikely


@pytest.fixture(scope="module")
def pictures(shared):
    return open_dataset(shared / "data/coco/calib").subset(range(16))


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    monkeypatch.setattr("edgewright.export.quantise.search", lambda *_: [])


def quantised(family, target, pictures, folder):
    path = toys.save(family(toys.Toy(), 3), folder / "toy.onnx")
    reference, _ = Source(path, Overrides(mean=[0], std=[1]), []).reference(None, silent)
    candidates = OneGraphBuilder(reference, TARGETS[target], pictures, [])
    return candidates.full_size, candidates.quantised("int8", 0, silent).rounded, TARGETS[target].scheme


@pytest.mark.parametrize("target", ["openvino", "onnxruntime", "tensorrt"])
def test_what_is_learnt_is_what_is_written_and_keeps_to_the_scheme(target, pictures, tmp_path):
    _, model, scheme = quantised(toys.yolox, target, pictures, tmp_path)
    pixels = preprocessed(model.spec, model.input_shapes, next(pictures.frames(1)))
    student = Student(model.graph, scheme, [pixels])
    before = unoptimised(model.graph)({"image": pixels})
    for name, value in unoptimised(student.graph())({"image": pixels}).items():
        np.testing.assert_allclose(value, before[name], atol=1e-4)
    student.load(torch.tensor(_random(0, 0.2, len(student.state())), dtype=torch.float32))
    graph, learnt = student.graph(), student(pixels)
    assert [node.op for node in graph.nodes] == [node.op for node in model.graph.nodes]
    for name, value in unoptimised(graph)({"image": pixels}).items():
        assert np.abs(value - learnt[name].detach().numpy()).mean() < 0.03 * np.abs(value - before[name]).mean()
    producers, constants = graph.producers(), graph.constants
    for conv in (node for node in graph.nodes if node.op == "Conv" and node.inputs[1] in producers):
        codes, scale = (constants[name] for name in producers[conv.inputs[1]].inputs[:2])
        partner, limit = partners(codes.shape, conv.attrs.get("group", 1), scheme.saturates)
        codes = codes.reshape(len(codes), -1).astype(int)
        assert np.abs(codes).max() <= limit and scale.min() >= scheme.finest
        assert partner is None or np.abs(codes + codes[:, partner]).max() <= 128
        if scheme.quantised_outputs:
            np.testing.assert_allclose(constants[producers[conv.inputs[2]].inputs[1]], scale / 16, rtol=1e-5)


def spoilt(model):
    """With every weight's scale wrong by a percent or two."""
    graph, random = model.graph.copy(), np.random.default_rng(1)
    for node in graph.nodes:
        if node.op == "DequantizeLinear" and not graph.variables(node):
            scale = graph.constants[node.inputs[1]]
            node.inputs[1] = graph.constant(scale * random.normal(1, 0.02, scale.shape))
    return replace(model, graph=graph)


def test_tuning_brings_boxes_back_on_pictures_that_it_never_saw(pictures, shared, tmp_path):
    teacher, model, scheme = quantised(toys.gfl, "tensorrt", pictures, tmp_path)
    tuned = tuning.tune(teacher, model := spoilt(model), scheme, pictures, range(48), 0)
    harm = Sensitivity(teacher.pipeline("onnxruntime"), list(open_dataset(shared / "data/coco/val").frames(12)))
    before, after = (harm(m.pipeline("onnxruntime", Settings(unoptimised=True))) for m in (model, tuned.model))
    assert tuned.steps == 48 and tuned.error < 0.8
    assert after < 0.9 * before


def test_tuning_repeats_and_never_ends_worse(pictures, tmp_path, monkeypatch):
    teacher, model, scheme = quantised(toys.yolov5, "openvino", pictures, tmp_path)
    model = spoilt(model)
    first, second = (tuning.tune(teacher, model, scheme, pictures, range(16), 3).model for _ in range(2))
    assert first.graph.to_bytes() == second.graph.to_bytes() != model.graph.to_bytes()
    monkeypatch.setattr(tuning, "_RATE", 100.0)
    assert tuning.tune(teacher, model, scheme, pictures, range(9), 3) == (model, 9, 1.0)


def test_a_block_of_video_is_held_out_whole(pictures, tmp_path):
    teacher, model, _ = quantised(toys.yolox, "openvino", pictures, tmp_path)
    filmed = replace(pictures, items=[item._replace(group=index // 8) for index, item in enumerate(pictures.items)])
    data = TrainingData(teacher, model, filmed, np.random.default_rng(0))
    (group,) = {item.group for item in data._pictures.items}
    others = [preprocessed(model.spec, model.input_shapes, p.frame).tobytes() for p in filmed if p.item.group != group]
    assert len(data.held_out) == 4 and all(sample.pixels.tobytes() in others for sample in data.held_out)


def test_a_second_try_needs_more_confidence():
    random = np.random.default_rng(0)
    reference = [toys.random_boxes(random, 8) for _ in range(200)]
    moved = [replace(found, xyxy=found.xyxy + random.normal(0, 1, (8, 4)).astype("f")) for found in reference]

    def judge(limit, second_try):
        return parity.judge(reference, moved, None, range(200), "abc", limit, second_try)

    first = judge(100, False)
    margin = first.loss_interval[1] - first.loss
    near, far = (first.loss + share * margin for share in (1.4, 1.45))
    # Student's t with 199 degrees of freedom is 2.345 at 99% and 1.653 at 95%.
    assert [judge(near, False).verdict, judge(near, True).verdict] == ["pass", "inconclusive"]
    assert judge(far, True).verdict == "pass"


def test_convert_tunes_on_calibration_pictures_alone_and_judges_once(pictures, val, tmp_path, monkeypatch):
    path, seen = toys.save(toys.yolox(toys.Toy(), 3), tmp_path / "toy.onnx"), []
    monkeypatch.setattr("edgewright.export.importers.preprocessing.search.guess_spec", lambda _, spec, *__: spec)
    monkeypatch.setattr("edgewright.verify.benchmark.engines.Benchmark.ranked", lambda _, choices: choices)

    def tune(teacher, model, scheme, pictures, steps, seed):
        seen.extend(item.path for item in pictures.items)
        return tuning.Tuned(replace(model), 7, 0.75)

    monkeypatch.setattr(tuning, "tune", tune)
    with mock.patch.object(parity, "judge", wraps=parity.judge) as judge:
        report = convert(path, tmp_path / "out", calib=val / "images", precision="int8", tune=1)
    assert [call.args[-1] for call in judge.call_args_list] == [True]
    assert len(seen) + report.targets[0].pictures == 40
    assert any("7 steps of tuning took 25% off" in note for note in report.notes)
    assert Bundle(tmp_path / "out").manifest.made["tuned"] == ("cpu",)


@pytest.mark.parametrize(
    "options",
    [{"tune": -1}, {"tune": float("nan")}, {"calib": None}, {"precision": "fp16"}, {"targets": ["jetson-tx2"]}],
)
def test_pointless_tuning_is_refused_at_once(options, tmp_path):
    with pytest.raises(InputError, match="--tune"):
        convert("absent.onnx", tmp_path / "out", **{"calib": "absent", "tune": 1, **options})


def test_only_tuning_needs_torch(tmp_path, monkeypatch):
    code = "import sys, edgewright.export.conversion; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match=r"\[train\]"):
        convert("absent.onnx", tmp_path / "out", calib="absent", tune=1)
