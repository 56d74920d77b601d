import numpy as np
import onnx
import pytest
import toys
from toys import Toy

from edgewright.export import Overrides
from edgewright.export.candidates.one_graph import OneGraphBuilder
from edgewright.export.graph.execute import unoptimised
from edgewright.export.importers.source import Source
from edgewright.export.targets.lowering import lower, refusals
from edgewright.export.targets.profiles import TARGETS, find_target
from edgewright.runtime import InputError
from edgewright.verify.progress import silent

NEW = {
    "Gelu": lambda toy, x: toy.op("Gelu", x),
    "tanh Gelu": lambda toy, x: toy.op("Gelu", x, approximate=b"tanh"),
    "HardSwish": lambda toy, x: toy.op("HardSwish", x),
    "Mish": lambda toy, x: toy.op("Mish", x),
    "Reciprocal": lambda toy, x: toy.op("Reciprocal", toy.op("Exp", x)),
    "LayerNorm": lambda toy, x: toy.op("LayerNormalization", x, np.linspace(1, 2, 12), np.linspace(0, 1, 12)),
    "wide LayerNorm": lambda toy, x: toy.op("LayerNormalization", x, np.ones((8, 12)), axis=2, epsilon=0.1),
    "axes": lambda toy, x: toy.op("ReduceMax", x, [1, 3], noop_with_empty_axes=0),
    "defaults": lambda toy, x: toy.op(
        "Resize", x, "", [1.0, 1, 2, 2], antialias=0, keep_aspect_ratio_policy=b"stretch"
    ),
    "reshape": lambda toy, x: toy.op("Reshape", x, [1, -1], allowzero=0),
    "view": lambda toy, x: toy.op("Reshape", x, [1, -1], allowzero=1),
    "uneven chunks": lambda toy, x: last_chunk(toy, toy.conv(x, 5)),
}


def last_chunk(toy, x):
    toy.op("Split", x, axis=1, num_outputs=2)
    toy.graph.nodes[-1].outputs.append("last")
    return "last"


def at_opset_20(build):
    toy = Toy(8, 12)
    toy.graph.opset = 20
    return toy.done(build(toy, toy.conv("input", 4)))


@pytest.mark.parametrize("name", NEW)
@pytest.mark.parametrize("target", ["jetson-nano", "jetson-xavier", "jetson-orin"])
def test_newer_operators_are_spelled_out(name, target):
    graph, target = at_opset_20(NEW[name]), find_target(target)
    lowered = lower(graph, target)
    onnx.checker.check_model(lowered.to_onnx(), full_check=True)
    assert lowered.opset == target.opset and {node.op for node in lowered.nodes} <= target.operators
    inputs = {"input": np.random.default_rng(0).normal(0, 2, (1, 3, 8, 12)).astype("f")}
    np.testing.assert_allclose(
        *(unoptimised(g)(inputs)[graph.outputs[0]] for g in (lowered, graph)), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda toy, x: toy.op("Trilu", x), "Trilu node trilu.*TensorRT 8.2 has no such operator"),
        (
            lambda toy, x: toy.op("Resize", x, "", [1.0, 1, 2, 2], mode=b"linear", antialias=1),
            "opset 13 lacks antialias",
        ),
        (lambda toy, x: toy.op("Resize", x, "", [1.0, 1, 2, 2], mode=b"cubic"), "nearest and linear"),
    ],
)
def test_what_cannot_be_lowered_is_named(build, cause):
    graph = at_opset_20(build)
    with pytest.raises(InputError, match=f"jetson-nano cannot take the .*{cause}"):
        lower(graph, TARGETS["jetson-nano"])
    assert refusals(graph)["cpu"] is None and refusals(graph)["jetson-nano"]


@pytest.mark.parametrize("build", [toys.yolox, toys.yolov5, toys.gfl, toys.fastestdet, toys.ultralytics])
@pytest.mark.parametrize(
    ("target", "engine"), [("jetson-nano", 1), ("tensorrt", 1), ("standalone", 0), ("standalone", 1)]
)
def test_a_graph_decodes_as_the_runtime_does(build, target, engine, tmp_path):
    path = toys.save(build(Toy(), 4), tmp_path / "toy.onnx")
    overrides = Overrides(std=[8], mean=[0], names="abcd", interpolation="linear")
    reference, _ = Source(path, overrides, [], ["c", "a"]).reference(None, silent)
    candidates = OneGraphBuilder(reference, TARGETS[target], None, [])
    ours = candidates.lowered(candidates.full_size).pipeline(("openvino", "onnxruntime")[engine])
    # These fit without resizing, where engines round otherwise than OpenCV.
    for shape in [(64, 96, 3)] + [(64, 51, 3), (31, 96, 3)] * (reference.spec.input.fit != "stretch"):
        frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        found, expected = (pipeline(frame, 0.05) for pipeline in (ours, reference.pipeline("onnxruntime")))
        assert len(found) == len(expected) > 3
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
        rows = [np.column_stack([x.xyxy, x.labels]) for x in (found, expected)]
        assert np.abs(rows[0][:, None] - rows[1]).max(2).min(1).max() < 0.05
    assert len(ours(frame, 1.0)) == 0


def test_targets_by_version():
    releases = {
        "jetson-orin": (10, 3),
        "Jetson-Orin:5.1.3": (8, 5),
        "jetson-orin:6": (10, 3),
        "jetson-thor:7.2.2": (11, 4),
    }
    assert {name: find_target(name).tensorrt for name in releases} == releases
    for name, cause in (("orin", "no target"), ("jetson-nano:6.2", "it has 4.6"), ("cpu:1", "none to choose")):
        with pytest.raises(InputError, match=cause):
            find_target(name)


def test_a_users_own_target(tmp_path):
    path = tmp_path / "Board.YML"
    path.write_text(
        "\ufeff# ours\r\n\r\nLike: jetson-orin:5.1\r\nprecisions: FP16\r\nopset: 15\r\nwithout: [hardswish]\r\n"
    )
    target = find_target(str(path))
    assert (target.name, target.precisions, target.opset, target.tensorrt) == ("board", ("fp16", "fp32"), 15, (8, 5))
    assert "HardSwish" not in {node.op for node in lower(at_opset_20(NEW["HardSwish"]), target).nodes}
    for text, cause in {
        "name: x": "has no 'like'",
        "like: cpu\nname: ../x": "name must be",
        "like: cpu\nopsett: 13": "'opsett' is none of",
        "like: cpu\nwithout: Swosh": "no ONNX operator",
        "like: cpu\nopset: 11": "13 or more",
        "- like": "needs lines",
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=f"Board.YML: not a target .*{cause}"):
            find_target(str(path))


def test_a_top_k_past_tensorrts_limit_and_a_version_that_is_a_path_are_refused():
    toy = Toy(64, 64)
    best = toy.op("TopK", toy.op("Reshape", "input", [1, -1]), [4000])
    toy.graph.nodes[-1].outputs.append("indexes")
    assert "at most 3840" in refusals(toy.done(best))["jetson-orin"]
    with pytest.raises(InputError, match="has no version"):
        find_target("jetson-orin:5.1./../x")
