"""MTCNN's layers under the runtime's own program, against facenet-pytorch."""

import shutil
import time

import cv2
import numpy as np
import proofs
import pytest
import torch

from edgewright.models import exporting
from edgewright.models.architecture import build
from edgewright.models.faces import samples
from edgewright.models.loading import load_checkpoint
from edgewright.models.training.pictures import Pictures
from edgewright.models.training.settings import Settings
from edgewright.models.training.training_data import TrainingData
from edgewright.models.training.validation import pipeline
from edgewright.runtime import InputError
from edgewright.runtime.faces import ARCFACE
from edgewright.runtime.hosts.mosaic import Sums
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.metrics.coco import iou
from edgewright.verify.metrics.landmarks import has_five
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.progress import silent


@pytest.fixture(scope="module")
def real(shared):
    saved, network = load_checkpoint(shared / "models/mtcnn_pnet.pt")
    return saved, network, pipeline(network, saved.spec)


@pytest.fixture(scope="module")
def pictures(shared):
    return [picture for name in ("training", "testing") for picture in open_dataset(shared / f"data/faces/{name}.xml")]


def test_it_finds_the_faces_that_facenet_pytorch_finds(real, pictures):
    peer, overlaps = pytest.importorskip("facenet_pytorch").MTCNN(), []
    for _, frame, truth in pictures:
        found = real[2](frame, 0.25)
        boxes, scores, points = (x.astype(float) for x in peer.detect(frame[..., ::-1].copy(), landmarks=True))
        twins = iou(boxes, found.xyxy).argmax(1)
        assert len(found) == len(boxes) and np.allclose(found.scores[twins], scores, atol=1e-4)
        assert np.allclose(found.xyxy[twins], boxes.clip(0, frame.shape[1::-1] * 2), atol=0.05)
        assert np.allclose(found.landmarks[twins], points, atol=0.05)
        overlaps += iou(truth.xyxy, found.xyxy).max(1).tolist()
    assert len(overlaps) == 43 and sum(x >= 0.4 for x in overlaps) >= 41


@pytest.mark.parametrize("shape", [(1, 1), (19, 500), (20, 20), (200, 300)])
def test_a_blank_frame_of_any_size_has_no_faces(real, shape):
    assert real[2](np.zeros((*shape, 3), np.uint8), 0.01).landmarks.shape == (0, 5, 2)


def test_a_small_face_survives_a_wide_frame_and_a_limit_keeps_its_place(real, pictures):
    face = pictures[0].frame[76:140, 180:244]
    frame = np.zeros((64, 6000, 3), np.uint8)
    frame[:, 5900:5964] = face
    alone, wide = real[2](face, 0.25), real[2](frame, 0.25)
    assert len(wide) == 1 and np.allclose(wide.landmarks - (5900, 0), alone.landmarks, atol=3)
    limited = pipeline(real[1], real[1].spec(["face"], 64, 64))(face.repeat(3, 0).repeat(3, 1), 0.25)
    assert np.allclose(limited.landmarks, alone.landmarks * 3) and np.allclose(limited.xyxy, alone.xyxy * 3)


def test_the_three_files_are_gathered_by_content(real, shared, tmp_path):
    def same(path):
        return all(torch.equal(x, real[0].weights[name]) for name, x in load_checkpoint(path)[0].weights.items())

    nets = {role: torch.load(shared / f"models/mtcnn_{role}net.pt") for role in "pro"}
    torch.save(nets["p"], tmp_path / "first")
    (tmp_path / "broken.pt").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match="first: is MTCNN's P-Net, and no R-Net or O-Net lies beside it"):
        load_checkpoint(tmp_path / "first")
    torch.save(nets["r"], tmp_path / "old_rnet.pt")
    with pytest.raises(InputError, match="holds part of MTCNN, but no O-Net"):
        load_checkpoint(tmp_path)
    torch.save({"state_dict": dict(sorted(nets["o"].items()))}, tmp_path / "old_onet.pt")
    shutil.copyfile(tmp_path / "first", tmp_path / "a copy")
    assert all(map(same, (tmp_path, tmp_path / "first", tmp_path / "old_onet.pt")))
    torch.save({name: x + 1 for name, x in nets["r"].items()}, tmp_path / "new_rnet.pt")
    assert same(tmp_path / "old_onet.pt")
    for path in (tmp_path, tmp_path / "first"):
        with pytest.raises(InputError, match=r"new_rnet\.pt and old_rnet\.pt are different R-Nets"):
            load_checkpoint(path)
    (tmp_path / "old_rnet.pt").write_bytes((tmp_path / "old_rnet.pt").read_bytes()[:9999])
    with pytest.raises(InputError, match=r"needs old_rnet\.pt beside it, which cannot be read"):
        load_checkpoint(tmp_path / "old_onet.pt")
    torch.save({f"{role}net.{name}": x for role in nets for name, x in nets[role].items()}, tmp_path / "all.pt")
    assert same(tmp_path / "all.pt")


def test_the_hash_covers_all_three_files(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_traced", lambda *_: None)
    first, second, last = (shutil.copy(shared / f"models/mtcnn_{role}net.pt", tmp_path / role) for role in "pro")
    hashes = {
        exporting.export(path, size).weights for path, size in ((first, None), (second, (64, 64)), (tmp_path, None))
    }
    changed = {name: x + 1 for name, x in torch.load(last).items()}
    last.unlink()
    torch.save(changed, last)
    assert exporting.export(first).limit
    assert len(hashes) == 1 and exporting.export(first).weights not in hashes


def test_it_refuses_a_backbone_and_more_classes():
    for arch, classes, cause in (("mtcnn-edgenet", 1, "no backbone"), ("mtcnn", 2, "one class")):
        with pytest.raises(InputError, match=cause):
            build(arch, classes)


@pytest.mark.parametrize("flipped", [False, True])
def test_targets_are_what_the_real_weights_answer(real, pictures, flipped):
    frame, sums = pictures[3].frame, Sums(real[0].spec.input)
    found = real[2](frame, 0.25)
    truth = Truth(found.xyxy, found.labels, found.labels > 0, landmarks=found.landmarks)
    sums.read(frame[:, ::-1] if flipped else frame)
    truth = samples.mirrored(truth, frame.shape[1]) if flipped else truth
    for name in ("pnet", "rnet", "onet"):
        crops = samples.sampled(name, sums, truth, np.zeros((0, 4)), 80, np.random.default_rng(0))
        with torch.no_grad():
            values = getattr(real[1], name)(torch.from_numpy(crops.pixels).permute(0, 3, 1, 2))[0].flatten(1).numpy()
        faces, says = crops.kinds == samples.POSITIVE, values[:, 1] > values[:, 0]
        assert says[faces].mean() > 0.8 and says[crops.kinds == samples.NEGATIVE].mean() < 0.2
        # The published program starts the first network's window one of its twelve pixels late.
        assert np.abs((values[:, 2:6] - crops.offsets)[faces].mean(0)).max() < 0.06 + (name == "pnet") / 12
    assert np.abs(values[:, 6:] - crops.points)[faces].mean() < 0.03


@pytest.mark.parametrize("side", [1, 200])
def test_a_crowd_and_a_picture_without_faces_give_only_background(real, side):
    sums, random = Sums(real[0].spec.input), np.random.default_rng(0)
    sums.read(np.zeros((side, side, 3), np.uint8))
    crowd = Truth(np.array([[0.0, 0, 200, 200]]), np.zeros(1), np.ones(1, bool))
    assert not len(samples.sampled("onet", sums, crowd, crowd.xyxy, 8, random).pixels)
    empty = samples.sampled("pnet", sums, crowd.select(~crowd.crowd), np.zeros((0, 4)), 8, random)
    assert len(empty.pixels) == len(empty.offsets) > 0 and (empty.kinds == samples.NEGATIVE).all()


def test_only_its_own_five_points_are_learnt():
    def truth(points):
        return Truth(np.array([[0, 0, 112, 112]]), np.zeros(1), np.zeros(1, bool), landmarks=np.array([points]))

    dlibs = [(82, 51), (66, 52), (30, 51), (46, 52), (56, 78)]
    assert has_five([truth(ARCFACE), truth(np.full((5, 2), np.nan))])
    assert not any(has_five([truth(points)]) for points in (dlibs, np.ones((68, 2)), np.zeros((5, 2))))


def test_from_scratch_it_starts_to_learn_and_reports_no_landmarks(shared, tmp_path):
    entry = proofs.REGISTERED["mtcnn"]["small"] | {"size": 250}
    saved, _, losses = proofs.learnt(entry, proofs.pictures_for(entry, shared, tmp_path), 10)
    saved.save(tmp_path / "new.safetensors")
    saved, network = load_checkpoint(tmp_path / "new.safetensors")
    assert len(losses) == 5 and losses[-1] < losses[0] and network.trained
    assert pipeline(network, saved.spec)(np.zeros((40, 40, 3), np.uint8), 0).landmarks is None


def test_tuning_on_boxes_alone_keeps_the_landmarks(real, shared, pictures):
    saved, network = load_checkpoint(shared / "models/mtcnn_onet.pt")
    held = Pictures(open_dataset(shared / "data/faces/training.xml"), 250, silent)
    random, frame = np.random.default_rng(0), cv2.resize(pictures[3].frame, (250, 188))
    data = TrainingData(held, np.arange(3), saved.spec, Settings(5, batch=3), random, time.monotonic(), print)
    assert all("landmarks" in losses for losses in network.fit(data)) and data.epoch == 5
    before, after = real[2](frame, 0.25), pipeline(network, saved.spec)(frame, 0.25)
    twins = iou(before.xyxy, after.xyxy).argmax(1)
    assert 0 < np.abs(after.landmarks[twins] - before.landmarks).mean() < 1.5
