import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torchvision import ops
from torchvision.models.detection import _utils, roi_heads

from edgewright.export.quantise import rounding
from edgewright.models.architecture import build
from edgewright.models.detectors import rfcn
from edgewright.models.network import Targets, merge
from edgewright.models.parts.backbone import from_timm
from edgewright.models.region import resnets, sampling
from edgewright.models.region.skeleton import mask_targets
from edgewright.models.training import optimiser
from edgewright.models.training.batches import Batches
from edgewright.models.training.pictures import Pictures
from edgewright.models.training.validation import pipeline
from edgewright.runtime import InputError
from edgewright.runtime.errors import EngineError
from edgewright.runtime.hosts import pooling
from edgewright.runtime.spec import Input
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent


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


@pytest.mark.parametrize(("seed", "bins"), [(0, (7, 7)), (1, (14, 14)), (2, (1, 1)), (3, (6, 6))])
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


def test_voting_equals_torchvisions_position_sensitive_pooling():
    features, xyxy = scattered(4)
    rois = torch.nn.functional.pad(torch.from_numpy(xyxy), (1, 0))
    wanted = rfcn.vote(torch.from_numpy(features).permute(2, 0, 1)[None], rois)
    np.testing.assert_allclose(pooling.vote(features, xyxy, 1 / 16, 7), wanted, atol=1e-5)
    assert wanted.std() > 0.02


def test_a_wide_dense_layer_is_rounded_better_than_to_the_nearest():
    random = np.random.default_rng(0)
    weight = random.standard_normal((4, 6272, 1, 1), np.float32)
    given = random.standard_normal((6272, 40), np.float32) @ random.standard_normal((40, 600), np.float32)
    wanted = weight[..., 0, 0] @ given
    codes, scale, bias = rounding.fitted(weight, given[None, :, :500].copy(), wanted[None, :, :500].copy(), True)
    nearest = (weight[..., 0, 0] / scale[:, None]).round()
    ours, plain = (((x * scale[:, None]) @ given - wanted)[:, 500:] for x in (codes[..., 0, 0], nearest))
    assert (ours + bias[:, None]).std() < plain.std() / 1.5
    assert np.abs(codes.reshape(4, -1, 2).sum(2)).max() <= rounding.PAIR_LIMIT


@torch.no_grad()
def test_a_switchable_convolution_starts_as_the_plain_one_and_folds_for_export():
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(6, 8, 3, 2, 1, bias=False), torch.randn(1, 6, 12, 16)
    layer = resnets.Switchable(conv)
    torch.testing.assert_close(layer(x), conv(x))
    for values in layer.parameters():
        values += torch.randn_like(values) / 4
    before = layer(x)
    merge(layer)
    torch.testing.assert_close(layer(x), before)
    assert [conv.dilation for conv in layer.kernels] == [(1, 1), (3, 3)]


@torch.no_grad()
def test_a_dilated_stage_gives_the_same_cells_and_those_between():
    stage, x = resnets.later_stages(from_timm("resnet18", False))[-1].eval(), torch.randn(1, 256, 8, 8)
    for block in stage:
        block.bn2.weight.fill_(1)
    before = stage(x)
    resnets.dilate(stage)
    torch.testing.assert_close(stage(x)[..., ::2, ::2], before, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("arch", ["rfcn-edgenet", "detectors-mobilenetv3"])
def test_those_that_change_a_resnet_refuse_other_backbones(arch):
    with torch.device("meta"), pytest.raises(InputError, match="give it resnet18"):
        build(arch, 2)


@pytest.mark.parametrize("config", [{"proposals": 10**6}, {"floor": "low"}, {"anchors": [[8, 8]]}, {"width": 10**6}])
def test_a_strangers_config_is_bounded(config):
    with torch.device("meta"), pytest.raises((InputError, ValueError)):
        build("faster_rcnn-lite", 2, config={"backbone": "edgenet", **config})


@pytest.mark.parametrize(("arch", "floor"), [("mask_rcnn-lite", 0.0), ("mask_rcnn-lite", 0.99), ("ohem-vgg16", 0.0)])
def test_frames_of_any_shape_and_pictures_of_nothing(arch, floor):
    torch.manual_seed(0)
    network = build(
        arch, 2, config={"backbone": "squeezenet", "width": 16, "hidden": 16, "proposals": 9, "floor": floor}
    )
    rows = torch.zeros(0, dtype=torch.long)
    nothing = Targets(rows, torch.zeros(0, 4), rows, torch.zeros(0, 56, 56, dtype=torch.uint8))
    sum(network.losses(torch.randn(2, 3, 64, 96), nothing).values()).backward()
    # DistributedDataParallel needs a gradient for each.
    assert all(p.grad.isfinite().all() for p in network.parameters())
    detect = pipeline(network.eval(), network.spec(2, 96, 64))
    for height, width in ((1, 1), (2, 900), (700, 30), (300, 400)):
        found = detect(np.zeros((height, width * 2, 3), np.uint8)[:, ::2], 0.01)
        assert bool(len(found)) != bool(floor) or height == 2
        assert not network.masked or found.masks.shape == (len(found), height, width)


def test_anchors_that_are_not_the_graphs_are_refused():
    network = build("faster_rcnn-lite", 2, config={"backbone": "edgenet", "width": 16, "hidden": 16}).eval()
    spec = network.spec(2, 64, 64)
    host = replace(spec.host, options=spec.host.options | {"anchors": [[9, 9] * 7] * 3})
    with pytest.raises(EngineError, match="other anchors"):
        pipeline(network, replace(spec, host=host))(np.zeros((64, 64, 3), np.uint8), 0.25)


def triangles(folder, masks=True):
    """Two white triangles on black, which no mirroring or cutting leaves the same."""
    shapes = np.array([[[20, 10], [150, 30], [40, 100]], [[230, 60], [220, 170], [110, 160]]])
    cv2.imwrite(str(folder / "a.png"), cv2.fillPoly(np.zeros((180, 240, 3), np.uint8), shapes, (255,) * 3))
    objects = [
        {"id": n, "image_id": 1, "category_id": 1, "bbox": [*x.min(0).tolist(), *np.ptp(x, axis=0).tolist()]}
        | ({"segmentation": [(x + 0.5).ravel().tolist()]} if masks else {})
        for n, x in enumerate(shapes)
    ]
    images, categories = [{"id": 1, "file_name": "a.png", "width": 240, "height": 180}], [{"id": 1, "name": "sail"}]
    (folder / "a.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return Batches(
        Pictures(open_dataset(folder / "a.json"), 240, silent), np.array([0]), Input(256, 192, fill=0), 24, 0
    )


def test_masks_follow_their_objects_through_the_augmentation(tmp_path):
    batches = triangles(tmp_path)
    batches.add_masks("mask_rcnn")
    frames, targets, _ = batches.draw(0, False, slice(None))
    regions = sampling.labelled([torch.zeros(0, 4)] * len(frames), targets)
    regions = regions.only((regions.xyxy[:, 2:] - regions.xyxy[:, :2]).amin(1) > 30)
    regions = regions._replace(xyxy=regions.xyxy + torch.tensor([4, 2, -1, -7]))
    wanted = mask_targets(regions, targets, 28) > 0.5
    shown = ops.roi_align(frames[:, None, ..., 1].float(), regions.rois, 28, 1, 2, aligned=True)[:, 0] > 100
    assert len(shown) > 24 and (wanted & shown).sum() > 0.97 * wanted.sum() and (wanted == shown).float().mean() > 0.95


def test_mask_rcnn_says_that_boxes_are_not_enough(tmp_path):
    with pytest.raises(InputError, match="mask_rcnn learns masks, and these labels have only boxes"):
        triangles(tmp_path, masks=False).add_masks("mask_rcnn")


def test_a_wide_dense_layer_takes_even_steps_in_bands():
    torch.manual_seed(0)
    step = optimiser._orthogonal(torch.randn(128, 1) * torch.randn(40_000) + 0.05 * torch.randn(128, 40_000))
    values = torch.linalg.svdvals(step.view(2, 64, -1)) / (0.2 * 40_000**0.5)
    assert 0.5 < values.min() <= values.max() < 1.3
