import shutil
from pathlib import Path

import numpy as np
import pytest

from edgewright.runtime import engines
from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.engines import Settings, cache


def test_the_cache_gives_back_only_what_it_stored(tmp_path):
    path = tmp_path / "deep/model.plan"
    assert cache.fetch(path) is None
    cache.store(path, b"plan")
    assert cache.fetch(path) == path.read_bytes() == b"plan"
    path.write_bytes(b"plam")
    assert cache.fetch(path) is None
    cache.store(path / "below a file", b"plan")


@pytest.mark.parametrize("name", ["openvino-gpu", "openvino-npu"])
def test_intels_accelerators_with_the_cpu_standing_in(name, tmp_path, monkeypatch):
    if not engines.installed(name):
        assert "Intel's driver" in engines.missing(name)
    monkeypatch.setattr(engines.adapter(name), "device", "CPU")
    bundle = Bundle(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "toy"))
    frame = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    found, expected = (
        bundle.pipeline(bundle.manifest.variants[0], e, Settings())(frame, 0.1) for e in (name, "openvino")
    )
    assert len(expected) and found.scores[0] == pytest.approx(expected.scores[0], abs=0.02)
    assert engines.adapter(name).version() != engines.adapter("openvino").version()
    assert len(list(tmp_path.glob(f"toy/engines/{name}-*/*/*.blob"))) == 1
