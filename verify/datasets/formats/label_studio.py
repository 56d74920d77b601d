"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with regions in per cent."""

from __future__ import annotations

import re
from functools import partial
from typing import Any
from urllib.parse import unquote

from edgewright.verify.datasets.reading.builder import (
    Builder,
    Entry,
    Part,
    bounds,
    class_name,
    declared_size,
    rotated_bounds,
)
from edgewright.verify.datasets.reading.syntax import flag, glance, json_keys, number, read_json
from edgewright.verify.datasets.reading.tree import Tree, is_picture


def find(tree: Tree) -> list[Part]:
    """A part for each Label Studio export."""
    files = [file for file in tree.files({".json"}, 1) if not glance(file).lstrip().startswith("{")]
    files = [file for file in files if json_keys(file) & {"original_width", "completed_by", "annotation_id"}]
    return [Part("label-studio", tree.split(file), file, partial(_read, file), [file]) for file in files]


def _read(file: str, builder: Builder) -> None:
    seen = set()
    for index, task in enumerate(read_json(file), 1):
        with builder.reading(f"{file}, task {index}"):
            names = _names(task.get("data", task))
            regions = _regions(task, builder)
            if regions is None:
                builder.tally("tasks that nobody finished, which were left out", names[0])
            elif names in seen:
                builder.tally("further annotations of a picture, which were passed over", names[0])
            else:
                seen.add(names)
                sizes = [
                    declared_size(region.get("original_width"), region.get("original_height")) for region in regions
                ]
                size = next(filter(None, sizes), None)
                builder.picture(Entry(names, file, size))
                if builder.wants_boxes:
                    for region in regions:
                        _read_region(builder, region, size)


def _names(data: dict[str, Any]) -> tuple[str, ...]:
    """What a task's picture may be called, from its URL."""
    texts = [value for value in data.values() if isinstance(value, str)]
    named = [text for text in texts if is_picture(text.partition("?")[0])]
    url = data.get("image") or next(iter(named or [text for text in texts if "?d=" in text]), None) or data["image"]
    name = unquote(url.rpartition("?d=")[2].partition("?")[0])
    # An upload gets a random prefix, which the user's own copy lacks.
    return name, re.sub(r"^[0-9a-f]{8}-", "", name.rpartition("/")[2])


def _regions(task: dict[str, Any], builder: Builder) -> list[dict[str, Any]] | None:
    """The regions of a task's best annotation, or None if nobody finished it."""
    if "data" not in task:
        lists = (value for value in task.values() if isinstance(value, list))
        return [region for regions in lists for region in regions if isinstance(region, dict)]
    done = [
        one for one in task.get("annotations") or task.get("completions") or [] if not flag(one.get("was_cancelled"))
    ]
    if not done:
        return None
    if len(done) > 1:
        what = "pictures annotated several times, of which the ground truth or else the latest was read"
        builder.tally(what, f"task {task.get('id')}")
    best = max(done, key=lambda one: (flag(one.get("ground_truth")), str(one.get("updated_at"))))
    return [{**result, **result.get("value", {})} for result in best["result"]]


def _read_region(builder: Builder, region: dict[str, Any], size: tuple[int, int] | None) -> None:
    labels = next((value for name, value in region.items() if name.endswith("labels") and value), None)
    if not labels:
        return
    if not region.keys() & {"height", "points"}:
        builder.tally("regions that are neither rectangles nor polygons, which were passed over", labels[0])
        return
    if size is None:
        raise ValueError("its regions do not give the picture's original_width and original_height")
    across, down = size[0] / 100, size[1] / 100
    if "points" in region:
        points = [(number(x) * across, number(y) * down) for x, y in region["points"]]
        corners = bounds(points)
    else:
        x, y, width, height = (number(region[name]) for name in ("x", "y", "width", "height"))
        box = bounds([(x * across, y * down), ((x + width) * across, (y + height) * down)])
        corners = rotated_bounds(box, number(region.get("rotation") or 0), (x * across, y * down))
    for label in labels:
        builder.box(class_name(label), corners)
        if "points" in region:
            builder.polygons([points])
