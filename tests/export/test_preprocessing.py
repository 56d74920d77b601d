"""The input that a model is given when nobody states it, and what is then called assumed."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import toys
from click.testing import CliRunner
from toys import Toy

from edgewright.cli.commands.evaluate import evaluate
from edgewright.cli.commands.inspect import inspect
from edgewright.export import Overrides
from edgewright.export.importers.onnx_file import read_onnx
from edgewright.export.importers.preprocessing.behaviour import is_one_scene
from edgewright.export.importers.source import Source
from edgewright.runtime import InputError
from edgewright.runtime.spec import Input
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent

ULTRALYTICS = Input(640, 640, "rgb", (0, 0, 0), (255, 255, 255), "letterbox", 114)
FASTESTDET = Input(352, 352, "bgr", (0, 0, 0), (255, 255, 255), "stretch")
ALL = ("color", "mean", "std", "fit")


def chosen(path, data=None, **options):
    """The spec that `convert` would choose. It hands `reference` the pictures without their labels."""
    source = Source(path, Overrides(**options), [data] if data else [])
    return source.reference(data and unlabelled(data), silent)[0].spec


def unlabelled(data):
    return replace(data, names=(), items=[item._replace(truth=None) for item in data.items])


def wanting(path, folder, mean=(0, 0, 0), std=255, swapped=False):
    """A model for pixels from 0 to 1, changed to want another input. It keeps its metadata."""
    graph, metadata = read_onnx(path)
    graph.redirect(graph.input, "as trained")
    x = graph.add("Gather", [graph.input, graph.constant([2, 1, 0] if swapped else [0, 1, 2], np.int64)], axis=1)
    # As a layer, so that nothing but the network's behaviour tells what it wants.
    weights = graph.constant(np.eye(3).reshape(3, 3, 1, 1) * std / 255), graph.constant(np.divide(mean, 255))
    graph.add("Conv", [x, *weights], "as trained")
    model = graph.tidy().to_onnx()
    onnx.helper.set_model_props(model, {key: text for key, text in metadata.items() if "edgewright" not in key})
    onnx.save(model, folder / "changed.onnx")
    return folder / "changed.onnx"


@pytest.fixture(scope="module")
def cars(shared):
    return open_dataset(shared / "data/videos/car-detection.mp4")


@pytest.fixture(scope="module")
def coco(coco_part):
    return open_dataset(coco_part("val", 96))


@pytest.fixture
def fastestdet(shared):
    return shared / "models/fastestdet.onnx"


@pytest.mark.parametrize(("name", "data"), [("yolov8n", "cars"), ("yolo11n", None), ("yolo26n", "coco")])
def test_ultralytics_metadata_settles_the_input(shared, request, name, data):
    spec = chosen(shared / f"models/{name}.onnx", data and request.getfixturevalue(data))
    assert (spec.input, spec.head.offset, spec.iou, spec.guessed) == (ULTRALYTICS, 0.5, 0.7, ())


def test_metadata_says_nothing_of_a_graph_whose_input_was_edited(shared, tmp_path):
    assert chosen(wanting(shared / "models/yolo26n.onnx", tmp_path, swapped=True)).guessed == ALL


@pytest.mark.parametrize("labels", [True, False])
def test_a_saturated_network_never_wins(shared, labels):
    """Fed 0-255, this one is sure of a hundred fish in each picture, and of the same ones in its mirror image."""
    fish = open_dataset(shared / "data/fish")
    spec = chosen(shared / "models/wild/nanodet_fish.onnx", fish if labels else unlabelled(fish))
    assert (spec.input.std, spec.input.fit, spec.head.offset) == ((57.375, 57.12, 58.395), "letterbox", 0.5)
    assert ("std" in spec.guessed) != labels


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"mean": (104, 117, 123), "std": 1}, {"mean": (104, 117, 123), "std": (1, 1, 1)}),
        ({"mean": (127.5,) * 3}, {"mean": (127.5,) * 3}),
        ({"swapped": True}, {"color": "rgb"}),
    ],
)
def test_labels_find_an_unconventional_input(fastestdet, coco, tmp_path, change, expected):
    spec = chosen(wanting(fastestdet, tmp_path, **change), coco)
    assert spec.input == replace(FASTESTDET, **expected)
    # The best of the usual normalisations need not be the model's own.
    assert ("mean" in spec.guessed) == ("mean" in change) and "color" not in spec.guessed


def test_the_user_is_never_overruled(fastestdet, coco):
    spec = chosen(fastestdet, coco, color="rgb")
    assert spec.input == replace(FASTESTDET, color="rgb") and "color" not in spec.guessed


def test_labels_that_fit_no_input_settle_nothing(fastestdet, coco):
    others = [item._replace(truth=item.truth.relabel(np.roll(np.arange(80), 1))) for item in coco.items[:24]]
    spec = chosen(fastestdet, replace(coco, items=others))
    assert (spec.input, spec.guessed) == (FASTESTDET, (*ALL, "names"))


def test_pictures_without_the_models_objects_need_the_normalisation_stated(fastestdet, shared):
    fish = unlabelled(open_dataset(shared / "data/fish").subset(range(0, 50, 4)))
    with pytest.raises(InputError, match="check that they show the model's objects, and set"):
        chosen(fastestdet, fish)
    assert chosen(fastestdet, fish, mean=[0], std=[255]).input == FASTESTDET


def test_one_scene_does_not_overturn_the_convention(fastestdet, cars, coco):
    """On this road, a centred input makes FastestDet much surer of itself, though it is wrong."""
    assert is_one_scene(list(cars.frames(16))) and not is_one_scene(list(coco.frames(16)))
    assert chosen(fastestdet, cars).input == FASTESTDET


def test_one_scene_still_shows_a_gross_mismatch(fastestdet, shared, tmp_path):
    people = open_dataset(shared / "data/videos/one-by-one-person-detection.mp4")
    spec = chosen(wanting(fastestdet, tmp_path, std=1), people)
    assert spec.input == replace(FASTESTDET, std=(1, 1, 1)) and "std" in spec.guessed


@pytest.mark.parametrize("std", [255 * 255, 1e38])
def test_without_pictures_a_network_that_saturates_or_overflows_is_refused(fastestdet, tmp_path, std):
    with pytest.raises(InputError, match=r"changed\.onnx: gives senseless boxes.*--mean"):
        chosen(wanting(fastestdet, tmp_path, std=std))


def test_a_graph_that_normalises_for_itself_is_given_plain_pixels(fastestdet, tmp_path):
    graph, _ = read_onnx(fastestdet)
    graph.redirect(graph.input, "scaled")
    graph.add("Div", [graph.input, graph.constant(255)], "scaled")
    assert chosen(toys.save(graph.tidy(), tmp_path / "inside.onnx")).input == replace(FASTESTDET, std=(1, 1, 1))


def test_eval_and_inspect_say_what_is_assumed(fastestdet, val):
    def run(command, *arguments):
        return CliRunner().invoke(command, [str(fastestdet), *arguments], catch_exceptions=False).stdout

    stated = ["--color", "bgr", "--mean", "0", "--std", "255", "--fit", "stretch"]
    scores = json.loads(run(evaluate, "--data", str(val), "--json", *stated))
    assert scores["guessed"] == ["names"] and scores["assumed"].startswith("The class names are assumed")
    assert scores["assumed"] in " ".join(run(evaluate, "--data", str(val), *stated).split())
    assert "The colour order, normalisation, resizing and class names are assumed" in " ".join(run(inspect).split())


def pyramid(toy, levels, block):
    """A head of distances with no decode, on maps that each went through `block`."""
    x, outputs = toy.features()[0], []
    for _ in range(levels):
        head = block(toy, x)
        outputs += [toy.rows(toy.op("Sigmoid", toy.conv(head, 3))), toy.rows(toy.conv(head, 32))]
        x = toy.conv(x, 12, 3, 2)
    return toy.done(*outputs)


def ghost(toy, x):
    x = toy.op("LeakyRelu", toy.conv(x, 6))
    return toy.op("Concat", x, toy.op("LeakyRelu", toy.conv(x, 6, 3, group=6)), axis=1)


BLOCKS = {
    "nanodet": lambda toy, x: toy.op("LeakyRelu", x),
    "nanodet-plus": ghost,
    "picodet": lambda toy, x: toy.op("HardSwish", x),
}


@pytest.mark.parametrize("levels", [3, 4])
@pytest.mark.parametrize("family", BLOCKS)
def test_the_layers_tell_the_family_whatever_the_number_of_levels(family, levels, tmp_path):
    path = toys.save(pyramid(Toy(128, 128), levels, BLOCKS[family]), tmp_path / "toy.onnx")
    assert Source(path, Overrides(), []).family == family
