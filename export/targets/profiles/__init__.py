"""The table of targets, and finding one by the name that a user gives.

To add a target, add a file to this folder with `TARGETS`, a tuple of `Target`. If it comes in versions, as in
`jetson-orin:5.1`, the file also has `VERSIONS`, by the target's name and then by version.
"""

from __future__ import annotations

import importlib
import pkgutil
import re
from dataclasses import replace
from pathlib import Path

from edgewright.export.targets.target import Target
from edgewright.export.targets.user_file import read_target
from edgewright.runtime.errors import InputError

_FILES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
TARGETS: dict[str, Target] = {target.name: target for file in _FILES for target in file.TARGETS}
VERSIONS: dict[str, dict[str, Target]] = {
    name: versions for file in _FILES for name, versions in getattr(file, "VERSIONS", {}).items()
}


def find_target(name: str) -> Target:
    """The target that is called NAME or NAME:VERSION, or the one that a user's YAML file describes."""
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        return read_target(name, _built_in, taken=TARGETS)
    return _built_in(name)


def _built_in(name: str) -> Target:
    family, _, version = name.strip().lower().partition(":")
    if family not in TARGETS:
        raise InputError(f"there is no target {name!r}; choose from {', '.join(TARGETS)}, or give a .yaml file")
    if not version:
        return TARGETS[family]
    versions = VERSIONS.get(family, {})
    # JetPack 5.1.3 is 5.1, and 6 is the default among 6.x, or else the first.
    known = [key for key in sorted(versions, key=len, reverse=True) if f"{version}.".startswith(f"{key}.")]
    known += [key for key in versions if key.startswith(f"{version}.")]
    if not known or not re.fullmatch(r"[0-9.]+", version):
        raise InputError(f"{family} has no version {version!r}; it has {', '.join(versions) or 'none to choose'}")
    return replace(versions[known[0]], name=f"{family}:{version}")
