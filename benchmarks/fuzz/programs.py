"""Program files. What the checker lets through is compiled and run between guard pages, and must match the interpreter.

python benchmarks/fuzz/programs.py [SECONDS OF CPU] [FIRST SEED]

Changes are made to the JSON's values, since changed bytes never pass the checksum, so this needs no atheris. A stray
read or write ends the process; the seed of the input that was being tried is then in the file named at the start.
"""

import faulthandler
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from edgewright.compiler import cpus, files, interpreter
from edgewright.compiler.engine import Engine
from edgewright.compiler.program import ProgramError
from edgewright.compiler.running import memory

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from programs import fenced, mutated, with_everything


def attempt(data: bytes, draw: random.Random) -> str:
    try:
        program = files.from_bytes(data)
    except ProgramError:
        return "refused"
    session = Engine(data, draw.choice([1, 2]), draw.choice(cpus.available()), use_cache=False).session()
    image = np.random.default_rng(0).integers(0, 256, session.input.shape, np.uint8)
    session.input[:] = image
    if program.decoder:
        session.detect(None, None, 0, draw.choice([-np.inf, 20]), 0.5)
    else:
        session.run()
    expected = interpreter.outputs(program, interpreter.run(program, image))
    # A changed offset reads other bytes as floats, and the sums of those are huge, so only a share is compared.
    alike = [np.isclose(actual, expected[name], 1e-3, 1).mean() > 0.9 for name, actual in session.outputs().items()]
    return "ran" if all(alike) else "ran and differed"


def main(seconds: float = 90, first: float = 0) -> int:
    faulthandler.enable()
    memory.allocate = fenced
    note = Path(tempfile.mkdtemp(prefix="edgewright-fuzz-"), "seed")
    print(note, flush=True)
    sound = [files.to_bytes(with_everything(seed)) for seed in range(6)]
    counts: Counter[str] = Counter()
    for seed in itertools.takewhile(lambda _: time.process_time() < seconds, itertools.count(int(first))):
        note.write_text(str(seed))
        draw = random.Random(seed)
        outcome = attempt(mutated(draw.choice(sound), draw), draw)
        counts[outcome] += 1
        if outcome == "ran and differed":
            print(f"seed {seed}: {outcome}", flush=True)
    print(dict(counts))
    return int("ran and differed" in counts)


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
