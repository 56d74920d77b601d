from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision import ops

from edgewright.models.dense import as_rows
from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.models.parts.losses import assign, decoding, elementwise
from edgewright.models.parts.losses.distances import DistanceLoss
from edgewright.runtime import heads
from edgewright.runtime.spec import Head

HEAD = Head("gfl", (8, 16, 32), offset=0.5)
ASSIGNERS = [assign.atss, assign.task_aligned, assign.soft_dynamic, assign.atss_then_aligned]


def random_boxes(count, width=160, height=128):
    return (torch.rand(count, 2, 2).sort(1).values * torch.tensor([width, height])).flatten(1)


def batch(seed, channels=64, count=12):
    """Maps of three pictures, of which the second has no objects."""
    torch.manual_seed(seed)
    maps = [torch.randn(3, width, 128 // s, 160 // s) for s in HEAD.strides for width in (channels, 5)]
    for box in maps[::2]:
        box -= 0.5 * (torch.arange(channels) % 16)[:, None, None] * (channels > 4)
    targets = Targets(torch.randint(2, (count,)).sort().values * 2, random_boxes(count), torch.randint(5, (count,)))
    return [x.requires_grad_() for x in maps], targets


def test_overlaps_agree_with_torchvision():
    torch.manual_seed(0)
    a, b = random_boxes(40), random_boxes(30)
    torch.testing.assert_close(boxes.diou(a[:, None], b), ops.distance_box_iou(a, b))
    torch.testing.assert_close(boxes.ciou(a[:, None], b), ops.complete_box_iou(a, b))


def test_siou_is_the_papers_formula():
    # Centres 3 and 4 apart, in a hull of 20 by 14; one box is twice as wide.
    a, b = torch.tensor([0.0, 0, 10, 10]), torch.tensor([-2.0, 4, 18, 14])
    gamma = 2 - (1 - 2 * np.sin(np.arcsin(3 / 5) - np.pi / 4) ** 2)
    costs = 2 - np.exp(-gamma * (3 / 20) ** 2) - np.exp(-gamma * (4 / 14) ** 2) + (1 - np.exp(-0.5)) ** 4
    assert boxes.siou(a, b) == pytest.approx(60 / 240 - costs / 2)


@pytest.mark.parametrize("overlap", [boxes.iou, boxes.giou, boxes.diou, boxes.ciou, boxes.siou])
def test_equal_and_empty_boxes_have_finite_slopes(overlap):
    found = torch.tensor([[1.0, 1, 5, 5], [3, 3, 3, 3], [2, 1, 6, 5]], requires_grad=True)
    values = overlap(found, torch.tensor([1.0, 1, 5, 5]))
    values.sum().backward()
    assert values[0].item() == pytest.approx(1) and found.grad.isfinite().all()


def test_class_losses_agree_with_torchvision_and_with_their_short_cut():
    torch.manual_seed(0)
    logits, where, target = torch.randn(50, 4) * 4, (torch.arange(9), torch.randint(4, (9,))), torch.zeros(50, 4)
    target[where] = 1
    torch.testing.assert_close(
        elementwise.focal(logits, target, 0.3, 1.5), ops.sigmoid_focal_loss(logits, target, 0.3, 1.5)
    )
    target[where] = torch.rand(9)
    for loss in (elementwise.binary, elementwise.focal, elementwise.quality_focal, elementwise.varifocal):
        torch.testing.assert_close(elementwise.summed(loss, logits, where, target[where]), loss(logits, target).sum())
    theirs = pytest.importorskip("ultralytics.utils.loss").VarifocalLoss()(logits, target, (target > 0).float())
    torch.testing.assert_close(elementwise.varifocal(logits, target).mean(1).sum(), theirs)


@pytest.mark.parametrize("channels", [4, 64])
def test_distances_decode_as_in_the_runtime(channels):
    rows = as_rows(batch(0, channels)[0], HEAD)
    box, wanted = rows.box[0].detach(), random_boxes(len(rows.priors))
    expected = heads.boxes(HEAD, box.numpy(), rows.priors.numpy())
    np.testing.assert_allclose(decoding.gfl(box, rows.priors), expected, atol=1e-3)
    np.testing.assert_allclose(decoding.gfl(decoding.distances(wanted, rows.priors), rows.priors), wanted, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_distance_loss_can_be_ultralytics(seed):
    module = pytest.importorskip("ultralytics.utils.loss")
    maps, targets = batch(seed)
    rows = as_rows(maps, HEAD)
    model = torch.nn.Linear(1, 1)
    model.args = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)
    model.model = [SimpleNamespace(stride=torch.tensor([8.0, 16, 32]), nc=5, reg_max=16)]
    shares = ops.box_convert(targets.xyxy, "xyxy", "cxcywh") / torch.tensor([160, 128] * 2)
    given = {"batch_idx": targets.picture, "cls": targets.labels, "bboxes": shares}
    theirs = module.v8DetectionLoss(model)({"boxes": rows.box.mT, "scores": rows.logits.mT, "feats": maps[::2]}, given)
    aligned = partial(assign.task_aligned, most=10, alpha=0.5, overlap=boxes.ciou, least=16)
    ours = DistanceLoss(aligned, elementwise.binary, boxes.ciou, 7.5, 0.5, 1.5)(rows, targets)
    assert [x.item() for x in ours.values()] == pytest.approx((theirs[0] / 3).tolist(), rel=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_atss_takes_the_rows_that_its_definition_does(seed):
    maps, targets = batch(seed, count=1)
    rows, (centre, _) = as_rows(maps, HEAD), boxes.centre_and_size(targets.xyxy)
    points, levels = rows.priors[:, :2], torch.arange(len(rows.priors)).split([320, 80, 20])
    near = torch.cat([level[(points[level] - centre).norm(dim=1).argsort()[:9]] for level in levels])
    fit = ops.box_iou(boxes.about(points[near], rows.priors[near, 2:4] * 5), targets.xyxy)[:, 0]
    wanted = near[(fit >= fit.mean() + fit.std()) & (decoding.distances(targets.xyxy, rows.priors[near]) > 0).all(1)]
    found = assign.atss(rows, targets).cells.tolist()
    assert found == sorted(wanted.tolist()) if len(wanted) else found


def test_dynamic_k_counts_by_overlap_and_chooses_by_cost():
    targets = Targets(torch.tensor([0, 0, 1]), torch.zeros(3, 4), torch.zeros(3, dtype=torch.long))
    objects, cells = torch.tensor([0, 0, 0, 0, 1, 1, 2]), torch.tensor([1, 2, 3, 4, 3, 5, 3])
    overlap, cost = torch.tensor([0.9, 0.9, 0.5, 0.5, 0.1, 0.1, 0]), torch.tensor([4.0, 3, -1, 2, -2, 0, 9])
    found = assign.dynamic_k(targets, objects, cells, overlap, cost)
    assert (found.objects.tolist(), found.cells.tolist()) == ([1, 0, 2], [3, 4, 3])
    # The first object now outbids the second, which falls back on its other row.
    found = assign.dynamic_k(targets, objects, cells, overlap, cost.index_fill(0, torch.tensor(2), -3))
    assert (found.objects.tolist(), found.cells.tolist()) == ([0, 0, 1, 2], [3, 4, 5, 3])


@pytest.mark.parametrize("assigner", ASSIGNERS)
def test_rows_have_one_object_and_lone_objects_a_row(assigner):
    maps, crowd = batch(0, count=40)
    for lone in ([0, 0, 1.5, 1], [158, 127, 160, 128], [0, 0, 160, 128], [7, 0, 9, 128]):
        extra = (torch.tensor([1]), torch.tensor([lone]), torch.tensor([0]))
        targets = Targets(*map(torch.cat, zip(crowd, extra)))
        objects, cells, quality = assigner(as_rows(maps, HEAD), targets)
        assert len(set(zip(targets.picture[objects].tolist(), cells.tolist()))) == len(cells)
        assert 40 in objects and 0 <= quality.min() <= quality.max() <= 1


@pytest.mark.parametrize("assigner", ASSIGNERS)
@pytest.mark.parametrize("channels", [4, 64])
def test_a_batch_without_objects_teaches_the_background(assigner, channels):
    maps, targets = batch(0, channels, count=0)
    sum(DistanceLoss(assigner, elementwise.varifocal)(as_rows(maps, HEAD), targets).values()).backward()
    assert all((x.grad == 0).all() for x in maps[::2]) and all((x.grad > 0).all() for x in maps[1::2])
