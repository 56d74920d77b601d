"""torchvision's Faster and Mask R-CNN, against torchvision itself."""

import re
from dataclasses import replace
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from rcnns import arranged, image
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import MultiScaleRoIAlign

from edgewright.models.architecture import build
from edgewright.models.loading import load_checkpoint
from edgewright.models.readers.common.file import File
from edgewright.models.readers.torchvision import read
from edgewright.models.training.start import fine_tuned
from edgewright.models.training.validation import pipeline
from edgewright.runtime import InputError

FEW = {"num_classes": 4, "rpn_pre_nms_top_n_test": 60, "rpn_post_nms_top_n_test": 20, "min_size": 160, "max_size": 224}


@pytest.fixture(scope="module")
def frame(shared):
    """Of a size that torchvision neither resizes nor pads, and at which its coarsest stride is not 64."""
    return cv2.resize(cv2.imread(str(min((shared / "data/coco/val/images").iterdir()))), (224, 160))


def loaded(saved, path):
    torch.save(saved, path)
    return load_checkpoint(path)


@torch.no_grad()
def assert_like(theirs, saved, network, frame):
    (wanted,) = theirs([image(frame)])
    spec = replace(saved.spec, input=replace(saved.spec.input, width=224, height=160))
    found = pipeline(network, spec)(frame, 0.05)[:100]
    assert len(found) == len(wanted["scores"]) > 8 and found.scores.std() > 0.05 and len(set(found.labels)) > 1
    # Near ties may come in either order.
    gaps = np.abs(wanted["boxes"].numpy()[:, None] - found.xyxy).max(2)
    found = found[gaps.argmin(1)]
    np.testing.assert_array_equal(found.labels + 1, wanted["labels"])
    np.testing.assert_allclose(found.scores, wanted["scores"], atol=1e-3)
    np.testing.assert_allclose(found.xyxy, wanted["boxes"], atol=0.03)
    if "masks" in wanted:
        masks = wanted["masks"][:, 0].numpy() > 0.5
        assert 0.1 < (found.patches > 0.5).mean() < 0.9 and (found.masks != masks).sum() < masks.sum() / 1000


def test_a_whole_mask_rcnn_keeps_its_own_anchors_and_limits(frame, tmp_path):
    anchors = AnchorGenerator([[24], [48], [96], [160], [200]], [[0.7, 1.5]] * 5)
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    theirs = arranged(detection.MaskRCNN(backbone, rpn_anchor_generator=anchors, box_nms_thresh=0.4, **FEW), frame)
    saved, network = loaded(theirs, tmp_path / "whole.pt")
    assert (saved.arch, saved.spec.input.width, saved.spec.input.height) == ("mask_rcnn-resnet18", 224, 160)
    assert_like(theirs, saved, network, frame)
    with pytest.raises(InputError, match="2 anchors a cell, not 3"):
        loaded(theirs.state_dict(), tmp_path / "bare.pt")

    tuned = fine_tuned(replace(saved, spec=replace(saved.spec, names=("a", "b", "c"))), ["c", "new"]).eval()
    pooled = torch.randn(2, 256, 14, 14)
    (logits, deltas), (old_logits, old_deltas) = (x.heads[0](pooled[..., :7, :7]) for x in (tuned, network))
    torch.testing.assert_close((logits[:, 0], deltas[:, 0::2]), (old_logits[:, 2], old_deltas[:, 2::3]))
    torch.testing.assert_close(tuned.masks(pooled)[0][:, 0], network.masks(pooled)[0][:, 2])


def test_mobilenets_state_dict_loads_from_lightning(frame, tmp_path):
    make = detection.fasterrcnn_mobilenet_v3_large_320_fpn
    theirs = arranged(make(weights_backbone=None, num_classes=4, min_size=160), frame)
    wrapped = {"state_dict": theirs.state_dict(prefix="model."), "epoch": 3}
    saved, network = loaded(wrapped, tmp_path / "fasterrcnn_mobilenet_v3_large_320_fpn.ckpt")
    assert (saved.arch, saved.spec.input.width, saved.spec.input.height) == ("faster_rcnn-mobilenet-320", 480, 320)
    assert_like(theirs, saved, network, frame)


def test_a_whole_model_with_other_settings_is_read_with_them_or_refused(tmp_path):
    model = detection.MaskRCNN(resnet_fpn_backbone(backbone_name="resnet18", weights=None), 2, min_size=(640, 320))
    torch.save(model, tmp_path / "whole.pt")
    file, levels = File(tmp_path / "whole.pt"), ["0", "1", "2", "3"]
    # Releases before 0.10 have none.
    del file.model.transform.fixed_size
    assert read(file).spec.input.height == 320
    assert read(stand_in(tmp_path, file.weights)).spec.guessed == ("mean", "std", "anchors", "size", "names")
    heads = file.model.roi_heads
    for layer, name, value in (
        (heads, "mask_roi_pool", MultiScaleRoIAlign(levels, 28, 2)),
        (heads, "mask_roi_pool", MultiScaleRoIAlign(levels[:1], 14, 2)),
        (heads, "box_roi_pool", MultiScaleRoIAlign(levels, 7, 2, canonical_scale=56)),
        (getattr(file.model.backbone.body.layer4, "1").conv2, "dilation", (2, 2)),
    ):
        with mock.patch.dict(vars(layer), {name: value}), pytest.raises(InputError, match=f"default {name}$"):
            read(file)
    with pytest.raises(InputError, match="not batch norms"):
        read(stand_in(tmp_path, {name: x for name, x in file.weights.items() if "running" not in name}))
    with pytest.raises(InputError, match="7x7 cells"):
        read(stand_in(tmp_path, file.weights | {"roi_heads.box_head.fc6.weight": torch.zeros(8, 256 * 81)}))


def stand_in(tmp_path, weights):
    file = File(tmp_path / "model.pth")
    file.weights = weights
    return file


@pytest.mark.parametrize("name", ["fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn_v2"])
def test_every_weight_of_the_published_forms_has_its_place(name, tmp_path):
    with torch.device("meta"):
        weights = getattr(detection, name)(weights_backbone=None).state_dict()
        if not name.endswith("v2"):
            # As the published files name them.
            for new, old in ((r"(blocks\.\d)\.0", r"\1"), (r"conv\.0\.0", "conv"), (r"head\.(\d)\.0", None)):
                old = old or (lambda m: f"head.mask_fcn{int(m[1]) + 1}")
                weights = {re.sub(new, old, key): x for key, x in weights.items()}
    weights |= {key: torch.ones(x.shape) for key, x in weights.items() if "running_var" in key}
    saved = read(stand_in(tmp_path, weights))
    with torch.device("meta"):
        build(saved.arch, 90, config=saved.config).load_state_dict(saved.weights, assign=True)
    assert (saved.spec.names[0], saved.spec.input.width, saved.spec.input.height) == ("person", 1216, 800)


def test_other_rcnns_are_refused_by_name(tmp_path):
    for more, said in (({"roi_heads.keypoint_head.0.bias": None}, "Keypoint"), ({}, "not with its pyramid")):
        with pytest.raises(InputError, match=said):
            read(stand_in(tmp_path, {"rpn.head.cls_logits.bias": None, **more}))
