"""R-CNN, SPP-Net and Fast R-CNN."""

from unittest import mock

import numpy as np
import proofs
import pytest
import torch
from torch.nn import functional
from torchvision.ops import box_iou

from edgewright.calib_data import conveyor
from edgewright.models.architecture import build
from edgewright.models.proposals import layers, readout
from edgewright.models.proposals.examples import ExampleSource
from edgewright.models.region import sampling
from edgewright.models.training.validation import pipeline
from edgewright.runtime import InputError
from edgewright.runtime.hosts import pooling, selective
from edgewright.runtime.hosts.rcnn import Options
from edgewright.runtime.spec import Input
from edgewright.verify.metrics.truth import Truth

SMALL = {"width": 64, "proposals": 100}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    conveyor.write(folder / "learn", range(1))
    return folder


def learnt(name, scenes, epochs, **config):
    return proofs.learnt({"arch": f"{name}-edgenet", "size": 192, "config": SMALL | config}, scenes, epochs)


@pytest.mark.parametrize(
    ("arch", "shape", "features"),
    [
        ("rcnn-alexnet", (227, 227, 3), 9216),
        ("rcnn-vgg16", (224, 224, 3), 25088),
        ("sppnet-alexnet", (6, 6, 256), 12800),
        ("fast_rcnn-vgg16", (7, 7, 512), 25088),
    ],
)
def test_published_shapes(arch, shape, features):
    with torch.device("meta"):
        network = build(arch, 20).eval()
        *_, last = network.stages(1000, 600).values()
        classes, deltas = last.layers(torch.zeros(1, *shape).permute(0, 3, 1, 2))
    assert (last.shape[1:], network.judge.fc6.in_features) == (shape, features)
    assert (classes.shape, deltas.shape) == ((1, 20), (1, 80))
    if not network.options.svm:
        assert [layer.out_channels for layer in network.judge.predictor.children()] == [21, 84]


def test_the_pyramid_from_one_grid_equals_pooling_each_level():
    random = np.random.default_rng(0)
    features = random.normal(size=(24, 32, 5)).astype(np.float32)
    for _ in range(60):
        (left, right), (top, bottom) = (np.sort(random.integers(side, size=2)) for side in (32, 24))
        grid = np.empty((1, 6, 6, 5), np.float32)
        pooling.max_pool(features, np.float32([[left, top, right, bottom]]) * 16, 1 / 16, grid)
        window = torch.from_numpy(features[None, top : bottom + 1, left : right + 1]).permute(0, 3, 1, 2)
        expected = torch.cat([layers.flat(functional.adaptive_max_pool2d(window, n)) for n in (6, 3, 2, 1)], 1)
        assert torch.equal(layers.pyramid(torch.from_numpy(grid).permute(0, 3, 1, 2)), expected)


def test_box_regression_is_ridge_on_features_of_mean_norm_20():
    table = np.random.default_rng(0).uniform(size=(40, 64)).astype(np.float32)
    scale = 20 / np.linalg.norm(table[:, :60], axis=1).mean()
    rows = np.column_stack((table[:, :60] * scale, np.ones(40))).astype(np.float64)
    weights = np.linalg.solve(rows.T @ rows + np.diag([1000] * 60 + [0]), rows.T @ table[:, 60:])
    assert readout._regression(list(table), 60) == pytest.approx(weights.T * ([scale] * 60 + [1]), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "config"),
    [("rcnn", {"crop": 24, "stride": 8}), ("sppnet", {}), ("fast_rcnn", {}), ("fast_rcnn", {"ohem": True, "grid": 3})],
)
def test_it_learns_and_searches_each_picture_once(name, config, scenes):
    search, ohem = mock.Mock(wraps=selective.regions), mock.Mock(wraps=sampling.hardest)
    with mock.patch.object(selective, "regions", search), mock.patch.object(sampling, "hardest", ohem):
        saved, network, losses = learnt(name, scenes, 40, **config)
    assert search.call_count == 1 and ohem.called == ("ohem" in config) and losses[-1] < losses[0]
    detect = pipeline(network, saved.spec)
    assert proofs.map50(proofs.detections(detect, scenes), scenes) > 35
    for frame in (np.zeros((1, 1, 3), np.uint8), np.zeros((3000, 8, 3), np.uint8)[::-1]):
        assert np.isfinite(detect(frame, 0.01).xyxy).all()
    untrained = proofs.small({"arch": saved.arch, "config": saved.config}, saved.spec.names)[0]
    fixed = all(map(torch.equal, untrained.backbone.parameters(), network.backbone.parameters()))
    assert fixed == (name == "sppnet")


def test_boxes_are_mirrored_with_their_picture_and_crowds_teach_nothing():
    frame = np.zeros((96, 128, 3), np.uint8)
    frame[10:40, 10:30], frame[50:80, 80:110] = (0, 0, 255), (255, 0, 0)
    truth = Truth(np.array([[10.0, 10, 30, 40], [70, 45, 120, 90]]), np.array([1, 0]), np.array([False, True]))
    data = mock.MagicMock(spec=["spec", "__getitem__"], **{"spec.input": Input(128, 96)})
    data.__getitem__.return_value = frame, truth
    example = ExampleSource(data, Options(128, 50, True), torch.device("cpu"))._example((0, True))
    assert example.xyxy.tolist() == [[98, 10, 118, 40]] and example.frame[10:40, 98:118, 2].all()
    overlap = box_iou(torch.tensor([[98.0, 10, 118, 40], [18, 50, 48, 80]]), torch.from_numpy(example.regions))
    assert overlap[0].max() > 0.8 and overlap[1].max() < 0.5


def test_the_same_seed_gives_the_same_weights(scenes):
    first, second = (learnt("sppnet", scenes, 2)[0].weights for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("name", "config"),
    [("rcnn", {"crop": 10**4}), ("fast_rcnn", {"grid": 0}), ("sppnet", {"search": 4000}), ("sppnet", {"width": 1e9})],
)
def test_config_is_bounded(name, config):
    with pytest.raises(InputError, match=next(iter(config))):
        build(f"{name}-edgenet", 2, config=config)
