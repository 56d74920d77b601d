"""`threads` limits a host program's own work."""

import shutil
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgewright.runtime import Detector
from edgewright.runtime.hosts.classical import gradients


@pytest.mark.parametrize("threads", [1, 3])
def test_hog_searches_on_so_many_threads_over_all_frames(threads, tmp_path, monkeypatch):
    if not hasattr(cv2, "HOGDescriptor"):
        pytest.skip("this OpenCV has no HOG")
    folder = shutil.copytree(Path(__file__).with_name("format4") / "hog", tmp_path / "hog")
    before = cv2.getNumThreads()
    detector = Detector(folder, threads=threads)
    running, counts, blocks = set(), [], gradients.blocks

    def counted(picture):
        running.add(threading.get_ident())
        counts.append(len(running))
        time.sleep(0.02)
        running.remove(threading.get_ident())
        return blocks(picture)

    monkeypatch.setattr(gradients, "blocks", counted)
    list(detector.map([np.zeros((96, 96, 3), np.uint8)] * 3))
    assert max(counts) == threads and cv2.getNumThreads() == before
