from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import toys
from toys import Toy

from edgewright.export import Overrides, evaluate_model
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.candidates.shapes import smaller
from edgewright.export.candidates.sparse import with_sparse_head
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.onnx_file import read_onnx
from edgewright.export.importers.source import Source
from edgewright.export.targets.profiles import TARGETS
from edgewright.runtime import InputError
from edgewright.runtime.heads import CONVENTIONS, KINDS
from edgewright.runtime.io.media import read_picture
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import iou
from edgewright.verify.progress import silent

RAW = {"color": "bgr", "mean": [0], "std": [1], "fit": "stretch"}
FRAME = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)


def reference(graph, tmp_path, classes=None, **options):
    source = Source(toys.save(graph, tmp_path / "toy.onnx"), Overrides(**RAW, **options), [], classes)
    return source.family, source.reference(None, silent)[0]


@pytest.mark.parametrize("classes", [1, 4, 7])
@pytest.mark.parametrize(
    ("build", "options", "family"),
    [
        (toys.yolox, {}, "yolox"),
        (toys.yolox, {"decoded": True}, "yolox"),
        (toys.yolov5, {}, "yolov5"),
        (toys.gfl, {}, "nanodet"),
        (toys.gfl, {"joined": True}, "nanodet"),
        (toys.fastestdet, {}, "fastestdet"),
        (toys.ultralytics, {}, "ultralytics"),
        (toys.ultralytics, {"bins": 1}, "ultralytics"),
    ],
)
def test_heads_are_known_at_any_size_and_class_count(build, options, family, classes, tmp_path):
    found, model = reference(build(Toy(32 * classes, 96), classes, **options), tmp_path)
    assert (found, len(model.spec.names)) == (family, classes)
    assert model.spec.head.strides == ((16,) if family == "fastestdet" else (8, 16))
    anchors = {"yolov5": toys.ANCHORS, "fastestdet": [[96, 32 * classes]]}.get(family, ())
    assert np.allclose(model.spec.head.anchors, anchors)


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("build", [toys.yolox, toys.yolov5])
@pytest.mark.parametrize("kept", [None, [17, 3]])
def test_our_decode_equals_the_files_own(build, engine, kept, tmp_path):
    graph = build(Toy(), 60, decoded=True)
    (table,) = unoptimised(graph)({"input": FRAME.transpose(2, 0, 1)[None].astype("f")}).values()
    scores = table[0, :, 4:5] * table[0, :, 5:][:, kept or slice(None)]
    order = np.argsort(-scores.max(1))
    centre, size = table[0, order, :2], table[0, order, 2:4]
    expected = np.clip(np.hstack([centre - size / 2, centre + size / 2]), 0, [96, 64] * 2)
    _, dense = reference(graph, tmp_path, kept and [f"class{label}" for label in kept])
    assert with_sparse_head(dense).sparse or kept
    for model in (dense, with_sparse_head(dense)):
        found = model.pipeline(engine)(FRAME, 0.0, 1.0)
        np.testing.assert_allclose(found.scores, scores.max(1)[order], atol=1e-5)
        nearest = np.abs(found.xyxy[:, None] - expected).max(2).argmin(1)
        np.testing.assert_allclose(found.xyxy, expected[nearest], atol=1e-2)
        assert np.array_equal(found.labels[:20], scores.argmax(1)[order][:20])


def test_yolov5_without_its_decode_needs_anchors(tmp_path):
    with pytest.raises(InputError, match="--anchors"):
        reference(toys.yolov5(Toy(), 3, decoded=False), tmp_path)
    _, bare = reference(toys.yolov5(Toy(), 3, decoded=False), tmp_path, anchors=np.ravel(toys.ANCHORS).tolist())
    _, whole = reference(toys.yolov5(Toy(), 3), tmp_path)
    np.testing.assert_allclose(*(model.pipeline("onnxruntime")(FRAME, 0.2).xyxy for model in (bare, whole)), atol=0.01)


def test_yolov5_with_its_raw_maps_after_the_decode(tmp_path):
    graph = toys.yolov5(Toy(), 3)
    graph.outputs += [node.output for node in graph.nodes if node.attrs.get("perm") == [0, 1, 3, 4, 2]]
    assert np.allclose(reference(graph, tmp_path)[1].spec.head.anchors, toys.ANCHORS)


@pytest.mark.parametrize("bins", [1, 16])
@pytest.mark.parametrize("classes", [4, 64])
def test_distances_equal_the_files_own(bins, classes, tmp_path):
    graph = toys.ultralytics(Toy(), classes, bins)
    (table,) = unoptimised(graph)({"input": FRAME.transpose(2, 0, 1)[None].astype("f")}).values()
    centre, size, scores = np.split(table[0].T[np.argsort(-table[0, 4:].max(0))], [2, 4], 1)
    found = reference(graph, tmp_path)[1].pipeline("onnxruntime")(FRAME, 0.0, 1.0)[:30]
    expected = np.clip(np.hstack([centre - size / 2, centre + size / 2]), 0, [96, 64] * 2)
    np.testing.assert_allclose(found.xyxy, expected[:30], atol=1e-2)
    assert np.array_equal(found.labels, scores.argmax(1)[:30])


def test_distances_in_another_unit_are_not_mistaken(tmp_path):
    graph = toys.ultralytics(Toy(), 3)
    next(node for node in graph.nodes if node.op == "Div").inputs[1] = graph.constant(3.0)
    with pytest.raises(InputError, match="a head that edgewright knows"):
        reference(graph, tmp_path)


@pytest.mark.parametrize("build", [toys.yolox, toys.yolov5, toys.ultralytics])
@pytest.mark.parametrize("selection", ["filter", "nms", "plugin"])
def test_selection_inside_is_cut_off(build, selection, tmp_path):
    toy = Toy()
    (table,) = build(toy, 3).outputs
    expected = reference(toy.graph, tmp_path)[1].pipeline("onnxruntime")(FRAME, 0.2)
    box, scores = toy.split(table, [4, toy.shape(table)[2] - 4], 2)
    if selection == "filter":
        end = toy.op("NonZero", toy.op("Greater", scores, 0.5))
    else:
        end = toy.op("NonMaxSuppression", box, toy.op("Transpose", scores, perm=[0, 2, 1]), [9])
    model = toy.done(end).to_onnx()
    if selection == "plugin":
        model.graph.node[-1].op_type, model.graph.node[-1].domain = "EfficientNMS_TRT", "TRT"
        model.opset_import.append(onnx.helper.make_opsetid("TRT", 1))
    onnx.save(model, tmp_path / "nms.onnx")
    cut, _ = Source(tmp_path / "nms.onnx", Overrides(**RAW), []).reference(None, silent)
    assert len(expected) and np.array_equal(cut.pipeline("onnxruntime")(FRAME, 0.2).xyxy, expected.xyxy)


def test_an_ssd_gives_the_files_own_faces(shared):
    path, frame = shared / "models/ultraface_rfb_320.onnx", read_picture(shared / "data/faces/2007_007763.jpg")
    source = Source(path, Overrides(mean=[127], std=[128]), [])
    found = source.reference(None, silent)[0].pipeline("openvino")(frame, 0.7, 1.0)
    blob = cv2.dnn.blobFromImage(frame, 1 / 128, (320, 240), (127,) * 3, swapRB=True)
    scores, boxes = (x[0] for x in onnxruntime.InferenceSession(path).run(None, {"input": blob}))
    order = np.argsort(-scores[:, 1])[: (scores[:, 1] >= 0.7).sum()]
    assert (source.family, len(source.names)) == ("ssd", 1) and len(found) > 7
    np.testing.assert_allclose(found.scores, scores[order, 1], atol=1e-4)
    assert iou(found.xyxy, boxes[order] * (frame.shape[1::-1] * 2)).max(1).min() > 0.999


def test_a_point_offset_against_the_convention_is_worked_out(shared, val, monkeypatch):
    monkeypatch.setitem(CONVENTIONS, "picodet", CONVENTIONS["picodet"]._replace(offset=0.0))
    source = Source(shared / "models/picodet_s_320.onnx", Overrides(), [])
    assert source.reference(open_dataset(val), silent)[0].spec.head.offset == 0.5


def test_fastestdet_keeps_its_box_sizes_on_a_smaller_input(shared, val):
    model, _ = Source(shared / "models/fastestdet.onnx", Overrides(), []).reference(None, silent)
    model = OneGraphBuilder(model, TARGETS["cpu"], None, []).full_size
    full, small = (m.pipeline("openvino") for m in (model, smaller(model)[2]))
    ratios = []
    for frame in open_dataset(val).frames():
        a, b = full(frame, 0.6), small(frame, 0.5)
        ratios += [np.ptp(b.xyxy[j, ::2]) / np.ptp(a.xyxy[i, ::2]) for i, j in np.argwhere(iou(a.xyxy, b.xyxy) > 0.4)]
    assert np.median(ratios) == pytest.approx(1, abs=0.1)


def test_an_unknown_box_formula_is_refused(tmp_path):
    graph = toys.yolov5(Toy(), 3)
    graph.constants = {name: value * 1.5 if value.shape == () else value for name, value in graph.constants.items()}
    with pytest.raises(InputError, match="not a detector with a head"):
        reference(graph, tmp_path)


def test_names_in_metadata_are_read_and_never_run(tmp_path):
    model = toys.yolox(Toy(), 2).to_onnx()
    for text, names in [("{1: 'b', 0: 'a'}", ("a", "b")), ("[exit(), 'b']", ("class0", "class1"))]:
        onnx.helper.set_model_props(model, {"names": text})
        onnx.save(model, tmp_path / "named.onnx")
        assert Source(tmp_path / "named.onnx", Overrides(), []).names == names


@pytest.mark.parametrize("name", ["YOLOX-Nano", "NanoDet-m", "PicoDet-S", "FastestDet", "YOLOv5n"])
def test_float_map_with_no_option_given(name, val, monkeypatch):
    """Against pycocotools on the file as it is, prepared and decoded as its publisher does."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import common
    import openvino as ov
    import peers
    import stock

    published = common.MODELS[name]
    exact = ov.Core().compile_model(published.path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    expected = peers.coco_map(stock.Stock(published, lambda blob: list(exact(blob).values())), val)
    assert evaluate_model(published.path, val).map == pytest.approx(expected, abs=0.2)


def rewired(shared, name, tmp_path, change):
    """The model with its first weights changed, as if it had been trained on other input."""
    graph, _ = read_onnx(shared / f"models/{name}.onnx")
    conv = next(filter(graph.is_conv, graph.nodes))
    weight, bias = graph.weights(conv)
    graph.set_weights(conv, change(weight), bias)
    return toys.save(graph, tmp_path / "rewired.onnx")


def swap(weight):
    return weight.reshape(len(weight), -1, 3, *weight.shape[2:])[:, :, ::-1].reshape(weight.shape)


@pytest.mark.parametrize(
    ("name", "change", "color", "std"),
    [
        ("yolox_nano", lambda weight: weight * 255, "bgr", 255),
        ("yolox_nano", swap, "rgb", 1),
        ("fastestdet", lambda weight: swap(weight) / 255, "rgb", 1),
        ("picodet_s_320", swap, "bgr", 57.375),
        ("yolov5n_fp16", swap, "bgr", 255),
    ],
)
def test_an_unconventional_input_is_worked_out(shared, calib, tmp_path, name, change, color, std):
    source = Source(rewired(shared, name, tmp_path, change), Overrides(), [])
    given = source.reference(open_dataset(calib), silent)[0].spec.input
    assert (given.color, given.std[0]) == (color, std)


def test_when_nothing_works_the_options_are_named(shared, val, tmp_path):
    source = Source(rewired(shared, "nanodet_m_320", tmp_path, lambda weight: weight * 1e5), Overrides(), [])
    with pytest.raises(InputError, match="--color, --mean, --std and --fit"):
        source.reference(open_dataset(val), silent)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("scrfd_500m_kps", "describe"),
        ("ultraface_slim_nopost", "describe"),
        ("deimv2_atto_coco", "describe"),
        ("plate_detect", "describe"),
        ("yolo-fastestv2", "describe"),
        ("v5lite-e-sim-320", "--anchors"),
    ],
)
def test_published_heads_that_cannot_be_read_are_refused_with_advice_that_applies(shared, name, advice):
    with pytest.raises(InputError, match=advice) as refusal:
        Source(shared / f"models/wild/{name}.onnx", Overrides(), [])
    assert ("--anchors" in str(refusal.value)) == (advice == "--anchors")


def raw_head(toy, *layers, anchors=1):
    """For each level, an output for each layer, given as its width and whether a sigmoid follows."""
    outputs = []
    for x in toy.features():
        for width, squashed in layers:
            rows = toy.op("Reshape", toy.rows(toy.conv(x, anchors * width)), [1, -1, width])
            outputs.append(toy.op("Sigmoid", rows) if squashed else rows)
    return toy.done(*outputs)


@pytest.mark.parametrize(
    ("layers", "anchors"),
    [
        pytest.param([(5, True), (4, False)], 9, id="RetinaNet"),
        pytest.param([(1, True), (4, False), (8, False)], 1, id="corner points"),
        pytest.param([(4, False), (5, True)], 1, id="distances with no objectness"),
    ],
)
def test_heads_with_the_channels_of_a_known_one_are_not_taken_for_it(layers, anchors, tmp_path):
    with pytest.raises(InputError, match="a head that edgewright knows"):
        reference(raw_head(Toy(), *layers, anchors=anchors), tmp_path)


def test_anchors_have_to_be_as_many_as_the_rows_show(tmp_path):
    with pytest.raises(InputError, match="another number of anchors"):
        reference(toys.yolov5(Toy(), 3, decoded=False), tmp_path, anchors=[9, 14, 33, 60])


def test_outputs_that_fit_two_heads_are_refused(shared, monkeypatch):
    monkeypatch.setitem(KINDS, "twin", KINDS["fastestdet"])
    with pytest.raises(InputError, match=r"more than one kind of head \(fastestdet, twin\)"):
        Source(shared / "models/fastestdet.onnx", Overrides(), [])
