"""Smaller windows for graphs with deep pyramids and group norms."""

import numpy as np
from toys import Toy

from edgewright.export.graph.execute import unoptimised
from edgewright.export.graph.sizes import at_size
from edgewright.export.importers.adapters import add_input
from edgewright.runtime.spec import Input


def shape_at(toy, output, width, height):
    graph = at_size(add_input(toy.done(output), Input(128, 128)), width, height)
    return unoptimised(graph)({"image": np.zeros((1, height, width, 3), np.uint8)})[graph.outputs[0]].shape


def pooled(toy, x, stride):
    return toy.op("MaxPool", x, kernel_shape=[1, 1], strides=[stride] * 2)


def test_a_level_beyond_stride_32_may_come_out_odd():
    toy = Toy(128, 128)
    fine = pooled(toy, "input", 32)
    joined = toy.op("Add", fine, toy.op("Resize", pooled(toy, fine, 2), "", [1.0, 1, 2, 2]))
    assert shape_at(toy, joined, 128, 96) == (1, 3, 3, 4)


def test_a_group_norms_rows_are_not_taken_for_a_map():
    toy = Toy(128, 128)
    groups = toy.op("Reshape", toy.conv(pooled(toy, "input", 32), 64), [0, 32, -1])
    normal = toy.op("Reshape", toy.op("InstanceNormalization", groups, np.ones(32), np.zeros(32)), [1, 64, 4, 4])
    assert shape_at(toy, normal, 128, 64) == (1, 64, 2, 4)
