"""YOLOv6's and v7's pickles. No package builds them, so these have only the published names of classes and parts."""

import sys
import types

import pytest
import torch
from torch import nn

from edgewright.models.architecture import build
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import merge
from edgewright.models.parts.layers.csp import Conv
from edgewright.models.yolo.blocks import Rep
from edgewright.runtime import InputError

PIXELS = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def named(monkeypatch):
    """Makes a module of a class with this full name."""

    def make(kind, **parts):
        path, _, name = kind.rpartition(".")
        for package in (path.partition(".")[0], path):
            monkeypatch.setitem(sys.modules, package, sys.modules.get(package) or types.ModuleType(package))
        module = vars(sys.modules[path]).setdefault(name, type(name, (nn.Module,), {"__module__": path}))()
        for key, part in parts.items():
            setattr(module, key, part)
        return module

    torch.manual_seed(0)
    return make


def norm(width):
    layer = nn.BatchNorm2d(width, 1e-3).eval()
    for values in (layer.weight.data, layer.bias.data, layer.running_mean, layer.running_var):
        values.uniform_(0.5, 1.5)
    return layer


@torch.no_grad()
@pytest.mark.parametrize("classes", [1, 2])
def test_yolov7_in_its_training_form(classes, named, tmp_path):
    stem = named(
        "models.common.Conv", conv=nn.Conv2d(3, 8, 3, 4, 1, bias=False), bn=norm(8), act=nn.LeakyReLU(0.1), f=-1
    )
    pool = named("models.common.MP", m=nn.MaxPool2d(2), f=-1)
    dense, point = (nn.Sequential(nn.Conv2d(8, 8, side, 1, side // 2, bias=False), norm(8)) for side in (3, 1))
    rep = named("models.common.RepConv", rbr_dense=dense, rbr_1x1=point, rbr_identity=norm(8), act=nn.SiLU(), f=-1)
    auxiliary = named("models.common.Unheard", f=1)
    last, shift, gain = (
        nn.Conv2d(8, 2 * (5 + classes), 1),
        torch.randn(1, 8, 1, 1),
        torch.rand(1, 10 + 2 * classes, 1, 1),
    )
    vectors = {
        key: nn.ModuleList([named("models.common.ImplicitA", implicit=nn.Parameter(value))])
        for key, value in (("ia", shift), ("im", gain))
    }
    head = named("models.yolo.IAuxDetect", m=nn.ModuleList([last]), nc=classes, stride=[8], f=[2, 3], **vectors)
    head.register_buffer("anchor_grid", torch.tensor([9.0, 14, 20, 11]).view(1, 1, 2, 1, 1, 2))
    torch.save(named("models.yolo.Model", model=nn.Sequential(stem, pool, rep, auxiliary, head)), tmp_path / "7.pt")

    saved, network = load_checkpoint(tmp_path / "7.pt")
    merge(network)
    x = pool.m(stem.act(stem.bn(stem.conv(PIXELS))))
    expected = (last(rep.act(dense(x) + point(x) + rep.rbr_identity(x)) + shift) * gain).unflatten(1, (2, -1))
    box, logits = network(PIXELS)
    assert saved.arch.startswith("yolov7") and saved.spec.head.anchors == ((9, 14, 20, 11),)
    torch.testing.assert_close(box, expected[:, :, :5].flatten(1, 2))
    if classes == 1:
        assert logits.sigmoid().min() > 0.999
    else:
        torch.testing.assert_close(logits, expected[:, :, 5:].flatten(1, 2))


@torch.no_grad()
def test_yolov6_finds_each_part_by_its_name(named, tmp_path):
    ours = build("yolov6-n", 3, config={"width": 0.125, "depth": 0.15})
    for layer in ours.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    ours(PIXELS.repeat(2, 1, 2, 2).sin())

    def common(name, **parts):
        return named(f"yolov6.layers.common.{name}", **parts)

    def theirs(layer):
        if isinstance(layer, Conv):
            return common("ConvBNReLU", block=common("ConvModule", **layer._modules))
        if isinstance(layer, Rep):
            dense, point = (common("ConvModule", conv=x.conv, bn=x.bn) for x in (layer.dense, layer.point))
            return common(
                "RepVGGBlock", rbr_dense=dense, rbr_1x1=point, rbr_identity=layer.identity, nonlinearity=layer.act
            )
        if isinstance(layer, nn.ConvTranspose2d):
            return common("Transpose", upsample_transpose=layer)
        parts = {key: theirs(part) for key, part in layer.named_children() if key != "m"}
        if hasattr(layer, "cv7"):
            return common("SimCSPSPPF", cspsppf=common("CSPSPPFModule", m=nn.MaxPool2d(5, 1, 2), **parts))
        return common("RepBlock" if isinstance(layer, nn.Sequential) else "BiFusion", **parts)

    stem, *rows = map(theirs, ours.backbone.stages[0].layers)
    pooling, *later = (theirs(layer) for layer in ours.neck.layers if [*layer.parameters()])
    stages = {f"ERBlock_{2 + index}": nn.Sequential(*rows[2 * index : 2 * index + 2]) for index in range(4)}
    stages["ERBlock_5"].append(pooling)
    keys = "reduce_layer0 Bifusion0 Rep_p4 reduce_layer1 Bifusion1 Rep_p3 downsample2 Rep_n3 downsample1 Rep_n4"
    head = {"stems": nn.ModuleList(theirs(level.shared) for level in ours.levels)}
    for key, towers in (("reg", [x.box for x in ours.levels]), ("cls", [x.classes for x in ours.levels])):
        head[f"{key}_convs"] = nn.ModuleList(theirs(tower[0]) for tower in towers)
        head[f"{key}_preds"] = nn.ModuleList(named("yolov6.plain.Conv2d", **vars(tower[1])) for tower in towers)
    model = named(
        "yolov6.models.yolo.Model",
        backbone=named("yolov6.models.efficientrep.EfficientRep", stem=stem, **stages),
        neck=named("yolov6.models.reppan.RepBiFPANNeck", **dict(sorted(zip(keys.split(), later)))),
        detect=named("yolov6.models.effidehead.Detect", nc=3, stride=torch.tensor([8, 16, 32]), **head),
        names=["cat", "dog", "gnu"],
    )
    torch.save({"model": model}, tmp_path / "6.pt")
    saved, network = load_checkpoint(tmp_path / "6.pt")
    assert (saved.arch, saved.spec.names) == ("yolov6-n", ("cat", "dog", "gnu"))
    torch.testing.assert_close(network(PIXELS), ours.eval()(PIXELS))


@pytest.mark.parametrize(
    ("row", "key", "added"),
    [(0, "se", nn.Conv2d(8, 8, 1)), (1, "w", nn.Parameter(torch.ones(2))), (1, "conv", nn.Conv2d(16, 16, 1))],
    ids=["attention", "weighted join", "layer in a join"],
)
def test_what_a_fork_added_to_a_known_block_is_not_left_out(row, key, added, named, tmp_path):
    stem = named("models.common.Conv", conv=nn.Conv2d(3, 8, 3, 8, 1), se=nn.Identity(), f=-1)
    head = named("models.yolo.Detect", m=nn.ModuleList([nn.Conv2d(16, 6, 1)]), nc=1, stride=[8], f=[1])
    head.register_buffer("anchors", torch.ones(1, 1, 2))
    model = named("models.yolo.Model", model=nn.Sequential(stem, named("models.common.Concat", f=[0, 0]), head))
    torch.save(model, tmp_path / "x.pt")
    load_checkpoint(tmp_path / "x.pt")
    setattr(model.model[row], key, added)
    torch.save(model, tmp_path / "x.pt")
    with pytest.raises(InputError, match=rf"model\.{row} is a .* with an added \w+, {key}"):
        load_checkpoint(tmp_path / "x.pt")
