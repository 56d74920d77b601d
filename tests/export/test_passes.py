from collections import Counter

import numpy as np
import pytest
from toys import Toy

from edgewright.export import passes
from edgewright.export.graph.execute import unoptimised
from edgewright.export.graph.half import to_half
from edgewright.export.importers.onnx_file import read_onnx


def optimised(toy, *outputs):
    """The count of each operator after all passes, which must all have kept the outputs."""
    graph = toy.done(*outputs)
    edited = graph.copy()
    for step in passes.ON_CPU:
        step(edited)
        edited.tidy()
    inputs = {"input": toy.random.normal(size=graph.inputs["input"][0]).astype("f")}
    for before, after in zip(*(unoptimised(g)(inputs).values() for g in (graph, edited))):
        np.testing.assert_allclose(after, before, atol=1e-4)
    toy.graph = edited
    return Counter(node.op for node in edited.nodes)


@pytest.mark.parametrize("seed", range(8))
def test_shuffles_become_permutations(seed):
    toy = Toy(8, 12, seed)
    x = toy.conv("input", 12 * toy.random.integers(1, 4))
    taps = []
    for _ in range(toy.random.integers(1, 6)):
        x = toy.shuffle_unit(x, int(toy.random.choice([2, 3, 4])))
        if toy.random.random() < 0.3:
            taps.append(toy.conv(toy.op("Add", x, toy.conv(x, toy.shape(x)[1])), 3))
    assert not {"Reshape", "Transpose"} & optimised(toy, toy.conv(x, 5), *taps).keys()


def test_a_shuffle_that_is_an_output_keeps_its_order():
    toy = Toy(8, 12)
    assert optimised(toy, toy.op("Relu", toy.shuffle_unit(toy.conv("input", 12))))["Conv"] == 4


@pytest.mark.parametrize("seed", range(6))
def test_focus_in_any_order_becomes_one_convolution(seed):
    toy = Toy(12, 18, seed)
    step = int(toy.random.integers(2, 4))
    starts = toy.random.permutation([(row, column) for row in range(step) for column in range(step)])
    x = toy.op("Concat", *(toy.op("Slice", "input", start, [99, 99], [2, 3], [step] * 2) for start in starts), axis=1)
    assert optimised(toy, toy.conv(x, 4, 3, int(toy.random.integers(1, 3)))) == {"Conv": 1}


def test_a_spatial_crop_is_left_alone():
    toy = Toy(12, 12)
    assert optimised(toy, toy.conv(toy.op("Slice", "input", [0, 0], [6, 6], [2, 3]), 4, 3))["Slice"] == 1


@pytest.mark.parametrize(("divisor", "fused"), [(6.0, 1), (5.0, 0)])
def test_hard_swish_is_known_by_its_values(divisor, fused):
    toy = Toy(8, 8)
    x = toy.conv("input", 8)
    gate = toy.op("Div", toy.op("Clip", toy.op("Add", x, 3.0), 0.0, 6.0), divisor)
    assert optimised(toy, toy.op("Mul", x, gate))["HardSwish"] == fused


@pytest.mark.parametrize("counts_padding", [0, 1])
def test_average_pools(counts_padding):
    toy = Toy(8, 8)
    pool = toy.op(
        "AveragePool", toy.conv("input", 8), kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=counts_padding
    )
    assert optimised(toy, pool)["AveragePool"] == 1 - counts_padding


def test_unread_channels_go_and_the_rest_are_padded():
    toy = Toy(8, 8)
    output = toy.conv(toy.op("Sigmoid", toy.conv(toy.conv("input", 20), 20, 3, group=20)), 4)
    toy.graph.constants[toy.graph.nodes[-1].inputs[1]][:, 5:12] = 0
    optimised(toy, output)
    assert [len(toy.graph.weights(node)[0]) for node in toy.graph.nodes if node.op == "Conv"] == [16, 16, 4]


def test_a_pass_that_changes_the_outputs_is_undone():
    def wrong(graph):
        graph.nodes[-1].op = "Tanh"

    toy = Toy(8, 8)
    graph, left_out = passes.optimise(
        toy.done(toy.op("Relu", toy.conv("input", 8))), [wrong], np.ones((1, 3, 8, 8), "f")
    )
    assert graph.nodes[-1].op == "Relu"
    assert left_out == ["wrong"]


@pytest.mark.parametrize(("shift", "kept"), [(1e-6, True), (0.5, False)])
def test_a_pass_may_break_a_tie_the_other_way(shift, kept):
    def shifted(graph):
        graph.constants[bar] = graph.constants[bar] - np.float32(shift)

    toy = Toy(8, 8)
    bar, nothing = (toy.graph.constant(value) for value in (1.0, -30.0))
    graph = toy.done(toy.op("Where", toy.op("Greater", "input", bar), "input", nothing))
    _, left_out = passes.optimise(graph, [shifted], np.linspace(0, 1, 192, dtype="f").reshape(1, 3, 8, 8))
    assert (not left_out) == kept


def test_same_padding_is_spelled_out(tmp_path):
    toy = Toy(8, 11)
    output = toy.conv("input", 4, 3, 2)
    toy.graph.nodes[-1].attrs = {"auto_pad": "SAME_UPPER", "strides": [2, 2]}
    (tmp_path / "same.onnx").write_bytes(toy.done(output).to_bytes())
    assert read_onnx(tmp_path / "same.onnx")[0].nodes[0].attrs["pads"] == [0, 1, 1, 1]


def test_fp16_lets_an_int8_convolution_overflow_downwards_into_its_relu():
    toy = Toy()
    toy.graph.opset, toy.graph.inputs["input"] = 19, ((1, 8, 8, 3), np.dtype(np.uint8))
    pixels = toy.op("Transpose", toy.op("Cast", "input", to=1), perm=[0, 3, 1, 2])
    codes = toy.graph.constant(np.reshape([-127] * 3 + [1] * 3, (2, 3, 1, 1)), np.int8)
    graph = toy.done(toy.op("Relu", toy.op("Conv", pixels, toy.op("DequantizeLinear", codes, 2.0))))
    inputs = {"input": np.full((1, 8, 8, 3), 200, np.uint8)}
    half, kept = to_half(graph, inputs.values())
    assert not kept and unoptimised(half)(inputs).popitem()[1][0, :, 0, 0].tolist() == [0, 1200]


def test_fp16_leaves_what_would_overflow_in_fp32():
    toy = Toy()
    toy.graph.inputs["input"] = ((1, 8, 8, 3), np.dtype(np.uint8))
    pixels = toy.op("Transpose", toy.op("Cast", "input", to=1), perm=[0, 3, 1, 2])
    loud = toy.conv(toy.op("Relu", toy.conv(pixels, 8)), 8, gain=8)
    square = toy.op("Mul", loud, loud)
    root = toy.op("Sqrt", square)
    graph = toy.done(toy.conv(root, 4, gain=0.001))
    inputs = {"input": toy.random.integers(0, 256, (1, 8, 8, 3), np.uint8)}
    half, kept = to_half(graph, inputs.values())
    assert kept == [square, root]
    assert sum(half.constants[node.inputs[1]].dtype == np.float16 for node in half.nodes if node.op == "Conv") == 3
    np.testing.assert_allclose(*(next(iter(unoptimised(g)(inputs).values())) for g in (graph, half)), atol=0.02)


def test_a_prelu_is_split_whatever_its_slopes():
    toy = Toy(8, 12)
    slopes = toy.graph.constant(np.reshape([-1.3, 0, 0.2, 1, 1.3], (5, 1, 1)))
    graph = toy.done(toy.op("PRelu", toy.conv("input", 5), slopes))
    pixels = toy.random.normal(size=graph.inputs["input"][0]).astype("f")
    edited, left_out = passes.optimise(graph, passes.ON_ONNXRUNTIME, pixels)
    assert not left_out and "PRelu" not in {node.op for node in edited.nodes}


def test_an_fp16_graph_casts_its_outputs_in_their_own_order():
    """A set's order would change the file, and so its hash, from one run to the next."""
    toy = Toy(8, 8)
    toy.graph.inputs["input"] = ((1, 8, 8, 3), np.dtype(np.uint8))
    pixels = toy.op("Transpose", toy.op("Cast", "input", to=1), perm=[0, 3, 1, 2])
    graph = toy.done(*(toy.conv(pixels, 2, gain=0.001) for _ in range(8)))
    half, _ = to_half(graph, [np.zeros((1, 8, 8, 3), np.uint8)])
    assert [node.output for node in half.nodes if node.output in graph.outputs] == graph.outputs
