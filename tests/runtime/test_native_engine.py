"""The compiled engine behind `Detector`, against the same program's boxes with NumPy and OpenCV around it."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgewright.runtime import BundleError, Detector, engines
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.engines import Settings
from edgewright.runtime.errors import EngineError
from edgewright.runtime.inference.filtering import BoxFilter, FilterOptions
from edgewright.runtime.inference.native import Native
from edgewright.runtime.inference.nms import nms
from edgewright.verify import bench
from edgewright.verify.metrics.coco import iou

pytestmark = pytest.mark.skipif(not engines.installed("native"), reason="needs llvmlite and AVX2")


@pytest.fixture(scope="module")
def frame(shared):
    """People in a street, at a size that has to be resized."""
    return cv2.imread(str(sorted((shared / "data/faces").rglob("*.jpg"))[0]))


def pipeline(converted, engine="native", **settings):
    bundle = Bundle(converted.bundle)
    return bundle.pipeline(bundle.manifest.variants[0], engine, Settings(**settings), cached=False)


def assert_alike(found, expected):
    """Two sound engines round differently, so only the surest boxes have to agree."""
    sure = expected[expected.scores > 0.45]
    assert len(sure)
    assert (iou(sure.xyxy, found.xyxy) * (sure.labels[:, None] == found.labels)).max(1).min() > 0.8


def test_it_finds_what_openvino_finds_in_the_same_graph(converted, frame):
    assert_alike(pipeline(converted)(frame, 0.25), pipeline(converted, "openvino")(frame, 0.25))


def test_its_nms_is_the_runtimes_and_threads_change_nothing(converted, frame):
    native, kept = pipeline(converted), []
    found = native(frame, 0.05, 0.5)
    selected = native(frame, 0.05, 0.5, lambda boxes, limit: kept.append(len(boxes)) or boxes[nms(boxes, limit)])
    assert kept[0] > len(found) > 3
    np.testing.assert_allclose(found.xyxy, selected.xyxy, atol=1e-3)
    for settings in ({"threads": 1}, {"streams": 2}):
        np.testing.assert_array_equal(pipeline(converted, **settings)(frame, 0.05, 0.5).scores, found.scores)


@pytest.mark.parametrize(
    "options",
    [
        FilterOptions(classes=("person",)),
        FilterOptions({"person": 0.4, "*": 0.1}),
        FilterOptions(agnostic=True),
        FilterOptions(soft=True),
    ],
)
def test_filter_options(converted, frame, options):
    native, other = pipeline(converted), pipeline(converted, "openvino")
    rules = BoxFilter(options, native.spec.names)
    assert_alike(*(one(frame, rules.floor, None, rules.select) for one in (native, other)))


def test_a_crop_and_a_resize_that_only_opencv_has(converted, frame):
    native, crop = pipeline(converted), frame[3:-5, 7:-2]
    expected = native(crop.copy(), 0.25)
    np.testing.assert_array_equal(native(crop, 0.25).xyxy, expected.xyxy)
    spec = replace(native.spec, input=replace(native.spec.input, interpolation="area"))
    assert_alike(Native(spec, native.input_shapes, native.engine)(crop, 0.25), expected)


def test_a_program_for_another_shape_is_refused(converted, frame):
    native = pipeline(converted)
    with pytest.raises(EngineError, match="another size"):
        Native(native.spec, native.input_shapes[-1:], native.engine)(frame, 0.25)


def test_a_device_without_the_compiler_still_runs_int8(bundle, frame, monkeypatch):
    expected = Detector(bundle)(frame)
    monkeypatch.setattr("edgewright.compiler.cpus.host", lambda: None)
    detector = Detector(bundle)
    assert (detector.result.engine, detector.result.precision) == ("openvino", "int8")
    assert_alike(detector(frame), expected)


def test_a_bundle_holds_no_machine_code_and_needs_its_programs(bundle):
    assert not list(bundle.glob("engines/native*"))
    manifest = json.loads((bundle / "bundle.json").read_text())
    manifest["variants"][0]["graphs"][0]["program"] = None
    (bundle / "bundle.json").write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match="lacks a program"):
        Detector(bundle)


def test_bench_shows_each_stage(bundle):
    for record in bundle.glob("verdicts/*.json"):
        record.unlink()
    timing = bench(bundle, seconds=0.05)
    assert timing.engine == "native" and len(timing.layers) > 50
    assert any(layer.share_of_peak for layer in timing.layers) and timing.layers[-1].share_of_peak is None
