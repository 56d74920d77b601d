"""Each kernel against the interpreter, on every instruction set. EDGEWRIGHT_TEST_SEEDS=200 makes a longer search."""

import os

import numpy as np
import pytest
from programs import Maker

from edgewright.compiler import interpreter
from edgewright.compiler import program as p
from edgewright.compiler.expressions import RESULT, constant, load, sigmoid, silu

seeds = pytest.mark.parametrize("seed", range(int(os.environ.get("EDGEWRIGHT_TEST_SEEDS", "3"))))


@pytest.fixture
def compare(compiled, cpu):
    def compare(maker, views, tolerance=0.0):
        program = maker.program(views)
        session = compiled(program, cpu, maker.between(1, 3)).session()
        # The first picture leaves every reused buffer dirty.
        for image in (maker.bytes(*maker.image.shape), maker.image):
            session.input[:] = image
            session.run()
        expected = interpreter.outputs(program, maker.values)
        for name, actual in session.outputs().items():
            np.testing.assert_allclose(actual, expected[name], 1e-4 if tolerance else 0, tolerance, err_msg=name)

    return compare


def window(m):
    kernel = m.choose((1, 1), (3, 3), (3, 3), (5, 5), m.pair(1, 2, 3, 6, 7))
    strides, dilations = m.choose((1, 1), (2, 2), m.pair(1, 2, 3)), m.choose((1, 1), (1, 1), m.pair(1, 2, 5))
    return {"kernel": kernel, "strides": strides, "dilations": dilations, "pads": m.pair(0, 1, 2, 3)}


@seeds
def test_dense_convolutions(compare, seed):
    m = Maker(seed)
    image = (p.Part(p.IMAGE, 0, 3),)
    sources = [image, image + m.view(5), m.view(m.between(1, 50)), m.view(m.between(1, 20), floats=None)]
    views = [m.conv(source, m.between(1, 100), floats=m.choose(False, True), **window(m)) for source in sources]
    views += [m.conv(m.view(12), 21, groups=3, **window(m)), m.conv(image, 9, exact_bytes=False, **window(m))]
    compare(m, views)


@seeds
def test_winograd_convolutions_are_exact(compare, seed, monkeypatch):
    monkeypatch.setattr("edgewright.compiler.kernels.winograd._is_faster", lambda *_: True)
    m = Maker(seed)
    sources = [m.noise(m.between(1, 70)), m.noise(32) + m.noise(m.between(1, 20))]
    views = [m.conv(source, m.between(1, 90), (3, 3), pads=m.pair(0, 1, 1, 2)) for source in sources]
    # The largest sums that it takes, and then some that it must leave to the dense kernel.
    for channels in (112, 128):
        full = m.add(None, (*m.size(views[0]), channels), constant(255), zero=np.zeros(channels, np.uint8))
        conv = p.Conv(full, np.full((2, channels, 3, 3), -128, np.int8), pads=(1, 1))
        views.append(m.add(conv, (*m.size(full), 2), floats=True))
    compare(m, views)


@seeds
def test_convolutions_of_upsampled_maps(compare, seed):
    m = Maker(seed)
    beside, views = m.noise(m.between(1, 30)), []
    for factor in (2, 2, 3):
        small = m.conv(beside, m.between(1, 40), strides=m.choose((2, 2), (2, 2), (1, 2)))
        rows, columns = (np.arange(side, dtype=np.float32) // factor for side in m.size(beside))
        zero = m.tensors[small[0].tensor].zero
        large = m.add(p.Resize(small, rows, columns), (len(rows), len(columns), len(zero)), zero=zero)
        views.append(m.conv(m.parts([large, beside], 30) + large, m.between(1, 40), m.choose((1, 1), (1, 1), (3, 3))))
    compare(m, views)


@seeds
def test_depthwise_convolutions(compare, seed):
    m = Maker(seed)
    sources = [(p.Part(p.IMAGE, 0, 3),), *(m.view(m.between(1, 50), floats) for floats in (False, False, True, None))]
    compare(m, [m.conv(view, p.channels(view), groups=p.channels(view), **window(m)) for view in sources])


def test_extreme_weights_and_bytes_do_not_saturate(compare):
    m = Maker(0, 3, 5)
    full = m.add(None, (3, 5, 8), constant(255), zero=np.zeros(8, np.uint8))
    convs = [p.Conv(full * 2, np.full((8, 16, 3, 3), weight, np.int8), pads=(1, 1)) for weight in (127, -128)]
    convs.append(p.Conv(full, np.full((8, 1, 3, 3), 127, np.int8), 8, pads=(1, 1)))
    compare(m, [m.add(conv, (3, 5, 8), floats=True) for conv in convs])


@seeds
def test_moves(compare, seed):
    m, views = Maker(seed), []
    for floats in (False, None):
        source = m.view(m.between(1, 40), floats)
        depth, size = p.channels(source), m.size(source)
        kernel, strides = m.pair(2, 3, 5), m.choose((1, 1), (2, 2), m.pair(1, 2, 3))
        pool = p.MaxPool(source, kernel, strides, m.pair(0, 1))
        views.append(m.add(pool, (*(-(-side // stride) for side, stride in zip(size, strides)), depth), floats=True))
        rows, columns = (m.random.integers(0, side, m.between(1, 20)).astype(np.float32) for side in size)
        views.append(m.add(p.Resize(source, rows, columns), (len(rows), len(columns), depth), RESULT * 0.5))
    depth, factor = m.between(1, 20), m.between(2, 3)
    shape, zero = (size[0] * factor, size[1] * factor, depth), m.bytes(depth)
    groups = m.noise(depth * factor**2)
    alike = m.add(None, (*size, depth * factor**2), load(groups), zero=np.tile(zero, factor**2))
    views += [m.add(p.DepthToSpace(source, factor), shape, zero=zero) for source in (groups, alike)]
    compare(m, views)


@seeds
def test_means_samples_and_gates(compare, seed):
    m, views = Maker(seed), []
    for floats in (False, None):
        source = m.view(m.between(1, 40), floats)
        depth, size = p.channels(source), m.size(source)
        gate = m.add(p.Mean(source), (1, 1, depth), sigmoid(RESULT / 20), floats=True)
        views += [gate, m.add(None, (*size, depth), load(source) * load(gate), floats=True)]
        rows, columns = (m.random.uniform(0, side - 1, m.between(1, 20)).astype(np.float32) for side in size)
        views.append(m.add(p.Resize(source, rows, columns), (len(rows), len(columns), depth), floats=True))
    compare(m, views, 1e-3)


@seeds
def test_attention(compare, seed):
    m = Maker(seed)
    heads, depth, value = m.between(1, 3), m.between(1, 33), m.between(1, 40)
    size = m.image.shape[:2]
    query = m.add(None, (*size, heads * depth), load(m.view(heads * depth)) / 2048, floats=True)
    attention = p.Attention(query, m.view(heads * depth, None), m.view(heads * value), heads)
    compare(m, [m.add(attention, (*size, heads * value), RESULT * m.choose(1, 2), floats=True)], 5e-3)


def random_formula(m, leaves, depth, steps):
    functions = (
        lambda x, y, c: x * c,
        lambda x, y, c: c - x,
        lambda x, y, c: x + c,
        lambda x, y, c: x / c,
        lambda x, y, c: x + y,
        lambda x, y, c: x - y,
        lambda x, y, c: x * np.tanh(y),
        lambda x, y, c: np.maximum(x, c),
        lambda x, y, c: np.minimum(c, x),
        lambda x, y, c: np.maximum(x, x * 0.1),
        lambda x, y, c: x * np.minimum(np.maximum(x / 6 + 0.5, 0), 1),
        lambda x, y, c: silu(x),
        lambda x, y, c: x / (1 + np.exp(np.minimum(y, 5))),
        lambda x, y, c: sigmoid(x) ** 0.6 + np.sqrt(np.tanh(y) ** 2 + 1),
    )
    nodes = list(leaves)
    for _ in range(steps):
        factors = m.random.uniform(0.5, 1.5, m.choose(1, depth)) * m.choose(1, 1, -1)
        nodes.append(m.choose(*functions)(m.choose(*nodes[-2:]), m.choose(*nodes), factors))
    return nodes[-1]


@seeds
@pytest.mark.parametrize("floats", [False, True])
def test_formulas(compare, seed, floats):
    m = Maker(seed)
    shape = (*m.image.shape[:2], m.between(1, 40))
    leaves = [load(m.view(shape[2], kind)) / 16 for kind in (False, None)]
    formulas = [random_formula(m, leaves, shape[2], m.between(1, 8)) for _ in range(6)]
    compare(m, [m.add(None, shape, formula * 8, floats) for formula in formulas], 2e-3 if floats else 1.0)


def test_silu_on_the_way_to_bytes_is_within_its_stated_error(compiled, cpu):
    m = Maker(0, 16, 16)
    m.image[..., 0] = np.arange(256).reshape(16, 16)
    x = (load((p.Part(p.IMAGE, 0, 1),) * 16) + int(m.tensors[0].zero[0])) / 10 - 13 + np.arange(16) / 160
    exact = m.add(None, (16, 16, 16), silu(x), floats=True)
    error = m.add(None, (16, 16, 16), (silu(x) - load(exact)) * 1e4, zero=np.full(16, 128, np.uint8))
    session = compiled(m.program([error]), cpu).session()
    session.input[:] = m.image
    session.run()
    assert 0 < np.abs(session.outputs()["output0"]).max() <= 30


@seeds
def test_networks_that_reuse_their_buffers(compare, seed):
    m = Maker(seed, height=17 + seed % 20)
    views = [m.noise(24)]
    for _ in range(10):
        views.append(m.layer(views[-3:]))
    compare(m, views[-2:])
