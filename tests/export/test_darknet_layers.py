"""What Darknet's networks need of the passes and the quantiser."""

import numpy as np
import pytest
from toys import Toy

from edgewright.export.graph.execute import unoptimised
from edgewright.export.passes.pools import chain_pools, pad_into_pool
from edgewright.export.quantise import silu, statistics


def pools_after(step, toy, output):
    graph = toy.done(output)
    step(edited := graph.copy())
    inputs = {"input": toy.random.normal(size=graph.inputs["input"][0]).astype("f")}
    np.testing.assert_array_equal(*(unoptimised(g.tidy())(inputs)[output] for g in (graph, edited)))
    return [(node.op, node.attrs.get("kernel_shape")) for node in edited.nodes if node.op in ("Pad", "MaxPool")]


@pytest.mark.parametrize(("mode", "after", "folds"), [(b"edge", 1, True), (b"edge", 2, False), (b"constant", 1, False)])
def test_a_pool_takes_over_the_padding_of_edges(mode, after, folds):
    toy = Toy(7, 10)
    padded = toy.op("Pad", "input", [0, 0, 1, 0, 0, 0, after, 1], mode=mode)
    found = pools_after(pad_into_pool, toy, toy.op("MaxPool", padded, kernel_shape=[2, 2]))
    assert found == [("Pad", None)] * (not folds) + [("MaxPool", [2, 2])]


@pytest.mark.parametrize(("sizes", "chained"), [((13, 9, 5), [5, 5, 5]), ((3, 5, 9), [3, 3, 5]), ((5, 5), [5, 1])])
def test_a_pyramid_of_pools_becomes_a_chain(sizes, chained):
    toy = Toy(11, 20)
    pools = [toy.op("MaxPool", "input", kernel_shape=[size] * 2, pads=[size // 2] * 4) for size in sizes]
    assert pools_after(chain_pools, toy, toy.op("Concat", *pools, axis=1)) == [("MaxPool", [n, n]) for n in chained]


@pytest.mark.parametrize("mish", [False, True])
def test_the_stand_in_is_as_near_to_mish_as_to_silu(mish):
    toy = Toy(16, 16)
    toy.graph.inputs["input"] = ((1, 16, 16, 3), np.dtype(np.float32))
    x = toy.conv(toy.op("Transpose", "input", perm=[0, 3, 1, 2]), 16, 3, gain=2)
    graph = toy.done(toy.op("Mul", x, toy.op("Tanh", toy.op("Softplus", x))) if mish else toy.silu(x))
    inputs = list(toy.random.normal(size=(4, 1, 16, 16, 3)).astype("f"))
    fitted = silu.fit(graph, silu.find(graph), statistics.gather(graph, [x], inputs), inputs, toy.random)
    silu.substitute(edited := graph.copy(), fitted)
    exact, near = (unoptimised(g)({"input": inputs[0]})[graph.outputs[0]] for g in (graph, edited))
    assert not {"Softplus", "Sigmoid"} & {node.op for node in edited.nodes}
    # Less than a step of eight bits.
    assert np.std(near - exact) < np.ptp(exact) / 255
