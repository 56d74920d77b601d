"""Bundles that a program on the host runs, when their manifest has been edited."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgewright.runtime import BundleError, Detector
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.engines import onnxruntime
from edgewright.runtime.errors import EngineError


def staged(folder, stages):
    shutil.copytree(Path(__file__).with_name("format1"), folder)
    data = json.loads((folder / "bundle.json").read_bytes())
    variant = data["variants"][0]
    data["spec"]["host"] = {"kind": "region"}
    variant.update(graphs=[{**variant["graphs"][0], "stage": stage} for stage in stages], engines=["onnxruntime"])
    (folder / "bundle.json").write_text(json.dumps(data))
    return Bundle(folder)


def test_a_verdict_does_not_outlive_the_names_of_its_stages(tmp_path):
    orders = [("boxes0", "boxes1"), ("boxes1", "boxes0"), ("boxes0", "masks"), ("boxes0", "boxes1")]
    bundles = [staged(tmp_path / str(index), stages) for index, stages in enumerate(orders)]
    identities = [bundle.identity(bundle.manifest.variants[0]) for bundle in bundles]
    assert len(set(identities)) == 3 and identities[0] == identities[3]


@pytest.mark.parametrize("stages", [["maps", "maps"], [f"boxes{index}" for index in range(33)]])
def test_stages_are_few_and_have_names_of_their_own(stages, tmp_path):
    with pytest.raises(BundleError, match="two stages have one name, or there are more than 32"):
        staged(tmp_path / "toy", stages)


@pytest.mark.parametrize("hosted", [False, True])
def test_a_graph_too_large_for_memory_is_an_error_of_ours(hosted, tmp_path, monkeypatch):
    folder = staged(tmp_path / "toy", ["maps"]).folder
    if not hosted:
        (folder / "bundle.json").write_text((folder / "bundle.json").read_text().replace('{"kind": "region"}', "null"))
    monkeypatch.setattr(onnxruntime.Adapter, "session", lambda _: np.zeros(2**60, np.uint8))
    with pytest.raises(EngineError, match="Unable to allocate"):
        Detector(folder).warm()
