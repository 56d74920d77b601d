import json
import os
import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from browser import browser, page  # noqa: F401
from click.testing import CliRunner
from markdown_it import MarkdownIt
from toys import random_boxes

from edgewright.cli import command
from edgewright.runtime import InputError
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.record import Record
from edgewright.runtime.bundle.result import Result
from edgewright.verify import Report
from edgewright.verify.datasets.dataset import Dataset, Item
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.outcome import Evidence
from edgewright.verify.report import evidence_sections, with_pages, write_junit, write_markdown
from edgewright.verify.report.charts import Axis
from edgewright.verify.verdict import parity

NAMES = (
    "<script>alert(1)</script>",
    "\"'><img src=x onerror=alert(2)>",
    "猫 &amp; <!--/evidence--> {{ 7*7 }}" + "w" * 90,
)
FILE = "<img src=x onerror=alert(3)>&é"
TEXT = "a | b <b>c</b> [d](e) **f** `g` @h \\"


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    """An engine that loses every sure box of picture 7, and nothing else."""
    folder, random = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    expected = [random_boxes(random, 8) for _ in range(60)]
    truths = [Truth(boxes.xyxy[:5], boxes.labels[:5], np.zeros(5, bool)) for boxes in expected]
    items = [Item(folder / f"{FILE}{index}.png", index, truth=truth) for index, truth in enumerate(truths)]
    for item in items:
        cv2.imencode(".png", np.full((300, 400, 3), (0, 4 * item.group, 200), np.uint8))[1].tofile(item.path)
    found = [boxes[7:] if index == 7 else boxes for index, boxes in enumerate(expected)]
    return Evidence(Dataset(folder, items, NAMES), expected, found, truths, list(range(60)))


@pytest.fixture
def toy(tmp_path):
    opened = Bundle(shutil.copytree(Path(__file__).parents[1] / "runtime/format1", tmp_path / FILE))
    opened.manifest = replace(opened.manifest, spec=replace(opened.manifest.spec, names=NAMES))
    return opened


def judged(evidence, **changes):
    outcome = asdict(parity.judge(*evidence[1:], NAMES, 5.0))
    facts = {"fps": 123.4, "device": "Board <i>1</i>", "pictures": 60, "max_drop": 5.0, "int8_share": 0.9}
    facts.update(stages_ms={"fit": 1.0, "engine": 6.0}, float_layers=[NAMES[1]], facts={"gpu": NAMES[0]})
    return Result("cpu", "int8", "openvino", "96x64", ["cpu/a.onnx"], "id", **{**outcome, **facts, **changes})


def write_report(bundle, report, evidence, pictures=True):
    """The fullest page that is written."""
    report = with_pages(bundle, report, evidence_sections(bundle, report, evidence, pictures), pictures)
    return Path(report.picture_page or bundle.folder / report.page)


def unverified():
    return Result("tensorrt", "fp16", "tensorrt", "96x64", ["tensorrt/a.onnx"], "other")


def visit(page, path, width, height):  # noqa: F811
    """Open a file offline, and check what must hold of every page."""
    requests = []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": height})
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    assert not page.problems
    assert page.locator("script, img, [onerror], [src]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    text = page.inner_text("body")
    assert not re.search(r"\b(None|nan|inf)\b", text)
    return text


@pytest.mark.parametrize("size", [(360, 740), (1280, 720)])
@pytest.mark.parametrize("labelled", [True, False])
def test_the_page_in_chromium(page, toy, evidence, size, labelled):  # noqa: F811
    evidence = evidence if labelled else evidence._replace(truths=None)
    result = judged(evidence)
    record = Record(toy, "another")
    record.add(replace(result, device=NAMES[1], identity=toy.identity(toy.manifest.variants[0])))
    record.save()
    report = Report(str(toy.folder), [result], [TEXT], [replace(result, verdict="fail", fps=200, reasons=[NAMES[0]])])
    text = visit(page, write_report(toy, report, {"id": evidence}), *size)
    for part in (*NAMES, f"{FILE}7.png", TEXT, "engine 6.00 ms"):
        assert part in text
    assert page.title() == f"{FILE}: Ready to ship"
    for selector, said in (("h1", "Ready to ship"), (".target h2", "Board <i>1</i>"), (".target .stats", "123")):
        box = page.locator(selector).bounding_box()
        assert said in page.inner_text(selector)
        assert box["y"] + box["height"] < size[1]
    assert page.locator("#devices tbody tr").count() == page.locator("#candidates .dot.fail").count() == 1
    assert ("Precision against recall" in text) == labelled
    # Only picture 7 differs, and both panes must really show it.
    assert page.locator(".gallery").first.locator("figure").count() == 1
    for pane in page.locator(".pair svg").all()[:2]:
        shot = cv2.imdecode(np.frombuffer(pane.screenshot(), np.uint8), cv2.IMREAD_COLOR)
        assert np.median(shot, (0, 1)) == pytest.approx((0, 28, 200), abs=4)


@pytest.mark.parametrize("size", [(360, 740), (1280, 720)])
def test_the_page_of_eval_in_chromium(page, evidence, tmp_path, size):  # noqa: F811
    def rows(boxes):
        return [
            {"image_id": image, "category_id": label, "bbox": [x, y, r - x, b - y], "score": 0.9 - 0.1 * row}
            for image, side in enumerate(boxes)
            for row, ((x, y, r, b), label) in enumerate(zip(side.xyxy.tolist(), side.labels.tolist()))
        ]

    labels, results = evidence.dataset.path / "labels.json", tmp_path / f"{FILE}.json"
    images = [{"id": item.group, "file_name": item.path.name} for item in evidence.dataset.items]
    categories = [{"id": index, "name": name} for index, name in enumerate(NAMES)]
    labels.write_text(json.dumps({"images": images, "categories": categories, "annotations": rows(evidence.truths)}))
    results.write_text(json.dumps(rows(evidence.found)))
    arguments = ["eval", str(results), "--data", str(labels), "--by-class", "-o", str(tmp_path)]
    assert CliRunner().invoke(command, arguments).exit_code == 0
    text = visit(page, tmp_path / "report.html", *size)
    assert all(name in text for name in NAMES)
    assert page.locator(".gallery figcaption").first.inner_text() == f"{FILE}7.png"
    scores = json.loads(CliRunner().invoke(command, [*arguments, "--json", "--no-report-pictures"]).stdout)
    assert f"mAP {scores['map']:.1f} on 60 pictures" in text
    assert "base64" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("verdicts", "answer"),
    [
        (["unverified"], "Not proven: it has not been judged"),
        (["inconclusive"], "Not proven: these pictures cannot decide"),
        (["fail", "unverified"], "Do not ship"),
        (["pass", "unverified"], "Ship only t0 (t1: unverified)"),
        (["pass", "pass"], "Ready to ship"),
    ],
)
def test_the_answer_for_several_targets_and_no_pictures(toy, verdicts, answer):
    targets = [replace(unverified(), name=f"t{index}", verdict=verdict) for index, verdict in enumerate(verdicts)]
    assert f"<h1>{answer}" in write_report(toy, Report("b", targets), {}).read_text()


@pytest.mark.parametrize("name", ["path", "link", "."])
def test_pictures_and_their_names_stay_out_of_the_bundle(toy, evidence, tmp_path, monkeypatch, name):
    (tmp_path / "link").symlink_to(toy.folder)
    monkeypatch.chdir(toy.folder)
    folder, toy.folder = toy.folder, {"path": toy.folder, "link": tmp_path / "link", ".": Path()}[name]
    report = Report("b", [judged(evidence)])
    report = with_pages(toy, report, evidence_sections(toy, report, {"id": evidence}))
    inside, beside = (folder / report.page).read_text(), Path(report.picture_page)
    assert "Score shift" in inside and "base64" not in inside and "7.png" not in inside
    assert beside.parent == tmp_path and "base64" in beside.read_text()
    assert with_pages(toy, report, {}, pictures=False).picture_page is None and "base64" not in beside.read_text()


def test_evidence_stays_until_the_same_device_brings_more(toy, evidence):
    def sections(result, given, **options):
        text = write_report(toy, Report("b", [result]), given, **options).read_text()
        return text.count("against the reference"), text.count("base64"), "Precision against recall" in text

    result, bare = judged(evidence), evidence._replace(truths=None)
    assert sections(result, {"id": evidence}) == (1, 1, True)
    assert sections(replace(result, fps=99.0), {}) == (1, 1, True)
    assert "99.0" in (toy.folder / "report.html").read_text()
    assert sections(replace(result, device="Board 2"), {"id": bare}) == (2, 2, True)
    assert sections(result, {"id": bare}) == (2, 2, False)
    assert sections(result, {"id": bare}, pictures=False) == (2, 0, False)
    toy.manifest.files["another"] = "graph"
    assert sections(result, {}) == (0, 0, False)


def test_a_run_without_pictures_recalls_rivals_and_names_targets_that_nobody_judged(toy, evidence):
    record, result = Record(toy), judged(evidence, verdict="pass")
    for rival in (replace(result, identity="bold", verdict="fail", reasons=["too bold"]), result):
        record.add(rival)
    record.save()
    variant = toy.manifest.variants[0]
    toy.manifest = replace(toy.manifest, variants=(variant, replace(variant, target="jetson-orin")))
    text = write_report(toy, Report("b", [result]), {}).read_text()
    assert "<li>too bold</li>" in text
    assert "also holds jetson-orin, which no device has judged" in text


def test_an_engine_that_finds_nothing_still_gets_a_report(toy, evidence):
    nothing = [boxes[:0] for boxes in evidence.found]
    for blind in (evidence._replace(found=nothing), evidence._replace(found=nothing, expected=nothing, truths=None)):
        text = write_report(toy, Report("b", [judged(blind)]), {"id": blind}).read_text()
        assert "Score shift" in text
        assert "Ready to ship" not in text


def test_no_folder_of_this_machine_is_told(toy, evidence):
    report = Report(
        str(toy.folder), [judged(evidence)], [f"{evidence.dataset.path}/my data/val.json: a/b, by /c/d.txt or /e/f"]
    )
    text = write_report(toy, report, {"id": evidence}).read_text()
    assert "<li>val.json: a/b, by d.txt or f</li>" in text
    assert str(toy.folder.parent.parent) not in text


def test_other_files_are_not_replaced(toy):
    path, report = toy.folder / "report.html", Report("b", [unverified()])
    path.write_text("mine")
    assert "did not write it" in with_pages(toy, report, {}).notes[0]
    with pytest.raises(InputError, match="did not write it"):
        write_markdown(report, path)
    assert path.read_text() == "mine"
    path.write_text("")
    assert write_markdown(report, path).read_text() == write_markdown(report, path).read_text() != ""


def test_junit(evidence, tmp_path):
    reason = NAMES[1] + "\x1b" + os.fsdecode(b"\xff")
    targets = [judged(evidence, verdict=verdict, reasons=[reason]) for verdict in ("pass", "fail", "inconclusive")]
    suite = ElementTree.parse(write_junit(Report(FILE, [*targets, unverified()]), tmp_path / "a.xml")).find("testsuite")
    assert suite.attrib == {"name": FILE, "tests": "4", "failures": "1", "errors": "1", "skipped": "1"}
    assert [case[0].tag for case in suite] == ["system-out", "failure", "error", "skipped"]
    assert suite[1][0].get("message").startswith(NAMES[1] + "\ufffd\ufffd; ")
    assert "123.4 FPS" in suite[0][0].text


def test_markdown_keeps_text_as_text(evidence, tmp_path):
    result = judged(evidence, device=TEXT, reasons=[f"{TEXT}\n# i"])
    text = write_markdown(Report(FILE, [result, unverified()], [NAMES[0]], [result]), tmp_path / "a.md").read_text()
    tree = ElementTree.fromstring(f"<body>{MarkdownIt().enable('table').render(text)}</body>")
    assert {node.tag for node in tree.iter()} == set("body h2 table thead tbody tr th td strong ul li".split())  # noqa: SIM905
    rows = [["".join(cell.itertext()) for cell in row] for row in tree.iter("tr")]
    assert [row[1] for row in rows] == ["Verdict", "pass", "unverified", "pass, not chosen"]
    assert rows[1][3:5] == [TEXT, "123.4"]
    assert [item.text for item in tree.iter("li")][1:] == [f"cpu int8: {TEXT} # i", f"Note: {NAMES[0]}"]


def test_an_axis_covers_any_values_with_a_few_distinct_ticks():
    random = np.random.default_rng(0)
    for values in [[0], [24.9, 24.9], *(random.normal(size=3) * 10.0 ** random.integers(-4, 5) for _ in range(300))]:
        axis = Axis("", values, 0, 100)
        assert all(0 <= axis(value) <= 100 for value in values)
        assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 8
