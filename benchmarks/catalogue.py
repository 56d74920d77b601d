"""The whole proof of each detector, at its cheapest form: about half a minute each.

python benchmarks/catalogue.py [NAME]... [--learn-only]    writes benchmarks/proved/NAME.json
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import traceback
from pathlib import Path

from common import DATA

ROOT = Path(__file__).resolve().parents[1]
PROVED = ROOT / "benchmarks/proved"
sys.path.append(str(ROOT / "tests"))
import proofs  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(proofs.REGISTERED), metavar="NAME")
    parser.add_argument("--learn-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            try:
                entry = proofs.REGISTERED[name]["small"]
                facts = proofs.prove(entry, proofs.pictures_for(entry, DATA, Path(folder)), options.learn_only)
            except Exception:  # One detector's fault should not cost the others' minutes.
                traceback.print_exc()
                continue
            print(name, facts, flush=True)
            if not options.learn_only:
                PROVED.mkdir(exist_ok=True)
                (PROVED / f"{name}.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
