"""Rendered machine parts on a conveyor, among clutter and under varied light. The labels are exact."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Sequence

import cv2
import numpy as np

NAMES = ("nut", "washer", "bolt", "gear")
WIDTH, HEIGHT = 480, 360
DESCRIPTION = "edgewright's demo: synthetic pictures with rendered labels"
# A code along the top rail marks each picture as ours, under any name, size or JPEG quality.
_CODE = np.array([bit == "1" for bit in f"{0xB38D_25C6:032b}"])
_RAIL = 12
_METALS = np.array([(190, 190, 190), (205, 195, 180), (90, 170, 205), (100, 135, 195), (150, 150, 145)])
# Corners are given to OpenCV in sixteenths of a pixel.
_SHIFT = 4


def render(seed: int) -> tuple[np.ndarray, list[tuple[int, list[float]]]]:
    """A BGR picture, and each part's label and box as left, top, width and height."""
    random = np.random.default_rng(seed)
    picture = _belt(random)
    placed: list[tuple[np.ndarray, float]] = []
    parts = []
    for _ in range(random.integers(6, 16)):
        label = int(random.integers(len(NAMES)))
        radius = random.uniform(18, 34) * (1, 1, 1.5, 1.3)[label]
        centre = random.uniform((radius, radius + _RAIL), (WIDTH - radius, HEIGHT - radius))
        # Parts may touch and overlap a little, but none is hidden.
        if all(np.linalg.norm(centre - other) > 0.8 * (radius + reach) for other, reach in placed):
            placed.append((centre, radius))
            parts.append((label, _part(picture, NAMES[label], centre, radius, random)))
    light = _smooth(random.uniform(0.65, 1.25, (2, 3, 1)) * random.uniform(0.9, 1.1, 3) * random.uniform(0.7, 1.15))
    picture = cv2.GaussianBlur(picture * light, (5, 3), random.uniform(0.3, 1.3))
    picture += (random.random((HEIGHT, WIDTH, 1), np.float32) - 0.5) * random.uniform(4, 24)
    picture[:_RAIL] = np.where(_CODE, 150, 60).repeat(WIDTH // len(_CODE))[:, None]
    return picture.clip(0, 255).astype(np.uint8), parts


def is_rendered(frame: np.ndarray) -> bool:
    """Whether a BGR frame is one of these pictures, by the code along its top rail."""
    rail = frame[: max(1, len(frame) * _RAIL * 3 // (HEIGHT * 4))]
    cells = cv2.resize(rail, (len(_CODE), 1), interpolation=cv2.INTER_AREA)[0].mean(1)
    return bool(cells[_CODE].min() > cells[~_CODE].max() + 30)


def write(folder: Path, seeds: Sequence[int]) -> None:
    """A COCO dataset of these pictures."""
    folder.mkdir(parents=True, exist_ok=True)
    images = []
    boxes = []
    for seed in seeds:
        picture, parts = render(seed)
        (folder / f"{seed:05}.jpg").write_bytes(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 85])[1])
        images.append({"id": seed, "file_name": f"{seed:05}.jpg", "width": WIDTH, "height": HEIGHT})
        boxes += [{"image_id": seed, "category_id": label + 1, "bbox": box} for label, box in parts]
    data = {
        "info": {"description": DESCRIPTION},
        "categories": [{"id": label, "name": name} for label, name in enumerate(NAMES, 1)],
        "images": images,
        "annotations": [{"id": number, **box} for number, box in enumerate(boxes, 1)],
    }
    (folder / "instances.json").write_text(json.dumps(data))


def _smooth(grid: np.ndarray) -> np.ndarray:
    return cv2.resize(grid.astype(np.float32), (WIDTH, HEIGHT))


def _belt(random: np.random.Generator) -> np.ndarray:
    shade = random.uniform(35, 95) * random.uniform(0.75, 1.25, 3)
    picture = _smooth(shade * random.uniform(0.85, 1.15, (60, 6, 1))).astype(np.uint8)
    pitch = int(random.integers(50, 140))
    for x in range(int(random.integers(pitch)), WIDTH, pitch):
        cv2.line(picture, (x, 0), (x, HEIGHT), (shade * 0.6).tolist(), 3)
    for kind in random.integers(3, size=random.integers(6, 24)):
        centre = random.uniform(0, (WIDTH, HEIGHT))
        size = random.uniform(5, 30)
        if kind == 0:  # A stain.
            _fill(picture, [centre + _ring(size * random.uniform(0.7, 1.3, 12))], shade * random.uniform(0.5, 1.4))
        elif kind == 1:  # A scrap of packaging.
            _fill(picture, [centre + _ring(size * random.uniform(0.3, 1.1, 4))], random.uniform(40, 230, 3))
        else:  # Swarf.
            curl = (centre + random.normal(0, size / 3, (6, 2)).cumsum(0)).astype(np.int32)
            cv2.polylines(picture, [curl], False, random.choice(_METALS).tolist(), 1, cv2.LINE_AA)
    return picture


def _part(
    picture: np.ndarray, name: str, centre: np.ndarray, radius: float, random: np.random.Generator
) -> list[float]:
    """Draw a part with its shadow, and return its box."""
    hole = [_ring(np.full(24, random.uniform(0.2, 0.3) if name == "gear" else random.uniform(0.4, 0.55)))]
    if name == "bolt":
        head = random.uniform(0.26, 0.36)
        shank = random.uniform(0.13, 0.18)
        thread = [(x, shank - 0.04 * (index % 2)) for index, x in enumerate(np.linspace(-0.3, 0.98, 21))]
        side = np.array([(-0.93, head), (-0.6, head), (-0.6, shank), *thread])
        outlines = [np.concatenate((side, side[::-1] * (1, -1)))]
    else:
        teeth = np.tile([1, 1, 0.8, 0.8], random.integers(8, 15))
        outlines = [_ring({"nut": np.ones(6), "washer": np.ones(40), "gear": teeth}[name]), *hole]
    angle = random.uniform(0, 2 * np.pi)
    turn = radius * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    outlines = [centre + points @ turn for points in outlines]
    metal = random.choice(_METALS) * random.uniform(0.7, 1.15)
    _fill(picture, [points + random.uniform(2, 4) for points in outlines], np.full(3, 18))
    _fill(picture, outlines, metal)
    cv2.polylines(picture, _fixed(outlines), True, (metal * 0.7).tolist(), 1, cv2.LINE_AA, _SHIFT)
    # OpenCV counts from the centres of pixels, and the outline is one pixel wide.
    return np.concatenate((outlines[0].min(0), np.ptp(outlines[0], axis=0) + 1)).round(1).tolist()


def _ring(radii: np.ndarray) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    return np.column_stack((np.cos(angles), np.sin(angles))) * radii[:, None]


def _fixed(outlines: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [(points * 2**_SHIFT).round().astype(np.int32) for points in outlines]


def _fill(picture: np.ndarray, outlines: Sequence[np.ndarray], color: np.ndarray) -> None:
    cv2.fillPoly(picture, _fixed(outlines), color.tolist(), cv2.LINE_AA, _SHIFT)
