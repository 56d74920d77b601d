"""Engines that other tools made: each form of input and outputs is read, and no reading saves a broken one."""

import json
import os
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import nvidia
import pytest
import toys
from click.testing import CliRunner
from toys import Toy

from edgewright.cli import command
from edgewright.runtime import Detections, InputError, engines
from edgewright.runtime.engines import cuda, plan
from edgewright.runtime.inference.rows import as_detections
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.external.engines import open_engine
from edgewright.verify.external.matching import Probe, Trial
from edgewright.verify.external.ports import ExternalEngine, Port
from edgewright.verify.external.verdict import _engine_spec

onnx = pytest.importorskip("onnx")
export = pytest.importorskip("edgewright.export")

SPEC = {"color": "rgb", "mean": [10], "std": [0.5], "fit": "letterbox", "iou": 0.2, "names": ["a", "b", "c"]}
OPTIONS = ["--color", "rgb", "--mean", "10", "--std", "0.5", "--fit", "letterbox", "--iou", "0.2", "--names", "a,b,c"]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for index in range(12):
        frame = cv2.resize(random.integers(256, size=(6, 9, 3), dtype=np.uint8), [(96, 48), (60, 40)][index % 2])
        cv2.imwrite(str(folder / f"{index}.png"), frame)
    return folder


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    # Random weights find nothing that a mirror confirms.
    monkeypatch.setattr("edgewright.export.importers.preprocessing.search.guess_spec", lambda graph, spec, *_: spec)
    monkeypatch.setattr(
        "edgewright.verify.benchmark.timing.time_in_turns", lambda rivals, *_: dict.fromkeys(rivals, 0.01)
    )


@pytest.fixture
def judged(pictures, tmp_path):
    def judge(build, change=lambda toy, *outputs: outputs, **options):
        """The verdict on a toy whose outputs `change` has made over, against the toy itself."""
        toy = Toy(32, 64)
        source = toys.save(build(toy, 3), tmp_path / "source.onnx")
        engine = toys.save(toy.done(*change(toy, *toy.graph.outputs)), tmp_path / "engine.onnx")
        report = export.verify_engine(engine, source, pictures, overrides=export.Overrides(**SPEC), **options)
        return report.targets[0], " ".join(report.notes)

    return judge


def assert_exact(result):
    assert (result.verdict, result.reasons, result.pictures) == ("pass", [], 12) and result.disagreement < 0.5


def parts(toy, table):
    """Corners and class scores of a YOLOv5's table."""
    centre, size, objectness, classes = toy.split(table, [2, 2, 1, 3], 2)
    half = toy.op("Mul", size, 0.5)
    corners = toy.op("Concat", toy.op("Sub", centre, half), toy.op("Add", centre, half), axis=2)
    return corners, toy.op("Mul", objectness, classes)


def selected(toy, table, floor=0.001, overlap=0.2):
    """Corners, scores and labels, [n, ...], after NMS inside."""
    corners, scores = parts(toy, table)
    best = toy.graph.reduce("ReduceMax", scores, [2])
    labels = toy.op("Cast", toy.op("ArgMax", scores, axis=2), to=1)
    apart = toy.op("Add", corners, toy.op("Mul", labels, 1000.0))
    chosen = toy.op("NonMaxSuppression", apart, toy.op("Transpose", best, perm=[0, 2, 1]), [999], [overlap], [floor])
    rows = toy.op("Gather", chosen, 2, axis=1)
    return [toy.op("Gather", toy.op("Squeeze", x, [0]), rows) for x in (corners, best, labels)]


def joined(order, **nms):
    def change(toy, table):
        box, score, label = selected(toy, table, **nms)
        columns = {"b": box, "s": score, "l": label, "i": toy.op("Mul", score, 0.0)}
        columns["L"] = toy.op("Add", label, 1.0)
        columns["f"] = toy.op("Div", box, [64.0, 32.0] * 2)
        return [toy.op("Concat", *map(columns.get, order), axis=1)]

    return change


def separate(toy, table):
    """As EfficientNMS: a count, and rows past it that are to be ignored."""
    box, score, label = selected(toy, table)
    count = toy.op("Shape", score, end=1)
    box, score, label = (toy.op("Concat", x, x, axis=0) for x in (box, score, label))
    return count, toy.op("Cast", toy.op("Squeeze", label, [1]), to=6), toy.op("Squeeze", score, [1]), box


def convolutions(toy, *_):
    from edgewright.export.importers.heads.layout import last_convolutions

    return [node.output for node in last_convolutions(toy.graph)]


FORMS = {
    "yolox": (toys.yolox, lambda toy, x: [x]),
    "nanodet": (toys.gfl, lambda toy, *outputs: outputs[::-1]),
    "nanodet-plus": (lambda toy, classes: toys.gfl(toy, classes, joined=True), lambda toy, x: [x]),
    "fastestdet": (toys.fastestdet, lambda toy, x: [x]),
    "ultralytics": (toys.ultralytics, lambda toy, x: [x]),
    "transposed": (toys.ultralytics, lambda toy, x: [toy.op("Transpose", x, perm=[0, 2, 1])]),
    "raw yolov5": (toys.yolov5, convolutions),
    "raw yolox": (toys.yolox, convolutions),
    "raw ultralytics": (toys.ultralytics, convolutions),
    "sigmoids": (toys.yolov5, lambda toy, x: [toy.op("Sigmoid", x) for x in convolutions(toy)]),
    "five axes": (toys.yolov5, lambda toy, x: [n.output for n in toy.graph.nodes if len(n.attrs.get("perm", ())) == 5]),
    "boxes and scores": (toys.yolov5, parts),
    "ultralytics nms": (toys.yolov5, joined("bsl")),
    "paddle nms": (toys.yolov5, joined("lsb")),
    "yolov7 nms": (toys.yolov5, joined("ibls")),
    "detection output": (toys.yolov5, joined("ilsf")),
    "detection output with a background": (toys.yolov5, joined("iLsf")),
    "efficient nms": (toys.yolov5, separate),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_outputs_is_read(judged, form):
    assert_exact(judged(*FORMS[form])[0])


def test_outputs_as_detrs(pictures, tmp_path):
    toy = Toy(32, 64)
    x = toy.features()[0]
    logits, boxes = toy.rows(toy.conv(x, 4, gain=3)), toy.op("Sigmoid", toy.rows(toy.conv(x, 4, gain=0.3)))
    engine = toys.save(toy.done(logits, boxes), tmp_path / "engine.onnx")
    swapped = toys.save(toy.done(*toy.graph.outputs[::-1]), tmp_path / "swapped.onnx")
    spec = Spec(Input(64, 32, fit="stretch"), export.DECODED, SPEC["names"], 1.0)
    options = {"boxes": "cxcywh", "fractions": True, "logits": True, "background": "last"}
    reference = export.describe(swapped, spec, tmp_path / "reference.onnx", **options)
    assert_exact(export.verify_engine(engine, reference, pictures).targets[0])


def test_a_real_ssd(shared):
    model = shared / "models/ultraface_rfb_320.onnx"
    report = export.verify_engine(model, model, shared / "data/faces", runtime="openvino")
    (result,) = report.targets
    # Where the CPU has bfloat16, OpenVINO computes in it, and one face of these few is worth a point.
    limit = {"f32": 0.5, "bf16": 2}[result.facts["float layers are computed in"]]
    assert result.reference_map > 30 and abs(result.drop) < limit
    assert "source's own: 4,420 predictions with class scores; boxes as corners in fractions" in report.notes[1]


def test_a_few_classes(judged):
    assert_exact(judged(toys.yolov5, classes=["c", "a"])[0])


def scaled(*factors):
    return lambda toy, table: [toy.op("Mul", table, list(map(float, factors)))]


def as_corners(toy, table):
    return [toy.op("Concat", parts(toy, table)[0], toy.split(table, [4, 4], 2)[1], axis=2)]


BROKEN = {
    "nothing": (scaled(0), "no reading of its outputs resembles"),
    "not a number": (scaled(np.nan), "NaN"),
    "halved scores": (scaled(1, 1, 1, 1, 0.5, 1, 1, 1), "fewer objects"),
    "shifted boxes": (scaled(1.1, 1, 1, 1, 1, 1, 1, 1), "disagree"),
    "swapped classes": (lambda toy, x: [toy.op("Gather", x, [0, 1, 2, 3, 4, 7, 5, 6], axis=2)], "classes are lost"),
    # Each of these two is a form that would be read well, if the source did not show what the shape means.
    "corners for centres": (as_corners, "disagree"),
    "fractions for pixels": (scaled(*[1 / 64, 1 / 32] * 2, 1, 1, 1, 1), "disagree"),
    "classes from 1": (joined("bsL"), "its classes are numbered from 1"),
    "no suppression": (joined("bsl", floor=0.1, overlap=1.0), "more boxes"),
    "a high floor": (joined("bsl", floor=0.55), "fewer objects"),
    "an empty list": (joined("bsl", floor=1.0), "fewer objects"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_engine_fails(judged, fault):
    change, reason = BROKEN[fault]
    result, _ = judged(toys.yolov5, change)
    assert result.verdict == "fail" and reason in " ".join(result.reasons)


def test_a_bundles_own_graph_gets_our_nms(judged):
    def change(toy, table):
        corners, scores = parts(toy, table)
        columns = toy.graph.reduce("ReduceMax", scores, [2]), toy.op("Cast", toy.op("ArgMax", scores, axis=2), to=1)
        rows = toy.graph.add("Concat", [corners, *columns], "rows", axis=2)
        return toy.graph.add("Gather", [rows, toy.graph.constant(range(79), np.int64)], "top", axis=1), rows

    assert_exact(judged(toys.yolov5, change)[0])


def test_the_reference_stops_at_the_engines_own_floor(judged):
    result, notes = judged(toys.yolov5, joined("bsl", floor=0.25))
    assert_exact(result)
    assert "no box under score 0.25" in notes


def test_another_models_engine_is_refused(judged):
    with pytest.raises(InputError, match=r"engine\.onnx: its outputs, \[1, 80, 11\], are no form"):
        judged(toys.yolov5, lambda toy, x: [toy.op("Concat", x, toy.split(x, [5, 3], 2)[1], axis=2)])


def taking(dtype, shape, order):
    def change(toy, table):
        x = toy.op("Cast", "pixels", to=1)
        x = toy.op("Transpose", x, perm=[0, 3, 1, 2]) if shape[3] == 3 else x
        x = toy.op("Gather", x, [0], axis=0)
        x = x if order is None else toy.op("Mul", toy.op("Sub", toy.op("Gather", x, order, axis=1), 10.0), 2.0)
        toy.graph.add("Identity", [x], "input")
        toy.graph.inputs = {"pixels": (shape, np.dtype(dtype))}
        return [table]

    return change


@pytest.mark.parametrize(
    ("dtype", "shape", "order"),
    [("float16", (1, 3, 32, 64), None), ("float32", (None, 3, None, None), None), ("uint8", (2, 32, 64, 3), [0, 1, 2])],
)
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_each_form_of_input_is_fed(judged, monkeypatch, dtype, shape, order, runtime):
    # This holds OpenVINO to FP32. Where it chooses bfloat16, random weights lose too much for so few pictures to pass.
    monkeypatch.setattr("edgewright.verify.external.engines.this_device", lambda: SimpleNamespace(limited=True))
    result, _ = judged(toys.yolov5, taking(dtype, shape, order), runtime=runtime)
    assert result.engine == runtime
    assert_exact(result)


@pytest.mark.parametrize(("second", "verdict"), [(1.0, "pass"), (0.0, "fail")])
def test_each_place_of_a_batch_is_judged(judged, second, verdict):
    def change(toy, table):
        taking("float32", (2, 3, 32, 64), None)(toy, table)
        return [toy.op("Concat", table, toy.op("Mul", table, second), axis=0)]

    assert judged(toys.yolov5, change)[0].verdict == verdict


class Fixed(ExternalEngine):
    """Gives the same outputs for any picture."""

    def __init__(self, output, shape=(1, 3, 32, 64)):
        self.inputs, self._output = [Port("pixels", shape, np.dtype("f"))], np.array(output, "f")

    def start(self, feeds):
        return lambda: {"out": self._output}


def read(engine, head, names, rows):
    """The best reading, where the reference finds these rows of corners, score and label in a 64x32 picture."""
    spec = _engine_spec(engine, Spec(Input(64, 32, fit="stretch"), head, names, 0.5), None)
    trial = Trial(engine, spec, [Probe(np.zeros((32, 64, 3), np.uint8), as_detections(np.array(rows, "f"), 0))])
    return trial.best(trial.readings(names))


def test_faint_boxes_do_not_count_against_a_reading():
    rows = [[0, 0, 9, 9, 0.5, 0], *([x, 20, x + 5, 30, 0.1, 0] for x in range(0, 54, 6))]
    assert read(Fixed(rows), Head("yolox", (8,)), ("a",), rows).agreement > 0.99


def test_classes_of_one_name_stay_apart():
    rows = [[0, 0, 9, 9, 0.9, 2]]
    assert read(Fixed(rows), Head("yolox", (8,)), ("crane", "cat", "crane"), rows).agreement > 0.99


def test_another_numbering_is_told():
    match = read(Fixed([[0, 0, 9, 9, 0.9, 2]]), export.DECODED, ("a", "b"), [[0, 0, 9, 9, 0.9, 1]])
    assert match.agreement > 0.99 and str(match.reading).endswith("classes numbered from 1")


def test_a_real_detection_output_against_a_family_with_no_background(shared):
    picture = next(iter(open_dataset(shared / "data/faces/testing.xml")))
    faces = Detections(picture.truth.xyxy, np.ones(len(picture.truth.labels)), picture.truth.labels)
    engine = open_engine(shared / "models/wild/omz/face-detection-retail-0004.xml")
    spec = _engine_spec(engine, Spec(Input(300, 300, fit="stretch"), Head("yolox", (8,)), ("face",), 0.5), "bgr")
    trial = Trial(engine, spec, [Probe(picture.frame, faces)])
    match = trial.best(trial.readings(["face"]))
    assert match.agreement > 0.2 and str(match.reading).endswith("classes numbered from 1")


def test_raw_sizes_are_shares_of_the_engines_own_input():
    maps = np.zeros((1, 6, 1, 2))
    maps[0, [0, 5], 0, 1] = 0.9, 1
    engine, head = Fixed(maps, (1, 3, 16, 32)), Head("fastestdet", (16,), ((64, 32),))
    assert read(engine, head, ("a",), [[16, 0, 48, 8, 0.9**0.6, 0]]).agreement > 0.99


def test_other_pixels_explain_a_fail_and_never_undo_it(judged):
    change = taking("float32", (1, 3, 32, 64), [2, 1, 0])
    result, _ = judged(toys.yolov5, change)
    assert result.verdict == "fail" and "give --pixels bgr" in result.reasons[-1]
    assert_exact(judged(toys.yolov5, change, pixels="bgr")[0])


@pytest.fixture
def source(tmp_path):
    return toys.save(toys.ultralytics(Toy(32, 64), 3), tmp_path / "source.onnx")


def run(*arguments):
    return CliRunner().invoke(command, ["verify", *map(str, arguments)])


def test_a_folder_from_the_command_line(source, pictures, tmp_path):
    ov = pytest.importorskip("openvino")
    folder = tmp_path / "best_openvino_model"
    ov.save_model(ov.convert_model(source), folder / "best.xml")
    before = set(tmp_path.rglob("*"))
    arguments = folder, "--reference", source, "--data", pictures, *OPTIONS
    done = run(*arguments, "--json")
    (result,) = json.loads(done.stdout)["targets"]
    assert (done.exit_code, result["precision"], result["graphs"]) == (0, "fp16", ["best.xml", "best.bin"])
    assert set(tmp_path.rglob("*")) == before
    files = {option: tmp_path / option.strip("-") for option in ("-o", "--junit", "--markdown")}
    assert run(*arguments, "--pixels", "bgr", *(x for pair in files.items() for x in pair)).exit_code == 1
    assert "Where they disagree most" in files["-o"].read_text() and "Do not ship" in files["--markdown"].read_text()
    assert 'failures="1"' in files["--junit"].read_text()
    assert "give --reference" in run(folder, "--data", pictures).output
    assert "--baseline applies to a bundle" in run(*arguments, "--baseline", folder).output
    os.truncate(folder / "best.bin", 100)
    done = run(*arguments)
    assert done.exit_code == 2 and "best.xml: openvino cannot load it" in done.output


@pytest.fixture
def on_a_device(source, pictures, tmp_path):
    """What a device is given: a bundle as the reference."""
    export.convert(source, tmp_path / "reference", overrides=export.Overrides(**SPEC))
    return lambda engine: run(engine, "--reference", tmp_path / "reference", "--data", pictures, "--json")


@pytest.mark.parametrize("header", [b"", b'{"batch": 1, "names": {"0": "a"}}'])
def test_a_plan_against_stand_ins(source, on_a_device, tmp_path, monkeypatch, request, header):
    request.addfinalizer(nvidia.forget)
    faults = []
    trt, driver = nvidia.install(monkeypatch, spoil=lambda outputs, _: [x.fill(0) for x in outputs.values() if faults])
    graph = replace(toys.ultralytics(Toy(32, 64), 3), inputs={"input": ((None, 3, 32, 64), np.dtype("f"))})
    engine = tmp_path / "best.engine"
    engine.write_bytes(len(header).to_bytes(4, "little")[: 4 * bool(header)] + header + trt.stamp + graph.to_bytes())
    done = on_a_device(engine)
    (result,) = json.loads(done.stdout)["targets"]
    assert (done.exit_code, result["engine"], result["facts"]["gpu"], driver.depth) == (0, "tensorrt", "Orin", 0)
    faults.append("nothing comes out")
    assert on_a_device(engine).exit_code == 1
    monkeypatch.setattr(trt.Runtime, "deserialize_cuda_engine", lambda *_: None)
    assert "only in the TensorRT version" in on_a_device(engine).output


@pytest.mark.gpu
def test_a_plan_on_a_real_gpu(source, on_a_device, tmp_path):
    if reason := engines.missing("tensorrt"):
        pytest.skip(reason)
    with cuda.gpu().current():
        (tmp_path / "model.plan").write_bytes(plan.library().build(source.read_bytes(), engines.Settings()))
    assert on_a_device(tmp_path / "model.plan").exit_code == 0
