import json
import pickle
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from label_writers import put
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgewright.cli import command, output
from edgewright.runtime import BundleError, Detections, InputError
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.result import Result, plain
from edgewright.verify import Report, evaluate
from edgewright.verify.datasets.dataset import Dataset, Item
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.masked import traced
from edgewright.verify.metrics.outlines import Masks
from edgewright.verify.metrics.scores import measure
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.progress import silent
from edgewright.verify.reference import embedded
from edgewright.verify.reference.detections import Reference
from edgewright.verify.reference.stored import pack, unpack
from edgewright.verify.report import with_pages, write_junit, write_markdown
from edgewright.verify.verdict import parity
from edgewright.verify.verdict.checks import accuracy_check

SIZE, NAMES = (160, 120), ("a", "b")
TOY = Path(__file__).parents[1] / "runtime/format1"
FACE = np.array([[0.3, 0.35], [0.7, 0.35], [0.5, 0.55], [0.35, 0.75], [0.65, 0.75]])


def star(random, centre=None, radius=None):
    centre = random.uniform(0, SIZE) if centre is None else centre
    angles = np.linspace(0, 2 * np.pi, 9)[:-1]
    reach = (radius or random.uniform(4, 90)) * random.uniform(0.6, 1, (8, 1))
    return centre + reach * np.column_stack([np.cos(angles), np.sin(angles)])


def runs_of(polygons):
    runs = rle.merge(rle.frPyObjects([points.ravel().tolist() for points in polygons], *SIZE[::-1]))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def write_coco(path, labels, images=1):
    pictures = [{"id": i, "file_name": f"{i}.png", "width": SIZE[0], "height": SIZE[1]} for i in range(images)]
    rows = [{"id": i + 1, "image_id": 0, "category_id": 1, "bbox": [1, 1, 9, 9], **row} for i, row in enumerate(labels)]
    classes = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    path.write_text(json.dumps({"info": {}, "images": pictures, "annotations": rows, "categories": classes}))
    return path


@pytest.mark.parametrize("seed", range(6))
def test_mask_ap_equals_pycocotools_with_crowds_and_every_form_of_mask(seed, tmp_path):
    random, labels, results = np.random.default_rng(seed), [], []
    for image in random.integers(7, size=40).tolist():
        polygons, crowd = [star(random) for _ in range(1 + (random.random() < 0.2))], random.random() < 0.15
        runs, where = runs_of(polygons), {"image_id": image, "category_id": int(random.integers(1, 3))}
        edges = np.flatnonzero(np.diff(rle.decode(runs).ravel("F"), prepend=0))
        plainly = {**runs, "counts": np.diff(edges, prepend=0, append=SIZE[0] * SIZE[1]).tolist()}
        form = [plainly, runs, [points.ravel().tolist() for points in polygons]][0 if crowd else random.integers(3)]
        facts = {"iscrowd": int(crowd), "area": int(rle.area(runs)), "bbox": rle.toBbox(runs).tolist()}
        labels.append({**where, **facts, "segmentation": form})
        for _ in range(random.integers(4) if len(labels) > 1 else 110):
            guess = runs_of([points + random.normal(0, random.uniform(0, 5), (8, 2)) for points in polygons])
            box = {"bbox": rle.toBbox(guess).tolist()} if seed % 2 else {}
            results.append({**where, **box, "segmentation": guess, "score": round(random.random(), 1)})
    data, found = write_coco(tmp_path / "labels.json", labels, 8), tmp_path / "found.json"
    found.write_text(json.dumps(results))
    ours = evaluate(found, data)
    for kind, scores in (("segm", ours.masks), ("bbox", ours)):
        truth = COCO(data)
        scorer = COCOeval(truth, truth.loadRes(str(found)), kind)
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
        twelve = [-100 if value is None else value for value in scores.coco.values()]
        np.testing.assert_allclose(twelve[:3], scorer.stats[:3] * 100, atol=1e-6, rtol=0)
        if kind == "segm":
            np.testing.assert_allclose(twelve, scorer.stats * 100, atol=1e-6, rtol=0)
    if not seed:
        page = tmp_path / "page.html"
        told = CliRunner().invoke(command, ["eval", str(found), "--data", str(data), "--by-class", "-o", str(page)])
        assert f"Masks: mAP {ours.masks.map:.2f}" in told.output and "Mask mAP" in page.read_text()


def test_every_format_gives_the_same_mask(tmp_path):
    points = np.array([[8, 6], [120, 30], [40, 90]])
    listed = points.tolist()
    region = {"original_width": 160, "original_height": 120, "polygonlabels": ["a"], "points": points / SIZE * 100}
    shape = '<polygon label="a" points="8,6;120,30;40,90"/>'
    files = {
        "a.txt": "0 " + " ".join(map(str, (points / SIZE).ravel())) + "\n0 0.5 0.5 0.1 0.1",
        "a.json": json.dumps({"imagePath": "a.png", "shapes": [{"label": "a", "points": listed}]}),
        "cvat.xml": f'<annotations><image name="a.png">{shape}</image></annotations>',
        "studio.json": json.dumps([{"image": "a.png", "label": [region]}], default=np.ndarray.tolist),
    }
    for index, (name, text) in enumerate(files.items()):
        put(tmp_path / str(index) / name, text)
        cv2.imwrite(str(tmp_path / str(index) / "a.png"), np.zeros((120, 160, 3), np.uint8))
        dataset = pickle.loads(pickle.dumps(open_dataset(tmp_path / str(index))))
        masks, expected = dataset.items[0].truth.masks, rle.decode(runs_of([points]))
        assert (masks.pixels(SIZE)[0] == expected).all(), name
        assert masks.known.tolist() == [True, False][: 1 + (name == "a.txt")]
        cropped = next(iter(replace(dataset, aspect=(1, 1)))).truth
        assert (cropped.masks.pixels((120, 120))[0] != expected[:, 20:140]).sum() < 10


@pytest.mark.parametrize(
    "broken",
    [
        [[1, 2, 3]],
        [["x", 1, 2, 3, 4, 5]],
        [[1e300, 1, 2, 3, 4, 5]],
        {"counts": "1"},
        {"size": [120, 160], "counts": "é"},
        {"size": [120, 160], "counts": ""},
        {"size": [120, 160], "counts": [5, 5]},
        {"size": [2, 2], "counts": [1, 3]},
    ],
)
def test_a_broken_mask_matters_only_when_masks_are_used(broken, tmp_path):
    file = write_coco(tmp_path / "a.json", [{"segmentation": broken, "keypoints": ["x"]}])
    truth = open_dataset(file, pictures=False).items[0].truth
    assert truth.xyxy.tolist() == [[1, 1, 10, 10]] and truth.landmarks is None
    with pytest.raises(InputError, match=r"a\.json, the segmentation of a box in image 0: "):
        truth.masks.pixels(SIZE)


@pytest.mark.parametrize(
    ("labelled", "given", "note"),
    [
        ([[1, 2, 3]], [[1, 1, 10, 1, 10, 10]], "a polygon is not a list"),
        ([[1, 1, 10, 1, 10, 10]], {"size": [2, 2], "counts": [1, 3]}, "is not of the picture's size"),
        ([[1, 1], [10, 1], [10, 10]], [[1, 1, 10, 1, 10, 10]], None),
    ],
)
def test_results_with_boxes_are_scored_whatever_their_masks(labelled, given, note, tmp_path):
    data, found = write_coco(tmp_path / "labels.json", [{"segmentation": labelled}]), tmp_path / "found.json"
    row = {"image_id": 0, "category_id": 1, "score": 1, "segmentation": given}
    found.write_text(json.dumps([{**row, "bbox": [1, 1, 9, 9]}]))
    scores = evaluate(found, data)
    assert scores.map == pytest.approx(100)
    assert scores.masks is None and note in scores.notes[0] if note else scores.masks.map == pytest.approx(100)
    if note:
        found.write_text(json.dumps([row]))
        with pytest.raises(InputError, match=note):
            evaluate(found, data)


def test_a_polygon_in_fractions_has_a_limit_too(tmp_path):
    put(tmp_path / "a.txt", "0" + " 0 0 1 1" * 1100)
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((120, 160, 3), np.uint8))
    with pytest.raises(InputError, match=r"a\.txt, line 1: a polygon is longer than the limit"):
        open_dataset(tmp_path).items[0].truth.masks.pixels(SIZE)


def test_keypoints_and_parts_are_read(tmp_path):
    file = write_coco(tmp_path / "a.json", [{"segmentation": []}, {"keypoints": [3, 4, 2, 0, 0, 0, 5, 6, 1]}])
    parts = '<part name="10" x="5" y="6"/><part name="2" x="3" y="4"/>'
    boxes = "".join(f'<box top="1" left="1" width="9" height="9">{inner}</box>' for inner in ("", parts))
    other = '<box top="1" left="1" width="9" height="9"><part name="3" x="1" y="1"/></box>'
    put(tmp_path / "d.xml", f'<dataset><images><image file="a.png">{boxes}{other}</image></images></dataset>')
    for source in (file, tmp_path / "d.xml"):
        truth = open_dataset(source, pictures=False).items[0].truth
        np.testing.assert_equal(truth.landmarks[:2], [np.full((3, 2), np.nan), [[3, 4], [np.nan] * 2, [5, 6]]])
        assert truth.masks is None


@pytest.fixture(scope="module")
def scenes():
    """Labels, and a good detector of masks and landmarks."""
    random, truths, found = np.random.default_rng(0), [], []
    for _ in range(30):
        polygons = [star(random, np.array([x, random.uniform(45, 75)]), 38) for x in (40, 120)]
        xyxy = np.array([[*points.min(0), *points.max(0)] for points in polygons])
        masks, points = (
            Masks.of([[one] for one in polygons]),
            xyxy[:, None, :2] + FACE * (xyxy[:, 2:] - xyxy[:, :2])[:, None],
        )
        truths.append(Truth(xyxy, np.arange(2), np.zeros(2, bool), landmarks=points, masks=masks))
        found.append(
            Detections(xyxy, np.float32([0.9, 0.8]), np.arange(2), NAMES, points, masks.within(xyxy, 28), SIZE)
        )
    return truths, found


def changed(found, **changes):
    return [traced(replace(f, **{name: change(getattr(f, name)) for name, change in changes.items()})) for f in found]


def labels(truths, kind):
    corners = [[0, 1], [2, 1], [2, 3], [0, 3]]
    return {
        "masks": truths,
        "boxes": [truth._replace(masks=None, landmarks=None) for truth in truths],
        "rectangles": [t._replace(masks=Masks.of([[box.take(corners)] for box in t.xyxy])) for t in truths],
        "useless": [t._replace(masks=t.masks.moved((1, 1), (99, 99)), landmarks=t.landmarks * np.nan) for t in truths],
        "none": None,
    }[kind]


SPOILT = {
    "filled": {"patches": np.ones_like},
    "empty": {"patches": np.zeros_like},
    "turned": {"patches": lambda patches: patches.transpose(0, 2, 1)},
}


@pytest.mark.parametrize("kind", ["masks", "boxes", "rectangles", "useless", "none"])
def test_right_boxes_do_not_excuse_spoilt_masks_or_shifted_landmarks(scenes, kind):
    truths, reference = labels(scenes[0], kind), changed(scenes[1])

    def judge(**changes):
        candidate = changed(scenes[1], **changes)
        verdict = parity.judge(reference, candidate, truths, range(30), NAMES, 1.0)
        against = accuracy_check(reference, candidate, reference, truths, range(30), NAMES, 1.0)
        assert against.verdict == verdict.verdict and not (verdict.drop or verdict.disagreement)
        return verdict

    sound = judge(patches=lambda patches: patches + 0.002, landmarks=lambda points: points + 0.2)
    assert sound.verdict == "pass" and (sound.mask_map is not None) == (kind == "masks") == (
        not sound.mask_disagreement_interval
    )
    for spoilt in SPOILT.values():
        verdict = judge(**spoilt)
        assert verdict.verdict == "fail" and all("mask" in reason for reason in verdict.reasons)
    for shift in (3, np.nan):
        verdict = judge(landmarks=lambda points, shift=shift: points + shift)
        assert verdict.verdict == "fail" and verdict.reasons[0].startswith("landmarks move by")


def test_landmark_error_is_over_the_eyes_or_the_box(scenes):
    truths, found = scenes
    eyes = [replace(f, landmarks=f.landmarks + 0.1 * (f.landmarks[:, 1:2] - f.landmarks[:, :1])) for f in found]
    assert measure(eyes, truths, NAMES).landmark_error == pytest.approx(10)
    other_five = [truth._replace(landmarks=truth.landmarks[:, [1, 0, 3, 2, 4]]) for truth in truths]
    assert measure(found, other_five, NAMES).landmark_error is None
    three = [replace(f, landmarks=f.landmarks[:, :3], patches=None, size=None) for f in found]
    moved = [
        replace(f, landmarks=f.landmarks + np.sqrt((f.xyxy[:, 2:] - f.xyxy[:, :2]).prod(1))[:, None, None] * (0.03, 0))
        for f in three
    ]
    verdict = parity.judge(three, moved, None, range(30), NAMES, 1.0)
    assert verdict.landmark_error == pytest.approx(3) and verdict.verdict == "fail"
    assert measure(three, truths, NAMES).landmark_error is None


def test_a_baseline_of_another_model_needs_labelled_masks(scenes):
    truths, found = scenes[0], changed(scenes[1])
    bare = [Detections(f.xyxy, f.scores, f.labels) for f in found]
    for new, kind, verdict in ((found, "masks", "pass"), (found, "boxes", "inconclusive"), (bare, "masks", "fail")):
        assert accuracy_check(found, new, new, labels(truths, kind), range(30), NAMES, 1.0, False).verdict == verdict


def test_stored_detections_lose_nothing(scenes):
    found = [scenes[1][0][:0], *scenes[1][:3]]
    arrays = pack(found)
    assert arrays["runs"].nbytes < 6 * 250 and not any(array.dtype == object for array in arrays.values())
    for before, after in zip(found, unpack(arrays, 4, 2)):
        assert np.array_equal(before.masks, after.masks) and np.array_equal(before.landmarks, after.landmarks)


@pytest.fixture
def packed(scenes, tmp_path, monkeypatch):
    truths, found = scenes
    bundle = Bundle(shutil.copytree(TOY, tmp_path / "toy"))
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((120, 160, 3), np.uint8))
    dataset = Dataset(tmp_path, [Item(tmp_path / "a.png", 0, truth=truths[0])])
    monkeypatch.setattr(Reference, "detect", lambda *_: found[:1])
    arrays = embedded.store(bundle, dataset, lambda path, _: path, silent)
    monkeypatch.setattr(bundle, "arrays", lambda _: arrays)
    monkeypatch.setattr(bundle, "read", lambda _: b"")
    return bundle, arrays


def test_an_embedded_dataset_keeps_its_labelled_masks(scenes, packed):
    (truths, found), (loaded, expected) = scenes, embedded.load(packed[0])
    shrunk = truths[0].moved((85 / 160, 64 / 120)).masks.pixels((85, 64))
    assert shrunk.any() and np.array_equal(loaded.items[0].truth.masks.pixels((85, 64)), shrunk)
    assert np.array_equal(expected[0].masks, found[0].masks)


def test_damaged_arrays_are_named(packed):
    bundle, arrays = packed
    for name, whole in list(arrays.items()):
        wrong = [whole[:-1], whole.astype(str), np.stack([whole] * 3, -1)]
        for value in [*wrong, whole + 99] if name.endswith(("labels", "counts", "runs", "sizes")) else wrong:
            arrays[name] = value
            if name != "units" or value.dtype == whole.dtype:
                with pytest.raises(BundleError, match=r"carried\.npz: damaged"):
                    embedded.load(bundle)
        arrays[name] = whole


def test_every_output_shows_masks_and_landmarks_only_where_there_are_some(scenes, tmp_path, capsys):
    truths, found = scenes
    for side, shown in ((found, True), ([Detections(f.xyxy, f.scores, f.labels) for f in found], False)):
        outcome = asdict(parity.judge(side, side, truths, range(30), NAMES, 1.0))
        report = Report("b", [Result("cpu", "int8", "openvino", "96x64", [], "id", max_drop=1.0, **outcome)])
        output.report(report, False)
        files = write_junit(report, tmp_path / "a.xml"), write_markdown(report, tmp_path / "a.md")
        folder = shutil.copytree(TOY, tmp_path / str(shown))
        files += (folder / with_pages(Bundle(folder), report, {}).page,)
        for text in (capsys.readouterr().out, json.dumps(plain(report)), *(file.read_text() for file in files)):
            assert ("mask" in text.lower(), "landmark" in text.lower()) == (shown, shown)
