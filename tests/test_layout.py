import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MAY_IMPORT = {"runtime": {"runtime"}, "verify": {"runtime", "verify"}, "export": {"runtime", "verify", "export"}}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_parts_import_one_way(part):
    modules = set()
    for path in (ROOT / part).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                modules.update(f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
    assert {name.split(".")[1] for name in modules if name.startswith("edgewright.")} <= MAY_IMPORT[part]
    heavy = {"torch"} if part == "export" else {"torch", "onnx", "onnxsim"}
    assert not heavy & {name.split(".")[0] for name in modules}
