"""The quick part of what every detector has to show."""

import numpy as np
import proofs
import pytest
import torch

from edgewright.models.architecture import build
from edgewright.models.catalogue import registered

PUBLISHED = [entry for detector in proofs.REGISTERED.values() for entry in detector["published"]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("few")


def test_every_detector_is_registered():
    assert list(proofs.REGISTERED) == registered("detectors")


@pytest.mark.parametrize("entry", PUBLISHED, ids=lambda entry: f"{entry['arch']}-{entry['classes']}")
def test_published_counts(entry):
    found = proofs.counted(entry)
    # A count that was published in millions has a `within`.
    assert found["parameters"] == pytest.approx(
        entry.get("parameters", found["parameters"]), abs=entry.get("within", 0)
    )
    assert found["rows"] == entry.get("rows", found["rows"]) and {"parameters", "rows"} & set(entry)


@pytest.mark.parametrize("backbone", ["edgenet", "squeezenet"])
@pytest.mark.parametrize("name", proofs.ONE_GRAPH)
def test_it_takes_backbones_of_three_maps_or_two(name, backbone):
    with torch.device("meta"):
        network = build(f"{name}-{backbone}", 2).eval()
        side, head = network.design.size, network.design.head
        maps = network(torch.zeros(1, 3, side, side))
    assert [x.shape[1] for x in maps[1::2]] == [2 * head.per_cell(level) for level in range(len(head.strides))]
    assert not head.gridded or all(abs(x.shape[3] - side / stride) < 1 for x, stride in zip(maps[::2], head.strides))


@pytest.mark.parametrize("name", proofs.ONE_GRAPH)
def test_maps_fitted_to_the_loss_decode_to_the_boxes(name):
    assert min(proofs.round_trip(proofs.REGISTERED[name]["small"])) > 0.9


@pytest.mark.parametrize("name", [name for name, entry in proofs.REGISTERED.items() if not entry.get("fitted")])
def test_it_starts_to_learn(name, shared, folder):
    entry = proofs.REGISTERED[name]["small"]
    _, network, losses = proofs.learnt(entry, proofs.pictures_for(entry, shared, folder), 6)
    # Two-stage detectors draw other regions at each step, so their loss falls less evenly.
    fall = 0.01 if "host" in proofs.REGISTERED[name] else 0.03
    assert np.isfinite(losses).all() and losses[-1] < (1 - fall) * losses[0]
    assert losses[-1] < np.mean(losses[1:4])
    gradients = [weight.grad for weight in network.parameters() if weight.requires_grad]
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)
    # A level that none of these few objects falls on has no gradient for its boxes.
    assert np.mean([bool(gradient.any()) for gradient in gradients]) > 0.8
    assert next(network.backbone.parameters()).grad.any()
