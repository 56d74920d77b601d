"""Checkpoints of torchvision, effdet and the SSD tutorial, and the losses that go with them."""

import argparse
import re
import sys
import types
import urllib.error
from dataclasses import replace
from functools import partial

import effdet
import numpy as np
import pytest
import torch
from torch import nn
from torchvision import models, ops
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.image_list import ImageList
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from edgewright.export.importers.conventions import class_names
from edgewright.models import readers
from edgewright.models.architecture import build
from edgewright.models.dense import as_rows
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Targets
from edgewright.models.parts import boxes
from edgewright.models.training.validation import pipeline
from edgewright.runtime import InputError


def seeded(make, gain=1.0, **options):
    """With every weight and statistic at random. Built empty, since VGG's classifier alone takes seconds to fill."""
    torch.manual_seed(0)
    with torch.device("meta"):
        model = make(**options)
    for name, value in model.to_empty(device="cpu").state_dict().items():
        if value.ndim > 1:
            value.uniform_(-1, 1).mul_(gain * (3 / value[0].numel()) ** 0.5)
        elif value.is_floating_point():
            value.uniform_(*((-0.2, 0.2) if name.endswith(("bias", "mean")) else (0.6, 1.4)))
    if isinstance(model, detection.ssd.SSD):
        model.anchor_generator._wh_pairs = model.anchor_generator._generate_wh_pairs(6)
    return model.eval()


def loaded(saved, path):
    torch.save(saved, path)
    return load_checkpoint(path)


def picture(width, height):
    frame = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    return frame, torch.from_numpy(frame).flip(2).permute(2, 0, 1) / 255


def assert_finds(saved, network, frame, xyxy, scores):
    """Every row's box and best class, as the runtime decodes them."""
    height, width = frame.shape[:2]
    spec = replace(saved.spec, input=replace(saved.spec.input, width=width, height=height))
    found = pipeline(network, spec)(frame, 0.0, iou=1.0)
    xyxy = torch.minimum(xyxy.clamp(min=0), torch.tensor([width, height] * 2))
    wanted = torch.column_stack((xyxy / width, *scores.max(1)))[(xyxy[:, 2:] > xyxy[:, :2]).all(1)]
    table = torch.tensor(np.column_stack((found.xyxy / width, found.scores, found.labels)), dtype=torch.float32)
    assert wanted[:, 4].std() > 0.01 and len(found) >= len(wanted) > len(scores) / 2
    assert torch.cdist(torch.cat((wanted[::41], wanted[-9:])), table, p=torch.inf).amin(1).max() < 2e-4


@torch.no_grad()
def assert_like_torchvision(theirs, saved, network, width, height):
    frame, image = picture(width, height)
    pixels = theirs.transform.normalize(image)[None]
    maps = list(theirs.backbone(pixels).values())
    raw, anchors = theirs.head(maps), theirs.anchor_generator(ImageList(pixels, [(height, width)]), maps)[0]
    logits = raw["cls_logits"][0]
    scores = logits.sigmoid() if isinstance(theirs, detection.RetinaNet) else logits.softmax(1)[:, 1:]
    assert_finds(saved, network, frame, theirs.box_coder.decode_single(raw["bbox_regression"][0], anchors), scores)


def retinanet(anchors=None, classes=3):
    """On ResNet-18, with frozen norms."""
    extra = LastLevelP6P7(256, 256)
    layers = resnet_fpn_backbone(backbone_name="resnet18", weights=None, returned_layers=[2, 3, 4], extra_blocks=extra)
    return detection.RetinaNet(layers, classes, anchor_generator=anchors)


def test_ssd300_from_torchvisions_reference_script(tmp_path):
    theirs = seeded(detection.ssd300_vgg16, 0.9, weights_backbone=None, num_classes=4)
    saved, network = loaded({"model": theirs.state_dict(), "args": argparse.Namespace(lr=1)}, tmp_path / "model_25.pth")
    assert saved.spec.names == ("class0", "class1", "class2")
    assert saved.spec.guessed == ("mean", "std", "anchors", "names")
    assert_like_torchvision(theirs, saved, network, 300, 300)


@pytest.mark.parametrize(("reduced", "classes"), [(True, 91), (False, 3)])
def test_ssdlite_from_lightning(reduced, classes, tmp_path, monkeypatch):
    # torchvision keeps the whole tail only beside ImageNet weights.
    make = lambda **options: models.mobilenet_v3_large(**options | {"reduced_tail": reduced})  # noqa: E731
    monkeypatch.setattr(detection.ssdlite, "mobilenet_v3_large", make)
    theirs = seeded(detection.ssdlite320_mobilenet_v3_large, 1.3, weights_backbone=None, num_classes=classes)
    saved, network = loaded({"state_dict": theirs.state_dict(prefix="model.")}, tmp_path / "last.ckpt")
    assert_like_torchvision(theirs, saved, network, 320, 320)
    if reduced:
        names = detection.SSDLite320_MobileNet_V3_Large_Weights.COCO_V1.meta["categories"][1:]
        assert ["N/A" if name.startswith("unused") else name for name in saved.spec.names] == names


def test_retinanet_as_it_is_published(tmp_path, monkeypatch):
    """Frozen norms without an epsilon, and the names of old releases; fetched by name from torchvision's cache."""
    frozen = lambda **_: models.resnet50(norm_layer=partial(ops.FrozenBatchNorm2d, eps=0.0))  # noqa: E731
    monkeypatch.setattr(detection.retinanet, "resnet50", frozen)
    theirs = seeded(detection.retinanet_resnet50_fpn, 0.9, weights_backbone=None)
    theirs.backbone.body.bn1.running_var[:32] *= 1e-8
    theirs.backbone.body.bn1.weight[:32] *= 1e-4
    old = {
        re.sub(r"(_blocks\.\d)\.0", r"\1", re.sub(r"conv\.(\d)\.0", lambda m: f"conv.{2 * int(m[1])}", name)): value
        for name, value in theirs.state_dict().items()
    }
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda _, path, *__: torch.save(old, path))
    saved, network = load_checkpoint(type(tmp_path)("torchvision:retinanet_resnet50_fpn"))
    assert [saved.spec.names[key] for key in (1, 13, 90)] == ["person", "stop sign", "toothbrush"]
    # Its norms stay frozen in training, so nothing changes.
    assert_like_torchvision(theirs, saved, network.train(), 128, 128)


def test_retinanet_v2(tmp_path):
    theirs = seeded(detection.retinanet_resnet50_fpn_v2, 0.7, num_classes=3)
    saved, network = loaded(theirs.state_dict(), tmp_path / "v2.pth")
    assert_like_torchvision(theirs, saved, network, 128, 128)
    # Its labels may have been counted from 1 or from 0.
    for names, expected in ((("a", "b"), (saved.spec.names[0], "a", "b")), (("a", "b", "c"),) * 2):
        assert class_names(tmp_path, 3, {}, [types.SimpleNamespace(names=names)], None, saved.spec.names) == (
            expected,
            True,
        )
        assert class_names(tmp_path, 3, {}, [], names, saved.spec.names) == (expected, False)


def test_only_a_whole_retinanet_has_anchors_of_its_own(tmp_path):
    theirs = seeded(retinanet, anchors=AnchorGenerator([(10 << level,) for level in range(5)], [(0.4, 3.0)] * 5))
    theirs.transform.image_mean = [0.2, 0.3, 0.4]
    assert_like_torchvision(theirs, *loaded(theirs, tmp_path / "whole.pt"), 256, 128)
    with pytest.raises(InputError, match=r"plain\.pt: has 2 anchors a cell.*save the whole model"):
        loaded(theirs.state_dict(), tmp_path / "plain.pt")


def test_names_that_a_reader_assumes_yield_to_a_datasets_own(tmp_path):
    def chosen(*names):
        dataset = types.SimpleNamespace(names=names, items=[types.SimpleNamespace(truth=None)])
        return class_names(tmp_path, 2, {}, [dataset], None, ("a", "b"))

    assert chosen("x", "y") == (("x", "y"), True) and chosen("b", "a") == (("a", "b"), True)


def test_names_that_cannot_be_fetched_say_why(tmp_path, monkeypatch):
    def offline(*_):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    with pytest.raises(InputError, match=r"cannot be downloaded.*no route.*get https://.*ssd300_vgg16_coco"):
        load_checkpoint(type(tmp_path)("torchvision:ssd300_vgg16"))
    with pytest.raises(InputError, match="can be read are ssd300_vgg16, "):
        load_checkpoint(type(tmp_path)("torchvision:ssd300"))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("head.regression_head.bbox_ctrness.bias", "FCOS"),
        ("head.classification_head.cls_logits.bias", "not on a ResNet"),
        ("head.regression_head.module_list.0.bias", "neither its VGG16"),
        ("class_net.conv_rep.0.conv.weight", "not EfficientDet d0 to d7x"),
    ],
)
def test_relatives_that_cannot_be_read_are_named(key, message, tmp_path):
    with pytest.raises(InputError, match=message):
        loaded({key: torch.zeros(9)}, tmp_path / "other.pth")


def test_the_ssd_tutorials_pickle(tmp_path, monkeypatch):
    """Its layers are ours in another order, each filled with its own number."""
    ssd300 = type("SSD300", (nn.Module,), {"__module__": "model"})
    monkeypatch.setitem(sys.modules, "model", types.SimpleNamespace(SSD300=ssd300))
    with torch.device("meta"):
        ours = build("ssd300", 20)
    parts = ours.backbone, ours.neck, *(x.box for x in ours.levels), *(x.classes for x in ours.levels)
    layers = [layer for part in parts for layer in part.modules() if isinstance(layer, nn.Conv2d)]
    names = {
        "base": "1_1 1_2 2_1 2_2 3_1 3_2 3_3 4_1 4_2 4_3 5_1 5_2 5_3 6 7",
        "aux_convs": "8_1 8_2 9_1 9_2 10_1 10_2 11_1 11_2",
        "pred_convs": "4_3 7 8_2 9_2 10_2 11_2",
    }
    theirs, numbered = ssd300(), enumerate(layers)
    for part, text in names.items():
        theirs.add_module(part, nn.Module())
        for kind in ("loc_", "cl_") if part == "pred_convs" else ("",):
            for name, (number, _) in zip(text.split(), numbered):
                bias = torch.full(layers[number].bias.shape, float(number))
                getattr(theirs, part).add_module(f"{kind}conv{name}", nn.ParameterDict({"bias": bias}))
    theirs.rescale_factors = nn.Parameter(torch.ones(1, 512, 1, 1))
    theirs.priors_cxcy = torch.arange(8732.0)[:, None].repeat(1, 4) / 9000
    torch.save({"epoch": 1, "model": theirs}, tmp_path / "a.pth.tar", _use_new_zipfile_serialization=False)
    torch.save(theirs.state_dict(), tmp_path / "b.pth")
    whole, plain = readers.read(tmp_path / "a.pth.tar"), readers.read(tmp_path / "b.pth")
    paths = {layer: name for name, layer in ours.named_modules()}
    assert [whole.weights[f"{paths[layer]}.bias"][0] for layer in layers] == list(range(35))
    assert whole.spec.names[14] == "person" and whole.spec.head.strides[:4] == (300 / 38, 300 / 19, 30, 60)
    assert whole.spec.head.anchors[1][::2] == pytest.approx(np.arange(5776, 5782) / 30, abs=1e-3)
    sizes = (60, 60, 82.158, 82.158, 84.853, 42.426, 103.923, 34.641, 42.426, 84.853, 34.624, 103.975)
    assert plain.spec.head.anchors[1] == sizes and plain.spec.head.anchors[5][2:5] == (300, 300, 300)


@pytest.mark.parametrize(
    ("name", "bench", "options"),
    [
        ("tf_efficientdet_d0", False, {}),
        ("efficientdet_d1", True, {"num_classes": 2, "head_bn_level_first": True, "aspect_ratios": [1.0, 3.0]}),
    ],
)
@torch.no_grad()
def test_effdet(name, bench, options, tmp_path):
    config = effdet.get_efficientdet_config(name)
    config.update(image_size=(256, 384), **options)
    theirs = seeded(effdet.EfficientDet, 1.2, config=config, pretrained_backbone=False)
    predictor = effdet.DetBenchPredict(theirs)
    saved, network = loaded({"state_dict": (predictor if bench else theirs).state_dict()}, tmp_path / "best.pth.tar")
    assert (saved.spec.input.width, saved.spec.input.height) == ((384, 256) if bench else (512, 512))
    assert saved.spec.names[-1] == ("class1" if bench else "toothbrush")
    frame, image = picture(384, 256)
    pixels = (image - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]
    logits, box = (torch.cat([x.permute(0, 2, 3, 1).flatten() for x in maps]) for maps in theirs(pixels[None]))
    xyxy = effdet.anchors.decode_box_outputs(box.view(-1, 4), predictor.anchors.boxes, True)
    assert_finds(saved, network, frame, xyxy, logits.view(len(xyxy), -1).sigmoid())


def test_efficientdets_that_their_weights_do_not_tell_apart(tmp_path):
    tiny = {
        "box_net.predict.conv_dw.weight": 384,
        "box_net.predict.conv_pw.bias": 36,
        "box_net.predict.conv_pw.weight": 36,
    }
    tiny |= {
        "class_net.predict.conv_pw.bias": 9,
        "class_net.conv_rep.0.conv_pw.bias": 1,
        "backbone.blocks.0.0.se.conv_reduce.bias": 1,
    }
    weights = {
        name: torch.zeros(size)
        for name, size in (tiny | {f"box_net.bn_rep.0.{n}.bn.bias": 1 for n in range(5)}).items()
    }
    torch.save(weights, tmp_path / "a.pth")
    with pytest.raises(InputError, match="d6 and d7 have the same layers"):
        readers.read(tmp_path / "a.pth")
    torch.save({"arch": "tf_efficientdet_d7", "state_dict": weights}, tmp_path / "a.pth")
    assert readers.read(tmp_path / "a.pth").spec.head.anchors[0][:2] == (40, 40)


def random_batch(network, seed):
    """Maps and objects for three pictures, of which the last is empty."""
    torch.manual_seed(seed)
    maps = [torch.randn(3, 9 * count, 128 // s, 128 // s) for s in network.design.head.strides for count in (4, 3)]
    xyxy = (torch.rand(7, 2, 2).sort(1).values * 120).flatten(1) + torch.tensor([0, 0, 4, 4])
    return maps, Targets(torch.tensor([0, 0, 0, 0, 0, 1, 1]), xyxy, torch.randint(3, (7,)))


@pytest.mark.parametrize("seed", range(4))
def test_retinanets_loss_is_torchvisions(seed):
    with torch.device("meta"):
        ours, theirs = build("retinanet-edgenet", 3, config={"v2": seed % 2 == 1}), retinanet()
    theirs.head.regression_head._loss_type = "giou" if seed % 2 else "l1"
    maps, targets = random_batch(ours, seed)
    rows = as_rows(maps, ours.design.head)
    given = [
        {"boxes": targets.xyxy[targets.picture == n], "labels": targets.labels[targets.picture == n]} for n in range(3)
    ]
    anchors = boxes.about(rows.priors[:, :2], rows.priors[:, 4:])
    expected = theirs.compute_loss(given, {"bbox_regression": rows.box, "cls_logits": rows.logits}, [anchors] * 3)
    torch.testing.assert_close(list(ours.loss(maps, targets).values()), list(expected.values())[::-1])


@pytest.mark.parametrize("seed", range(2))
def test_efficientdets_loss_is_effdets(seed):
    with torch.device("meta"):
        ours = build("efficientdet-edgenet", 3)
    config = effdet.get_efficientdet_config("efficientdet_d0")
    config.update(image_size=(128, 128), num_classes=3)
    maps, targets = random_batch(ours, seed)
    # Of anchors that overlap an object alike, rounding picks the best. These objects are large enough to have one.
    targets = targets._replace(xyxy=targets.xyxy + torch.tensor([0, 0, 32, 32]))
    labeller = effdet.anchors.AnchorLabeler(effdet.anchors.Anchors.from_config(config), 3)
    given = ([x[targets.picture == n] for n in range(3)] for x in (targets.xyxy[:, [1, 0, 3, 2]], targets.labels + 1))
    swapped = [x.unflatten(1, (18, 2)).flip(2).flatten(1, 2) for x in maps[::2]]
    _, classes, box = effdet.loss.DetectionLoss(config)(maps[1::2], swapped, *labeller.batch_label_anchors(*given))
    torch.testing.assert_close(list(ours.loss(maps, targets).values()), [50 * box, classes], rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["retinanet", "efficientdet", "m2det", "densebox"])
def test_a_strangers_config_is_bounded(name):
    with pytest.raises(InputError, match="width must be a whole number from 1 to"):
        build(f"{name}-edgenet", 1, config={"width": 10**6})
