"""Masks: pasted from a detector's patches, and as the runs that COCO's files hold.

A mask's `edges` are the places, counted down each column in turn, where it starts and stops. They come in pairs.
"""

from __future__ import annotations

from typing import Iterable, Iterator, NamedTuple, Sequence

import cv2
import numpy as np


class Piece(NamedTuple):
    """The part of a frame that holds all of one mask."""

    left: int
    top: int
    pixels: np.ndarray

    @property
    def place(self) -> tuple[slice, slice]:
        """The rows and columns of the frame that `pixels` covers."""
        return slice(self.top, self.top + self.pixels.shape[0]), slice(self.left, self.left + self.pixels.shape[1])

    def edges(self, height: int) -> np.ndarray:
        """The mask's edges in a frame of this height."""
        rows, columns = self.pixels.shape
        padded = np.zeros((columns, rows + 1), bool)
        padded[:, :rows] = self.pixels.T
        x, y = np.divmod(np.flatnonzero(np.diff(padded.ravel(), prepend=False)), rows + 1)
        edges = (x + self.left) * height + y + self.top
        return toggled(edges) if rows == height else edges

    @classmethod
    def of(cls, edges: np.ndarray, height: int) -> Piece:
        """The piece that has these edges. It spans whole columns, from the mask's first to its last."""
        left, right = (int(edges[0]) // height, -(-int(edges[-1]) // height)) if len(edges) else (0, 0)
        runs = np.diff(edges, prepend=left * height, append=right * height)
        return cls(left, 0, np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(right - left, height).T)


def paste(patches: np.ndarray, xyxy: np.ndarray, size: tuple[int, int]) -> Iterator[Piece]:
    """Resize each patch to its box, in a frame of this width and height.

    This follows torchvision, which its weights are scored with: a border of one cell, and whole-pixel corners.
    """
    side = patches.shape[-1]
    boxes = xyxy.astype(np.float32)
    centre = (boxes[:, 2:] + boxes[:, :2]) / 2
    half = (boxes[:, 2:] - boxes[:, :2]) / 2 * np.float32((side + 2) / side)
    corners = np.hstack([centre - half, centre + half]).astype(np.int64).tolist()
    padded = np.zeros((side + 2, side + 2), np.float32)
    for patch, (left, top, right, bottom) in zip(patches, corners):
        padded[1:-1, 1:-1] = patch
        pixels = cv2.resize(padded, (max(right - left + 1, 1), max(bottom - top + 1, 1))) > 0.5
        inside = pixels[max(-top, 0) : max(size[1] - top, 0), max(-left, 0) : max(size[0] - left, 0)]
        yield Piece(max(left, 0), max(top, 0), inside)


def merged(patches: np.ndarray, xyxy: np.ndarray, box: np.ndarray) -> np.ndarray:
    """One patch that spans `box`, from those of an object's pieces."""
    side = patches.shape[-1]
    whole, centres = np.zeros((side, side), np.float32), (np.arange(side)[:, None] + 0.5) / side
    for patch, own in zip(patches, xyxy):
        places = (box[:2] + centres * (box[2:] - box[:2]) - own[:2]) / np.maximum(own[2:] - own[:2], 1e-3)
        x, y = np.meshgrid(*(places.T * side - 0.5).astype(np.float32))
        across, down = ((places >= 0) & (places <= 1)).T
        moved = cv2.remap(patch, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        whole = np.maximum(whole, moved * across * down[:, None])
    return whole


def stacked(pieces: Iterable[Piece], count: int, size: tuple[int, int]) -> np.ndarray:
    """The pieces as whole masks: bool [count, height, width]."""
    masks = np.zeros((count, size[1], size[0]), bool)
    for mask, piece in zip(masks, pieces):
        mask[piece.place] = piece.pixels
    return masks


def toggled(places: np.ndarray) -> np.ndarray:
    """Turn places where a mask flips into edges: sorted, and without the pairs that undo each other."""
    edges, counts = np.unique(places, return_counts=True)
    return edges[counts % 2 == 1]


def compress(edges: np.ndarray, size: tuple[int, int]) -> str:
    """COCO's compressed runs. Each run less the one two before it is written five bits a character, lowest first."""
    runs = np.diff(edges, prepend=0, append=size[0] * size[1])
    if len(runs) > 1 and runs[-1] == 0:
        runs = runs[:-1]
    runs[3:] = runs[3:] - runs[1:-2]
    shifts = np.arange(0, 40, 5)
    last = np.searchsorted(16 << shifts, np.maximum(runs, ~runs), side="right")[:, None] * 5
    characters = 48 + (runs[:, None] >> shifts & 31) + 32 * (shifts < last)
    return characters[shifts <= last].astype(np.uint8).tobytes().decode()


def expand(texts: Sequence[str]) -> list[np.ndarray]:
    """The runs in each of COCO's texts. The first is outside the mask."""
    if not texts:
        return []
    codes = np.frombuffer("".join(texts).encode(), np.uint8) - np.uint8(48)
    ends, stops = np.flatnonzero(codes < 32), np.cumsum([len(text) for text in texts])
    lengths = np.diff(ends, prepend=-1)
    if not all(texts) or codes.max() > 63 or codes[stops - 1].max() > 31 or lengths.max() > 8:
        raise ValueError("a mask's counts are not COCO's compressed runs")
    # Each number is read from its last character, which has its sign, back to its first.
    values, rows = (codes[ends].astype(np.int64) ^ 16) - 16, np.arange(len(ends))
    for back in range(1, lengths.max()):
        rows = rows[lengths[rows] > back]
        values[rows] = values[rows] * 32 + (codes[ends[rows] - back] & 31)
    masks = np.split(values, np.searchsorted(ends, stops[:-1]))
    for runs in masks:
        runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return masks
