"""`inspect BUNDLE`: what `convert` made, and what devices have found about it."""

from __future__ import annotations

import os
from typing import Any

from edgewright.runtime.bundle.folder import Bundle
from edgewright.runtime.bundle.manifest import Variant
from edgewright.runtime.bundle.record import all_results
from edgewright.runtime.bundle.result import plain


def describe_bundle(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Describe a bundle as the JSON of `inspect`. It checks every file's hash, and runs nothing."""
    bundle = Bundle(folder)
    manifest = bundle.manifest
    current = {bundle.identity(variant) for variant in manifest.variants}
    results = all_results(bundle)
    spec = manifest.spec
    return {
        "path": str(folder),
        "made": manifest.made,
        "input": str(spec.input),
        "head": (spec.host or spec.head).kind,
        "classes": spec.names,
        "guessed": spec.guessed,
        "frame": manifest.frame,
        "max_drop": manifest.max_drop,
        "variants": [_variant(bundle, variant) for variant in manifest.variants],
        "verdicts": [{**plain(result), "shipped": result.identity in current} for result in results],
    }


def _variant(bundle: Bundle, variant: Variant) -> dict[str, Any]:
    return {
        "target": variant.target,
        "precision": variant.precision,
        "engines": variant.engines,
        "shapes": [f"{graph.width}x{graph.height}" for graph in variant.graphs],
        "graphs": [graph.path for graph in variant.graphs],
        "multiply_adds": sum(variant.work.values()),
        "bytes": sum((bundle.folder / file).stat().st_size for file in variant.files),
    }
