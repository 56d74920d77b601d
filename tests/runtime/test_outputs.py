import json
import resource
import shutil
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rtsp import PASSWORD

from edgewright.cli import command
from edgewright.runtime import Detector
from edgewright.runtime.io.media import Video
from edgewright.verify.datasets.sources import open_dataset

DETECT = [sys.executable, "-m", "edgewright.cli", "detect"]


def detect(*arguments):
    return CliRunner().invoke(command, ["detect", *map(str, arguments)], catch_exceptions=False)


def length(path):
    return cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT)


@pytest.fixture
def mixed(clip, frames, tmp_path):
    folder = tmp_path / "in"
    (folder / "sub").mkdir(parents=True)
    cv2.imwrite(str(folder / "sub/a.png"), frames[1])
    shutil.copy(clip, folder)
    (folder / "bad.jpg").touch()
    return folder


def test_pycocotools_scores_the_coco_results(real, val, tmp_path):
    """With the ids that are guessed from the names, and with those of annotations that number everything otherwise."""
    data = json.loads((val / "instances.json").read_text())
    for entry in (*data["images"], *data["categories"]):
        entry["id"] += 1000
    for box in data["annotations"]:
        box.update(image_id=box["image_id"] + 1000, category_id=box["category_id"] + 1000)
    other = shutil.copytree(val, tmp_path / "other")
    (other / "instances.json").write_text(json.dumps(data))
    scores = []
    for folder, more in ((val, []), (other, ["--ids", other])):
        path = tmp_path / f"{len(more)}.json"
        assert detect(real, folder / "images", "-o", path, "--score", 0.05, *more).exit_code == 0
        truth = COCO(folder / "instances.json")
        truth.dataset.setdefault("info", {})
        judge = COCOeval(truth, truth.loadRes(str(path)), "bbox")
        judge.evaluate(), judge.accumulate(), judge.summarize()
        scores.append(judge.stats[0])
    assert scores[0] == scores[1] > 0.18


def test_ids_for_darknets_spelling_of_the_classes(toy, frames, tmp_path):
    manifest = json.loads((toy / "bundle.json").read_text())
    manifest["spec"]["names"] = ["sofa"] * 12
    (toy / "bundle.json").write_text(json.dumps(manifest))
    cv2.imwrite(str(tmp_path / "a.png"), frames[0])
    labels = {
        "images": [{"id": 5, "file_name": "a.png"}],
        "annotations": [],
        "categories": [{"id": 63, "name": "couch"}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    detect(toy, tmp_path / "a.png", "-o", tmp_path / "out.json", "--ids", tmp_path / "labels.json")
    assert {box["category_id"] for box in json.loads((tmp_path / "out.json").read_text())} == {63}


@pytest.mark.parametrize("stated", [-1.0, float("nan"), 90_000.0])
def test_a_video_that_states_no_rate(clip, monkeypatch, stated):
    capture = SimpleNamespace(isOpened=lambda: True, get=lambda key: stated if key == cv2.CAP_PROP_FPS else 0)
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: capture)
    assert Video(clip).fps == 25


def test_yolo_labels(toy, mixed, frames, tmp_path):
    result = detect(toy, mixed, "-o", tmp_path / "out", "--format", "yolo-scores")
    assert result.exit_code == 2 and result.output.count("bad.jpg") == 1
    found, rows = Detector(toy)(frames[1]), np.loadtxt(tmp_path / "out/sub/a.txt")
    corners = np.hstack([rows[:, 1:3] - rows[:, 3:5] / 2, rows[:, 1:3] + rows[:, 3:5] / 2]) * (320, 180, 320, 180)
    np.testing.assert_allclose(corners, found.xyxy, atol=0.01)
    np.testing.assert_allclose(rows[:, [0, 5]], np.c_[found.labels, found.scores], atol=1e-5)
    assert (tmp_path / "out/classes.txt").read_text().split() == list(found.names)
    assert len(list(tmp_path.glob("out/clip_0000??.txt"))) == 40
    shutil.copy(mixed / "sub/a.png", mixed / "sub/a.jpg")
    assert "same file name" in detect(toy, mixed, "-o", tmp_path / "again", "--format", "yolo").output


def test_several_sources_are_annotated_into_one_folder(toy, mixed, clip, tmp_path):
    shutil.copy(clip, tmp_path / "clip.ts")
    assert detect(toy, mixed, tmp_path / "clip.ts", "-o", tmp_path / "out").exit_code == 2
    assert length(tmp_path / "out/in/clip.avi") == length(tmp_path / "out/clip.ts.mp4") == 40
    assert (cv2.imread(str(tmp_path / "out/in/sub/a.png")) != cv2.imread(str(mixed / "sub/a.png"))).any()


def test_json_lines_on_standard_output(toy, clip):
    result = detect(toy, clip, "-o", "-", "--frames", 3, "--score", "0.9,class8=0.1", "--classes", "class8,class1")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["source"], line["frame"], line["time"]) for line in lines] == [
        (str(clip), n, n / 20) for n in range(3)
    ]
    assert {box["name"] for line in lines for box in line["detections"]} == {"class8"}


@pytest.mark.parametrize("name", ["out.jpg", "out.txt", "out"])
def test_an_output_that_does_not_suit_the_source_is_refused(toy, clip, tmp_path, name):
    result = detect(toy, clip, "-o", tmp_path / name)
    assert result.exit_code == 2 and "a video such as" in result.output and not (tmp_path / name).exists()


@pytest.mark.parametrize("name", ["out.jsonl", "out.avi", "out.mp4"])
def test_a_full_disk_is_an_error_and_leaves_nothing(toy, clip, tmp_path, name):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    Detector(toy)([np.zeros((64, 96, 3), np.uint8)])  # So that the engine is not what fills the disk.
    done = subprocess.run([*DETECT, toy, clip, "-o", tmp_path / name], capture_output=True, text=True, preexec_fn=limit)
    assert done.returncode == 2 and name in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr
    assert not list(tmp_path.glob("*out*"))


def test_a_live_recording_can_be_followed_and_is_kept_on_sigterm(toy, camera, tmp_path, until):
    path = tmp_path / "out.jsonl"
    with subprocess.Popen([*DETECT, toy, camera.url, "-o", path], stdout=-1, stderr=-2, text=True) as process:
        try:
            until(lambda: path.exists() and path.read_text().count("\n") > 2)
        finally:
            process.terminate()
        printed = process.communicate(timeout=20)[0]
    assert process.returncode == 0 and PASSWORD not in printed + path.read_text()
    assert json.loads(path.read_text().splitlines()[-1])["source"] == f"rtsp://127.0.0.1:{camera.port}"
    assert detect(toy, camera.url, "-o", tmp_path / "out.mp4", "--frames", 5).exit_code == 0
    assert length(tmp_path / "out.mp4") == 5


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_a_video_damaged_in_the_middle_is_read_on_and_reported(toy, suffix, tmp_path):
    sound, damaged = tmp_path / f"sound{suffix}", tmp_path / f"damaged{suffix}"
    writer = cv2.VideoWriter(str(sound), cv2.VideoWriter_fourcc(*"mp4v"), 25, (96, 64))
    for frame in np.random.default_rng(0).integers(0, 256, (100, 64, 96, 3), np.uint8):
        writer.write(frame)
    writer.release()
    data = sound.read_bytes()
    tenth = len(data) // 10
    damaged.write_bytes(data[: 4 * tenth] + bytes(tenth) + data[5 * tenth :])
    for video, status in ((sound, 0), (damaged, 2)):
        lines = video.with_suffix(".jsonl")
        done = detect(toy, video, "-o", lines)
        assert (done.exit_code, "is damaged" in done.output) == (status, video == damaged)
        assert len(lines.read_text().splitlines()) in (range(70, 96) if status else [100])
        assert any("is damaged" in note for note in open_dataset(video).notes) == (video == damaged)
