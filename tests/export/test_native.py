"""Programs against ONNX Runtime's literal run of the graphs that they came from."""

import cv2
import numpy as np
import pytest
import toys
from toys import Toy

from edgewright.compiler import files, interpreter
from edgewright.compiler import program as p
from edgewright.export import Overrides
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.source import Source
from edgewright.export.native import UnsupportedOperator, to_program
from edgewright.export.quantise import place, reconstruction, scheme, statistics
from edgewright.export.targets.profiles import TARGETS
from edgewright.runtime import heads
from edgewright.runtime.heads import KINDS, NO_ANCHORS
from edgewright.runtime.inference.decode import Decoder
from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.datasets.sources import open_dataset
from edgewright.verify.progress import silent

HEIGHT, WIDTH = 18, 26


def start(seed=0, mean=None):
    toy = Toy(seed=seed)
    toy.graph.inputs["input"] = ((1, HEIGHT, WIDTH, 3), np.dtype(np.uint8))
    toy.graph.opset = 18
    x = toy.op("Transpose", toy.op("Cast", "input", to=1), perm=[0, 3, 1, 2])
    if mean:
        x = toy.op("Sub", x, np.reshape(mean, (1, 3, 1, 1)))
    return toy, toy.conv(x, 12, 3, 2, gain=1 / 100)


def finish(toy, x):
    return toy.done(toy.op("Transpose", toy.conv(x, 5), perm=[0, 2, 3, 1]))


def picture(seed):
    return np.random.default_rng(seed).integers(0, 256, (1, HEIGHT, WIDTH, 3), np.uint8)


def error(graph, program):
    """The largest difference, as a share of the output's spread."""
    program = files.from_bytes(files.to_bytes(program))
    ((name, expected),) = unoptimised(graph)({"input": picture(0)}).items()
    found = interpreter.outputs(program, interpreter.run(program, picture(0)[0]))[name]
    return np.abs(found - expected[0]).max() / expected.std()


def attention(toy, x, values_first):
    _, channels, height, width = toy.shape(x)
    joined = toy.op("Reshape", toy.conv(x, 2 * (3 + 3 + channels // 2)), [1, 2, -1, height * width])
    query, key, value = toy.split(joined, [3, 3, channels // 2], 2)

    def turned(name):
        return toy.op("Transpose", name, perm=[0, 1, 3, 2])

    odds = toy.op("Softmax", toy.op("Mul", toy.op("MatMul", turned(query), key), 0.6), axis=-1)
    mixed = toy.op("MatMul", value, turned(odds)) if values_first else turned(toy.op("MatMul", odds, turned(value)))
    mixed, value = (toy.op("Reshape", name, [1, channels, height, width]) for name in (mixed, value))
    return toy.op("Add", mixed, toy.conv(value, channels, 3, group=channels))


def excite(toy, x):
    pooled = toy.op("Flatten", toy.op("ReduceMean", x, [2, 3]))
    gate = toy.op("Gemm", pooled, toy.random.normal(size=(12, 12)), toy.random.normal(size=12), transB=1)
    return toy.op("Mul", toy.op("HardSigmoid", toy.op("Reshape", gate, [1, 12, 1, 1])), x)


def per_channel(toy):
    return toy.random.normal(size=(1, 12, 1, 1))


def there_and_back(toy, x, mode, grid):
    larger = toy.op("Resize", x, "", [1.0, 1, 2, 2], mode=mode, coordinate_transformation_mode=grid)
    return toy.op("Resize", larger, "", "", list(toy.shape(x)), mode=mode, coordinate_transformation_mode=grid)


def halved_and_back(toy, x):
    halved = toy.op("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    return toy.op("Resize", halved, "", "", list(toy.shape(x)))


WINDOW = {"kernel_shape": [3, 3], "pads": [1] * 4}
# Each keeps the shape of a map of 12 channels.
BLOCKS = {
    "silu": lambda toy, x: toy.silu(toy.conv(x, 12, 3)),
    "mish": lambda toy, x: toy.op("Mul", x, toy.op("Tanh", toy.op("Softplus", x))),
    "fused mish": lambda toy, x: toy.op("Mish", x),
    "elu": lambda toy, x: toy.op("Elu", x, alpha=0.7),
    "hard swish": lambda toy, x: toy.op("HardSwish", toy.conv(x, 12, 5, group=12)),
    "relu6": lambda toy, x: toy.op("Clip", toy.conv(x, 12, 3, group=3, gain=5), 0.0, 6.0),
    "relu": lambda toy, x: toy.op("Mul", toy.op("Relu", toy.conv(x, 12)), per_channel(toy)),
    "leaky": lambda toy, x: toy.op("Div", toy.op("LeakyRelu", x, alpha=0.1), 0.7),
    "prelu": lambda toy, x: toy.op("PRelu", x, per_channel(toy)[0]),
    "constants": lambda toy, x: toy.op("Max", toy.op("Sub", per_channel(toy), x), -0.5),
    "residual": lambda toy, x: toy.op("Add", x, toy.silu(toy.conv(toy.silu(toy.conv(x, 6)), 12, 3))),
    "two branches": lambda toy, x: toy.op("Sub", toy.conv(x, 12), toy.op("Tanh", toy.conv(x, 12, 3))),
    "shuffle": lambda toy, x: toy.shuffle_unit(x, 3),
    "slice": lambda toy, x: toy.op("Concat", toy.op("Slice", x, [-1], [-99], [1], [-2]), toy.conv(x, 6), axis=1),
    "max pool": lambda toy, x: toy.op("MaxPool", toy.op("Mul", x, per_channel(toy)), **WINDOW),
    "average pool": lambda toy, x: toy.op("AveragePool", toy.op("Add", x, 1.0), count_include_pad=1, **WINDOW),
    "average of cells": lambda toy, x: toy.op("AveragePool", x, **WINDOW),
    "average past the edge": halved_and_back,
    "nearest": lambda toy, x: there_and_back(toy, x, b"nearest", b"asymmetric"),
    "bilinear": lambda toy, x: there_and_back(toy, x, b"linear", b"half_pixel"),
    "corners": lambda toy, x: there_and_back(toy, x, b"linear", b"align_corners"),
    "squeeze and excite": excite,
    "attention": lambda toy, x: attention(toy, x, values_first=True),
    "attention of rows": lambda toy, x: attention(toy, x, values_first=False),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_each_block_computes_what_onnx_runtime_does(block):
    toy, x = start(mean=[103.5, 116, 124])
    graph = finish(toy, BLOCKS[block](toy, x))
    assert error(graph, to_program(graph)) < 1e-4


def tangle(seed, mean=None):
    """Blocks at random, each on any earlier map, with sums of any two."""
    toy, x = start(seed, mean)
    maps = [x]
    for name in toy.random.choice(list(BLOCKS), 8):
        result = BLOCKS[name](toy, str(toy.random.choice(maps[-2:])))
        maps.append(toy.op("Add", result, str(toy.random.choice(maps))) if toy.random.random() < 0.5 else result)
    return finish(toy, toy.op("Concat", *maps[-3:], axis=1))


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_in_float(seed):
    graph = tangle(seed)
    assert error(graph, to_program(graph)) < 1e-3


def quantised(graph, chosen):
    shapes, inputs = graph.shapes(), [picture(seed) for seed in range(4)]
    convs = [node for node in graph.nodes if graph.is_conv(node) and shapes[node.output][2] > 1]
    layers = [conv.output for conv in convs]
    ranges = statistics.gather(graph, place.measured_tensors(graph, convs, chosen), inputs, layers)
    student, gains = place.place_activations(graph, layers, ranges, chosen)
    room = dict.fromkeys(layers, len(inputs))
    list(reconstruction.reconstruct_weights(graph, student, room, gains, inputs, chosen, np.random.default_rng(0), {}))
    return student.tidy(), layers


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_in_int8(seed):
    graph, layers = quantised(tangle(seed, mean=[103.5, 116, 124] if seed % 2 else None), scheme.NATIVE)
    program = to_program(graph)
    # A sum in another order may round a byte the other way.
    assert error(graph, program) < 0.05
    convs = {stage.name: stage.operation for stage in program.stages if isinstance(stage.operation, p.Conv)}
    assert {convs[name].weights.dtype.name for name in layers} == {"int8"}


def test_a_block_of_int8_layers_has_one_stage_for_each_and_no_map_of_floats():
    toy, x = start(mean=[104.0, 116, 124])
    kept, used = toy.split(toy.silu(x), [6, 6], 1)
    first = toy.op("Add", used, toy.silu(toy.conv(used, 6, 3)))
    second = toy.op("Add", first, toy.op("Relu", toy.conv(first, 6, 3)))
    graph, layers = quantised(finish(toy, toy.op("Concat", kept, first, second, axis=1)), scheme.NATIVE)
    program = to_program(graph)
    assert [stage.name for stage in program.stages] == layers
    assert [tensor.zero is None for tensor in program.tensors] == [False] * 4 + [True]
    assert program.tensors[p.IMAGE].zero.tolist() == [104, 116, 124]


def test_a_graph_that_the_compiler_cannot_take_is_quantised_for_openvino(tmp_path):
    toy = Toy()
    toy.silu = lambda x: toy.op("Erf", x)
    reference, _ = Source(toys.save(toys.yolox(toy, 3), tmp_path / "toy.onnx"), Overrides(), []).reference(None, silent)
    for seed in range(4):
        cv2.imwrite(str(tmp_path / f"{seed}.png"), cv2.resize(picture(seed)[0], (96, 64)))
    builder = OneGraphBuilder(reference, TARGETS["cpu"], open_dataset(tmp_path), [])
    assert not any(part.program for part in builder.quantised("int8", 0, silent).model.parts)
    assert any("the native engine is no candidate, since it cannot take the Erf node" in x for x in builder.notes)


@pytest.mark.parametrize(
    ("op", "block"),
    [
        ("Erf", lambda toy, x: toy.op("Erf", x)),
        ("Softplus", lambda toy, x: toy.op("Softplus", x)),
        ("Softmax", lambda toy, x: toy.op("Softmax", x, axis=1)),
        ("Add", lambda toy, x: toy.op("Add", x, np.ones(toy.shape(x)))),
        ("Reshape", lambda toy, x: toy.op("Reshape", x, [1, 9, 12, 13])),
        ("Conv", lambda toy, x: toy.op("Transpose", x, perm=[0, 1, 3, 2])),
        ("Concat", lambda toy, x: toy.op("Concat", x, x, axis=2)),
        ("Resize", lambda toy, x: toy.op("Resize", x, "", [1.0, 1, 2, 2], mode=b"cubic")),
    ],
)
def test_what_the_compiler_lacks_is_named(op, block):
    toy, x = start()
    with pytest.raises(UnsupportedOperator) as raised:
        to_program(finish(toy, block(toy, x)))
    assert raised.value.op == op


@pytest.mark.parametrize(("kind", "bins"), [*((kind, 1) for kind in KINDS), ("gfl", 7)])
def test_the_traced_decoder_gives_the_runtimes_boxes(kind, bins):
    anchors = ((9.0, 14, 20, 11),) if KINDS[kind].anchors != NO_ANCHORS else ()
    head = Head(kind, (2,), anchors, 0.5)
    spec = Spec(Input(WIDTH, HEIGHT), head, ("a", "b", "c"), 0.5)
    toy, x = start()
    for name, width in (("box0", 5 if head.objectness else 4 * bins), ("class0", 3)):
        toy.graph.add("Transpose", [toy.conv(x, width * head.per_cell(0))], name, perm=[0, 2, 3, 1])
    graph = toy.done("box0", "class0")
    maps = unoptimised(graph)({"input": picture(0)})
    maps["best0"] = maps["class0"].reshape(-1, 3).max(1)
    expected = Decoder(spec, maps, {})(0.3)
    expected = expected[np.argsort(-expected.scores)]
    program = files.from_bytes(files.to_bytes(to_program(graph, spec)))
    found = interpreter.decode(program, interpreter.run(program, picture(0)[0]), 0.3, heads.gate_floor(head, 0.3), 1.0)
    assert len(expected) > 5
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1e-3, rtol=1e-4)
    assert found.labels.tolist() == expected.labels.tolist()
