"""The whole proof of a few detectors, run for real. Each commit draws others, so that all are run over time."""

import json
import os
import random
import subprocess
from pathlib import Path

import proofs
import pytest

ROOT = Path(__file__).resolve().parents[2]


def drawn(count=2):
    if names := os.environ.get("EDGEWRIGHT_PROOFS"):
        return names.split(",")
    try:
        commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, check=False).stdout
    except FileNotFoundError:
        commit = b""
    return random.Random(commit).sample(list(proofs.REGISTERED), count)


@pytest.mark.parametrize("name", drawn())
def test_it_still_shows_what_the_catalogue_says(name, shared, tmp_path):
    pytest.importorskip("tensorrt_rtx_bindings")
    recorded = json.loads((ROOT / f"benchmarks/proved/{name}.json").read_text())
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
        assert facts["int8_map50"] >= facts["map50"] - 10
        assert facts["int8_share"] >= recorded["int8_share"] - 0.2


def refusing(facts):
    return {target for targets in facts.get("refused", {}).values() for target in targets}
