"""The whole proof of each detector, at its cheapest form: about a minute each.

python benchmarks/catalogue.py [NAME]... [--learn-only]    writes benchmarks/proved/NAME.json
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
import traceback
from pathlib import Path

from common import DATA

ROOT = Path(__file__).resolve().parents[1]
PROVED = ROOT / "benchmarks/proved"
sys.path.append(str(ROOT / "tests"))
import proofs  # noqa: E402

from edgewright.models.training.validation import pipeline  # noqa: E402
from edgewright.runtime.engines.plan import Library  # noqa: E402


def prove(entry: dict, pictures: Path, learn_only: bool) -> dict:
    steps, started = entry.get("steps", proofs.STEPS), time.process_time()
    saved, network, losses = proofs.learnt(entry, pictures, steps)
    map50 = proofs.map50(proofs.detections(pipeline(network, saved.spec), pictures), pictures)
    fall = f"loss {losses[0]:.3f} to {losses[-1]:.3f}" if losses else "loaded"
    print(f"{fall}, mAP50 {map50}, {time.process_time() - started:.0f} s of CPU")
    facts = {"arch": saved.arch, "size": saved.spec.input.width, "steps": steps if losses else 0, "map50": map50}
    if learn_only or (losses and map50 < 90):
        return facts
    import tensorrt_rtx_bindings

    with tempfile.TemporaryDirectory() as work:
        return facts | proofs.deployed(saved, network, pictures, Path(work), Library(tensorrt_rtx_bindings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(proofs.REGISTERED), metavar="NAME")
    parser.add_argument("--learn-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            try:
                entry = proofs.REGISTERED[name]["small"]
                facts = prove(entry, proofs.pictures_for(entry, DATA, Path(folder)), options.learn_only)
            except Exception:  # One detector's fault should not cost the others' minutes.
                traceback.print_exc()
                continue
            print(name, facts, flush=True)
            if not options.learn_only:
                PROVED.mkdir(exist_ok=True)
                (PROVED / f"{name}.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
