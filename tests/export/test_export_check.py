import numpy as np
import pytest
from toys import Toy

from edgewright.export import Overrides
from edgewright.export.importers.export_check import computes
from edgewright.export.importers.source import Source
from edgewright.runtime.errors import InputError

SAMPLE = np.random.default_rng(0).normal(size=(1, 3, 40, 50)).astype("f")


def spoiled(values, share):
    wrong = np.random.default_rng(1).permutation(values.size) < share * values.size
    return values + wrong.reshape(values.shape)


@pytest.fixture
def peaks():
    """A plain output, and one that a comparison decides."""
    toy = Toy(40, 50)
    graph = toy.done(toy.op("Neg", "input"), toy.op("Where", toy.op("Greater", "input", 0.0), "input", -1.0))
    return graph, [-SAMPLE, np.where(SAMPLE > 0, SAMPLE, -1)]


def test_only_what_a_comparison_decides_may_differ_and_only_rarely(peaks):
    graph, (plain, decided) = peaks
    assert computes(graph, SAMPLE, [plain, decided])
    assert computes(graph, SAMPLE, [plain, spoiled(decided, 0.001)])
    assert not computes(graph, SAMPLE, [plain, spoiled(decided, 0.02)])
    assert not computes(graph, SAMPLE, [spoiled(plain, 1e-9), decided])


def test_outputs_that_are_missing_misshapen_or_not_numbers(peaks):
    graph, (plain, decided) = peaks
    for expected in ([plain], [plain, decided[0]], [plain, decided * np.nan]):
        assert not computes(graph, SAMPLE, expected)


def test_the_rows_of_a_top_k_may_change_places_but_not_values():
    toy = Toy(40, 50)
    table = toy.op("Reshape", "input", [3, -1])
    toy.op("TopK", toy.op("Gather", table, 0), [100])
    toy.graph.nodes[-1].outputs.append("best")
    graph = toy.done(toy.op("Gather", table, "best", axis=1))
    rows = SAMPLE.reshape(3, -1)
    order = np.argsort(-rows[0])
    assert computes(graph, SAMPLE, [rows[:, order[99::-1]]])
    assert computes(graph, SAMPLE, [rows[:, order[1:101]]])
    assert not computes(graph, SAMPLE, [rows[:, order[20:120]]])
    assert not computes(graph, SAMPLE, [rows[:, order[:100]] + [[0], [0], [1]]])


@pytest.mark.parametrize(
    ("names", "message"), [("ab", "has 3 classes, but --names gives 2"), ("aba", "one name twice")]
)
def test_wrong_names_are_refused_before_a_checkpoint_is_exported(names, message, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from edgewright.models.architecture import build
    from edgewright.models.checkpoint import Checkpoint

    network = build("edge", 3)
    Checkpoint("edge", network.spec(3, 64, 64), network.state_dict()).save(tmp_path / "model.safetensors")
    monkeypatch.setattr("torch.onnx.export", lambda *_, **__: pytest.fail("it was exported"))
    with pytest.raises(InputError, match=message):
        Source(tmp_path / "model.safetensors", Overrides(names=list(names)), [])
