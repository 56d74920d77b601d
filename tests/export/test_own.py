import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toys
from toys import Toy

from edgewright.calib_data import MODEL, conveyor
from edgewright.export import DECODED, Overrides, describe
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.source import Source
from edgewright.export.model.one_graph import Model
from edgewright.export.writing.draft import Draft
from edgewright.runtime import InputError
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent

FRAME = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
SPEC = Spec(Input(96, 64, fit="stretch"), DECODED, ("a", "b", "c"), 0.5)


def found(graph, tmp_path, spec=SPEC, **options):
    path = describe(toys.save(graph, tmp_path / "theirs.onnx"), spec, tmp_path / "ours.onnx", **options)
    model = Source(path, Overrides(), []).reference(None, silent)[0]
    first, second = (model.pipeline(engine)(FRAME, 0.0, 1.0)[:20] for engine in ("onnxruntime", "openvino"))
    np.testing.assert_allclose(first.xyxy, second.xyxy, atol=1e-2)
    return first


def network(classes):
    """Boxes from 0 to 1, and logits, of a head that nothing recognises."""
    toy = Toy()
    x = toy.features()[1]
    return toy, toy.op("Sigmoid", toy.rows(toy.conv(x, 4))), toy.op("Mul", toy.rows(toy.conv(x, classes)), 3.0)


def values(toy, *names):
    graph = toy.graph.copy()
    graph.outputs = list(names)
    return [x[0] for x in unoptimised(graph)({"input": FRAME.transpose(2, 0, 1)[None].astype("f")}).values()]


def assert_best(boxes, xyxy, scores):
    order = np.argsort(-scores.max(1))[:20]
    np.testing.assert_allclose(boxes.scores, scores.max(1)[order], atol=1e-4)
    np.testing.assert_allclose(boxes.xyxy, xyxy[order].clip(0, [96, 64] * 2), atol=1e-2)
    assert np.array_equal(boxes.labels, scores.argmax(1)[order])


@pytest.mark.parametrize("background", ["first", "last"])
def test_outputs_as_detrs(tmp_path, background):
    toy, box, logits = network(4)
    own, scores = values(toy, box, toy.op("Softmax", logits, axis=2))
    options = {"boxes": "cxcywh", "fractions": True, "logits": True, "background": background}
    xyxy = np.hstack([own[:, :2] - own[:, 2:] / 2, own[:, :2] + own[:, 2:] / 2]) * ([96, 64] * 2)
    scores = scores[:, 1:] if background == "first" else scores[:, :3]
    assert_best(found(toy.done(box, logits), tmp_path, **options), xyxy, scores)


@pytest.mark.parametrize("form", ["apart", "planes", "objectness", "nms"])
def test_boxes_and_scores(tmp_path, form):
    toy, box, logits = network(3)
    box, scores = toy.op("Mul", box, 50.0), toy.op("Sigmoid", logits)
    own, expected = values(toy, box, scores)
    if form == "apart":
        outputs = [scores, box]
    elif form == "planes":
        outputs = [toy.op("Transpose", toy.op("Concat", box, scores, axis=2), perm=[0, 2, 1])]
    elif form == "objectness":
        outputs, expected = [toy.op("Concat", box, np.full((1, 24, 1), 0.5), scores, axis=2)], expected / 2
    else:
        outputs = [toy.op("NonMaxSuppression", box, toy.op("Transpose", scores, perm=[0, 2, 1]), [9])]
    assert_best(found(toy.done(*outputs), tmp_path, boxes="yxyx"), own[:, [1, 0, 3, 2]], expected)


def test_maps_of_a_known_head(tmp_path):
    toy = Toy()
    graph = toy.done(*(toy.conv(x, channels) for x in toy.features() for channels in (5, 3)))
    assert len(found(graph, tmp_path, Spec(SPEC.input, Head("yolox", (8, 16)), SPEC.names, 0.5))) == 20
    with pytest.raises(InputError, match="theirs: the spec that it states does not fit it"):
        found(graph, tmp_path, Spec(SPEC.input, Head("yolox", (16, 32)), SPEC.names, 0.5))


@pytest.mark.parametrize(
    ("classes", "options", "told"),
    [(3, {"fractions": True}, "logits=True"), (3, {"logits": True}, "fractions="), (9, {}, r"scores \[1, N, 3\]")],
)
def test_a_wrong_description_is_refused(tmp_path, classes, options, told):
    toy, box, logits = network(classes)
    with pytest.raises(InputError, match=told):
        found(toy.done(box, logits), tmp_path, **options)


def test_logits_before_boxes_of_the_same_shape(tmp_path):
    toy, box, logits = network(4)
    options = {"boxes": "cxcywh", "fractions": True, "logits": True, "background": "last"}
    named = toy.graph.add("Mul", [logits, toy.graph.constant(1.5)], "logits")
    first, second = (found(toy.done(*order), tmp_path, **options) for order in ((box, named), (named, box)))
    assert np.array_equal(first.xyxy, second.xyxy)


@pytest.mark.parametrize("head", [Head("detr", (1,)), Head("yolov3", (8, 16), ((9, 9), (30, 30)), spreads=(1.1,))])
def test_half_a_head_is_refused(tmp_path, head):
    with pytest.raises(InputError, match=r"anchors|spreads"):
        describe("theirs.onnx", Spec(SPEC.input, head, SPEC.names, 0.5), tmp_path / "ours.onnx")


def test_the_users_file_is_not_replaced(tmp_path):
    toy, box, logits = network(3)
    path = toys.save(toy.done(box, logits), tmp_path / "theirs.onnx")
    with pytest.raises(InputError, match="will not replace"):
        describe(path, SPEC, path, fractions=True, logits=True)


def test_the_example(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.setattr("sys.argv", ["own_model.py", str(tmp_path)])
    runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/own_model.py"))
    assert capsys.readouterr().out == "['red'] [[160.0, 40.0, 192.0, 72.0]]\n"


def test_a_reference_that_openvino_gets_wrong_runs_in_onnx_runtime(tmp_path, monkeypatch):
    conveyor.write(tmp_path / "parts", range(2))
    pictures, model = open_dataset(tmp_path / "parts"), Source(MODEL, Overrides(), []).reference(None, silent)[0]
    assert Draft(tmp_path).add_reference(model, pictures)[0].engines == ("openvino", "onnxruntime")
    sound, swapped = Model.pipeline, replace(model, spec=replace(model.spec, head=replace(model.spec.head, offset=2)))
    monkeypatch.setattr(Model, "pipeline", lambda _, engine: sound(swapped if engine == "openvino" else model, engine))
    assert Draft(tmp_path).add_reference(model, pictures)[0].engines == ("onnxruntime",)
