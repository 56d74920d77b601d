"""Bundles that release 0.4.0 wrote, one for each kind of program, with the boxes and verdicts that it gave.

Their networks learnt the rendered hands of `gestures`, with most weights held at zero so that the archives are small.
The cascade was written by hand. Never write these files again: they stand for the bundles that users have.
"""

import json
import shutil
from pathlib import Path

import cv2
import gestures
import numpy as np
import pytest

from edgewright.runtime import Detector
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record, all_results
from edgewright.runtime.device import this_device

RELEASED = Path(__file__).with_name("format4")
BOXES = json.loads((RELEASED / "boxes.json").read_text())
"""For the pictures of seeds 100 to 102: left, top, right, bottom and score."""

pytestmark = pytest.mark.filterwarnings("ignore:Python 3.14 will")


@pytest.fixture(params=BOXES)
def released(request, tmp_path):
    if request.param == "viola_jones" and not hasattr(cv2, "CascadeClassifier"):
        pytest.skip("this OpenCV has no cascades")
    shutil.unpack_archive(RELEASED / f"{request.param}.tar.xz", tmp_path)
    return tmp_path / request.param


def test_it_gives_the_same_boxes(released):
    if released.name == "rcnn" and not hasattr(cv2, "ximgproc"):
        pytest.skip("this OpenCV has no selective search")
    detector = Detector(released, score=0.2)
    # INT8 kernels round differently from one CPU to another.
    pixels, score = (2, 0.05) if detector.result.precision == "int8" else (0.05, 0.002)
    for seed, expected in enumerate(BOXES[released.name], 100):
        found = detector(gestures.render(seed, odd=False)[0])
        rows = np.column_stack((found.xyxy, found.scores))
        for box in expected[:1] if detector.result.precision == "int8" else expected:
            assert (np.abs(rows - box) <= [pixels] * 4 + [score]).all(1).any(), box
        assert detector.result.precision == "int8" or (found.scores >= 0.25).sum() == len(expected)


def test_its_verdict_is_still_that_of_its_graph(released):
    bundle = Bundle(released)
    (result,) = all_results(bundle)
    assert (result.verdict, result.identity) == ("pass", bundle.identity(bundle.manifest.variants[0]))


def test_a_detector_on_the_device_that_judged_it_reports_the_pass(released):
    record = Record(Bundle(released))
    here = record.result(record.allowed(None)[0])
    (path,) = (released / "verdicts").iterdir()
    stored = json.loads(path.read_text())
    stored["results"][0].update(engine=here.engine, engine_version=here.engine_version)
    path.unlink()
    path.with_name(f"{this_device().key}.json").write_text(json.dumps(stored))
    assert Detector(released, verified=True).verdict == "pass"
