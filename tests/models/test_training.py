import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from edgewright.cli import command
from edgewright.models import checkpoint
from edgewright.models.architecture import build
from edgewright.models.loading import load_checkpoint
from edgewright.models.training import job, loop, pictures, splits, start, train
from edgewright.models.training.augment import augmented
from edgewright.models.training.batches import Batches, repeats
from edgewright.runtime import InputError
from edgewright.runtime.spec import Input
from edgewright.verify.progress import silent

QUICK = {"epochs": 2, "size": 64}


def weights(folder, name="last"):
    return load_checkpoint(Path(folder, f"{name}.safetensors"))[0].weights


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def edited(parts, tmp_path, split, change):
    folder = Path(shutil.copytree(parts, tmp_path / "data"))
    data = json.loads((folder / split / "instances.json").read_text())
    change(data)
    (folder / split / "instances.json").write_text(json.dumps(data))
    return folder


def test_a_run_learns_and_keeps_its_best(trained):
    (run,) = trained.runs
    assert (run.train_pictures, run.val_pictures, trained.input) == (24, 6, "128x96")
    assert run.map50 > 25
    folder = Path(run.checkpoint).parent
    rows = list(csv.DictReader((folder / "history.csv").read_text().splitlines()))
    assert max(float(row["map"]) for row in rows) == pytest.approx(run.map, abs=1e-3)
    assert len(ElementTree.parse(folder / "curves.svg").findall(".//{*}polyline")) == 5


def test_a_killed_run_resumes_to_the_same_weights(parts, tmp_path):
    def arguments(name, *more):
        return [sys.executable, "-m", "edgewright.cli", "train", "edge", "--data", parts, "-o", tmp_path / name, *more]

    options = "--epochs", "10", "--size", "64", "--seed", "3"
    with subprocess.Popen(arguments("killed", *options), stderr=subprocess.PIPE, text=True) as process:
        epochs = (line for line in process.stderr if line.startswith("epoch"))
        next(epochs), next(epochs)
        process.kill()
    position = load_checkpoint(tmp_path / "killed/last.safetensors")[0].run["position"]
    assert 0 < position["step"] < 30
    train("edge", parts, tmp_path / "killed", resume=True)
    train("edge", parts, tmp_path / "whole", epochs=10, size=64, seed=3)
    for name in ("last", "best"):
        assert same(weights(tmp_path / "killed", name), weights(tmp_path / "whole", name))


def test_the_test_split_has_no_effect_and_the_seed_has(parts, tmp_path):
    without = shutil.copytree(parts, tmp_path / "data", ignore=shutil.ignore_patterns("test"))
    for name, data, seed in (("a", parts, 0), ("b", without, 0), ("c", parts, 1)):
        train("edge", data, tmp_path / name, seed=seed, **QUICK)
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert not same(weights(tmp_path / "a"), weights(tmp_path / "c"))


def test_a_picture_that_test_or_val_lists_is_not_trained_on(shared, tmp_path):
    data = Path(shutil.copytree(shared / "data/bccd", tmp_path / "bccd", copy_function=shutil.copyfile))
    lists = {name: (data / f"ImageSets/Main/{name}.txt").read_text().split() for name in ("train", "val", "test")}
    (data / "ImageSets/Main/train.txt").write_text("\n".join([*lists["train"], lists["val"][0], lists["test"][0]]))
    dataset, own_val, _ = splits.usable_pictures(data)
    assert sorted(item.path.stem for item in dataset.items[:-own_val]) == sorted(lists["train"])
    assert sorted(item.path.stem for item in dataset.items[-own_val:]) == sorted(lists["val"])


def test_minutes_end_the_run(parts, tmp_path, monkeypatch):
    ticks = iter(range(1, 10**6))
    for module in (job, loop):
        monkeypatch.setattr(module, "monotonic", lambda: next(ticks))
    assert 25 <= train("edge", parts, tmp_path, minutes=0.5, size=64).runs[0].seconds <= 30


def test_a_nan_stops_with_its_cause_and_leaves_a_good_checkpoint(parts, tmp_path, monkeypatch):
    update_average = loop.update_average

    def spoil(average, network, step):
        update_average(average, network, step)
        if step == 3:
            network.neck.blends[0][0].weight.data[0] = torch.nan

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"step 5: .* loss .* layer neck.blends.0.0"):
        patch.setattr(loop, "update_average", spoil)
        train("edge", parts, tmp_path, epochs=3, size=64)
    assert load_checkpoint(tmp_path / "last.safetensors")[0].run["position"]["step"] == 3
    assert train("edge", parts, tmp_path, resume=True, lr=1e-3).runs[0].epochs == 3


def test_empty_boxes_and_pictures_are_counted(parts, tmp_path):
    def change(data):
        data["annotations"] = [box for box in data["annotations"] if box["image_id"] > 2]
        data["annotations"][0]["bbox"][2] = 0
        data["annotations"][1]["bbox"] = [900, 900, 10, 10]

    notes = train("edge", edited(parts, tmp_path, "train", change), tmp_path / "run", **QUICK).notes
    assert "pictures without objects, which serve as background: 3" in notes
    assert any(note.startswith("boxes of no size, which were dropped: 1") for note in notes)
    assert "boxes outside their picture, which were left out: 1" in notes


@pytest.mark.parametrize("arch", ["edge", "ssdlite"])
def test_fine_tuning_keeps_the_classes_that_it_knows(arch):
    old = build(arch, 3).eval()
    saved = checkpoint.Checkpoint(arch, old.spec(["cat", "dog", "owl"], 320, 320), old.state_dict())
    new = start.fine_tuned(saved, ["Owl", "fox"]).eval()
    pixels, anchors = torch.randn(1, 3, 64, 64), old.design.head.per_cell(0)
    (old_box, before), (box, after) = old(pixels)[:2], new(pixels)[:2]
    assert torch.equal(box, old_box)
    torch.testing.assert_close(after.unflatten(1, (anchors, 2))[:, :, 0], before.unflatten(1, (anchors, 3))[:, :, 2])


def test_a_checkpoint_can_be_trained_on_other_classes(trained, parts, tmp_path):
    data = edited(parts, tmp_path, "train", lambda data: data["categories"][0].update(name="hex nut")) / "train"
    tuned = train(trained.runs[0].checkpoint, data, tmp_path / "run", epochs=2)
    assert tuned.names[0] == "hex nut" and tuned.input == trained.input
    assert tuned.map50 > 10 and tuned.runs[0].val_pictures == 4


def test_folds_hold_out_each_picture_once_with_its_copies(parts, tmp_path):
    data = Path(shutil.copytree(parts, tmp_path / "data"))
    shutil.copyfile(data / "train/00000.jpg", data / "val/00030.jpg")
    dataset, own_val, _ = splits.usable_pictures(data)
    divisions = splits.divisions(pictures.Pictures(dataset, 64, silent), own_val, 5, 0)
    assert sorted(np.concatenate([held for _, held in divisions])) == list(range(30))
    assert all((0 in held) == (24 in held) and not set(held) & set(rest) for rest, held in divisions)
    arguments = f"train edge --data {data} -o {tmp_path}/run --folds 2 --epochs 1 --size 64 --json"
    result = json.loads(CliRunner().invoke(command, arguments).stdout)
    assert [Path(run["checkpoint"]).parent.name for run in result["runs"]] == ["fold1", "fold2"]


def test_two_processes_share_a_run(parts, tmp_path):
    store = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    launcher = [sys.executable, "-m", "torch.distributed.run", *store, "--nproc-per-node", "2"]
    script = tmp_path / "watched.py"
    script.write_text(
        "import os, torch\n"
        "from edgewright.cli import main\n"
        "from edgewright.models.training import loop\n"
        "update_average = loop.update_average\n"
        "def watched(average, network, step):\n"
        f"    torch.save(dict(network.named_parameters()), {str(tmp_path)!r} + '/rank' + os.environ['RANK'])\n"
        "    update_average(average, network, step)\n"
        "loop.update_average = watched\n"
        "main()\n"
    )
    arguments = ["train", "edge", "--data", parts, "-o", tmp_path / "run", "--epochs", "2", "--size", "64", "--json"]
    done = subprocess.run([*launcher, script, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["runs"][0]["epochs"] == 2
    assert same(torch.load(tmp_path / "rank0"), torch.load(tmp_path / "rank1"))
    assert load_checkpoint(tmp_path / "run/last.safetensors")[0].run["position"]["step"] == 3


def test_bfloat16_and_pictures_past_the_cache_train(parts, tmp_path, monkeypatch):
    train("edge", parts, tmp_path / "cached", **QUICK)
    monkeypatch.setattr(pictures, "_CACHE_BYTES", 30_000)
    train("edge", parts, tmp_path / "read", **QUICK)
    assert same(weights(tmp_path / "cached"), weights(tmp_path / "read"))
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: True)
    train("edge", parts, tmp_path / "half", epochs=1, size=64)
    assert all(value.dtype != torch.bfloat16 for value in weights(tmp_path / "half").values())


@pytest.mark.parametrize("fit", ["stretch", "letterbox-top-left"])
def test_boxes_follow_their_pixels(fit):
    frame = np.zeros((60, 100, 3), np.uint8)
    frame[10:40, 15:55] = 250
    labels = pictures.Labels(np.array([[0.15, 1 / 6, 0.55, 2 / 3]]), np.array([0]))
    source = SimpleNamespace(frame=lambda _: frame, labels=[labels])
    for seed in range(100):
        mild = seed % 2 == 0
        canvas, xyxy, _ = augmented(source, [0] * 4, Input(128, 96, fit=fit, fill=0), mild, np.random.default_rng(seed))
        for left, top, right, bottom in xyxy.round().astype(int):
            assert (canvas[top + 1 : bottom - 1, left + 1 : right - 1] > 100).all()
        if mild:
            rows, columns = (canvas[..., 0] > canvas[..., 0].max() / 2).nonzero()
            np.testing.assert_allclose(
                xyxy[0], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=0.75
            )


def test_rare_classes_are_drawn_more_often():
    classes = [np.array([0])] * 98 + [np.array([0, 1]), np.array([], int)]
    assert repeats(classes)[[0, 98, 99]] == pytest.approx([1, 20**0.5, 1])
    labels = [pictures.Labels(np.tile([0, 0, 1.0, 1], (len(c), 1)), c) for c in classes]
    source = SimpleNamespace(frame=lambda _: np.zeros((8, 8, 3), np.uint8), labels=labels)
    batches = Batches(source, np.arange(100), Input(8, 8), 103, 0)
    drawn = batches.draw(0, True, slice(None)).pictures
    assert batches.epoch == 103 and drawn.count(98) in (4, 5) and len(set(drawn)) >= 99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--epochs 0", "--epochs must be from 1"),
        ("--minutes nan", "--minutes must be"),
        ("--size 100", "multiples of 32"),
        ("--folds 50", "too few to hold some out"),
        ("--device abacus", "--device abacus cannot be used"),
    ],
)
def test_bad_options_get_one_line(parts, tmp_path, options, message):
    result = CliRunner().invoke(command, f"train edge --data {parts} -o {tmp_path}/run {options}")
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "run").exists()


def test_a_run_is_never_overwritten_or_resumed_as_another(trained, parts, tmp_path):
    folder = Path(trained.runs[0].checkpoint).parent
    before = (folder / "best.safetensors").read_bytes()
    other = edited(parts, tmp_path, "train", lambda data: data["annotations"].pop())
    for arch, data, options, message in (
        ("edge", parts, {}, "give --resume"),
        ("edge", parts, {"resume": True, "epochs": 99}, "cannot change its --epochs"),
        ("edge", other, {"resume": True}, "other labels"),
    ):
        with pytest.raises(InputError, match=message):
            train(arch, data, folder, **options)
    assert train("edge", parts, folder, resume=True).map == trained.map
    assert (folder / "best.safetensors").read_bytes() == before


def test_a_network_without_a_neck_says_where_it_overflowed(parts, tmp_path):
    config = {"width": 0.05}
    network = build("yolov3-tiny", 2, config=config)
    next(network.parameters()).data.fill_(3e38)
    saved = checkpoint.Checkpoint("yolov3-tiny", network.spec(2, 64, 64), network.state_dict(), config=config)
    saved.save(tmp_path / "start.safetensors")
    with pytest.raises(InputError, match="not finite, starting in layer backbone"):
        train(tmp_path / "start.safetensors", parts, tmp_path / "run", **QUICK)


def test_a_run_from_a_checkpoint_resumes_only_from_the_same_layers(parts, tmp_path):
    for name, width in (("a", 0.05), ("b", 0.1)):
        network = build("yolov3-tiny", 2, config={"width": width})
        saved = checkpoint.Checkpoint("yolov3-tiny", network.spec(2, 64, 64), network.state_dict())
        replace(saved, config={"width": width}).save(tmp_path / name)
    first = train(tmp_path / "a", parts, tmp_path / "run", epochs=1)
    assert train(tmp_path / "a", parts, tmp_path / "run", resume=True).map == first.map
    with pytest.raises(InputError, match="was started from another yolov3-tiny"):
        train(tmp_path / "b", parts, tmp_path / "run", resume=True)
