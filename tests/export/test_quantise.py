from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import toys
from toys import Toy

from edgewright.export import Overrides
from edgewright.export.calibration.pictures import split_pictures
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.candidates.shapes import with_shapes
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.source import Source
from edgewright.export.model.one_graph import Model
from edgewright.export.quantise import objects, place, quantise, reconstruction, rounding, scheme, statistics
from edgewright.export.targets.profiles import TARGETS
from edgewright.runtime import InputError
from edgewright.runtime.inference.preprocess import preprocessed
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent


def noise_pictures(folder, seeds):
    folder.mkdir()
    for seed in seeds:
        coarse = np.random.default_rng(seed).integers(0, 256, (8, 12, 3), np.uint8)
        cv2.imwrite(str(folder / f"{seed:03}.png"), cv2.resize(coarse, (96, 64)))
    return open_dataset(folder)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return noise_pictures(tmp_path_factory.mktemp("noise") / "pictures", range(48))


def toy_model(tmp_path, target, uneven=False):
    graph = toys.gfl(Toy(), 3)
    if uneven:
        # What wrecks a plain quantiser: a depthwise layer whose channels differ a hundredfold.
        depthwise = next(filter(graph.is_depthwise, graph.nodes))
        spread = np.geomspace(0.1, 10, 8).reshape(1, 8, 1, 1)
        depthwise.inputs[0] = graph.add("Mul", [depthwise.inputs[0], graph.constant(spread)])
        weight, bias = graph.weights(depthwise)
        graph.set_weights(depthwise, weight / spread.reshape(8, 1, 1, 1), bias)
    path = toys.save(graph.tidy(), tmp_path / "toy.onnx")
    reference, _ = Source(path, Overrides("rgb", [104.3, 117, 123.6], [0.9, 1, 1.1]), []).reference(None, silent)
    return OneGraphBuilder(reference, TARGETS[target], None, []).full_size


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("target", ["openvino", "onnxruntime", "tensorrt"])
def test_int8_follows_float_in_each_scheme(pictures, tmp_path, target, uneven):
    model = toy_model(tmp_path, target, uneven)
    int8, _ = quantise(model, TARGETS[target].scheme, pictures, 0, silent)
    onnx.checker.check_model(int8.graph.to_onnx(), full_check=True)
    pixels = preprocessed(model.spec, model.input_shapes, next(noise_pictures(tmp_path / "unseen", [99]).frames()))
    expected, results = unoptimised(model.graph)({"image": pixels}), [unoptimised(int8.graph)({"image": pixels})]
    if TARGETS[target].cpu:
        engine = int8.pipeline(target).engine(0)
        results.append(toys.outputs_of(engine, pixels))
        work = model.graph.multiply_adds()
        assert sum(work.get(name, 0) for name in engine.int8_layers()) >= 0.9 * sum(work.values())
    for result in results:
        for name, value in expected.items():
            assert np.std(result[name] - value) < 0.03 * np.std(expected["class0"])


@pytest.mark.parametrize("name", ["OPENVINO", "ONNXRUNTIME", "TENSORRT", "PORTABLE", "NATIVE"])
def test_placing_alone_keeps_the_function_where_leaky_branches_join(pictures, name):
    toy = Toy()
    toy.graph.inputs["input"] = ((1, 64, 96, 3), np.dtype(np.uint8))
    x = toy.op("Transpose", toy.op("Cast", "input", to=1), perm=[0, 3, 1, 2])
    first = toy.op("LeakyRelu", toy.conv(x, 8, gain=0.002), alpha=0.1)
    second = toy.op("LeakyRelu", toy.conv(first, 8, gain=1), alpha=0.1)
    graph = toy.done(toy.conv(toy.op("Concat", first, second, axis=1), 4))
    convs, inputs = list(filter(graph.is_conv, graph.nodes)), [frame[None] for frame in pictures.frames(4)]
    layers = [conv.output for conv in convs]
    ranges = statistics.gather(graph, place.measured_tensors(graph, convs, getattr(scheme, name)), inputs, layers)
    placed, _ = place.place_activations(graph, layers, ranges, getattr(scheme, name))
    placed.outputs = placed.nodes[-1].outputs
    expected, result = (unoptimised(g)({"input": inputs[0]}).popitem()[1] for g in (graph, placed))
    assert np.corrcoef(expected[0, 0].ravel(), result[0, 0].ravel())[0, 1] > 0.995


def test_shapes_are_whole_cells_and_see_what_the_full_input_sees():
    toy = Toy(64, 96)
    toy.graph.inputs["input"] = ((1, 64, 96, 3), np.dtype(np.uint8))
    fine = toy.conv(toy.op("Transpose", toy.op("Cast", "input", to=1), perm=[0, 3, 1, 2]), 8, 1, 8)
    coarse = toy.op("Resize", toy.conv(fine, 8, 1, 2), "", [1.0, 1, 2, 2], mode=b"nearest")
    rows = toy.op("Reshape", toy.op("Add", fine, coarse), [1, 2, 4, 96])
    mixed = toy.op("Reshape", toy.op("Softmax", rows, axis=2), [1, 8, 8, 12])
    graph = toy.done(toy.op("Transpose", mixed, perm=[0, 2, 3, 1]))
    spec = Spec(Input(96, 64, fit="letterbox-top-left"), Head("yolox", (8, 16)), ("a",), 0.5)
    model = with_shapes(Model(graph, spec), [(960, 390)])
    assert model.shapes == ((96, 48),)
    pixels = toy.random.integers(0, 256, (1, 64, 96, 3), np.uint8)
    whole, part = (
        unoptimised(model.graph_for(w))({"input": pixels[:, : w.height]}).popitem()[1] for w in model.input_shapes[::-1]
    )
    np.testing.assert_allclose(part, whole[:, :6], atol=1e-3)
    graph = toy.done(toy.op("Add", graph.outputs[0], np.ones((1, 8, 12, 1))))
    assert not with_shapes(Model(graph, spec), [(960, 390)]).shapes


def test_tensorrts_scheme_is_symmetric_with_one_scale_and_a_float_bias(pictures, tmp_path):
    graph = quantise(toy_model(tmp_path, "tensorrt"), scheme.TENSORRT, pictures, 0, silent)[0].graph
    producers = graph.producers()
    for conv in (node for node in graph.nodes if node.op == "Conv"):
        (_, scale, zero), (_, _, weight_zero) = (
            map(graph.constants.get, producers[name].inputs) for name in conv.inputs[:2]
        )
        assert (scale.shape, zero.dtype, zero, weight_zero.any()) == ((), np.int8, 0, False)
        assert graph.constants[conv.inputs[2]].dtype == np.float32


def test_headroom_is_for_small_maps_and_few_pictures():
    maxima = np.random.default_rng(0).gumbel(5, 1, (2000, 200))
    seen, unseen = maxima[:32], maxima[32:]
    small, large = (statistics.with_headroom(seen, seen.max(0), cells) for cells in (100, 10**6))
    np.testing.assert_array_equal(large, seen.max(0))
    assert (unseen > small).mean() < 0.2 * (unseen > large).mean()
    np.testing.assert_array_equal(statistics.with_headroom(np.zeros((32, 3)), np.zeros(3), 100), 0)


def test_head_layers_are_fitted_most_where_scores_are_high(pictures, tmp_path):
    model = toy_model(tmp_path, "openvino")
    inputs = [preprocessed(model.spec, model.input_shapes, frame) for frame in pictures.frames(3)]
    odds, producers = objects.sampling_odds(model, inputs), model.graph.producers()
    assert next(node for node in model.graph.nodes if node.op == "Conv").output not in odds
    for level in range(2):
        best = np.ravel([unoptimised(model.graph)({"image": pixels})[f"best{level}"] for pixels in inputs])
        scores = 1 / (1 + np.exp(-best))
        for role in ("box", "class"):
            found = np.ravel(odds[producers[f"{role}{level}"].inputs[0]])
            np.testing.assert_allclose(found, 0.5 + 0.5 * scores / scores.mean(), atol=1e-3)
    drawn = reconstruction._drawn_by(np.array([0.5] * 99 + [50.5]), 100, np.random.default_rng(0))
    assert (drawn == 99).sum() in (50, 51)


def test_the_same_seed_gives_the_same_graph(pictures, tmp_path):
    model = toy_model(tmp_path, "cpu")
    first, again, other = (
        quantise(model, scheme.OPENVINO, pictures, seed, silent)[0].graph.to_bytes() for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("shape", [(16, 8, 1, 1), (8, 6, 3, 3), (8, 3, 3, 3)])
def test_no_input_can_saturate_a_cpu_without_vnni(shape):
    random = np.random.default_rng(0)
    weight = random.normal(size=shape).astype("f")
    patches = (random.normal(size=(1, weight[0].size, 2000)) + random.normal(size=2000)).astype("f")
    targets = weight.reshape(1, shape[0], -1) @ patches
    rounded = rounding.fitted(weight, patches.copy(), targets.copy(), saturates=True)
    # As the kernels read them: channels last, two at a time, wherever an odd count makes a pair start.
    flat = rounded.codes.transpose(0, 2, 3, 1).reshape(shape[0], -1)
    for side in (np.maximum(flat, 0), np.maximum(-flat, 0)):
        assert (side[:, :-1] + side[:, 1:])[:, :: 1 if shape[1] % 2 else 2].max() * 255 <= 32767
    output = (rounded.codes.reshape(shape[0], -1) * rounded.scale[:, None]) @ patches + rounded.bias[:, None]
    assert np.std(output - targets) < 0.02 * np.std(targets)


def names(dataset):
    return {item.path.stem for item in dataset.items}


def test_calibration_and_verdict_never_share_a_picture(tmp_path):
    first, second = noise_pictures(tmp_path / "a", range(100)), noise_pictures(tmp_path / "b", range(90, 130))
    for given, sizes in [
        ((first, second), (90, 40)),
        ((first, None), (33, 67)),
        ((None, first), (33, 67)),
        ((first, replace(first)), (33, 67)),
    ]:
        calib, judged, *_ = split_pictures(*given, np.random.default_rng(0), silent)
        assert not names(calib) & names(judged)
        assert (len(calib), len(judged)) == sizes


def test_duplicates_are_dropped_and_too_few_pictures_are_noted(tmp_path):
    few = noise_pictures(tmp_path / "a", range(5))
    calib, _, _, notes = split_pictures(
        replace(few, items=few.items * 30), noise_pictures(tmp_path / "b", [9]), np.random.default_rng(0), silent
    )
    assert len(calib) == 5
    assert "only 5 different" in notes[0]
    with pytest.raises(InputError, match="too few"):
        split_pictures(few.subset([0]), None, np.random.default_rng(0), silent)
