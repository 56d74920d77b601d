import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
ORDER = ["compiler", "runtime", "verify", "models", "export", "cli"]
MAY_IMPORT = {part: {"calib_data", *ORDER[: index + 1]} for index, part in enumerate(ORDER)}
SOURCES = [path for part in MAY_IMPORT["cli"] for path in (ROOT / part).rglob("*.py")]


def imports(path):
    """The full name of all that a file imports, also inside functions and for type checking."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
    return names


def test_no_folder_has_more_than_16_modules():
    counts = Counter(path.parent.relative_to(ROOT).as_posix() for path in SOURCES)
    assert {folder for folder, count in counts.items() if count > 16} == {"models/detectors", "models/backbones"}


def test_every_folder_says_what_it_is_for():
    for folder in {path.parent for path in SOURCES}:
        assert ast.get_docstring(ast.parse((folder / "__init__.py").read_text(encoding="utf-8"))), folder


def test_no_import_circle():
    modules = {".".join(("edgewright", *path.relative_to(ROOT).with_suffix("").parts)): path for path in SOURCES}
    modules = {name.removesuffix(".__init__"): path for name, path in modules.items()}
    needs = {
        name: {used if used in modules else used.rpartition(".")[0] for used in imports(path)} - {name}
        for name, path in modules.items()
    }
    # This raises a CycleError, which names the circle.
    assert set(graphlib.TopologicalSorter(needs).static_order()) >= set(modules)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_parts_import_one_way(part):
    # Tuning needs torch and the quantiser both, and is imported only when it is asked for.
    paths = [path for path in (ROOT / part).rglob("*.py") if path.parent != ROOT / "export/tuning"]
    modules = {name for path in paths for name in imports(path)}
    assert {name.split(".")[1] for name in modules if name.startswith("edgewright.")} <= MAY_IMPORT[part]
    heavy = {"models": set(), "export": {"torch"}}.get(part, {"torch", "onnx"})
    assert not heavy & {name.split(".")[0] for name in modules}


def test_the_wheel_lists_every_package():
    found = {path.parent.relative_to(ROOT).parts for part in MAY_IMPORT["cli"] for path in (ROOT / part).rglob("*.py")}
    listed = re.findall(r'^    "edgewright\.(.+)",$', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert set(map(".".join, found)) == set(listed)
