"""Working out what a `--data` or `--calib` path holds."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from edgewright.runtime.errors import InputError
from edgewright.runtime.media import PICTURES, VIDEOS, Video, list_media
from edgewright.verify import coco
from edgewright.verify.dataset import Dataset, Item

# Frames closer than this add little, and those within a block of time are far from independent.
_FRAMES_A_SECOND = 5
_BLOCK_SECONDS = 2
_MAX_FRAMES = 1500


def open_dataset(source: str | os.PathLike[str], split: str | None = None, pictures: bool = True) -> Dataset:
    """A COCO annotation file or its folder; otherwise the pictures and videos at the path, without labels."""
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.suffix.lower() == ".json" and path.is_file():
        return coco.read_annotations(path, coco.read_json(path), pictures)
    files = list_media(path, PICTURES | VIDEOS | {".json", ".xml", ".txt"}) if path.is_dir() else [path]
    nearby = [f for f in files if f.suffix.lower() == ".json" and len(f.relative_to(path).parts) <= 2]
    nearby = [f for f in nearby if not f.name.startswith(("captions_", "person_keypoints_"))]
    nearby = [f for f in nearby if split is None or split.lower() in str(f.relative_to(path)).lower()]
    labelled = ((file, data) for file in nearby if coco.is_annotations(data := coco.read_json(file)))
    found = list(itertools.islice(labelled, 2))
    if len(found) > 1:
        raise InputError(f"{path}: holds several sets, such as {found[0][0]} and {found[1][0]}; give one file")
    if found:
        return coco.read_annotations(*found[0], pictures)
    if split:
        raise InputError(f"{path}: has no COCO annotations for a split named {split!r}")
    items: list[Item] = []
    for file in files:
        unit = items[-1].unit + 1 if items else 0
        if file.suffix.lower() in PICTURES:
            items.append(Item(file, unit))
        elif file.suffix.lower() in VIDEOS:
            items += _video_items(file, unit)
    if not items:
        raise InputError(f"{path}: holds no pictures, videos or COCO annotations")
    unread = {file.stem for file in files if file.suffix.lower() not in PICTURES | VIDEOS}
    notes = [f"{path}: its label files are not COCO JSON, so they were not read"]
    return Dataset(path, items, notes=notes if any(item.path.stem in unread for item in items) else [])


def _video_items(path: Path, first_unit: int) -> list[Item]:
    video = Video(path)
    # Containers often misstate their length, so the frames are counted.
    list(video.frames(()))
    step = max(1, round(video.fps / _FRAMES_A_SECOND), -(-video.length // _MAX_FRAMES))
    block = max(step, round(video.fps * _BLOCK_SECONDS))
    return [Item(path, first_unit + number // block, number) for number in range(0, video.length, step)]
