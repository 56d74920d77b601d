"""Random programs for the compiled engine's tests and its fuzzer."""

import ctypes
import mmap
import sys
from copy import deepcopy

import numpy as np

from edgewright.compiler import files, interpreter
from edgewright.compiler import program as p
from edgewright.compiler.expressions import BEST, RESULT, column, load, sigmoid


def fenced(size, at_end=True):
    """Bytes that end, or start, at a page which cannot be touched. A stray read or write ends the process."""
    if sys.platform == "win32":
        return np.zeros(size, np.uint8)
    page = mmap.PAGESIZE
    length = -(-size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, length + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    for start in (0, page + length):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    return whole[page + length - size : page + length] if at_end else whole[page : page + size]


def mutated(data, draw):
    """A program file with a value or two of its JSON changed, and a checksum that fits. `draw` is a `random.Random`."""
    document, arrays = files.unseal(data)
    places, pending = [], [document]
    while pending:
        parent = pending.pop()
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], (dict, list)):
                pending.append(parent[key])
    for parent, key in draw.sample(places, draw.choice([1, 1, 2])):
        other, other_key = draw.choice(places)
        junk = [None, True, -1, 0, 0.5, 64, 2**31, 10**30, "", "load", "fma", [], {}, deepcopy(other[other_key])]
        value = parent[key]
        if isinstance(value, int) and draw.random() < 0.8:
            parent[key] = value + draw.choice([-1, 1, 1, 2, value, 16])
        else:
            parent[key] = draw.choice(junk)
    return files.seal(document, bytes(arrays))


def with_everything(seed):
    """A small program with every kind of stage, outputs and a decoder."""
    m = Maker(seed, 5, 7)
    source = m.view(8)
    rows = np.array([0, 0.5, 4], np.float32)
    outputs = [
        m.add(p.MaxPool(source, (3, 3), (2, 2), (1, 1)), (3, 4, 8)),
        m.add(None, (5, 7, 8), load(source) * load(m.add(p.Mean(source), (1, 1, 8)))),
        m.add(p.Resize(source, rows, rows), (3, 3, 8)),
        m.add(p.DepthToSpace(source, 2), (10, 14, 2)),
        m.add(p.Attention(source, source, source, 2), (5, 7, 8)),
        m.conv(source, 8, (3, 3), 8, dilations=(2, 1)),
    ]
    return m.program(outputs, m.detector(seed % 2))


class Maker:
    """Adds stages one at a time, and interprets each on `image`, so that scales can follow the values.

    Weights are whole and scales are powers of two. Floats then round nowhere, and results can be compared exactly.
    """

    def __init__(self, seed, height=None, width=None):
        self.random = np.random.default_rng(seed)
        height, width = height or self.between(1, 14), width or self.between(1, 31)
        self.tensors = [p.Tensor(height, width, 3, self.bytes(3))]
        self.stages = []
        self.image = self.bytes(height, width, 3)
        self.values = {p.IMAGE: self.image}

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def choose(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def pair(self, *choices):
        return self.choose(*choices), self.choose(*choices)

    def bytes(self, *shape):
        return self.random.integers(0, 256, shape, np.uint8)

    def size(self, view):
        return p.size(self.tensors, view)

    def add(self, operation, shape, formula=RESULT, floats=False, zero=None):
        zero = None if floats else self.bytes(shape[2]) if zero is None else zero
        self.tensors.append(p.Tensor(*shape, zero))
        index = len(self.tensors) - 1
        self.stages.append(p.Stage(f"stage{len(self.stages)}", operation, (p.Store(index, formula),)))
        self.values.update(interpreter.run_stage(self.program(), self.stages[-1], self.values))
        return (p.Part(index, 0, shape[2]),)

    def scaled(self, operation, shape, floats=False, finish=lambda x: x):
        """A stage whose values spread over the range of a byte."""
        (trial,) = self.add(operation, shape, floats=True)
        spread = np.abs(self.values.pop(trial.tensor)).max((0, 1)) + 1
        del self.tensors[-1], self.stages[-1]
        value = finish(RESULT * 2.0 ** np.ceil(np.log2(60 / spread)) + self.random.integers(-9, 9, shape[2]))
        return self.add(operation, shape, np.rint(value) if floats else value, floats)

    def conv(
        self, source, channels, kernel=(1, 1), groups=1, exact_bytes=True, floats=False, finish=lambda x: x, **how
    ):
        how.setdefault("pads", (kernel[0] // 2, kernel[1] // 2))
        is_bytes = exact_bytes and all(self.tensors[part.tensor].zero is not None for part in source)
        shape = (channels, p.channels(source) // groups, *kernel)
        weights = self.random.integers(-128, 128, shape, np.int8) if is_bytes else self.random.integers(-4, 5, shape)
        conv = p.Conv(source, weights if is_bytes else weights.astype(np.float32), groups, **how)
        size = [-(-side // stride) for side, stride in zip(self.size(source), conv.strides)]
        return self.scaled(conv, (*size, channels), floats, finish)

    def noise(self, channels, floats=False):
        return self.conv((p.Part(p.IMAGE, 0, 3),), channels, floats=floats)

    def view(self, channels, floats=False):
        """New values: a whole tensor, or ragged parts of several. With `floats=None`, of both types."""
        if self.between(0, 2) == 0:
            return self.noise(channels, bool(floats))
        sources = [
            self.noise(self.between(1, 40), self.choose(False, True) if floats is None else floats) for _ in "ab"
        ]
        return self.parts(sources, channels)

    def parts(self, sources, channels):
        parts = []
        while left := channels - p.channels(parts):
            (source,) = self.choose(*sources)
            start = self.choose(0, self.between(0, source.stop - 1))
            parts.append(p.Part(source.tensor, start, min(source.stop, start + self.choose(16, left), start + left)))
        return tuple(parts)

    def layer(self, views):
        """A random layer on some of these whole tensors, of the first one's size."""
        source = self.parts(views, self.choose(16, 32, self.between(1, 40)))
        depth, kind = p.channels(source), self.between(0, 5)
        kernel = self.choose((1, 1), (1, 1), (3, 3), (5, 5), (1, 3))
        finish = self.choose(lambda x: x, lambda x: np.maximum(x, 0), lambda x: x + load(source) * 0.5)
        if kind == 0:
            return self.scaled(p.MaxPool(source, (3, 3), pads=(1, 1)), (*self.size(source), depth))
        return self.conv(source, depth, kernel, depth if kind < 3 else 1, finish=finish, floats=not self.between(0, 5))

    def program(self, outputs=(), decoder=None):
        named = tuple(p.Output(f"output{index}", view) for index, view in enumerate(outputs))
        return p.Program(tuple(self.tensors), tuple(self.stages), named, decoder)

    def detector(self, objectness):
        """Two levels with towers of their own. Boxes are distances from a prior's point."""
        anchors, labels, extra = self.between(1, 3), self.between(1, 20), self.choose(0, 5)
        features, levels = self.noise(20), []
        for stride in (1, 2):
            features = self.conv(features, 18, (3, 3), strides=(stride, stride))
            towers = [features, features]
            for index in (0, 0, 1):
                towers[index] = self.layer([towers[index]])
            box = self.conv(towers[0], anchors * 5, floats=True)
            classes = self.conv(towers[1], anchors * labels, self.choose((1, 1), (3, 3)), floats=True)
            if self.between(0, 2) == 0:
                classes = self.add(None, (*self.size(classes), anchors * labels), load(classes) - 1, floats=True)
            gate = tuple(p.Part(box[0].tensor, 5 * i + 4, 5 * i + 5) for i in range(anchors)) if objectness else classes
            height, width = self.size(box)
            priors = self.random.integers(0, 60, (height * width * anchors, 2)).astype(np.float32)
            extras = self.conv(towers[0], anchors * extra, floats=True) if extra else ()
            levels.append(p.Level(gate, box, classes, priors, extras))
        sides = [np.maximum(column("box", i), 0) * 0.25 + 8 for i in range(4)]
        x, y = column("priors", 0), column("priors", 1)
        score = sigmoid((column("box", 4) if objectness else BEST) / 32)
        return p.Decoder(tuple(levels), labels, score, (x - sides[0], y - sides[1], x + sides[2], y + sides[3]))
