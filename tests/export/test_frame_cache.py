import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
import toys
from click.testing import CliRunner

from edgewright.cli import command
from edgewright.export.calibration import frame_cache
from edgewright.export.calibration.pictures import split_pictures, swapped_frame_notes
from edgewright.runtime.inference.preprocess import InputShape, preprocessed
from edgewright.runtime.io.media import Video
from edgewright.runtime.spec import FITS, Head, Input, Spec
from edgewright.verify.datasets import thumbnails
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent


def film(path, frames=90, seed=0):
    """Five frames a second from a fixed camera, whose scene is empty in every third."""
    random = np.random.default_rng(seed)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 5, (96, 64))
    for number in range(frames):
        writer.write(cv2.resize(random.integers(0, 256, (8, 12, 3), np.uint8), (96, 64)) * np.uint8(number % 3 > 0))
    writer.release()
    return path


@pytest.fixture
def cache(tmp_path):
    with closing(frame_cache.FrameCache(tmp_path, silent)) as cache:
        yield cache


@pytest.mark.parametrize("room", [2**30, 2**10])
def test_cached_frames_are_the_videos_own_in_any_subset(room, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(frame_cache, "_MAX_BYTES", room)
    cv2.imwrite(str(tmp_path / "b.png"), np.full((20, 30, 3), 7, np.uint8))
    film(tmp_path / "a.avi", 12), film(tmp_path / "c.avi", 12, 1)
    dataset = replace(open_dataset(tmp_path), aspect=(1, 1))
    cached = cache.videos(dataset)
    assert (cached is dataset) == (room == 2**10)
    for pair in zip(*(found.subset([1, 11, 12, 13, 23]).frames() for found in (cached, dataset)), strict=True):
        np.testing.assert_array_equal(*pair)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.avi", "b.png", "c.avi"]


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("aspect", [None, (16, 9)])
def test_a_large_picture_cached_small_gives_the_model_the_same_pixels(fit, aspect, cache, tmp_path):
    random = np.random.default_rng(0)
    for index, sides in enumerate([(1080, 1920), (1201, 777), (40, 50)]):
        cv2.imwrite(str(tmp_path / f"{index}.bmp"), random.integers(0, 256, (*sides, 3), np.uint8))
    dataset, spec = (
        replace(open_dataset(tmp_path), aspect=aspect),
        Spec(Input(96, 64, fit=fit), Head("yolox", (8,)), (), 1),
    )
    cached, sizes = cache.resized(dataset, spec)
    assert sizes == frame_cache.frame_sizes(dataset) and next(cached.frames()).shape[1] == 96
    for pair in zip(cached.frames(), dataset.frames(), strict=True):
        np.testing.assert_array_equal(*(preprocessed(spec, [InputShape(96, 64)], frame) for frame in pair))


def test_a_fixed_cameras_empty_scene_costs_the_verdict_no_block(tmp_path):
    site, other = (open_dataset(film(tmp_path / f"{seed}.avi", seed=seed)) for seed in range(2))
    for data, blocks in ((None, 6), (other, 9)):
        calibration, judged, *_ = split_pictures(site, data, np.random.default_rng(0), silent)
        assert len({item.group for item in judged.items}) == blocks and len(calibration) >= 18
        assert not thumbnails.among(calibration.thumbnails(silent), judged.thumbnails(silent)).any()


def test_a_frame_size_the_wrong_way_round_is_noted(tmp_path):
    site = open_dataset(film(tmp_path / "site.avi", 2))
    assert [
        len(swapped_frame_notes(replace(site, aspect=aspect))) for aspect in (None, (3, 2), (1, 1), (640, 960))
    ] == [0, 0, 0, 1]


def test_the_guides_commands_read_the_video_to_count_it_and_once_more(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("edgewright.export.importers.preprocessing.search.guess_spec", lambda _, spec, *__: spec)
    monkeypatch.setattr("edgewright.export.quantise.search", lambda *_: [])
    monkeypatch.setattr("edgewright.export.tuning.for_minutes", lambda _: range(2))
    monkeypatch.setattr(
        "edgewright.verify.benchmark.timing.time_in_turns", lambda rivals, *_: dict.fromkeys(rivals, 0.01)
    )
    toys.save(toys.yolox(toys.Toy(), 3), tmp_path / "model.onnx")
    film(tmp_path / "site.avi").rename("site.mp4")
    guide = (Path(__file__).resolve().parents[2] / "docs/guides/calibrate.md").read_text(encoding="utf-8")
    for line in re.findall("^edgewright (.*)", guide, re.MULTILINE):
        with mock.patch.object(Video, "frames", autospec=True, side_effect=Video.frames) as frames:
            done = CliRunner().invoke(command, line.split())
        assert [len(call.args[1]) for call in frames.call_args_list] == [0, 1, 90]
        # Six blocks are too few, and no stage is blamed for that.
        assert done.exit_code == 3 and "at least 10 different" in done.output and "each step moves" not in done.output
    assert "2 steps of tuning" in done.output
