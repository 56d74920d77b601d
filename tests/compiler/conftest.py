import ctypes
import mmap
import sys

import numpy as np
import pytest

from edgewright.compiler import cpus, files


@pytest.fixture(params=cpus.available(), ids=lambda cpu: cpu.name)
def cpu(request):
    return request.param


@pytest.fixture
def fenced():
    """Gives bytes that end, or start, at a page which cannot be touched. A stray read or write ends the process."""

    def allocate(size, at_end=True):
        if sys.platform == "win32":
            return np.zeros(size, np.uint8)
        page = mmap.PAGESIZE
        length = -(-size // page) * page
        whole = np.frombuffer(mmap.mmap(-1, length + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        for start in (0, page + length):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
        return whole[page + length - size : page + length] if at_end else whole[page : page + size]

    return allocate


@pytest.fixture
def compiled(monkeypatch, tmp_path, fenced):
    """Gives a program's engine. Its buffers are fenced, and it may have more threads than the machine has cores."""
    if not cpus.available():
        pytest.skip("the compiled engine does not run here")
    from edgewright.compiler import engine

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("edgewright.compiler.running.memory.allocate", fenced)
    monkeypatch.setattr("edgewright.compiler.running.workers.usable_cores", lambda: 8)
    return lambda program, cpu=None, threads=2: engine.Engine(files.to_bytes(program), threads, cpu)
