"""Deployment files for Triton, DeepStream and the DLA. Each kind is a module whose `files` makes them."""

from __future__ import annotations

from typing import Callable, Sequence

from edgewright.export.deploy import deepstream, dla, triton
from edgewright.export.deploy.job import DeploymentFiles, Job
from edgewright.export.targets.profiles import Target
from edgewright.runtime.errors import InputError

KINDS: dict[str, Callable[[Job], DeploymentFiles]] = {
    "triton": triton.files,
    "deepstream": deepstream.files,
    "dla": dla.files,
}


def check(kinds: Sequence[str], targets: list[Target], with_fp16: bool) -> None:
    """Refuse a kind that none of the targets can have. `with_fp16` says whether an FP16 graph will be made."""
    if "dla" in kinds and not with_fp16:
        raise InputError("a DLA has no FP32, so --handover dla needs pictures, and --precision auto or fp16")
    for kind in kinds:
        if kind not in KINDS:
            raise InputError(f"--handover takes {', '.join(KINDS)}, not {kind!r}")
        if not any(applies(kind, target) for target in targets):
            needs = "jetson-xavier, or jetson-orin up to JetPack 6.2" if kind == "dla" else "a TensorRT target"
            raise InputError(f"--handover {kind} needs {needs}")


def applies(kind: str, target: Target) -> bool:
    """Whether the target can have this kind of deployment files."""
    if kind == "dla":
        return target.dla and target.tensorrt <= dla.LAST_RELEASE and "fp16" in target.precisions
    return bool(target.tensorrt)
