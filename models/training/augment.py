"""Augmentation: a mosaic of up to four pictures, each scaled, shifted, mirrored and recoloured in two passes."""

from __future__ import annotations

from typing import Sequence

import cv2
import numpy as np

from edgewright.models.training.pictures import Pictures
from edgewright.runtime.spec import Input

# Natural logarithms of the widest changes: scale, aspect, brightness, a channel's gain, and saturation.
_STRONG = np.array([0.4, 0.15, 0.3, 0.08, 0.5])
_MILD = np.array([0.12, 0.05, 0.15, 0.04, 0.25])
# A box cut down to less than this share, or to fewer pixels a side, is dropped.
_VISIBLE = 0.3
_LEAST_SIDE = 2


def augmented(
    pictures: Pictures,
    chosen: Sequence[int],
    given: Input,
    mild: bool,
    random: np.random.Generator,
    masked: bool = False,
) -> tuple[np.ndarray, ...]:
    """A frame, its boxes, their labels and, if `masked`, their masks.

    When `mild`, it shows only the first picture, much as the runtime would.
    """
    size = np.array([given.width, given.height])
    canvas = np.empty((given.height, given.width, 3), np.uint8)
    # The cross may fall outside, which leaves two tiles or one.
    x, y = size if mild else (np.clip(random.uniform(-0.2, 1.2, 2), 0, 1) * size).astype(int)
    tiles = [
        np.array([left, top, right, bottom])
        for left, right in ((0, x), (x, size[0]))
        for top, bottom in ((0, y), (y, size[1]))
        if left < right and top < bottom
    ]
    tiles.sort(key=lambda tile: -(tile[2:] - tile[:2]).prod())
    found = [_paste(canvas, tile, pictures, index, given, mild, random, masked) for tile, index in zip(tiles, chosen)]
    xyxy, *more = map(np.concatenate, zip(*found))
    return canvas, xyxy.astype(np.float32), *more


def _paste(
    canvas: np.ndarray,
    tile: np.ndarray,
    pictures: Pictures,
    index: int,
    given: Input,
    mild: bool,
    random: np.random.Generator,
    masked: bool,
) -> tuple[np.ndarray, ...]:
    """Draw one picture into its tile of the canvas. Gives the boxes that stay visible, their labels and masks."""
    frame = pictures.frame(index)
    shares, labels = pictures.labels[index]
    reach = _MILD if mild else _STRONG
    zoom, aspect, light, _, saturation = np.exp(random.uniform(-reach, reach))
    source = np.array(frame.shape[1::-1])
    room = tile[2:] - tile[:2]
    fit = (given.width, given.height) / source
    extent = source * (fit if given.fit == "stretch" else fit.min()) * zoom * (aspect, 1 / aspect)
    start = (room - extent) * random.random(2)
    if random.random() < 0.5:
        start[0] = start[0] + extent[0]
        extent[0] = -extent[0]
    scale = extent / source
    # OpenCV counts from the centres of pixels, and boxes from their corners.
    warp = np.column_stack((np.diag(scale), start + (scale - 1) / 2))
    pixels = cv2.warpAffine(frame, warp, tuple(room.tolist()), borderValue=(given.fill,) * 3)
    gains = light * np.exp(random.uniform(-reach[3], reach[3], (3, 1)))
    canvas[tile[1] : tile[3], tile[0] : tile[2]] = cv2.transform(
        pixels, gains * (saturation * np.eye(3) + (1 - saturation) / 3)
    )
    corners = shares.reshape(-1, 2, 2) * extent + start
    whole = np.sort(corners, 1)
    cut = np.clip(whole, 0, room)
    before, after = whole[:, 1] - whole[:, 0], cut[:, 1] - cut[:, 0]
    keep = (after.prod(1) > _VISIBLE * before.prod(1)) & (after >= np.minimum(before, _LEAST_SIDE)).all(1)
    xyxy = (cut + tile[:2]).reshape(-1, 4)[keep]
    if masked:
        return xyxy, labels[keep], _cut(pictures.masks(index)[keep], corners[keep], cut[keep])
    return xyxy, labels[keep]


def _cut(masks: np.ndarray, corners: np.ndarray, cut: np.ndarray) -> np.ndarray:
    """Masks that span their boxes' `corners`, which may be mirrored, made to span what is left of those boxes."""
    side = masks.shape[1]
    sizes = corners[:, 1] - corners[:, 0]
    scales, starts = (cut[:, 1] - cut[:, 0]) / sizes, (cut[:, 0] - corners[:, 0]) / sizes * side
    result = np.empty_like(masks)
    for mask, scale, start, out in zip(masks, scales, starts, result):
        warp = np.column_stack((np.diag(scale), start + (scale - 1) / 2))
        cv2.warpAffine(mask, warp, (side, side), out, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)
    return result
