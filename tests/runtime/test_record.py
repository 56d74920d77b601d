"""A fail stands until stronger evidence overturns it, and a pass covers only what it was given for."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import nvidia
import pytest
from click.testing import CliRunner

from edgewright.cli import command
from edgewright.runtime import BundleError, Detector, engines
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.verify import verdicts, verify

TOY = Path(__file__).with_name("format2")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """INT8, FP16 and FP32 for a stand-in GPU, where they are always tried in that order."""
    monkeypatch.setattr(engines, "installed", lambda name: name in ("tensorrt", "onnxruntime"))
    monkeypatch.setattr("edgewright.verify.benchmark.engines.Benchmark.ranked", lambda _, choices: choices)
    monkeypatch.setattr("edgewright.verify.benchmark.engines.Benchmark.fps", lambda *_: 100.0)
    nvidia.install(monkeypatch)
    yield Path(shutil.copytree(TOY, tmp_path / "toy"))
    nvidia.forget()


def break_int8(monkeypatch):
    def spoil(outputs, graph):
        for rows in outputs.values():
            rows[..., 4] *= 0.5 if b"QuantizeLinear" in graph else 1

    nvidia.install(monkeypatch, spoil=spoil)


def add(folder, verdict, scenes=100, labelled=True, **changes):
    """Record a verdict on INT8, and return the one that then stands."""
    record = Record(Bundle(folder))
    blank = replace(record.result(record.runnable(None)[0]), reasons=[], max_drop=record.bundle.manifest.max_drop)
    facts = {"pictures": scenes, "scenes": scenes, "drop": 1.0 if labelled else None, **changes}
    stands = record.add(replace(blank, verdict=verdict, **facts))
    record.save()
    return stands.verdict


@pytest.mark.parametrize(
    ("later", "stands"),
    [
        ({"verdict": "pass", "scenes": 101}, "pass"),
        ({"verdict": "pass", "engine_version": "newer"}, "pass"),
        ({"verdict": "pass"}, "fail"),
        ({"verdict": "pass", "scenes": 99, "engine_version": "newer"}, "fail"),
        ({"verdict": "pass", "scenes": 5000, "labelled": False}, "fail"),
        ({"verdict": "pass", "scenes": 5000, "labels_fit": False}, "fail"),
        ({"verdict": "pass", "scenes": 12, "pictures": 5000}, "fail"),
        ({"verdict": "pass", "scenes": 5000, "max_drop": 99.0}, "fail"),
        ({"verdict": "inconclusive", "scenes": 5000}, "fail"),
        ({"verdict": "unverified", "scenes": 0}, "fail"),
    ],
)
def test_only_stronger_evidence_overturns_a_fail(toy, later, stands):
    add(toy, "fail")
    assert add(toy, **later) == stands
    assert (Record(Bundle(toy)).allowed(None)[0].variant.precision == "int8") == (stands == "pass")


def test_a_weak_fail_does_not_make_a_strong_one_easier_to_overturn(toy):
    assert [add(toy, "fail"), add(toy, "fail", 12), add(toy, "pass", 50)] == ["fail"] * 3


def test_the_output_says_whether_a_fail_stands_or_is_overturned(toy):
    add(toy, "fail", 500)
    report = verify(toy)
    assert (report.rejected[0].verdict, report.targets[0].precision) == ("fail", "fp16")
    assert "fail stands (500 pictures with labels" in report.rejected[0].reasons[-1]
    other = shutil.copytree(TOY, toy.with_name("other"))
    assert Detector(other).result.precision == "fp16"


def test_a_pass_on_more_pictures_says_that_it_overturns(toy):
    add(toy, "fail", 3, labelled=False)
    (result,) = verify(toy).targets
    assert (result.precision, result.verdict) == ("int8", "pass") and "overturns" in result.reasons[-1]
    assert Detector(toy, verified=True).result.precision == "int8" and not list(toy.glob("verdicts/failed/*"))


@pytest.mark.parametrize("how", ["over it", "in its place", "as another user"])
def test_a_fail_survives_a_fresh_copy_of_the_bundle(toy, tmp_path, monkeypatch, how):
    assert verify(toy).targets[0].precision == "int8"
    original = shutil.copytree(toy, tmp_path / "original")
    add(toy, "fail", max_drop=0.1)
    if how == "in its place":
        shutil.rmtree(toy)
    if how == "as another user":
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    shutil.copytree(original, toy, dirs_exist_ok=True)
    assert Detector(toy).result.precision == "fp16"
    # That limit was asked of one folder only.
    assert Detector(original).result.precision == "int8"


def test_a_fail_is_known_though_the_bundle_cannot_be_written(toy, tmp_path, monkeypatch):
    (toy / "verdicts").write_text("in the way, even of root")
    break_int8(monkeypatch)
    assert any("cannot be written" in note for note in verify(toy).notes)
    assert Detector(toy).result.precision == "fp16"
    monkeypatch.setenv("XDG_STATE_HOME", str(toy / "verdicts"))
    done = CliRunner().invoke(command, ["verify", str(toy)])
    assert done.exit_code == 2 and "failed here, and that cannot be recorded" in done.output


def test_a_looser_limit_changes_nothing_for_applications(toy, tmp_path, monkeypatch):
    def losing_five_points(judge, result, max_drop):
        passed = result.precision != "int8" or max_drop > 5
        return replace(result, verdict="pass" if passed else "fail", pictures=16, scenes=16, max_drop=max_drop)

    monkeypatch.setattr("edgewright.verify.verdict.judging.Judge.at_limit", losing_five_points)
    pictures = shutil.copytree(toy / "reference/pictures", tmp_path / "pictures")
    assert verify(toy, pictures).rejected[0].verdict == "fail"
    (loose,) = verify(toy, pictures, max_drop=100).targets
    assert (loose.precision, loose.verdict) == ("int8", "pass") and "the verdict is fail" in loose.reasons[-1]
    assert verify(toy).targets[0].precision == Detector(toy, verified=True).result.precision == "fp16"


def test_a_pass_at_a_looser_limit_on_record_is_no_pass(toy):
    add(toy, "pass", max_drop=99.0)
    with pytest.raises(BundleError, match="passed at a limit of 99"):
        Detector(toy, verified=True)


@pytest.mark.parametrize("key", ["names", "model_names", "frame"])
def test_a_pass_covers_the_names_and_a_fail_outlives_them(toy, key):
    assert (add(toy, "fail", 500), verify(toy).targets[0].verdict) == ("fail", "pass")
    data = json.loads((toy / "bundle.json").read_text())
    part = data["spec"] if key == "names" else data
    part[key] = [64, 48] if key == "frame" else part[key][::-1]
    (toy / "bundle.json").write_text(json.dumps(data))
    detector = Detector(toy)
    assert (detector.result.precision, detector.verdict) == ("fp16", "unverified")
    assert [result.verdict for result in verdicts(toy)] == ["unverified"]


@pytest.mark.parametrize(("target", "machine"), [("tensorrt", "riscv64"), ("jetson-xavier", None)])
def test_another_kind_of_device_gives_no_verdict(toy, target, machine):
    data = json.loads((toy / "bundle.json").read_text())
    data["variants"] = [{**v, "target": target, "machine": machine} for v in data["variants"][:3]]
    (toy / "bundle.json").write_text(json.dumps(data))
    done = CliRunner().invoke(command, ["verify", str(toy), "--target", target])
    assert done.exit_code == 3 and "simulated here: pass" in done.output and "on that device" in done.output
    assert "Ready to ship" not in (toy / "report.html").read_text() and Detector(toy).verdict == "unverified"
