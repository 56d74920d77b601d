"""Matrix products: as convolutions, in INT8, and as the head of a foreign DETR."""

import cv2
import numpy as np
import pytest
import toys
from toys import Toy

from edgewright.export import Overrides, quantise
from edgewright.export.graph import products
from edgewright.export.graph.core import Graph
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.source import Source
from edgewright.export.targets.profiles import TARGETS
from edgewright.runtime import InputError
from edgewright.runtime.inference.preprocess import preprocessed
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent

WIDTH = 32


def linear(toy, x, outputs, gain=1.0):
    inputs = toy.shape(x)[-1]
    product = toy.op("MatMul", x, toy.random.normal(size=(inputs, outputs)) * gain / np.sqrt(inputs))
    return toy.op("Add", toy.random.normal(size=outputs) * 0.3, product)


def gelu(toy, x):
    return toy.op("Mul", toy.op("Mul", x, toy.op("Add", toy.op("Erf", toy.op("Div", x, 2**0.5)), 1.0)), 0.5)


def transformer(mask=False, point=False):
    """With the outputs that transformers exports, and norms of which a few channels are far larger than the rest."""
    toy = Toy(64, 96)
    x = toy.op("Transpose", toy.op("Reshape", toy.conv("input", WIDTH, 3, 8), [1, WIDTH, -1]), perm=[0, 2, 1])
    if mask:
        toy.graph.inputs["pixel_mask"] = ((1, 64, 64), np.dtype(np.int64))
        x = toy.op("Mul", x, toy.op("ReduceMin", toy.op("Cast", "pixel_mask", to=1)))
    spread = np.where(np.arange(WIDTH) % 16, 1.0, 60.0)

    def normed(x):
        return toy.op("LayerNormalization", x, spread, spread * 2)

    normal = normed(x)
    query, key, value = (linear(toy, normal, WIDTH, 0.3 / spread[:, None]) for _ in range(3))
    scores = toy.op("Softmax", toy.op("MatMul", query, toy.op("Transpose", key, perm=[0, 2, 1])), axis=2)
    x = toy.op("Add", x, linear(toy, toy.op("MatMul", scores, value), WIDTH))
    x = toy.op("Add", x, linear(toy, gelu(toy, linear(toy, normed(x), 4 * WIDTH, 1 / spread[:, None])), WIDTH))
    box = linear(toy, toy.op("Relu", linear(toy, x, WIDTH)), 4)
    box = toy.op("Add", box, toy.random.normal(size=(1, 96, 4))) if point else box
    return toy.done(linear(toy, x, 6), toy.op("Sigmoid", box), x)


def reference(graph, tmp_path):
    return Source(toys.save(graph, tmp_path / "detr.onnx"), Overrides(), []).reference(None, silent)[0]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noise")
    for seed in range(33):
        cv2.imwrite(str(folder / f"{seed:02}.png"), np.random.default_rng(seed).integers(0, 256, (64, 96, 3), np.uint8))
    return open_dataset(folder)


@pytest.mark.parametrize("shape", [(5, 8), (1, 5, 8), (3, 5, 8), (1, 3, 5, 8), (2, 3, 5, 8)])
def test_products_as_convolutions_compute_the_same(shape):
    toy = Toy()
    toy.graph.inputs["input"] = (shape, np.dtype(np.float32))
    hidden = gelu(toy, linear(toy, "input", 12))
    rows = toy.op("Reshape", toy.op("Mul", hidden, linear(toy, "input", 12)), [-1, 12])
    last = toy.op(
        "Gemm", rows, toy.random.normal(size=(4, 12)), toy.random.normal(size=4), transB=1, alpha=0.5, beta=2.0
    )
    graph, given = toy.done(last, hidden), {"input": toy.random.normal(size=shape).astype("f")}
    rewritten = graph.copy()
    products.as_convolutions(rewritten, graph.multiply_adds())
    assert rewritten.multiply_adds() == graph.multiply_adds()
    # One way in, and one way out for each output.
    ops = [node.op for node in rewritten.nodes]
    assert (ops.count("Conv"), ops.count("Transpose")) == (3, 3)
    for found, expected in zip(unoptimised(rewritten)(given).values(), unoptimised(graph)(given).values()):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_multiply_adds_count_products():
    toy = Toy()
    toy.graph.inputs["input"] = ((5, 8), np.dtype(np.float32))
    turned = toy.op("Gemm", "input", np.ones((5, 3)), transA=1)
    both = toy.op("MatMul", "input", turned)
    assert toy.done(both).multiply_adds() == {turned: 8 * 5 * 3, both: 5 * 8 * 3}


@pytest.mark.parametrize("mask", [False, True])
def test_a_foreign_detr_gives_its_own_boxes(tmp_path, pictures, mask):
    model, frame = reference(transformer(mask), tmp_path), next(pictures.frames(1))
    assert (model.spec.head.kind, model.spec.iou, len(model.spec.names)) == ("detr", 1, 5)
    pixels = (frame[..., ::-1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    logits, box, _ = unoptimised(transformer())({"input": pixels.transpose(2, 0, 1)[None].astype("f")}).values()
    scores = (np.exp(logits[0]) / np.exp(logits[0]).sum(1, keepdims=True))[:, :-1]
    corners = np.hstack([box[0, :, :2] - box[0, :, 2:] / 2, box[0, :, :2] + box[0, :, 2:] / 2]).clip(0, 1)
    found, order = model.pipeline("onnxruntime")(frame, 0), np.argsort(-scores.max(1))
    np.testing.assert_allclose(found.scores, scores.max(1)[order], atol=1e-4)
    np.testing.assert_allclose(found.xyxy, corners[order] * (96, 64, 96, 64), atol=1e-2)
    assert found.labels.tolist() == scores.argmax(1)[order].tolist()


def test_a_relative_with_reference_points_is_not_taken_for_detr(tmp_path):
    with pytest.raises(InputError, match="not a detector"):
        reference(transformer(point=True), tmp_path)


@pytest.mark.parametrize(("target", "room"), [("openvino", 2**20), ("onnxruntime", 2**30), ("tensorrt", 2**30)])
def test_a_transformer_with_outliers_follows_float_in_int8(tmp_path, pictures, monkeypatch, target, room):
    """With little room, most pictures join the fit only where the maps have become small."""
    monkeypatch.setattr(quantise, "_FIT_BYTES", room)
    model = reference(transformer(), tmp_path)
    int8, _ = quantise.quantise(model, TARGETS[target].scheme, pictures.subset(range(32)), 0, silent)
    pixels = preprocessed(model.spec, model.input_shapes, next(pictures.subset([32]).frames()))
    expected, results = unoptimised(model.graph)({"image": pixels}), [unoptimised(int8.graph)({"image": pixels})]
    if TARGETS[target].cpu:
        engine = int8.pipeline(target).engine(0)
        results.append(toys.outputs_of(engine, pixels))
        weighted = [node.output for node in model.graph.nodes if products.weights(model.graph, node)]
        assert len(weighted) == 7 and len(engine.int8_layers().intersection(weighted)) >= 6
    for result in results:
        for name, value in expected.items():
            assert np.abs(result[name] - value).mean() < 0.03 * np.std(value)


def test_rows_that_turn_back_into_channels_keep_their_order_in_openvino():
    import openvino

    toy = Toy(8, 12)
    product = toy.op("MatMul", toy.rows(toy.conv("input", 16)), toy.random.normal(size=(16, 8)))
    graph = toy.done(toy.op("Transpose", product, perm=[0, 2, 1]))
    pixels = toy.random.normal(size=(1, 3, 8, 12)).astype("f")
    (expected,) = unoptimised(graph)({"input": pixels}).values()
    products.as_convolutions(graph, [product])
    core = openvino.Core()
    engine = core.compile_model(core.read_model(graph.to_bytes()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_allclose(engine(pixels)[0], expected, atol=1e-4)


def test_weights_are_not_copied_to_infer_shapes():
    huge = np.broadcast_to(np.float32(0), (2**20, 2**12))
    graph = Graph([], {"huge": huge}, {"input": ((3, 2**20), np.dtype(np.float32))}, ["output"])
    graph.add("MatMul", ["input", "huge"], "output")
    assert graph.shapes() == {"input": (3, 2**20), "output": (3, 2**12)}
