import pytest
from programs import fenced

from edgewright.compiler import cpus, files


@pytest.fixture(params=cpus.available(), ids=lambda cpu: cpu.name)
def cpu(request):
    return request.param


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Gives a program's engine. Its buffers are fenced, and it may have more threads than the machine has cores."""
    if not cpus.available():
        pytest.skip("the compiled engine does not run here")
    from edgewright.compiler import engine

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("edgewright.compiler.running.memory.allocate", fenced)
    monkeypatch.setattr("edgewright.compiler.running.workers.usable_cores", lambda: 8)
    return lambda program, cpu=None, threads=2: engine.Engine(files.to_bytes(program), threads, cpu)
