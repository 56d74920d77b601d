import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgewright import calib_data
from edgewright.calib_data import conveyor
from edgewright.cli import command
from edgewright.export import compare, convert
from edgewright.export.comparing import making
from edgewright.runtime import InputError
from edgewright.verify import evaluate
from edgewright.verify.benchmark import timing
from edgewright.verify.comparing import Entry, Standings, compare_bundles

QUICK = {"precision": "fp32", "target": "onnxruntime"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts") / "val"
    conveyor.write(folder, range(1000, 1003))
    return folder


@pytest.fixture(scope="module")
def one_class(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles") / "<b>one"
    convert(calib_data.MODEL, folder, targets=["onnxruntime"], classes=conveyor.NAMES[:1])
    return folder


@pytest.fixture(autouse=True)
def races(monkeypatch):
    """Who took turns in each race. The first rival is the fastest."""
    seen = []

    def race(rivals, frames, rounds=5):
        seen.append(len(rivals))
        return {key: place / 100 for place, key in enumerate(rivals, 1)}

    monkeypatch.setattr(timing, "time_in_turns", race)
    return seen


def test_only_entries_that_no_other_beats_on_both_are_marked():
    points = {
        "slow": (40, 10),
        "beaten": (30, 20),
        "middle": (35, 50),
        "twin": (35, 50),
        "tied": (35, 49),
        "fast": (0, 99),
    }
    entries = [Entry(name, map=accuracy, fps=fps) for name, (accuracy, fps) in points.items()]
    entries += [Entry("easy", map=99, fps=999, comparable=False), Entry("broken", error="no", map=99, fps=999)]
    ranked = Standings(entries, 1, None).entries
    assert [entry.name for entry in ranked if entry.unbeaten] == ["slow", "middle", "twin", "fast"]
    assert ranked[-1].name == "broken"


def test_it_ranks_what_works_reports_what_does_not_and_resumes(data, one_class, tmp_path, monkeypatch, races):
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    entries, calls = [calib_data.MODEL, tmp_path / "broken.onnx", one_class, "edge", "egde"], []

    def interrupted(model, *arguments, **options):
        calls.append(Path(model).name)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return convert(model, *arguments, **options)

    monkeypatch.setattr(making, "convert", interrupted)
    with pytest.raises(KeyboardInterrupt):
        compare(entries, data, tmp_path / "out", **QUICK)
    standings = compare(entries, data, tmp_path / "out", **QUICK)
    assert calls == ["parts.onnx", "broken.onnx", "broken.onnx"] and races[-1] == 2
    model, broken, partial, arch, typo = (next(e for e in standings.entries if e.name == str(n)) for n in entries)
    assert model.map == pytest.approx(evaluate(model.bundle, data).map) and model.map > 50
    assert (model.fps, model.unbeaten, partial.unbeaten, partial.comparable) == (100, True, False, False)
    assert "broken.onnx" in broken.error and "needs a train split" in arch.error and "no detector" in typo.error
    page = Path(standings.page).read_text()
    assert page.count("<circle") == 2 and "&lt;b&gt;one" in page and str(tmp_path) not in page


def test_another_devices_entries_are_simulated_and_not_ranked(data, tmp_path):
    standings = compare([calib_data.MODEL], data, tmp_path, target="jetson-orin", precision="fp32")
    (entry,) = standings.entries
    assert (entry.error, entry.verdict, entry.fps, entry.unbeaten) == (None, "unverified", None, False)
    assert entry.map > 50 and entry.bundle in standings.notes[-1]


def test_other_labels_are_scored_anew(data, one_class, tmp_path):
    copy, logged = Path(shutil.copytree(data, tmp_path / "copy")), []
    compare_bundles([one_class], data, tmp_path / "out")
    before = compare_bundles([one_class], copy, tmp_path / "out", log=logged.append)
    assert not any("scoring" in line for line in logged)
    path = next(copy.glob("*.json"))
    labels = json.loads(path.read_text())
    for box in labels["annotations"]:
        box["bbox"][0] += box["bbox"][2] / 4
    path.write_text(json.dumps(labels))
    assert compare_bundles([one_class], copy, tmp_path / "out").entries[0].map < before.entries[0].map - 10


@pytest.mark.parametrize("name", ["notes.txt", "compare.json", "report.html"])
def test_someone_elses_folder_is_left_alone(data, one_class, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="left alone"):
        compare_bundles([one_class], data, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_the_command_gives_a_table_or_json_and_fails_with_an_entry(data, one_class, tmp_path):
    arguments = ["compare", str(one_class), "--data", str(data), "-o", str(tmp_path)]
    done = CliRunner().invoke(command, arguments)
    assert done.exit_code == 0 and "INT8 drop" in done.stdout and "<b>one" in done.stdout
    failed = CliRunner().invoke(command, [*arguments, "gone.onnx", "--json"])
    assert failed.exit_code == 1 and [bool(e["error"]) for e in json.loads(failed.stdout)["entries"]] == [False, True]
