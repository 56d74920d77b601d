"""Darknet's files: against OpenCV 4, against the formulas in NumPy, and as people really keep them."""

import shutil
import struct

import cv2
import numpy as np
import pytest
import torch
from darknet_files import corners, every_row, opencv, seeded, written

from edgewright.models import checkpoint
from edgewright.models.architecture import build
from edgewright.models.darknet import losses
from edgewright.models.darknet.plan import plan
from edgewright.models.darknet.tree import Tree
from edgewright.models.darknet.writer import Writer
from edgewright.models.dense import as_rows
from edgewright.models.detectors import yolor
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Targets, merge
from edgewright.models.readers.common.file import File
from edgewright.models.readers.darknet import read
from edgewright.models.training.start import fine_tuned
from edgewright.models.training.validation import pipeline
from edgewright.runtime.errors import InputError


def cfg(*layers, net="width=96 height=64"):
    return "\n".join(f"[net] {net} {' '.join(layers)}".split()) + "\n"


def conv(filters, size=3, stride=1, activation="leaky", more=""):
    options = f"filters={filters} size={size} stride={stride} pad=1 activation={activation}"
    return f"[convolutional] batch_normalize=1 {options} {more}"


def yolo(mask, more="", activation="linear"):
    last = f"[convolutional] filters=16 size=1 stride=1 pad=1 activation={activation}"
    return f"{last} [yolo] mask={mask} anchors=4,6,9,7,20,15,30,41 num=4 classes=3 thresh=0 {more}"


POOL, LINEAR = "[maxpool] size=2 stride=2", "[convolutional] size=1 stride=1 pad=1 activation=linear filters="
REGION = "[region] anchors=0.6,0.9,2,1.5 num=2 classes=3 coords=4 softmax=1 thresh=0"
SCALED = "new_coords=1 scale_x_y=2"
V3 = cfg(
    *(conv(8), POOL, conv(8, 3, 2), conv(4, 1), conv(8), "[shortcut] from=-3 activation=linear", POOL, conv(8)),
    *("[maxpool] size=2 stride=1", yolo("2,3"), "[route] layers=-3 [upsample] stride=2 [route] layers=-1,5"),
    yolo("0,1"),
)
OPENCV_READS = {
    "yolov2": cfg(
        conv(8), POOL, conv(8), POOL, conv(8), "[route] layers=2 [reorg] stride=2 [route] layers=-1,4",
        LINEAR + "16", REGION,
    ),
    "yolov3": V3,
    "yolov4": cfg(
        conv(8, 3, 2, "mish"), conv(16, 3, 2), "[route] layers=-1 groups=2 group_id=1", conv(8, 5, more="groups=4"),
        "[maxpool] size=5 stride=1 [route] layers=-1,-2", conv(16, 1, 1, "logistic"), "[sam] from=-2",
        yolo("0,1", "scale_x_y=1.2 iou_loss=ciou"), "[route] layers=-3", conv(8, 3, 2),
        "[shortcut] from=-1 activation=leaky", yolo("2,3", "scale_x_y=1.05"),
    ),
    "scaled_yolov4": cfg(
        conv(8, 3, 2, "swish"), conv(8, 3, 2, "mish"), "[avgpool]", conv(8, 1, 1, "logistic"),
        "[scale_channels] from=-3", conv(12, 1, 1, "relu"), "[shortcut] from=-2 activation=linear",
        yolo("1,2", SCALED, "logistic"),
    ),
}  # fmt: skip
SMALL = cfg(conv(4, 3, 8), yolo("0,1"))


@pytest.fixture(scope="module")
def frame():
    return np.random.default_rng(1).integers(0, 256, (64, 96, 3), np.uint8)


def test_seeded_networks_compute_what_opencv_does(tmp_path, frame):
    files = [written(tmp_path, text, name) for name, text in OPENCV_READS.items()]
    for family, (path, _), levels in zip(OPENCV_READS, files, opencv([(*pair, frame, (96, 64)) for pair in files])):
        saved, network = load_checkpoint(path)
        rows, (boxes, scores, labels) = np.concatenate(levels), every_row(network, saved.spec, frame)
        assert saved.arch.partition("-")[0] == family
        np.testing.assert_allclose(boxes, corners(rows), rtol=1e-3, atol=1e-3, err_msg=family)
        # Of a [region], OpenCV gives only the scores that its own NMS leaves.
        given = rows[np.arange(len(rows)), 5 + labels]
        assert (given > 0).mean() > 0.1
        np.testing.assert_allclose(scores[given > 0], rows[given > 0, 5:].max(1), atol=1e-4, err_msg=family)


def test_yolo_fastest_finds_opencvs_boxes(shared):
    weights = shared / "models/yolo-fastest-1.1.weights"
    frames = [cv2.imread(str(path)) for path in sorted((shared / "data/coco/val/images").iterdir())[:6]]
    theirs = opencv([(weights.with_suffix(".cfg"), weights, frame, (320, 320)) for frame in frames])
    saved, network = load_checkpoint(weights)
    for frame, levels in zip(frames, theirs):
        rows, (boxes, scores, _) = np.concatenate(levels), every_row(network, saved.spec, cv2.resize(frame, (320, 320)))
        np.testing.assert_allclose(boxes, corners(rows), atol=1e-3)
        np.testing.assert_allclose(scores[scores > 0.21], rows[scores > 0.21, 5:].max(1), atol=1e-3)
    # OpenCV's batch norm adds 1e-6 where Darknet's adds 1e-5, which is enough to turn a near tie in NMS.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.eps = 1e-6
    detect, count = pipeline(network, saved.spec), 0
    for frame, levels in zip(frames, theirs):
        rows, found, sides = np.concatenate(levels), detect(frame, 0.25), np.tile(frame.shape[1::-1], 2)
        boxes, scores, labels = corners(rows) * sides, rows[:, 5:].max(1), rows[:, 5:].argmax(1)
        sized = np.hstack((boxes[:, :2], boxes[:, 2:] - boxes[:, :2]))
        keep = list(cv2.dnn.NMSBoxesBatched(sized, scores, labels, 0.25, 0.45))
        assert found.labels.tolist() == labels[keep].tolist()
        np.testing.assert_allclose(found.xyxy, boxes[keep].clip(0, sides), atol=0.01)
        np.testing.assert_allclose(found.scores, scores[keep], atol=2e-5)
        count += len(keep)
    assert count >= 20 and (saved.arch, saved.spec.guessed) == ("yolo_fastest-1.1", ("names",))


def test_yolov1_follows_darknets_layout(tmp_path, frame):
    layers = "[local] filters=50 size=3 pad=1 stride=2 activation=linear [connected] output=52 activation=linear"
    end = "[detection] classes=3 coords=4 side=2 num=2 sqrt=1"
    text, frame = cfg("[maxpool] size=16 stride=16", layers, end, net="width=64 height=64"), frame[:, :64] // 4
    saved, network = load_checkpoint(written(tmp_path, text)[1])
    bias, kernels, last_bias, last = seeded(text).values()
    # With Darknet's padding, a pool starts seven pixels before the picture.
    x = np.pad(frame[..., ::-1].transpose(2, 0, 1) / 255, [(0, 0), (7, 0), (7, 0)])[:, :64, :64]
    x = np.pad(x.reshape(3, 4, 16, 4, 16).max((2, 4)), [(0, 0), (1, 1), (1, 1)])
    patches = [x[:, i : i + 3, j : j + 3].ravel() for i in (0, 2) for j in (0, 2)]
    hidden = bias.reshape(50, 4) + np.stack([w @ p for w, p in zip(kernels.reshape(4, 50, 27), patches)], 1)
    chances, seen, box = np.split(last.reshape(52, 200) @ hidden.ravel() + last_bias, [12, 20])
    box, chances = box.reshape(8, 4), chances.reshape(4, 3).repeat(2, 0)
    cells = np.repeat([[0, 0], [1, 0], [0, 1], [1, 1]], 2, 0)
    boxes, scores, labels = every_row(network, saved.spec, frame)
    np.testing.assert_allclose(boxes, corners(np.hstack(((box[:, :2] + cells) / 2, box[:, 2:] ** 2))), atol=1e-4)
    np.testing.assert_allclose(scores, seen.clip(0) * chances.max(1).clip(0), atol=1e-3)
    assert (scores > 0.01).any() and (labels == chances.argmax(1))[scores > 0.01].all()


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_multiplies_softmaxes_and_answers_with_its_most_specific_class(seed):
    random = np.random.default_rng(seed)
    parents = [-1, -1]
    for parent in range(12):
        parents += [parent] * random.integers(parent < 3, 6)
    parents, logits = np.array(parents), 3 * random.standard_normal((50, len(parents)), np.float32)
    wanted = np.zeros_like(logits)
    for node, parent in enumerate(parents):
        above = wanted[:, parent] if parent >= 0 else 1
        wanted[:, node] = above * np.exp(logits[:, node]) / np.exp(logits[:, parents == parent]).sum(1)
    tree = Tree(parents.tolist())
    np.testing.assert_allclose(tree(torch.from_numpy(logits)).exp(), wanted, atol=1e-5)
    score, label = tree.specific(torch.from_numpy(logits)).sigmoid().max(1)
    assert label.tolist() == [np.flatnonzero(row > 0.5)[-1] for row in wanted]
    np.testing.assert_allclose(score, wanted[np.arange(50), label], atol=1e-3)


def test_yolo9000_reads_its_tree_from_beside_it(tmp_path, frame):
    path, _ = written(tmp_path, cfg(conv(4, 3, 8), LINEAR + "16", REGION, "tree=data/Own.tree"))
    with pytest.raises(InputError, match=r"layer 2 \[region\].*needs its tree, 'Own.tree'"):
        load_checkpoint(path)
    (tmp_path / "own.tree").write_text("animal -1\r\ncat 0\r\ndog 0\r\n")
    (tmp_path / "9k.names").write_text("animal\npet\npet\n")
    saved, network = load_checkpoint(path)
    assert (saved.arch, saved.spec.names) == ("yolo9000-full", ("animal", "pet", "pet (2)"))
    assert set(every_row(network, saved.spec, frame)[2]) <= {1, 2}
    assert fine_tuned(saved, ["a", "b"]).design.head.kind == "yolov2"
    (tmp_path / "own.tree").write_text("animal -1\ncat 2\ndog 0\n")
    with pytest.raises(InputError, match=r"own.tree, line 2"):
        load_checkpoint(path)


def ported(weights):
    return {
        f"module_list.{index}." + name.replace("conv.", "Conv2d.").replace("norm.", "BatchNorm2d."): torch.from_numpy(x)
        for (index, name), x in weights.items()
    }


def test_yolor_folds_its_vectors(tmp_path):
    vectors = "[implicit_add] filters=8 [implicit_mul] filters=16 [route] layers=1 [shift_channels] from=2"
    end = yolo("0,1", "scale_x_y=1.05").replace("[yolo]", "[control_channels] from=3 [yolo]")
    text = cfg("[reorg]", conv(8, 3, 2, "silu"), vectors, end)
    (tmp_path / "own.cfg").write_text(text)
    weights = ported(seeded(text, ported=True))
    torch.save({"model": {f"module.{name}": x for name, x in weights.items()}}, tmp_path / "best.pt")
    saved, network = load_checkpoint(tmp_path / "best.pt")
    shift, scale, mean, variance, kernel, added, gain, bias, last = weights.values()
    pixels, f = torch.rand(1, 3, 64, 96), torch.nn.functional
    x = f.conv2d(f.pixel_unshuffle(pixels, 2)[:, [0, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11]], kernel, None, 2, 1)
    x = f.silu(f.batch_norm(x, mean, variance, scale, shift, eps=1e-4))
    wanted = (f.conv2d(x + added, last, bias) * gain).unflatten(1, (2, 8))
    assert (saved.arch, saved.spec.head.kind, saved.spec.input.fit) == ("yolor-p6", "yolov5", "letterbox")
    assert fine_tuned(saved, ["one"]).levels[0].classes.gain.shape == (2,)
    for _ in range(2):
        torch.testing.assert_close(torch.cat([y.unflatten(1, (2, -1)) for y in network(pixels)], 2), wanted)
        merge(network)
    assert not any("gain" in name or "shift" in name for name in network.state_dict())


def test_a_published_yolor_needs_no_cfg(tmp_path):
    yolor.write(writer := Writer(None, 2, 1280, 1), "p6")
    steps = plan(writer.sections).steps
    shapes = {(i, name): x for i, step in steps.items() for name, x in step.stored.items()}
    shapes |= {(i, "implicit"): (1, *step.shape) for i, step in steps.items() if not step.reads}
    (tmp_path / "another.cfg").write_text(SMALL)
    file = File(tmp_path / "best.pt")
    file.weights = ported({key: np.zeros(shape, np.float32) for key, shape in shapes.items()})
    saved = read(file)
    assert (saved.arch, saved.config, len(saved.spec.names), saved.spec.input.width) == ("yolor-p6", {}, 2, 1280)


def test_a_port_without_vectors_must_say_how_it_decodes(tmp_path):
    torch.save(ported(seeded(SMALL)), tmp_path / "last.pt")
    for text, message in ((None, "put its cfg beside it"), (SMALL, "add new_coords=1")):
        if text:
            (tmp_path / "a.cfg").write_text(text)
        with pytest.raises(InputError, match=message):
            load_checkpoint(tmp_path / "last.pt")
    for value, kind in enumerate(("yolov3", "yolov5")):
        (tmp_path / "a.cfg").write_text(f"{SMALL}new_coords={value}")
        assert load_checkpoint(tmp_path / "a.cfg")[0].spec.head.kind == kind
    (tmp_path / "a.cfg").write_text(SMALL.replace("filters=4", "filters=5") + "new_coords=1")
    with pytest.raises(InputError, match=r"layer 0 .*module_list.0.BatchNorm2d.bias of \[5\], .* have \[4\]"):
        load_checkpoint(tmp_path / "last.pt")


def same(first, second):
    return first.spec == second.spec and all(x.equal(second.weights[name]) for name, x in first.weights.items())


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").upper().encode(),
        lambda text: ("; 网络\n" * 1000 + text.replace("\n", " # 注释 [yolo]\n\n")).encode("gbk"),
        lambda text: text.replace("=", "\t= ").replace(",", " ,  ").replace("41", "41.0,").replace("[", " [ ").encode(),
        lambda text: text.replace("convolutional", "conv").replace("filters=4", "filters=4\nfilters=9\nown=1").encode(),
    ],
)
def test_a_cfg_as_people_save_it_gives_the_same_model(tmp_path, saved_as):
    path, _ = written(tmp_path, SMALL)
    clean = load_checkpoint(path)[0]
    path.write_bytes(saved_as(SMALL))
    assert same(load_checkpoint(path)[0], clean)


@pytest.mark.parametrize("before", ["", "[connected] output=3", "[avgpool]"])
def test_a_network_with_no_map_before_its_head_loads(tmp_path, before):
    end = "[connected] output=28 activation=linear [detection] classes=2 side=2 sqrt=1"
    network = load_checkpoint(written(tmp_path, cfg(before, end, net="width=32 height=32"))[0])[1]
    assert [x.shape for x in network(torch.zeros(1, 3, 32, 32))] == [(1, 5, 2, 2), (1, 2, 2, 2)]


def test_old_headers_and_grey_networks_load(tmp_path):
    clean = load_checkpoint(written(tmp_path, SMALL)[1])[0]
    assert same(load_checkpoint(written(tmp_path, SMALL, header=struct.pack("<4i", 0, 1, 0, 7))[1])[0], clean)
    (tmp_path / "grey.cfg").write_text(SMALL.replace("[net]", "[net]\nchannels=1"))
    weights = {key: x[:, :1] if key == (0, "conv.weight") else x for key, x in seeded(SMALL).items()}
    (tmp_path / "grey.weights").write_bytes(bytes(16) + b"".join(x.tobytes() for x in weights.values()))
    kernel = load_checkpoint(tmp_path / "grey.cfg")[0].weights["backbone.stages.0.0.conv.weight"]
    np.testing.assert_allclose(kernel, weights[0, "conv.weight"] * np.reshape([0.299, 0.587, 0.114], (3, 1, 1)), 1e-5)


@pytest.mark.parametrize(
    ("given", "right", "others", "message"),
    [
        ("net.weights", "NET.CFG", "other.cfg ._net.cfg", None),
        ("Net_final.weights", "net.cfg", "other.cfg", None),
        ("net_10000.weights", "net.cfg", "net_1.cfg", None),
        ("net_416.weights", "net_416.cfg", "net.cfg", None),
        ("download", "net.cfg", "", None),
        ("net.cfg", "net_best.weights", "other.weights", None),
        ("net.cfg.txt", "other.weights", "", None),
        ("net.cfg", "net_best.weights", "net_last.weights", "net_best.weights, net_last.weights beside it could each"),
        ("net.weights", "a.cfg", "b.cfg", "a.cfg, b.cfg .* name the right one net.cfg"),
        ("net.weights", "a.txt", "", "put its cfg beside it, as net.cfg"),
        ("net.cfg", "a.txt", "", "no weights lie beside it"),
    ],
)
def test_either_file_finds_the_other(tmp_path, given, right, others, message):
    files, folder = written(tmp_path, SMALL), tmp_path / "kept é"
    folder.mkdir()
    for name, source in zip((given, right), files if ".cfg" in given else files[::-1]):
        shutil.copy(source, folder / name)
    for name in others.split():
        (folder / name).write_text("wrong")
    if message:
        with pytest.raises(InputError, match=message):
            load_checkpoint(folder / given)
    else:
        assert same(load_checkpoint(folder / given)[0], load_checkpoint(files[0])[0])


def test_names_come_from_the_list_that_fits(tmp_path):
    path, _ = written(tmp_path, SMALL)
    (tmp_path / "coco.names").write_text("a\nb\n")
    assert load_checkpoint(path)[0].spec.guessed == ("names",)
    (tmp_path / "obj.names").write_bytes("vélo\r\ntraffic light\r\nc\r\n\r\n".encode("utf-8-sig"))
    spec = load_checkpoint(path)[0].spec
    assert (spec.names, spec.guessed) == (("vélo", "traffic light", "c"), ())
    for name, text, message in (("old", "x\ny\nz", "list different classes"), ("Model", "x", "Model.names lists 1")):
        (tmp_path / f"{name}.names").write_text(text)
        with pytest.raises(InputError, match=message):
            load_checkpoint(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[upsample]", "[lstm]", r"layer 12 \[lstm\] at line \d+: this kind of layer is not supported"),
        ("leaky", "stair", r"layer 0 \[convolutional\] at line 4: activation 'stair' is not supported"),
        ("filters=4", "filters=4\nxnor=1", r"layer 3 .*xnor"),
        ("filters=4", "filters=5", r"the weights end in layer 14 \[convolutional\]"),
        ("filters=4", "filters=3", r"go on after the last, of layer 14 "),
        ("filters=4", "filters=4,5", r"layer 3 .*one number"),
        ("filters=4", "filters=nan", r"layer 3 .*must be from"),
        ("filters=4", "filters four", r"line \d+ is neither"),
        ("filters=4", "filters=4\ngroups=3", r"layer 3 .*3 groups"),
        ("classes=3", "classes=4", r"layer 9 .*gives 16 channels, but 4 classes .* need 18"),
        ("mask=2,3", "mask=2,4", r"layer 10 .*mask must be from 0 to 3"),
        (",30,41", "", r"layer 10 .*anchors has 6 numbers"),
        ("layers=-1,5", "layers=-1,99", r"layer 13 .*99 is not a layer before it"),
        ("layers=-3", "layers=-2", r"layer 11 .*reads layer 9 .*belongs to a head"),
        ("width=96", "width=100", r"layer 13 .*different sizes.*check width"),
        ("width=96", "width=1e9", r"\[net\] at line 1: width must be from 32 to 4096"),
        ("mask=2,3", f"mask=2,3\n{SCALED}".replace(" ", "\n"), "in another way"),
        ("[maxpool]", "[conv]\nfilters=60000\n[conv]\nfilters=60000\n[maxpool]", r"layer 2 .*limit of 400,000,000"),
        ("[maxpool]", "[upsample]\nstride=32\n" * 2 + "[maxpool]", r"layer 2 .*limit of memory"),
        ("[maxpool]", "[dropout]\n" * 2000 + "[maxpool]", "up to 2,000 layers"),
        ("[net]", "#" * 2**20 + "\n[net]", "up to 1,048,576 characters"),
        ("[net]", "", r"starts with \[net\]"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_cfg_names_its_layer(tmp_path, old, new, message):
    path, weights = written(tmp_path, V3)
    path.write_text(V3.replace(old, new, 1))
    with pytest.raises(InputError, match=f"model.weights: with model.cfg: .*{message}"):
        load_checkpoint(weights)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:100], r"end in layer 0 \[convolutional\].*they have 100 bytes"),
        (lambda data: data[:13], r"end in layer 0 "),
        (lambda data: data[:-1], r"end in layer 14 "),
        (lambda data: data + b"\0", r"go on after the last, of layer 14 "),
        (lambda data: data[:-4] + struct.pack("<f", np.nan), r"layer 14 .*not finite"),
        (lambda data: b"<!DOCTYPE html>", "version numbers"),
        (lambda data: b"", "version numbers"),
    ],
)
def test_faulty_weights_name_their_layer(tmp_path, damage, message):
    path, weights = written(tmp_path, V3)
    weights.write_bytes(damage(weights.read_bytes()))
    for given in (path, weights):
        with pytest.raises(InputError, match=message):
            load_checkpoint(given)


def test_a_fine_tuned_cfg_is_saved_whole(tmp_path):
    (tmp_path / "obj.names").write_text("a\nb\nc")
    saved, before = load_checkpoint(written(tmp_path, V3)[0])
    network = fine_tuned(saved, ["new", "c"])
    path = tmp_path / "elsewhere/best.safetensors"
    checkpoint.Checkpoint(
        saved.arch, network.spec(["new", "c"], 96, 64), network.state_dict(), config=saved.config
    ).save(path)
    pixels = torch.rand(1, 3, 64, 96)
    old, new = before(pixels), load_checkpoint(path)[1](pixels)
    torch.testing.assert_close((new[0], new[1][:, 1::2]), (old[0], old[1][:, 2::3]))


def test_an_object_takes_its_best_anchor_and_in_yolov4_all_that_are_near():
    head = build("yolov4-full", 1, config={"width": 0.01}).design.head
    rows = as_rows([torch.zeros(2, depth, side, side) for side in (16, 8, 4) for depth in (15, 3)], head)
    targets = Targets(torch.tensor([1]), torch.tensor([[52.0, 2.0, 88.0, 77.0]]), torch.tensor([0]))
    best, near = (losses.match(head, rows, targets, limit).at for limit in (1, 0.213))
    # The centre, at 70 and 39.5, is in column 4 and row 2 at stride 16.
    assert [x.tolist() for x in best] == [[1], [768 + (2 * 8 + 4) * 3]]
    assert rows.priors[near[1], 4:].tolist() == [[19, 36], [40, 28], [36, 75], [76, 55], [72, 146]]


@pytest.mark.parametrize("arch", ["yolov1-tiny", "yolov2-tiny", "yolov3-tiny", "yolov4-tiny"])
def test_a_batch_without_objects_has_a_loss(arch):
    network = build(arch, 2, config={"width": 0.01, "size": 224})
    nothing = Targets(torch.zeros(0, dtype=torch.long), torch.zeros(0, 4), torch.zeros(0, dtype=torch.long))
    parts = network.loss(network.maps(torch.rand(2, 3, 224, 224)), nothing)
    assert parts["box"] == parts["class"] == 0 and 0 < parts["objectness"] < torch.inf
