"""OpenCV's XML for a cascade, in the layout of opencv_traincascade or in the older one of opencv_haartraining."""

from __future__ import annotations

import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from edgewright.runtime.errors import InputError
from edgewright.runtime.hosts.classical.cascade import Cascade

_Tree = tuple[list[list[float]], list[float]]
"""Its nodes, each with its split, and its leaves."""


def parsed(data: bytes) -> Cascade:
    """The cascade in an XML file's bytes. One that is damaged raises a ValueError."""
    root = _root(data)
    old = root.find("size") is not None
    features: list[Element] = []
    kind = "HAAR" if old else _text(root, "featureType")
    if kind not in ("HAAR", "LBP"):
        raise InputError(f"is a cascade of {kind[:20]} features, and OpenCV runs only HAAR and LBP")
    stages = list(_child(root, "stages"))
    if old:
        window = _numbers(_child(root, "size"), 2)
        forests = [[_old_tree(tree, features) for tree in _child(stage, "trees")] for stage in stages]
    else:
        window = [_number(root, "width"), _number(root, "height")]
        features = list(_child(root, "features"))
        step = 11 if kind == "LBP" else 4
        forests = [[_tree(tree, step) for tree in _child(stage, "weakClassifiers")] for stage in stages]
    trees = [tree for forest in forests for tree in forest]
    if not (trees and features):
        raise ValueError("it has no trees or no features")
    nodes = np.array([node for nodes, _ in trees for node in nodes])
    rectangles = np.array([_pattern(x) if kind == "LBP" else _haar(x) for x in features])
    splits = _whole if kind == "LBP" else _real
    cascade = Cascade(
        window=_whole(window),
        stages=_whole([len(forest) for forest in forests]),
        thresholds=_real([_number(stage, "stage_threshold" if old else "stageThreshold") for stage in stages]),
        trees=_whole([len(nodes) for nodes, _ in trees]),
        nodes=_whole(nodes[:, :3]),
        splits=splits(nodes[:, 3:]),
        leaves=_real([leaf for _, leaves in trees for leaf in leaves]),
        rectangles=_whole(rectangles[..., :4]),
        weights=_real(rectangles[..., 4]),
        tilted=_whole([x.find("tilted") is not None and _number(x, "tilted") != 0 for x in features]),
    )
    cascade.check()
    return cascade


def _root(data: bytes) -> Element:
    # Many published cascades have rules of dashes in their comments, which OpenCV reads and XML forbids.
    data = re.sub(rb"(?s)<!--.*?(-->|\Z)", lambda comment: b" " + b"\n" * comment[0].count(b"\n"), data).lstrip()
    if b"<!" in data:
        raise ValueError("it has XML declarations, which can expand without limit and are not read")
    try:
        root = fromstring(data).find("*[stages]")
    except (ParseError, LookupError) as error:
        raise ValueError(f"not valid XML: {error}") from None
    if root is None:
        raise InputError("is a file of OpenCV's, but holds no cascade; opencv_traincascade calls that one cascade.xml")
    return root


def _tree(tree: Element, step: int) -> _Tree:
    element = _child(tree, "internalNodes")
    count = max(1, len((element.text or "").split()) // step)
    values = _numbers(element, count * step)
    return [values[i : i + step] for i in range(0, len(values), step)], _numbers(_child(tree, "leafValues"), count + 1)


def _old_tree(tree: Element, features: list[Element]) -> _Tree:
    """Each node holds its feature, and for each side either a node's number or a leaf's value."""
    nodes = []
    leaves: list[float] = []
    for node in tree:
        children = []
        for side in ("left", "right"):
            if node.find(f"{side}_val") is None:
                children.append(_number(node, f"{side}_node"))
            else:
                children.append(-len(leaves))
                leaves.append(_number(node, f"{side}_val"))
        nodes.append([*children, len(features), _number(node, "threshold")])
        features.append(_child(node, "feature"))
    if len(leaves) != len(nodes) + 1:
        raise ValueError(f"a tree of {len(nodes)} nodes has {len(leaves)} leaves")
    return nodes, leaves


def _haar(feature: Element) -> list[list[float]]:
    rectangles = [_numbers(rectangle, 5) for rectangle in _child(feature, "rects")]
    if not 1 <= len(rectangles) <= 3:
        raise ValueError(f"a feature has {len(rectangles)} rectangles, and may have up to 3")
    return rectangles + [[0.0] * 5] * (3 - len(rectangles))


def _pattern(feature: Element) -> list[list[float]]:
    return [[*_numbers(_child(feature, "rect"), 4), 1]]


def _child(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    if child is None:
        raise ValueError(f"a <{tag}> is missing")
    return child


def _text(parent: Element, tag: str) -> str:
    return (_child(parent, tag).text or "").strip().strip('"')


def _number(parent: Element, tag: str) -> float:
    return _numbers(_child(parent, tag), 1)[0]


def _numbers(element: Element, count: int) -> list[float]:
    words = (element.text or "").split()
    if len(words) != count:
        raise ValueError(f"a <{element.tag[:40]}> has {len(words)} numbers, and should have {count}")
    return list(map(float, words))


def _whole(values: Any) -> np.ndarray:
    given = np.array(values, np.float64)
    if not ((given == given.round()) & (given >= -(2**31)) & (given < 2**31)).all():
        raise ValueError("a size, an index or a pattern is not a whole number of 32 bits")
    return given.astype(np.int32)


def _real(values: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(values, np.float32)
