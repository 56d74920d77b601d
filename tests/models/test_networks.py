import subprocess
import sys

import numpy as np
import pytest
import torch
from torchvision import ops
from torchvision.models import detection, squeezenet1_1

from edgewright.models.architecture import build, full_name
from edgewright.models.catalogue import entries
from edgewright.models.dense import as_rows
from edgewright.models.network import Targets
from edgewright.models.parts import backbone, boxes
from edgewright.models.parts.heads import multibox
from edgewright.models.parts.losses import decoding, matching, simota
from edgewright.runtime import InputError, heads


def rows_of(network, side=None, batch=1):
    side = side or network.design.size
    return as_rows(network.eval()(torch.zeros(batch, 3, side, side)), network.design.head)


def random_boxes(count, side, seed=0):
    corners = torch.rand(count, 2, 2, generator=torch.Generator().manual_seed(seed)).sort(1).values * side
    return corners.flatten(1) + torch.tensor([0, 0, 1, 1])


def test_the_catalogue_needs_no_torch():
    code = "import sys; from edgewright.models.catalogue import entries; entries(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert {"edge", "ssd300", "ssd512", "ssdlite", "pelee"} <= set(entries()["detectors"])
    assert all(line.endswith(".") for kind in entries().values() for line in kind.values())


@pytest.mark.parametrize(
    "name", ["edgenet", "mobilenetv2", "mobilenetv3", "mobilenetv3_reduced", "peleenet", "shufflenetv2", "squeezenet"]
)
def test_backbones_halve_odd_sides_upwards(name):
    layers = build(f"edge-{name}", 1).backbone.eval()
    shapes = [tuple(x.shape[1:]) for x in layers(torch.zeros(1, 3, 300, 64))]
    assert len(shapes) >= 2 and shapes == list(zip(layers.channels, (38, 19, 10), (8, 4, 2)))


def test_overlaps_agree_with_torchvision():
    a, b = random_boxes(40, 50), random_boxes(30, 50, seed=1)
    torch.testing.assert_close(boxes.iou(a[:, None], b), ops.box_iou(a, b))
    torch.testing.assert_close(boxes.giou(a[:, None], b), ops.generalized_box_iou(a, b))


def test_training_and_the_runtime_mean_the_same_boxes():
    ssd, edge = build("ssdlite", 1), build("edge", 1)
    priors = rows_of(ssd).priors
    wanted = random_boxes(len(priors), 320)
    decoded = heads.boxes(
        ssd.design.head, (matching.deltas(wanted, priors) * torch.tensor([10, 10, 5, 5])).numpy(), priors.numpy()
    )
    np.testing.assert_allclose(decoded, wanted, atol=1e-3)
    priors = rows_of(edge).priors
    box = torch.randn(len(priors), 5)
    decoded = heads.boxes(edge.design.head, box.numpy(), priors.numpy())
    np.testing.assert_allclose(decoded, decoding.yolox(box, priors), atol=1e-2)


def test_the_ssd_loss_is_torchvisions():
    theirs = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    rows = rows_of(build("ssdlite", 3), batch=2)
    rows = rows._replace(box=torch.randn_like(rows.box), logits=torch.randn_like(rows.logits))
    targets = Targets(torch.tensor([0, 0, 0, 1, 1]), random_boxes(5, 319), torch.tensor([0, 2, 1, 1, 0]))
    anchors = boxes.about(rows.priors[:, :2], rows.priors[:, 4:])
    given = [
        {"boxes": targets.xyxy[mask], "labels": targets.labels[mask] + 1}
        for mask in (targets.picture == 0, targets.picture == 1)
    ]
    matched = [theirs.proposal_matcher(ops.box_iou(one["boxes"], anchors)) for one in given]
    raw = {"bbox_regression": rows.box, "cls_logits": torch.nn.functional.pad(rows.logits, (1, 0))}
    expected = theirs.compute_loss(given, raw, [anchors] * 2, matched)
    torch.testing.assert_close(list(multibox.loss(rows, targets).values()), list(expected.values()))


@pytest.mark.parametrize("seed", range(5))
def test_assignment_gives_each_row_one_object_and_lone_objects_a_row(seed):
    rows = rows_of(build("edge", 2), 128, batch=4)
    lone = torch.tensor([[0, 0, 1.5, 1], [126, 127, 128, 128], [0, 0, 128, 128]])
    xyxy = torch.cat((random_boxes(40, 127, seed), lone))
    targets = Targets(torch.tensor([0] * 40 + [1, 2, 3]), xyxy, torch.zeros(43, dtype=torch.long))
    objects, cells = simota.assign(rows, targets)
    assert len(set(zip(targets.picture[objects].tolist(), cells.tolist()))) == len(cells)
    assert {40, 41, 42} <= set(objects.tolist())


def test_small_and_rare_objects_are_not_outvoted():
    objects = torch.tensor([0] * 8 + [1] * 2 + [2, 3, 4])
    shares = simota._shares(objects, torch.tensor([0, 0, 0, 0, 1]))
    votes = torch.zeros(5).index_add(0, objects, shares)
    assert (votes / votes[0]).tolist() == pytest.approx([1, 1, 1, 1, 2]) and shares.mean() == pytest.approx(1)


@pytest.mark.parametrize("arch", ["edge", "ssdlite"])
def test_a_batch_without_objects_has_a_finite_loss_that_reaches_the_backbone(arch):
    network = build(arch, 2)
    nothing = Targets(torch.zeros(0, dtype=torch.long), torch.zeros(0, 4), torch.zeros(0, dtype=torch.long))
    total = sum(network.design.loss(as_rows(network(torch.randn(2, 3, 64, 64)), network.design.head), nothing).values())
    total.backward()
    assert 0 < total < 1e3 and next(network.backbone.parameters()).grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("arch", "message"),
    [
        ("egde", "no detector 'egde'; choose from .*edge"),
        ("edge-mobilenet3", "did you mean 'mobilenetv3'"),
        ("edge-hf-hub:timm/resnet18", "no backbone"),
        ("edge-local-dir:resnet18", "no backbone"),
    ],
)
def test_unknown_names_are_refused(arch, message):
    with pytest.raises(InputError, match=message):
        full_name(arch)


def test_weights_that_cannot_be_downloaded_name_the_way_out(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(InputError, match=r"cannot be downloaded.*--no-pretrained"):
        build("edge-squeezenet", 1, pretrained=True)
    assert isinstance(build("edge", 1, pretrained=True).backbone, backbone.Backbone)


def test_pretrained_squeezenet_computes_what_it_did_without_its_norms(monkeypatch):
    plain = squeezenet1_1()
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: plain.state_dict())
    ours, x = build("edge-squeezenet", 1, pretrained=True).backbone.eval(), torch.randn(1, 256, 8, 8)
    torch.testing.assert_close(ours.stages[1][1:](x), plain.features[9:](x), atol=1e-3, rtol=1e-3)
