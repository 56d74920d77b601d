"""Threads, forks, quotas and the cache."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import Maker

from edgewright.compiler import cpus, files, interpreter
from edgewright.compiler.running import workers

usable_cores = workers.usable_cores


@pytest.fixture(scope="module")
def case():
    """A program, and pictures with the rows that it finds in each."""
    m = Maker(3, 24, 24)
    program = m.program(decoder=m.detector(True))
    images = [m.bytes(24, 24, 3) for _ in range(4)]
    found = [interpreter.decode(program, interpreter.run(program, image), 0.51, 0.5, 0.5).rows for image in images]
    assert len({tuple(rows) for rows in found}) == 4
    return program, list(zip(images, found))


def finds_all(session, pictures, rounds=1):
    results = [(session.detect(image, (0, 0, 24, 24), 0.51, 0.5, 0.5), rows) for image, rows in pictures * rounds]
    return all(np.array_equal(boxes.rows, rows) for boxes, rows in results)


def native_threads():
    return {thread for thread in threading.enumerate() if thread.name == "edgewright-native"}


def test_many_frames_in_flight_with_more_threads_than_cores(compiled, case):
    engine = compiled(case[0], threads=4)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: finds_all(engine.session(), case[1], 50), range(4)))


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs a clock for each thread")
def test_idle_workers_sleep_and_end_with_their_session(compiled, case):
    before = native_threads()
    session = compiled(case[0], threads=3).session()
    own = native_threads() - before
    assert len(own) == 2 and finds_all(session, case[1])
    spent = []
    while len(spent) < 2 or spent[-1] != spent[-2]:
        assert len(spent) < 100, "the workers never went to sleep"
        time.sleep(0.1)
        spent.append([time.clock_gettime_ns(time.pthread_getcpuclockid(thread.ident)) for thread in own])
    del session
    gc.collect()
    for thread in own:
        thread.join(30)
        assert not thread.is_alive()


def test_a_frame_finishes_without_its_workers(compiled, case, monkeypatch):
    monkeypatch.setattr(workers, "_serve", lambda *_: None)
    assert finds_all(compiled(case[0], threads=3).session(), case[1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_with_workers_of_its_own(compiled, case):
    session = compiled(case[0]).session()
    assert finds_all(session, case[1])
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)
            os._exit(0 if finds_all(session, case[1], 5) and len(native_threads()) == 1 else 1)
        finally:
            os._exit(2)
    assert finds_all(session, case[1], 5)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("settings", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "150000 100000"}, 2),
        ({"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_cpu_quota_limits_the_threads(tmp_path, monkeypatch, settings, cores):
    for name, text in {**settings, "own": "0::/a/b"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(workers, "_CGROUPS", tmp_path)
    monkeypatch.setattr(workers, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert usable_cores() == cores


def test_the_cache_is_used_only_if_it_is_whole_and_private(compiled, case, tmp_path, monkeypatch):
    from edgewright.compiler import building

    build, builds = compiled(case[0]).build, []
    monkeypatch.setattr(building, "build", lambda *_: builds.append(1) or build)
    (path,) = tmp_path.rglob("*.build")
    assert finds_all(compiled(case[0], threads=3).session(), case[1]) and not builds

    sound = path.read_bytes()
    damaged = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in (0, 32, 33, 99, len(sound) - 999)]
    for count, data in enumerate([b"", sound[:-1], sound + b"\0", *damaged], 1):
        path.write_bytes(data)
        compiled(case[0])
        assert len(builds) == count and path.read_bytes() == sound
    if hasattr(os, "geteuid"):
        path.chmod(0o666)
        compiled(case[0])
        assert len(builds) == count + 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere LLVM says what the CPU is")
def test_a_cached_build_runs_without_loading_llvm(compiled, case):
    compiled(case[0])
    script = (
        "import sys; from edgewright.compiler.engine import Engine; Engine(sys.stdin.buffer.read()).session().run();"
        "sys.exit('llvmlite.binding' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], input=files.to_bytes(case[0]), check=True)


def test_linux_and_llvm_agree_on_the_instruction_sets(cpu):
    from llvmlite import binding

    features = {name for name, present in binding.get_host_cpu_features().items() if present}
    assert cpu in cpus.x86.supported(features) and len(cpus.x86.supported(features)) == len(cpus.available())


def test_the_cache_is_bounded_and_need_not_be_writable(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr("edgewright.compiler.running.cache.MAX_BYTES", 1)
    m = Maker(0)
    for channels in (1, 2):
        compiled(m.program([m.noise(channels)]))
    (path,) = tmp_path.rglob("*.build")
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    assert compiled(m.program([m.noise(3)])).build.code


def test_a_profile_names_every_stage_once(compiled, case):
    program, pictures = case
    engine = compiled(program)
    session = engine.session()
    stages = session.profile(lambda: finds_all(session, pictures[:1]), 3)
    names = [stage.name for stage in stages]
    assert names[0] == "resize" and names[-2:] == ["decode", "NMS"] and len(set(names)) == len(names)
    assert (stages[1].name, stages[1].multiply_adds) == (program.stages[0].name, 24 * 24 * 3 * 20)
    assert len(session.seconds) == 4 and engine.peak() > 0
