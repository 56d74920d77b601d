"""A boosted cascade as arrays. OpenCV checks no index and no rectangle, so it is given only what is checked here."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgewright.runtime.hosts.opencv import contrib

# The largest that OpenCV publishes has 8,468.
MAX_NODES = 100_000
_MAX_SIDE = 512


class Cascade(NamedTuple):
    """A Haar or LBP cascade: stages of boosted trees, whose nodes test features made of rectangles."""

    window: np.ndarray
    """Width and height."""
    stages: np.ndarray
    """How many trees each has."""
    thresholds: np.ndarray
    """Of each stage."""
    trees: np.ndarray
    """How many nodes each has. It has one leaf more."""
    nodes: np.ndarray
    """Left, right and feature. A child above 0 is a node of the same tree, and any other is minus a leaf."""
    splits: np.ndarray
    """For each node, a Haar feature's threshold; or a bit for each of the 256 local binary patterns."""
    leaves: np.ndarray
    rectangles: np.ndarray
    """Left, top, width and height: three for each Haar feature, or the first of a pattern's nine."""
    weights: np.ndarray
    """Of each rectangle."""
    tilted: np.ndarray
    """Whether a feature's rectangles hang from their top corner, at 45°."""

    @classmethod
    def blank(cls, lbp: bool, stages: int, trees: int, nodes: int, features: int) -> Cascade:
        """A cascade of zeros with so many parts, which fixes each array's shape and type."""

        def whole(*shape: int) -> np.ndarray:
            return np.zeros(shape, np.int32)

        def real(*shape: int) -> np.ndarray:
            return np.zeros(shape, np.float32)

        per_feature = 1 if lbp else 3
        return cls(
            window=whole(2),
            stages=whole(stages),
            thresholds=real(stages),
            trees=whole(trees),
            nodes=whole(nodes, 3),
            splits=whole(nodes, 8) if lbp else real(nodes, 1),
            leaves=real(nodes + trees),
            rectangles=whole(features, per_feature, 4),
            weights=real(features, per_feature),
            tilted=whole(features),
        )

    @property
    def sizes(self) -> dict[str, Any]:
        """What `blank` takes."""
        counts = {name: len(getattr(self, name)) for name in ("stages", "trees", "nodes")}
        return {"lbp": self.splits.shape[1:] == (8,), **counts, "features": len(self.tilted)}

    def check(self) -> None:
        """Raise a ValueError unless every shape, index and rectangle is valid."""
        sizes = self.sizes
        if not all(0 < count <= MAX_NODES for name, count in sizes.items() if name != "lbp"):
            raise ValueError(f"its stages, trees, nodes and features must each number from 1 to {MAX_NODES:,}")
        for name, given, usual in zip(self._fields, self, self.blank(**sizes)):
            if (given.shape, given.dtype) != (usual.shape, usual.dtype) or not np.isfinite(given).all():
                raise ValueError(f"its {name} have the wrong shape, or are not finite")
        if not 3 <= self.window.min() <= self.window.max() <= _MAX_SIDE:
            raise ValueError(f"its window's sides must be from 3 to {_MAX_SIDE}")
        for counts, total in ((self.stages, len(self.trees)), (self.trees, len(self.nodes))):
            if counts.min() < 1 or counts.sum(dtype=np.int64) != total:
                raise ValueError("a stage or a tree is empty, or their counts do not add up")
        self._check_nodes()
        self._check_rectangles()

    def _check_nodes(self) -> None:
        size = self.trees.repeat(self.trees)[:, None]
        place = (np.arange(len(self.nodes)) - (self.trees.cumsum() - self.trees).repeat(self.trees))[:, None]
        children, features = self.nodes[:, :2], self.nodes[:, 2]
        # Children lie only forwards, so that no tree has a loop.
        valid = np.where(children > 0, (place < children) & (children < size), -size <= children)
        _require_all(valid, "node", "a wrong child")
        _require_all((features >= 0) & (features < len(self.tilted)), "node", "a feature that does not exist")

    def _check_rectangles(self) -> None:
        x, y, across, down = np.moveaxis(self.rectangles.astype(np.int64), 2, 0)
        tilted = self.tilted[:, None] != 0
        cells = 3 if self.sizes["lbp"] else 1
        left = x - np.where(tilted, down, 0)
        right = x + across * cells
        bottom = y + down * cells + np.where(tilted, across, 0)
        inside = (left >= 0) & (right <= self.window[0]) & (bottom <= self.window[1]) & (self.rectangles >= 0).all(2)
        _require_all(inside, "feature", "a rectangle outside the window")

    def classifier(self) -> Any:
        """OpenCV's `CascadeClassifier` for this cascade. It serves one caller at a time."""
        self.check()
        classifier = contrib("CascadeClassifier")()
        # OpenCV's parser needs short lines.
        text = json.dumps({"cascade": self._described()}, separators=(",\n", ": "))
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        if not classifier.read(storage.getFirstTopLevelNode()):
            raise ValueError("OpenCV refuses the cascade")
        return classifier

    def _described(self) -> dict[str, Any]:
        lbp = self.sizes["lbp"]
        leaves = iter(self.leaves.tolist())
        nodes = (node + split for node, split in zip(self.nodes.tolist(), self.splits.tolist()))
        trees = (
            {
                "internalNodes": [value for _ in range(size) for value in next(nodes)],
                "leafValues": [next(leaves) for _ in range(size + 1)],
            }
            for size in self.trees.tolist()
        )
        return {
            "stageType": "BOOST",
            "featureType": "LBP" if lbp else "HAAR",
            **dict(zip(("width", "height"), self.window.tolist())),
            "featureParams": {"maxCatCount": 256 if lbp else 0},
            "stages": [
                {"stageThreshold": threshold, "weakClassifiers": [next(trees) for _ in range(size)]}
                for size, threshold in zip(self.stages.tolist(), self.thresholds.tolist())
            ],
            "features": [
                {"rect": boxes[0]} if lbp else {"rects": [[*b, w] for b, w in zip(boxes, weights)], "tilted": tilted}
                for boxes, weights, tilted in zip(self.rectangles.tolist(), self.weights.tolist(), self.tilted.tolist())
            ],
        }


def _require_all(right: np.ndarray, kind: str, fault: str) -> None:
    if not right.all():
        raise ValueError(f"{kind} {np.argwhere(~right)[0, 0]} has {fault}")
