"""Write the tables of docs/catalogue.md from the registrations and from what the proofs recorded.

python benchmarks/catalogue_page.py
"""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

import yaml

from edgewright.models.catalogue import entries

ROOT = Path(__file__).resolve().parents[1]
PAGE, PROVED = ROOT / "docs/catalogue.md", ROOT / "benchmarks/proved"
_DEPLOYED = ["Engines agree", "INT8 share", "TensorRT-RTX"]


def _recorded(path: Path) -> dict:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _deployed(facts: dict) -> list[str]:
    if "opencv" in facts:
        return ["yes" if facts["opencv"] <= 0.1 else f"within {facts['opencv']:g}", "no graph", "no graph"]
    if "tensorrt_rtx" not in facts:
        return ["not run"] * 3
    gap = max(facts["onnxruntime"], facts["openvino"])
    agree = "yes" if gap <= 0.1 else f"within {gap:g}"
    return [agree, f"{facts['int8_share']:.0%}", "builds" if facts["tensorrt_rtx"] else "refuses"]


def _detector(name: str, summary: str) -> list[str]:
    module = importlib.import_module(f"edgewright.models.detectors.{name}")
    forms = dict.fromkeys([module.BACKBONE, *getattr(module, "FORMS", ())])
    return [f"`{name}`", ", ".join(f"`{form}`" for form in forms), summary]


def _pictures(small: dict) -> str:
    kind = small.get("pictures", "coco")
    return {"coco": "", "faces": ", on faces"}.get(kind, f", on {small.get('count', 4)} rendered scenes")


def _refusals(names: Iterable[str]) -> list[list[str]]:
    refused: dict[tuple[str, str], list[str]] = {}
    for name in names:
        for reason, targets in _recorded(PROVED / f"{name}.json").get("refused", {}).items():
            refused.setdefault((", ".join(f"`{target}`" for target in targets), reason), []).append(f"`{name}`")
    return [[", ".join(names), *refusal] for refusal, names in refused.items()]


def _proof(name: str) -> list[str]:
    entry = yaml.safe_load((ROOT / f"tests/models/catalogue/{name}.yaml").read_bytes())
    facts = _recorded(PROVED / f"{name}.json")
    counts = [key for key in ("parameters", "rows") if any(key in form for form in entry["published"])]
    learnt = ["not run"] * 2
    if facts:
        reduced = ", reduced" if entry["small"].get("config") else ""
        scores = (
            f"{facts['map50']:.0f}, {facts['int8_map50']:.0f}" if "int8_map50" in facts else f"{facts['map50']:.0f}"
        )
        form = f"`{facts['arch'].partition('-')[2]}` at {facts['size']}{reduced}" if facts["steps"] else "not trained"
        learnt = [form + _pictures(entry["small"]), scores]
    known = [", ".join(counts) or "none", entry["reference"] or "none", entry["checkpoint"] or "none"]
    return [f"`{name}`", *known, *learnt, *_deployed(facts)]


def tables() -> dict[str, list[list[str]]]:
    detectors = entries()["detectors"]
    proved = ["Published counts", "Same outputs as", "Real weights", "Trained form", "mAP50: float, INT8"]
    return {
        "Detectors": [["Detector", "Default, and other forms", ""], *(_detector(*pair) for pair in detectors.items())],
        "What each has shown": [["Detector", *proved, *_DEPLOYED], *map(_proof, detectors)],
        "Programs on the host": [["Detectors", "Refused by", "Why"], *_refusals(detectors)],
        "Backbones": [
            ["Backbone", *_DEPLOYED],
            *([f"`{path.stem}`", *_deployed(_recorded(path))] for path in sorted(PROVED.glob("backbones/*.json"))),
        ],
    }


def rewritten(page: str) -> str:
    """The page with the first table under each of those headings replaced."""
    for heading, (header, *rows) in tables().items():
        lines = "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))
        start, end = re.search(rf"^## {heading}\n(?:[^|\n].*\n|\n)*((?:\|.*\n)+)", page, re.MULTILINE).span(1)
        page = page[:start] + lines + page[end:]
    return page


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
