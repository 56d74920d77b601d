import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
ORDER = ["compiler", "runtime", "verify", "models", "export", "cli"]
MAY_IMPORT = {part: {"calib_data", *ORDER[: index + 1]} for index, part in enumerate(ORDER)}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_parts_import_one_way(part):
    modules = set()
    # Tuning needs torch and the quantiser both, and is imported only when it is asked for.
    for path in (path for path in (ROOT / part).rglob("*.py") if path.parent != ROOT / "export/tuning"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                modules.update(f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
    assert {name.split(".")[1] for name in modules if name.startswith("edgewright.")} <= MAY_IMPORT[part]
    heavy = {"models": set(), "export": {"torch"}}.get(part, {"torch", "onnx"})
    assert not heavy & {name.split(".")[0] for name in modules}


def test_the_wheel_lists_every_package():
    found = {path.parent.relative_to(ROOT).parts for part in MAY_IMPORT["cli"] for path in (ROOT / part).rglob("*.py")}
    listed = re.findall(r'^    "edgewright\.(.+)",$', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert set(map(".".join, found)) == set(listed)
