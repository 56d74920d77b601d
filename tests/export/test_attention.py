import numpy as np
from toys import Toy

from edgewright.export.candidates.shapes import smaller, with_shapes
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.adapters import add_input
from edgewright.export.model.one_graph import Model
from edgewright.runtime.spec import Head, Input, Spec


def attending(height, width):
    toy = Toy(height, width)
    x = toy.conv("input", 8, 3, 32, gain=0.01)
    queries, keys, values = (toy.op("Reshape", toy.conv(x, 8), [1, 2, 4, height * width // 1024]) for _ in range(3))
    shares = toy.op("Softmax", toy.op("MatMul", toy.op("Transpose", keys, perm=[0, 1, 3, 2]), queries), axis=2)
    x = toy.op("Reshape", toy.op("MatMul", values, shares), toy.shape(x))
    given = Input(width, height)
    graph = add_input(toy.done(toy.op("Transpose", x, perm=[0, 2, 3, 1])), given)
    return Model(graph, Spec(given, Head("gfl", (32,)), ("a",), 0.5))


def test_attention_over_a_map_takes_smaller_inputs_and_shapes():
    models = smaller(attending(320, 320))
    assert [model.spec.input.width for model in models] == [288, 256, 224, 192, 160]
    model = with_shapes(models[1], [(1280, 320)])
    width, height = window = model.input_shapes[0]
    assert height < width == 256
    pixels = {"image": np.random.default_rng(0).integers(0, 256, (1, height, width, 3), np.uint8)}
    (found,), (expected,) = (
        unoptimised(g)(pixels).values() for g in (model.graph_for(window), attending(height, width).graph)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
