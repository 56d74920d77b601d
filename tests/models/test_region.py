import numpy as np
import pytest
import torch
from torchvision import ops
from torchvision.models.detection import _utils, roi_heads

from edgewright.models.network import Targets
from edgewright.models.region import sampling
from edgewright.runtime.hosts import pooling


def scattered(seed, count=60, reach=(-60, 400)):
    """A map for a picture of 352 by 208, and boxes: thin, tiny, on the borders of cells, and outside."""
    random = np.random.default_rng(seed)
    xyxy = np.sort(random.uniform(*reach, (count, 2, 2)), 1).reshape(-1, 4).astype(np.float32)
    xyxy[::5, 2:] = xyxy[::5, :2] + random.uniform(0, 9, 2)
    xyxy[::3] = (xyxy[::3] / 8).round() * 8
    return random.normal(size=(13, 22, 98)).astype(np.float32), xyxy


def theirs(op, features, xyxy, *options):
    pooled = op(torch.from_numpy(features).permute(2, 0, 1)[None], [torch.from_numpy(xyxy)], *options)
    return pooled.permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize(("seed", "bins"), [(0, (7, 7)), (1, (14, 14)), (2, (1, 1)), (3, (3, 6))])
def test_pooling_equals_torchvisions(seed, bins):
    features, xyxy = scattered(seed)
    out = np.full((len(xyxy), *bins, features.shape[2]), np.nan, np.float32)
    pooling.align([features[:1], features], np.ones(len(xyxy), int), xyxy / 16, out)
    np.testing.assert_allclose(out, theirs(ops.roi_align, features, xyxy, bins, 1 / 16, 2), atol=2e-5)
    pooling.max_pool(features, xyxy, 1 / 16, out)
    np.testing.assert_array_equal(out, theirs(ops.roi_pool, features, xyxy, bins, 1 / 16))


def test_each_class_of_a_region_is_decoded_as_torchvision_does():
    _, xyxy = scattered(0)
    random = torch.Generator().manual_seed(0)
    logits, deltas = torch.randn(60, 4, generator=random) * 2, torch.randn(60, 3, 4, generator=random) * 12
    scores = pooling.probabilities((logits[:, 1:] - logits[:, :1]).numpy())
    found = pooling.classified(xyxy, scores, deltas.transpose(1, 2).flatten(1).numpy(), 0.2)
    wanted = logits.softmax(1)[:, 1:]
    moved = _utils.BoxCoder(pooling.WEIGHTS).decode(deltas.flatten(1), [torch.from_numpy(xyxy)])
    np.testing.assert_allclose(found.scores, wanted[wanted >= 0.2], atol=1e-6)
    np.testing.assert_allclose(found.xyxy, moved[wanted >= 0.2], rtol=1e-4, atol=1e-2)


def lesson():
    """Three pictures, of which the second shows nothing."""
    torch.manual_seed(0)
    xyxy = torch.tensor([[10.0, 10, 90, 70], [100, 40, 160, 200], [30, 30, 130, 130]])
    targets = Targets(torch.tensor([0, 0, 2]), xyxy, torch.tensor([2, 0, 1]))
    return sampling.labelled([xyxy.repeat(40, 1) + torch.randn(120, 4) * 9 for _ in range(3)], targets), targets


def test_the_box_heads_loss_equals_torchvisions():
    regions, targets = lesson()
    regions = sampling.at_random(regions, 32)
    assert regions.picture.bincount().tolist() == [32] * 3
    assert regions.picture[regions.labels > 0].bincount().tolist() == [8, 0, 8]
    logits, deltas = torch.randn(96, 4), torch.randn(96, 4, 4)
    wanted = _utils.BoxCoder(pooling.WEIGHTS).encode_single(targets.xyxy[regions.objects], regions.xyxy)
    expected = roi_heads.fastrcnn_loss(logits, deltas.flatten(1), [regions.labels], [wanted])
    ours = sampling.errors(logits[:, 1:] - logits[:, :1], deltas[:, 1:].transpose(1, 2).flatten(1), regions, targets)
    torch.testing.assert_close(tuple(sampling.mean(ours).values()), expected)


def test_ohem_takes_the_hardest_regions_that_differ():
    regions, _ = lesson()
    chosen = sampling.hardest(regions, 6, lambda some: {"class": some.xyxy[:, 0], "box": some.xyxy[:, 1]})
    for picture in range(3):
        own, every = chosen.xyxy[chosen.picture == picture], regions.xyxy[regions.picture == picture]
        assert len(own) == 6
        assert own[0, :2].sum() == every[:, :2].sum(1).max()
        assert ops.box_iou(own, own).triu(1).max() <= 0.7
