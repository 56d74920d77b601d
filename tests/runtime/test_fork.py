"""A `Detector` that a forked child inherits, as under gunicorn's preload or `multiprocessing`."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PROGRAM = """
import json, os, pathlib, signal, sys, time, numpy
from edgewright.runtime import Detector
from edgewright.runtime.bundle import watch
watch.INTERVAL = 0.02
frames = list(numpy.random.default_rng(0).integers(256, size=(6, 64, 96, 3), dtype="uint8"))
detector = Detector(sys.argv[1], threads=2, watch=True)
def scores():
    return numpy.concatenate([found.scores for found in [detector(frames[0]), *detector.map(frames)]])
expected = scores()
assert len(expected)
{parent}
if os.fork():
    sys.exit(os.wait()[1] != 0)
signal.alarm(40)
{child}
"""
RENAME = """
manifest = pathlib.Path(sys.argv[1], "bundle.json")
data = json.loads(manifest.read_bytes())
data["spec"]["names"] = list("abcdefghijkl")
manifest.write_text(json.dumps(data))
while detector.names[0] != "a":
    time.sleep(0.02)
"""
SAME = "assert numpy.allclose(scores(), expected, atol=1e-5)"


# After a reload, OpenVINO keeps the old engine's threads to use again, and a child has none of them.
@pytest.mark.parametrize("parent", ["", "detector.reload()"], ids=["fresh", "reloaded"])
def test_a_child_maps_reloads_and_exits(toy, parent):
    program = PROGRAM.format(parent=parent, child="\n".join([SAME, RENAME, SAME]))
    done = subprocess.run([sys.executable, "-c", program, toy], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
