"""What a verdict is about, as hashes. A verdict on record applies only while they stay the same."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict

from edgewright.runtime.bundle.manifest import Manifest, Variant
from edgewright.runtime.engines.base import BF16

# Records hold hashes of this very text, so it may not follow a change to the classes that it names.
_HEAD = "Head(kind={kind!r}, strides={strides!r}, anchors={anchors!r}, offset={offset!r})"
_INPUT = (
    "Input(width={width!r}, height={height!r}, color={color!r}, mean={mean!r}, std={std!r}, fit={fit!r}, "
    "fill={fill!r}, interpolation={interpolation!r})"
)


def identity(manifest: Manifest, variant: Variant) -> str:
    """A hash of the variant's graphs, preprocessing and decoding. A fail follows it, whatever else changes."""
    spec = manifest.spec
    parts = [
        _HEAD.format(**asdict(spec.head)),
        repr(spec.iou),
        repr(len(spec.names)),
        _INPUT.format(**asdict(variant.input)),
        repr([manifest.files[path] for path in variant.files]),
        *map(repr, spec.head.spreads),
    ]
    if spec.host:
        host = {"kind": spec.host.kind, "options": spec.host.options, "labels": spec.host.labels}
        parts.append(repr(json.dumps(host, sort_keys=True)))
        parts += [repr(graph.stage) for graph in variant.graphs]
    # It shares its files with FP32. Every other precision has files of its own.
    if variant.precision == BF16:
        parts.append(repr(BF16))
    return _hash(f"({', '.join(parts)})")


def spec_hash(manifest: Manifest, variant: Variant) -> str:
    """A hash of all else that gives the variant's boxes their meaning. A pass needs it to match too."""
    spec = manifest.spec
    facts = [spec.names, manifest.model_names, manifest.frame, spec.head.row_strides, variant.exact, variant.precision]
    return _hash(json.dumps([*facts, [(graph.width, graph.height) for graph in variant.graphs]]))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
