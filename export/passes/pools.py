"""Passes for the max-pools of Darknet's networks."""

from __future__ import annotations

from collections import defaultdict

from edgewright.export.graph.core import Graph, Node


def pad_into_pool(graph: Graph) -> None:
    """A Pad that repeats a map's edge becomes the padding of the max-pool after it.

    That changes no maximum, and the pool pads in eight bits and at any size.
    """
    producers = graph.producers()
    for pool in graph.nodes:
        if not _is_plain(pool) or any(pool.attrs.get("pads", ())):
            continue
        pad = producers.get(pool.inputs[0])
        if not pad or pad.op != "Pad" or pad.attrs.get("mode") != b"edge" or any(pad.inputs[3:]):
            continue
        amounts = graph.constants[pad.inputs[1]].reshape(2, 4)
        if not amounts[:, :2].any() and amounts.min() >= 0 and (amounts[:, 2:] < pool.attrs["kernel_shape"]).all():
            pool.inputs[0] = pad.inputs[0]
            pool.attrs["pads"] = amounts[:, 2:].ravel().tolist()


def chain_pools(graph: Graph) -> None:
    """In a pyramid of pools that keep a map's size, each reads the one before it: 5, 9 and 13 become three of 5."""
    pyramids = defaultdict(list)
    for pool in filter(_is_plain, graph.nodes):
        size = pool.attrs["kernel_shape"][0]
        square = pool.attrs["kernel_shape"] == [size, size]
        centred = size % 2 == 1 and pool.attrs.get("pads") == [size // 2] * 4
        if square and centred and pool.attrs.get("strides", [1, 1]) == [1, 1]:
            pyramids[pool.inputs[0]].append((size, pool))
    for pools in pyramids.values():
        pools.sort(key=lambda pair: pair[0])
        for (done, smaller), (size, pool) in zip(pools, pools[1:]):
            pool.inputs[0] = smaller.output
            pool.attrs.update(kernel_shape=[size - done + 1] * 2, pads=[(size - done) // 2] * 4)


def _is_plain(node: Node) -> bool:
    """Whether the node is a 2D max-pool with none of the rarer attributes."""
    attrs = node.attrs
    simple = not attrs.get("ceil_mode") and attrs.get("auto_pad", b"NOTSET") == b"NOTSET" and len(node.outputs) == 1
    return node.op == "MaxPool" and simple and len(attrs["kernel_shape"]) == 2 and max(attrs.get("dilations", [1])) == 1
