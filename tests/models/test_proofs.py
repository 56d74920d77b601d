"""The whole proof of a few detectors, run for real. Each commit draws others, so that all are run over time."""

import json
import os
import random
import subprocess
from pathlib import Path

import proofs
import pytest

from edgewright.models.architecture import full_name
from edgewright.runtime.device import this_device

ROOT = Path(__file__).resolve().parents[2]


# A proof takes up to about 30 s of one core, and a `slow` one up to about 75 s.
QUICK = [name for name, entry in proofs.REGISTERED.items() if not entry.get("slow")]


def drawn(seed):
    """Two detectors, or one that is slow."""
    chance = random.Random(seed)
    first = chance.choice(list(proofs.REGISTERED))
    if first not in QUICK:
        return [first]
    return [first, chance.choice([name for name in QUICK if name != first])]


def chosen():
    if names := os.environ.get("EDGEWRIGHT_PROOFS"):
        return names.split(",")
    try:
        # The commit's files decide, so that rebasing or rewording it draws the same ones.
        commit = subprocess.run(["git", "rev-parse", "HEAD^{tree}"], cwd=ROOT, capture_output=True, check=False).stdout
    except FileNotFoundError:
        commit = b""
    return drawn(commit)


def record(name):
    return json.loads((ROOT / f"benchmarks/proved/{name}.json").read_text())


def test_every_detector_is_drawn_in_time_and_a_slow_one_runs_alone():
    draws = [drawn(seed) for seed in range(1000)]
    assert {name for names in draws for name in names} == set(proofs.REGISTERED)
    for names in draws:
        assert len(set(names)) == (2 if set(names) <= set(QUICK) else 1)
        assert len(set(names)) == len(names)


@pytest.mark.parametrize("name", [name for name, entry in proofs.REGISTERED.items() if "arch" in entry["small"]])
def test_its_record_is_of_the_registered_form(name):
    """A stale record then fails the commit that made it stale, and not a later one that happens to draw it."""
    entry = proofs.REGISTERED[name]["small"]
    recorded = record(name)
    assert recorded["arch"] == full_name(entry["arch"])
    assert recorded["steps"] == entry.get("steps", proofs.STEPS)
    if "size" in entry:
        assert recorded["size"] == entry["size"]


@pytest.mark.parametrize("name", chosen())
def test_it_still_shows_what_the_catalogue_says(name, shared, tmp_path):
    pytest.importorskip("tensorrt_rtx_bindings")
    recorded = record(name)
    entry = proofs.REGISTERED[name]["small"]
    facts = proofs.prove(entry, proofs.pictures_for(entry, shared, tmp_path))
    # Training takes another course on another CPU, and there are so few objects that one is several points.
    assert facts["map50"] >= min(proofs.LEARNT, recorded["map50"] - 1), facts
    assert facts.keys() == recorded.keys()
    for key in {"arch", "size", "steps", "tensorrt_rtx"} & facts.keys():
        assert facts[key] == recorded[key], key
    assert refusing(facts) == refusing(recorded)
    for engine in {"onnxruntime", "openvino", "opencv"} & facts.keys():
        assert facts[engine] <= 0.1, engine
    if "int8_map50" in facts:
        if proofs.REGISTERED[name].get("openvino_int8_fault") in this_device().features and not facts["int8_map50"]:
            pytest.xfail("OpenVINO miscomputes this INT8 graph on this CPU; see docs/targets.md")
        assert facts["int8_map50"] >= facts["map50"] - proofs.REGISTERED[name].get("int8_loss", 10)
        assert facts["int8_share"] >= recorded["int8_share"] - 0.2


def refusing(facts):
    return {target for targets in facts.get("refused", {}).values() for target in targets}
