import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from toys import random_boxes

from edgewright.cli import command
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.regression import same_model, speed_check
from edgewright.verify.verdict.checks import accuracy_check

NAMES = [f"c{index}" for index in range(40)]


@pytest.fixture(scope="module")
def sides():
    random = np.random.default_rng(0)
    good = [random_boxes(random, 8, len(NAMES)) for _ in range(200)]
    truths = [Truth(f.xyxy[:6] + random.normal(0, 1, (6, 4)), f.labels[:6], np.zeros(6, bool)) for f in good]
    return good, [replace(f, xyxy=f.xyxy + 3) for f in good], truths


@pytest.mark.parametrize("labelled", [True, False])
def test_only_a_change_for_the_worse_fails(sides, labelled):
    good, bad, truths = sides

    def verdict(old, new, count=None):
        labels = truths[:count] if labelled else None
        return accuracy_check(old[:count], new[:count], good[:count], labels, range(200)[:count], NAMES, 1.0).verdict

    assert [verdict(good, bad), verdict(bad, good), verdict(bad, bad)] == ["fail", "pass", "pass"]
    assert verdict(good, good, 5) == "inconclusive"


def test_labels_that_fit_poorly_excuse_no_loss(sides):
    good, bad, truths = sides
    poor = [truth._replace(labels=np.where(truth.labels < 2, truth.labels, 41 - truth.labels)) for truth in truths]
    checks = [accuracy_check(good, bad, good, poor, range(200), NAMES, 2.5, same) for same in (True, False)]
    assert checks[0].loss_interval[1] < 2.5 and [check.verdict for check in checks] == ["fail", "inconclusive"]


def test_what_map_hides_fails_too(sides):
    good, _, truths = sides
    for new, reason in (
        ([f[f.labels != 7] for f in good], "classes are lost: c7"),
        ([replace(f, scores=f.scores / 2) for f in good], "fewer objects are found"),
    ):
        check = accuracy_check(good, new, good, truths, range(200), NAMES, 10.0)
        assert (check.verdict, check.loss < 10) == ("fail", True)
        assert reason in check.reason


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ([0.5] * 7, "pass"),
        ([1.05] * 5 + [9, 9], "pass"),
        ([1.25] * 6 + [0.5], "fail"),
        ([1.25] * 4 + [1] * 3, "inconclusive"),
    ],
)
def test_a_noisy_race_does_not_decide(new, verdict):
    assert speed_check([1] * 7, new, 10).verdict == verdict


def test_a_bundle_with_the_wrong_spec_is_caught_only_by_its_baseline(shared, coco_part, tmp_path):
    pytest.importorskip("onnx")
    from edgewright.export import Overrides, convert

    model, old, new = shared / "models/fastestdet.onnx", tmp_path / "old", tmp_path / "new"
    val = coco_part("val", 16)
    # Other classes, in another order: they must be matched by name.
    convert(model, old, targets=["openvino"], classes=["dog", "chair", "cat", "person"])
    convert(model, new, targets=["openvino"], classes=["person", "cat", "car"], overrides=Overrides(std=[25500.0]))
    before = sorted((path, path.stat().st_mtime_ns) for path in old.rglob("*"))
    arguments = ["verify", new, "--baseline", old, "--data", val, "--max-slowdown", 100, "--json"]
    run = CliRunner().invoke(command, [*map(str, arguments), "--junit", str(tmp_path / "out.xml")])
    report = json.loads(run.stdout)
    accuracy = report["baseline"]["accuracy"]
    assert run.exit_code == 1
    assert report["targets"][0]["verdict"] != "fail"
    assert accuracy["baseline"] > accuracy["value"] + 5
    assert "classes that both bundles have: 2" in accuracy["reason"]
    failed = ElementTree.parse(tmp_path / "out.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == ["accuracy against baseline"]
    assert "<h1>Do not ship: it is worse than its baseline" in (new / "report.html").read_text()
    assert sorted((path, path.stat().st_mtime_ns) for path in old.rglob("*")) == before


def test_weights_tell_models_apart_where_both_bundles_have_their_hash():
    old, new = {"model_sha256": "a"}, {"model_sha256": "a", "weights_sha256": "x"}
    assert same_model(old, new) and same_model(new, {**new, "model_sha256": "b"})
    assert not same_model(new, {**new, "weights_sha256": "y"}) and not same_model({"model_sha256": "b"}, new)
