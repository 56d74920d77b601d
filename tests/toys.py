"""Small networks with random weights, spelled as the families' own exporters spell them."""

import numpy as np
import pytest

from edgewright.runtime.detections import Detections

ANCHORS = [[9, 14, 20, 11], [33, 60, 70, 41]]


class Toy:
    def __init__(self, height=64, width=96, seed=0):
        # Imported late, so that tests on Python 3.8 can use the rest of this module.
        pytest.importorskip("onnx")
        from edgewright.export.graph.core import Graph

        self.graph = Graph([], {}, {"input": ((1, 3, height, width), np.dtype(np.float32))}, [])
        self.random = np.random.default_rng(seed)

    def shape(self, name):
        return self.graph.shapes()[name]

    def op(self, op, *inputs, **attrs):
        def named(x):
            if isinstance(x, str):
                return x
            return self.graph.constant(x, np.int64 if np.asarray(x).dtype.kind == "i" else np.float32)

        return self.graph.add(op, [named(x) for x in inputs], **attrs)

    def conv(self, x, channels, kernel=1, stride=1, group=1, gain=1.0):
        shape = (channels, self.shape(x)[1] // group, kernel, kernel)
        weight = self.random.normal(size=shape) * gain / np.sqrt(np.prod(shape[1:]))
        attrs = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "dilations": [1, 1], "group": group}
        return self.op("Conv", x, weight, self.random.normal(size=channels) * 0.3, **attrs)

    def silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def split(self, x, sizes, axis):
        names = [self.graph.fresh("part") for _ in sizes]
        self.op("Split", x, sizes, axis=axis)
        self.graph.nodes[-1].outputs = names
        return names

    def shuffle_unit(self, x, groups=2):
        _, channels, height, width = self.shape(x)
        kept, used = self.split(x, [channels // 2] * 2, 1)
        used = self.conv(self.op("Relu", self.conv(used, 13)), 13, 3, group=13)
        x = self.op("Concat", kept, self.op("Relu", self.conv(used, channels // 2)), axis=1)
        x = self.op("Transpose", self.op("Reshape", x, [1, groups, -1, height, width]), perm=[0, 2, 1, 3, 4])
        return self.op("Reshape", x, [1, channels, height, width])

    def features(self):
        """Maps at strides 8 and 16."""
        x = self.silu(self.conv("input", 8, 3, 2, gain=1 / 100))
        x = self.silu(self.conv(self.conv(x, 8, 3, 2, group=8), 12))
        x = self.shuffle_unit(self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
        x = self.op("Add", x, self.silu(self.conv(x, 12, 3)))
        return x, self.silu(self.conv(x, 16, 3, 2))

    def rows(self, x):
        return self.op("Transpose", self.op("Reshape", x, [1, self.shape(x)[1], -1]), perm=[0, 2, 1])

    def done(self, *outputs):
        self.graph.outputs = list(outputs)
        return self.graph.tidy()


def grid(toy, x):
    return np.mgrid[: toy.shape(x)[2], : toy.shape(x)[3]][::-1].transpose(1, 2, 0).astype(float)


def yolox(toy, classes, decoded=False):
    levels = []
    for x, stride in zip(toy.features(), (8.0, 16.0)):
        box = toy.rows(toy.conv(x, 4))
        if decoded:
            centre, size = toy.split(box, [2, 2], 2)
            centre = toy.op("Add", centre, grid(toy, x).reshape(-1, 2))
            box = toy.op("Mul", toy.op("Concat", centre, toy.op("Exp", size), axis=2), stride)
        scores = [toy.rows(toy.op("Sigmoid", toy.conv(x, count))) for count in (1, classes)]
        levels.append(toy.op("Concat", box, *scores, axis=2))
    return toy.done(toy.op("Concat", *levels, axis=1))


def yolov5(toy, classes, decoded=True):
    levels = []
    for x, stride, anchors in zip(toy.features(), (8.0, 16.0), ANCHORS):
        raw = toy.op("Reshape", toy.conv(x, 2 * (5 + classes)), [1, 2, -1, *toy.shape(x)[2:]])
        raw = toy.op("Transpose", raw, perm=[0, 1, 3, 4, 2])
        if decoded:
            centre, size, scores = toy.split(toy.op("Sigmoid", raw), [2, 2, classes + 1], 4)
            centre = toy.op("Mul", toy.op("Add", toy.op("Mul", centre, 2.0), grid(toy, x) - 0.5), stride)
            size = toy.op("Mul", toy.op("Mul", size, size), np.reshape(anchors, (2, 1, 1, 2)) * 4.0)
            raw = toy.op("Concat", centre, size, scores, axis=4)
        levels.append(toy.op("Reshape", raw, [1, -1, 5 + classes]))
    return toy.done(toy.op("Concat", *levels, axis=1))


def gfl(toy, classes, joined=False):
    scores, bins = zip(*(toy.split(toy.conv(x, classes + 24), [classes, 24], 1) for x in toy.features()))
    scores, bins = [toy.rows(toy.op("Sigmoid", x)) for x in scores], [toy.rows(x) for x in bins]
    if joined:
        return toy.done(toy.op("Concat", *(toy.op("Concat", *part, axis=1) for part in (scores, bins)), axis=2))
    return toy.done(*scores, *bins)


def fastestdet(toy, classes):
    x = toy.features()[1]
    parts = toy.op("Sigmoid", toy.conv(x, 1)), toy.conv(x, 4), toy.op("Softmax", toy.conv(x, classes), axis=1)
    return toy.done(toy.op("Concat", *parts, axis=1))


def ultralytics(toy, classes, bins=16):
    """Distances from each cell's centre, as [1, centre and size and classes, cell]."""
    features = toy.features()

    def flat(count):
        return toy.op("Concat", *(toy.op("Reshape", toy.conv(x, count), [1, count, -1]) for x in features), axis=2)

    sides = flat(4 * bins)
    if bins > 1:
        odds = toy.op("Transpose", toy.op("Reshape", sides, [1, 4, bins, -1]), perm=[0, 2, 1, 3])
        mean = toy.op("Conv", toy.op("Softmax", odds, axis=1), np.arange(bins, dtype="f").reshape(1, -1, 1, 1))
        sides = toy.op("Reshape", mean, [1, 4, -1])
    points = np.hstack([grid(toy, x).reshape(-1, 2).T + 0.5 for x in features])
    strides = np.repeat([8.0, 16.0], [np.prod(toy.shape(x)[2:]) for x in features])
    before, after = toy.split(sides, [2, 2], 1)
    centre = toy.op("Add", toy.op("Div", toy.op("Sub", after, before), 2.0), points)
    box = toy.op("Mul", toy.op("Concat", centre, toy.op("Add", before, after), axis=1), strides)
    return toy.done(toy.op("Concat", box, toy.op("Sigmoid", flat(classes)), axis=1))


def save(graph, path):
    path.write_bytes(graph.to_bytes())
    return path


def random_boxes(random, count, classes=3, side=200.0):
    corner, size = random.uniform(0, side, (count, 2)), random.uniform(10, side / 2, (count, 2))
    scores = np.sort(random.uniform(0.02, 1, count))[::-1]
    return Detections(
        np.hstack([corner, corner + size]).astype("f"), scores.astype("f"), random.integers(classes, size=count)
    )


def outputs_of(engine, pixels):
    session = engine.session()
    session.input[:] = pixels
    session.run()
    return {name: value.copy() for name, value in session.outputs.items()}
