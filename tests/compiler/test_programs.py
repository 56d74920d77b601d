"""Program files, the checker, and the interpreter against ONNX Runtime."""

import random
from dataclasses import replace

import numpy as np
import pytest
from programs import Maker, mutated, with_everything

from edgewright.compiler import files, interpreter
from edgewright.compiler import program as p
from edgewright.compiler.checker import check
from edgewright.compiler.expressions import BEST, RESULT, column, constant, load


@pytest.fixture(scope="module")
def sound():
    return files.to_bytes(with_everything(0))


def test_a_program_survives_its_file(sound):
    original, read = with_everything(0), files.from_bytes(sound)
    assert files.to_bytes(read) == sound
    image = Maker(1).bytes(5, 7, 3)
    np.testing.assert_equal(interpreter.run(read, image), interpreter.run(original, image))


def test_a_damaged_file_is_refused(sound):
    draw = random.Random(0)
    for at in [*range(60), *draw.sample(range(len(sound)), 100)]:
        for data in (sound[:at], sound[:at] + bytes([sound[at] ^ 1 << draw.randrange(8)]) + sound[at + 1 :]):
            with pytest.raises(p.ProgramError):
                files.from_bytes(data)


def test_a_changed_program_is_refused_or_has_a_meaning(sound):
    draw, refused = random.Random(0), 0
    for _ in range(400):
        try:
            program = files.from_bytes(mutated(sound, draw))
        except p.ProgramError:
            refused += 1
            continue
        values = interpreter.run(program, np.zeros((program.tensors[0].height, program.tensors[0].width, 3), np.uint8))
        for index, value in values.items():
            tensor = program.tensors[index]
            assert value.shape == (tensor.height, tensor.width, tensor.channels)
    assert 200 < refused < 400


IMAGE = (p.Part(0, 0, 3),)
WEIGHTS = np.ones((4, 3, 3, 3), np.int8)


@pytest.mark.parametrize(
    ("operation", "formula", "cause"),
    [
        (p.Conv((p.Part(0, 1, 4),), WEIGHTS), RESULT, "end of a part"),
        (p.Conv((p.Part(1, 0, 3),), WEIGHTS), RESULT, "before it is written"),
        (p.Conv((p.Part(-1, 0, 3),), WEIGHTS), RESULT, "index"),
        (p.Conv(IMAGE, WEIGHTS[:, :2]), RESULT, "do not fit"),
        (p.Conv(IMAGE, WEIGHTS[:3]), RESULT, "but stores"),
        (p.Conv(IMAGE, WEIGHTS, strides=(64, 1)), RESULT, "too large"),
        (p.Conv(IMAGE, WEIGHTS, pads=(-1, 0)), RESULT, "padding"),
        (p.Conv(IMAGE, WEIGHTS * np.float32("nan")), RESULT, "finite"),
        (p.MaxPool(IMAGE, (2, 2), (2, 2)), RESULT, "all padding"),
        (p.Resize(IMAGE, np.float32([5.5]), np.float32([0])), RESULT, "outside"),
        (p.Conv(IMAGE, WEIGHTS), RESULT * np.ones(3), "each channel"),
        (p.Conv(IMAGE, WEIGHTS), RESULT + load(IMAGE), "wrong shape"),
        (None, RESULT, "no 'result'"),
        (None, BEST, "no 'best'"),
        (None, sum(constant(i) for i in range(100)), "steps"),
    ],
)
def test_a_stage_that_does_not_add_up_is_named(operation, formula, cause):
    tensors = (p.Tensor(6, 6, 3, np.zeros(3, np.uint8)), p.Tensor(6, 6, 4))
    stage = p.Stage("stem", operation, (p.Store(1, formula),))
    with pytest.raises(p.ProgramError, match=f"stem.*{cause}"):
        check(p.Program(tensors, (stage,), (p.Output("out", (p.Part(1, 0, 4),)),)))


def test_a_decoder_cannot_read_past_its_rows():
    program = with_everything(0)
    level, *_ = program.decoder.levels
    for change in (
        {"score": column("box", 5)},
        {"labels": 21},
        {"levels": (replace(level, priors=level.priors[1:]),)},
        {"levels": (replace(level, gate=program.decoder.levels[1].gate),)},
    ):
        with pytest.raises(p.ProgramError):
            check(replace(program, decoder=replace(program.decoder, **change)))


def test_a_small_file_cannot_ask_for_endless_work():
    zero = np.zeros(3, np.uint8)
    formula = load((p.Part(0, 0, 1),) * 16384)
    tensors = (p.Tensor(1, 1, 3, zero), *[p.Tensor(1, 1, 16384)] * 4000)
    stages = tuple(p.Stage("copy", None, (p.Store(index, formula),)) for index in range(1, 4001))
    with pytest.raises(p.ProgramError, match="parts of views"):
        check(p.Program(tensors, stages))


@pytest.mark.parametrize("seed", range(8))
def test_the_interpreter_convolves_and_pools_as_onnx_runtime_does(seed):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    m = Maker(seed, 13, 14)
    source, groups = m.view(12), m.choose(1, 3, 12)
    kernel, strides, pads, dilations = m.pair(2, 3, 5), m.pair(1, 2), m.pair(0, 1), m.pair(1, 2)
    weights = m.random.integers(-128, 128, (12, 12 // groups, *kernel), np.int8)
    x = interpreter.read(m.program(), source, m.values).transpose(2, 0, 1)[None]
    shared = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
    nodes = [
        onnx.helper.make_node("Conv", ["x", "w"], ["conv"], group=groups, dilations=dilations, **shared),
        onnx.helper.make_node("MaxPool", ["x"], ["pool"], **shared),
    ]
    x_info, *outputs = (onnx.helper.make_tensor_value_info(name, 1, None) for name in ("x", "conv", "pool"))
    constants = [onnx.numpy_helper.from_array(weights.astype(np.float32), "w")]
    graph = onnx.helper.make_graph(nodes, "reference", [x_info], outputs, constants)
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)])
    operations = p.Conv(source, weights, groups, strides, pads, dilations), p.MaxPool(source, kernel, strides, pads)
    for operation, y in zip(operations, onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})):
        expected = y[0].transpose(1, 2, 0)
        (part,) = m.add(operation, expected.shape, floats=True)
        np.testing.assert_array_equal(m.values[part.tensor], expected)
