"""Detections' masks as they are scored and stored, and their overlaps."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Iterator, Sequence

import numpy as np

from edgewright.runtime.detections import Detections
from edgewright.runtime.masks import Piece, compress
from edgewright.verify.metrics.matching import Scene
from edgewright.verify.metrics.outlines import Masks, Runs, edges_of, read_outlines
from edgewright.verify.metrics.truth import Truth


@dataclass(frozen=True, eq=False)
class Traced(Detections):
    """Detections whose masks are COCO's run-length text, which loses nothing and takes a tenth of a patch's memory."""

    runs: np.ndarray = field(default_factory=lambda: np.zeros(0, object), repr=False)
    boxed: bool = True
    """False if the boxes were worked out from the masks. pycocotools then takes sizes from the masks too."""

    @classmethod
    def of(cls, found: Detections, runs: Sequence[str], size: tuple[int, int], boxed: bool = True) -> Traced:
        """These boxes with one text of runs each, in a picture of this width and height."""
        rows = found.xyxy, found.scores, found.labels
        return cls(*rows, found.names, found.landmarks, None, size, np.array(runs, object), boxed)

    def __getitem__(self, index: Any) -> Traced:
        rows = self._rows(index)
        return Traced.of(super().__getitem__(rows), self.runs[rows], self.size or (0, 0), self.boxed)  # type: ignore[arg-type]

    def pieces(self) -> Iterator[Piece]:
        assert self.size
        return (Piece.of(edges, self.size[1]) for edges in edges_of(self.runs.tolist()))


def traced(found: Detections) -> Detections:
    """The same detections as `Traced`, if they have masks."""
    if found.size is None or isinstance(found, Traced):
        return found
    return Traced.of(found, [compress(piece.edges(found.size[1]), found.size) for piece in found.pieces()], found.size)


def with_masks(found: Detections, values: Sequence[Any], size: tuple[int, int] | None, boxed: bool) -> Detections:
    """With the `segmentation`s of a results file, in a picture of that size. Unless `boxed`, they give the boxes."""
    read = iter(read_outlines([value for value in values if value]))
    outlines = [next(read) if value else None for value in values]
    sizes = {outline.size for outline in outlines if isinstance(outline, Runs)}
    if size is not None:
        sizes.add(size)
    if not values:
        return found
    if len(sizes) != 1:
        raise ValueError("is not of the picture's size" if sizes else "is a polygon, and the labels give no size")
    size = sizes.pop()
    masks = Masks.of(outlines)
    runs = [x.text if isinstance(x, Runs) else compress(masks.edges(row, size), size) for row, x in enumerate(outlines)]
    if not boxed:
        found = replace(found, xyxy=np.array([_bounds(edges, size[1]) for edges in edges_of(runs)], float))
    return Traced.of(found, runs, size, boxed)


def has_masks(found: Sequence[Detections], truths: Sequence[Truth]) -> bool:
    """Whether mask AP has a meaning. Labelled masks are not read unless the detections have some."""
    if all(boxes.size is None for boxes in found):
        return False
    return any(truth.masks is not None and (truth.masks.known & ~truth.crowd).any() for truth in truths)


def mask_iou(these: Detections, those: Detections, wanted: np.ndarray) -> np.ndarray:
    """The IoU of masks, as [len(these), len(those)]. It is 0 but for the `wanted` pairs. Two empty masks are alike."""
    rows, columns = wanted.any(1), wanted.any(0)
    overlaps = np.zeros(wanted.shape)
    if rows.any() and these.size and those.size:
        shared, first, second = _shared(_edges(these[rows]), _edges(those[columns]))
        union = first + second - shared
        overlaps[np.ix_(rows, columns)] = np.where(union, shared / np.maximum(union, 1), 1)
    return overlaps * wanted


class MaskScene(Scene):
    """Pairs by the overlap of masks. An object that has only a box is treated as a crowd."""

    def __init__(self, found: Sequence[Detections], truths: Sequence[Truth]) -> None:
        super().__init__(found, truths)
        self._found, self._masks = [traced(boxes) for boxes in found], [truth.masks for truth in truths]
        self._row = np.concatenate([np.arange(len(boxes)) for boxes in found])[self.order]
        self._object_row = np.concatenate([np.arange(len(truth.labels)) for truth in truths])
        known = [np.zeros(len(truth.labels), bool) if truth.masks is None else truth.masks.known for truth in truths]
        self._known = np.concatenate(known)
        self.crowd = self.crowd | ~self._known

    def areas(self) -> np.ndarray:
        if all(getattr(boxes, "boxed", True) for boxes in self._found):
            return super().areas()
        return np.array([_area(edges) for boxes in self._found for edges in _edges(boxes)])[self.order]

    def _box_rows(self, boxes: np.ndarray) -> np.ndarray:
        """They go by picture, so that each mask is unpacked once."""
        rows = np.flatnonzero(boxes)
        return rows[np.argsort(self.picture[rows], kind="stable")]

    def _overlaps(self, box: np.ndarray, other: np.ndarray, inside: np.ndarray, margin: float) -> np.ndarray:
        overlaps = np.zeros(len(box))
        starts = np.flatnonzero(np.diff(self.picture[box], prepend=-1)).tolist()
        for pairs in map(slice, starts, [*starts[1:], len(box)]):
            (boxes, i), (objects, j) = (np.unique(rows[pairs], return_inverse=True) for rows in (box, other))
            found = self._found[self.picture[boxes[0]]][self._row[boxes]]
            if found.size:
                labelled = [self._labelled(row, found.size) for row in objects.tolist()]
                shared, first, second = _shared(_edges(found), labelled)
                union = np.where(inside[pairs], first[i, 0], (first + second - shared)[i, j])
                overlaps[pairs] = shared[i, j] / np.maximum(union, 1)
        return overlaps

    def _labelled(self, row: int, size: tuple[int, int]) -> np.ndarray:
        masks = self._masks[self.object_picture[row]]
        if masks is not None and self._known[row]:
            return masks.edges(self._object_row[row], size)
        return Masks.of([[self.object_xyxy[row].take([[0, 1], [2, 1], [2, 3], [0, 3]])]]).edges(0, size)


def _edges(found: Detections) -> list[np.ndarray]:
    found = traced(found)
    return edges_of(found.runs.tolist()) if isinstance(found, Traced) else []


def _area(edges: np.ndarray) -> int:
    return int((edges[1::2] - edges[::2]).sum())


def _bounds(edges: np.ndarray, height: int) -> tuple[int, int, int, int]:
    if not len(edges):
        return 0, 0, 0, 0
    (first, top), (last, bottom) = np.divmod(edges[::2], height), np.divmod(edges[1::2] - 1, height)
    # A run that goes on in the next column touches the bottom and the top.
    return first[0], (top * (first == last)).min(), last[-1] + 1, np.where(first == last, bottom + 1, height).max()


def _shared(these: Sequence[np.ndarray], those: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels that each pair shares, and the areas of these and of those, shaped to broadcast against them."""
    places = np.concatenate(these).astype(np.float64)
    ends = np.cumsum([0, *(len(edges) // 2 for edges in these)])

    def sums(values: np.ndarray) -> np.ndarray:
        """Over the runs of each of these: the value where it stops, less that where it starts."""
        return np.diff(np.append(0, (values[1::2] - values[::2]).cumsum())[ends])

    shared, areas = np.zeros((len(these), len(those))), np.zeros(len(those))
    for column, edges in enumerate(those):
        if len(edges):
            # How many of a mask's pixels come before a place rises along its runs, and is level between them.
            covered = (np.diff(edges, prepend=0) * (np.arange(len(edges)) % 2)).cumsum()
            shared[:, column], areas[column] = sums(np.interp(places, edges, covered)), covered[-1]
    return shared, sums(places)[:, None], areas
