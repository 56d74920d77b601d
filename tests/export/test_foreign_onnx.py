"""The many ways in which an ONNX file can hold one detector."""

import numpy as np
import onnx
import onnxruntime
import pytest
import toys
from onnx import helper, numpy_helper
from toys import Toy

from edgewright.export import Overrides
from edgewright.export.graph.core import Node
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers import onnx_file
from edgewright.export.importers.source import Source
from edgewright.runtime import InputError
from edgewright.verify.progress import silent

FRAME = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
RAW = {"color": "bgr", "mean": [0], "std": [1], "fit": "stretch"}


def found(path, **options):
    model, _ = Source(path, Overrides(**{**RAW, **options}), []).reference(None, silent)
    return model.pipeline("onnxruntime")(FRAME, 0.2)


@pytest.fixture(scope="module")
def plain():
    return toys.yolov5(Toy(), 3)


@pytest.fixture(scope="module")
def assert_same(plain, tmp_path_factory):
    expected = found(toys.save(plain, tmp_path_factory.mktemp("plain") / "plain.onnx"))

    def check(boxes):
        assert len(expected) > 10 and np.array_equal(boxes.labels, expected.labels)
        np.testing.assert_allclose(boxes.xyxy, expected.xyxy, atol=1e-2)

    return check


@pytest.fixture
def external(plain, tmp_path):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in/model.onnx"
    onnx.save(plain.to_onnx(), path, save_as_external_data=True, location="weights.data", size_threshold=64)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())


def test_external_weights(external, assert_same, tmp_path):
    assert external.with_name("weights.data").stat().st_size > 1000
    assert_same(found(external))
    # As in Hugging Face's cache.
    for name in ("model.onnx", "weights.data"):
        (tmp_path / name).symlink_to(external.with_name(name))
    assert_same(found(tmp_path / "model.onnx"))


def test_the_hash_covers_external_weights(external):
    before, weights = onnx_file.read_onnx(external)[1][onnx_file.WEIGHTS], external.with_name("weights.data")
    assert onnx_file.read_onnx(external)[1][onnx_file.WEIGHTS] == before
    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert onnx_file.read_onnx(external)[1][onnx_file.WEIGHTS] != before


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_weights_outside_the_folder_are_not_read(external, tmp_path, way):
    moved = external.with_name("weights.data").rename(tmp_path / "weights.data")
    external.with_name("link").symlink_to(moved)
    relocate(external, {"relative": "../weights.data", "absolute": str(moved), "link": "link"}[way])
    with pytest.raises(InputError, match="outside its folder"):
        found(external)


def test_external_weights_that_are_large_short_or_missing(external, monkeypatch):
    weights = external.with_name("weights.data")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="with its external weights, larger than"):
        patch.setattr(onnx_file, "MAX_BYTES", external.stat().st_size + weights.stat().st_size - 1)
        found(external)
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"weights\.data: ends before"):
        found(external)
    weights.unlink()
    with pytest.raises(InputError, match=r"weights\.data, which is not beside it"):
        found(external)


@pytest.mark.parametrize("shape", [("batch", 3, 64, 96), (-1, 3, -1, -1), ("n", "c", "h", "w"), (1, 3, 64, "w")])
def test_open_sizes(plain, assert_same, tmp_path, shape):
    model = plain.to_onnx()
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, shape))
    onnx.save(model, tmp_path / "open.onnx")
    if shape[3] != 96:
        with pytest.raises(InputError, match="set it with --size"):
            found(tmp_path / "open.onnx")
    assert_same(found(tmp_path / "open.onnx", size=None if shape[3] == 96 else (96, 64)))


@pytest.mark.parametrize(("dtype", "last"), [("uint8", False), ("uint8", True), ("float32", True)])
def test_bytes_and_channels_last(plain, assert_same, tmp_path, dtype, last):
    graph = plain.copy()
    x = graph.add("Transpose", ["pixels"], perm=[0, 3, 1, 2]) if last else "pixels"
    graph.add("Cast", [x], "input", to=onnx.TensorProto.FLOAT)
    graph.inputs = {"pixels": ((1, 64, 96, 3) if last else (1, 3, 64, 96), np.dtype(dtype))}
    path = toys.save(graph.tidy(), tmp_path / "other.onnx")
    # Bytes cannot have been normalised, whatever the family's convention is.
    assert_same(found(path, **({"mean": None, "std": None} if dtype == "uint8" else {})))
    assert onnx_file.read_onnx(path)[0].nodes[0].op == "Conv"


@pytest.mark.parametrize("name", ["pixel_mask", "depth"])
def test_a_mask_beside_the_picture(plain, assert_same, tmp_path, name):
    graph = plain.copy()
    graph.add("Mul", ["pixels", graph.add("Cast", [name], to=onnx.TensorProto.FLOAT)], "input")
    graph.inputs = {name: ((1, 64, 96), np.dtype("int64")), "pixels": graph.inputs["input"]}
    path = toys.save(graph.tidy(), tmp_path / "masked.onnx")
    if name == "pixel_mask":
        return assert_same(found(path))
    with pytest.raises(InputError, match="takes depth beside the picture"):
        found(path)


def old_detector(opset):
    """A small YOLOX, of the operators whose form has changed since."""
    random, nodes, constants = np.random.default_rng(0), [], {}

    def op(kind, *inputs, **attrs):
        names = [x if isinstance(x, str) else f"c{len(nodes)}.{index}" for index, x in enumerate(inputs)]
        constants.update({name: np.asarray(x) for name, x in zip(names, inputs) if not isinstance(x, str)})
        nodes.append(Node(kind, names, [f"t{len(nodes)}"], attrs))
        return nodes[-1].output

    def conv(x, before, after, stride=1):
        weight = random.normal(size=(after, before, stride, stride)).astype("f") / (before * stride**2) ** 0.5
        return op("Conv", x, weight, strides=[stride] * 2)

    x = conv(op("Mul", "input", np.float32(1 / 255)), 3, 8, 8)
    x = op("BatchNormalization", x, *random.uniform(0.5, 1, (4, 8)).astype("f"), **{"spatial": 1} if opset < 9 else {})
    x = op("Clip", x, min=0.0, max=1.0) if opset < 11 else op("Clip", x, np.float32(0), np.float32(1))
    pads, scales = [0, 0, 0, 0, 0, 0, 1, 1], np.array([1, 1, 2, 2], "f")
    y = conv(op("Pad", x, pads=pads) if opset < 11 else op("Pad", x, pads), 8, 8, 2)
    if opset < 10:
        y = op("Upsample", y, scales=scales.tolist()) if opset < 9 else op("Upsample", y, scales)
    else:
        y = op("Resize", y, *[np.zeros(0, "f")] * (opset > 10), scales)
    x = op("Add", op("Softmax", x, axis=1), y)
    x = op("Slice", x, starts=[1], ends=[7], axes=[1]) if opset < 10 else op("Slice", x, [1], [7], [1])
    x = op("Concat", conv(x, 6, 4), op("Sigmoid", conv(x, 6, 1)), op("Sigmoid", conv(x, 6, 3)), axis=1)
    x = op("Unsqueeze", op("Transpose", op("Reshape", x, [8, -1]), perm=[1, 0]), axes=[0])
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    inputs = [helper.make_tensor_value_info("input", 1, (1, 3, 64, 96))]
    # Until version 4 of the format, weights were listed among the inputs.
    inputs += [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors if opset < 9]
    protos = [helper.make_node(node.op, node.inputs, node.outputs, **node.attrs) for node in nodes]
    graph = helper.make_graph(protos, "old", inputs, [helper.make_tensor_value_info(x, 1, (1, 96, 8))], tensors)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


@pytest.mark.parametrize("opset", [7, 8, 9, 10, 11])
def test_old_opsets(opset, tmp_path):
    path, blob = tmp_path / "old.onnx", FRAME.transpose(2, 0, 1)[None].astype("f")
    onnx.save(old_detector(opset), path)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"input": blob})
    graph, _ = onnx_file.read_onnx(path)
    assert graph.opset == onnx_file.OPSET
    np.testing.assert_allclose(*unoptimised(graph)({graph.input: blob}).values(), expected, atol=1e-5)
    assert found(path).scores[0] == pytest.approx((expected[0, :, 4:5] * expected[0, :, 5:]).max(), abs=1e-5)
