"""DPM and the hand detector, trained on rendered scenes."""

import json

import gestures
import numpy as np
import proofs
import pytest

from edgewright.models.architecture import build
from edgewright.models.classical import initialisation
from edgewright.models.loading import load_checkpoint
from edgewright.models.training.validation import pipeline
from edgewright.runtime.errors import EngineError, InputError
from edgewright.runtime.hosts.classical import fhog, skin
from edgewright.runtime.hosts.classical.hands import SOURCES, Hands
from edgewright.runtime.hosts.pipeline import HostPipeline
from edgewright.verify.metrics.coco import iou


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("gestures"), {}
    # Twenty are the fewest that give the second classifier pictures of its own.
    for arch, count in (("dpm", 10), ("hands", 20)):
        gestures.write(folder / arch / "learn", range(count))
        proofs.learnt({"arch": arch, "size": gestures.SIDE}, folder / arch, 6)[0].save(folder / f"{arch}.safetensors")
        found[arch] = load_checkpoint(folder / f"{arch}.safetensors")
    return found


@pytest.mark.parametrize("arch", ["dpm", "hands"])
def test_it_finds_new_hands_either_way_round_and_in_larger_frames(arch, trained):
    saved, network = trained[arch]
    detect = pipeline(network, saved.spec)
    assert network.parts.abs().sum() > 0 and (network.costs[network.sides.any(2)][..., 0] > 0).all()
    for seed in range(100, 108):
        frame, box = gestures.render(seed, odd=False)
        if seed % 2:
            frame, box = frame.repeat(3, 0).repeat(3, 1)[:, ::-1], 3 * box[[2, 1, 0, 3]] * (-1, 1, -1, 1) + (384, 0) * 2
        found = detect(frame, 0.25)
        assert len(found) == 1 and iou(found.xyxy, box[None]) > 0.5


@pytest.mark.parametrize("arch", ["dpm", "hands"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 20), (128, 128)])
def test_an_empty_frame_of_any_shape_has_no_boxes(arch, shape, trained):
    saved, network = trained[arch]
    assert not len(pipeline(network, saved.spec)(np.zeros((*shape, 3), np.uint8), 0.25))


def test_the_proposals_together_find_more_than_any_source(trained):
    saved, network = trained["hands"]
    program, hits = Hands(saved.spec, {}, network.tables()), []
    for seed in range(200, 232):
        frame, box = gestures.render(seed)
        boxes, sources, _ = program.propose(frame)
        hits.append(np.isin(range(len(SOURCES)), sources[iou(boxes, box[None])[:, 0] >= 0.5]))
    assert np.any(hits, 1).sum() > np.sum(hits, 0).max() and np.sum(hits, 0).min() > 16


def test_a_gloved_hand_is_the_best_box_though_none_was_learnt(trained):
    saved, network = trained["hands"]
    detect = pipeline(network, saved.spec)
    scenes = map(gestures.render, range(202, 234, 4))
    assert sum((iou(detect(frame, 0.01).xyxy[:1], box[None]) > 0.5).any() for frame, box in scenes) >= 6


def test_parts_that_no_object_could_train_are_not_kept(tmp_path):
    gestures.write(tmp_path / "learn", range(3))
    path = tmp_path / "learn/instances.json"
    labels = json.loads(path.read_bytes())
    for box in labels["annotations"]:
        box["bbox"][2:] = 9, 9
    path.write_text(json.dumps(labels))
    network = proofs.learnt({"arch": "dpm", "size": 64}, tmp_path, 6)[1]
    assert network.sides.any() and not network.parts.any()


def test_a_short_budget_goes_to_the_roots(tmp_path):
    gestures.write(tmp_path / "learn", range(3))
    network = proofs.learnt({"arch": "dpm", "size": gestures.SIDE}, tmp_path, 2)[1]
    assert network.roots.any() and not network.parts.any()


def test_skin_proposes_both_ends_of_an_arm():
    likely = np.zeros((100, 200), np.float32)
    likely[40:60, 30:170] = 1
    wanted = np.array([(30, 40, 56, 60), (144, 40, 170, 60), (30, 40, 170, 60)], np.float32)
    assert iou(wanted, skin.ends(likely)).max(1).min() > 0.9
    # Of the band around the first box, 6 columns of 20 rows are arm.
    assert np.allclose(skin.shares(likely, wanted[:1]), [1, 6 * 20 / (1.25 * 26 * 20)])


def test_components_follow_aspects_and_positives_are_turned_to_face_alike():
    assert initialisation.grouped(np.array([(90, 30), (20, 60), (80, 30), (25, 60)]), 3).tolist() == [1, 0, 1, 0]
    assert not initialisation.grouped(np.array([(90, 30), (80, 30)]), 3).any()
    root = np.random.default_rng(0).random((32, 4, 5))
    rows = initialisation.facing_alike(np.stack([root, root[fhog.MIRROR, :, ::-1], root]))
    assert np.allclose(rows, rows[0])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("sides", lambda x: x + 99),
        ("sides", lambda x: -x),
        ("anchors", lambda x: x + 40),
        ("roots", lambda x: x * np.nan),
        ("parts", lambda x: x[:1]),
        ("anchors", lambda x: x.repeat(9, 2)),
        ("skin", lambda x: x[0]),
    ],
)
def test_damaged_tables_are_refused(name, change, trained):
    saved, network = trained["hands"]
    tables = network.tables()
    with pytest.raises(EngineError, match=r"must|limits"):
        HostPipeline(saved.spec, [], None, tables | {name: change(tables[name])})(gestures.render(0)[0], 0.25)


@pytest.mark.parametrize(
    ("arch", "classes", "config", "cause"),
    [
        ("dpm", 21, {}, "at most 20 classes"),
        ("dpm-edgenet", 1, {}, "no backbone"),
        ("dpm", 1, {"parts": 10**6}, "parts must"),
        ("hands", 2, {}, "one class"),
    ],
)
def test_what_it_cannot_be_is_refused(arch, classes, config, cause):
    with pytest.raises(InputError, match=cause):
        build(arch, classes, config=config)
