"""Choosing the preprocessing that nobody stated.

What the user or the file states is never open. The other fields start at the family's convention. An alternative
replaces it only on clear evidence: from labels where there are any, or else from how the network behaves on pictures.
"""

from __future__ import annotations

import enum
from dataclasses import replace
from typing import Any, Iterator, Mapping, NamedTuple, Union

import cv2
import numpy as np

from edgewright.calib_data import conveyor
from edgewright.export.graph.core import Graph
from edgewright.export.importers.conventions import RANGES, normalisation
from edgewright.export.importers.preprocessing.accuracy import Accuracy
from edgewright.export.importers.preprocessing.behaviour import Behaviour, is_one_scene
from edgewright.export.importers.preprocessing.probing import Probe
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import FITS, Input, Spec
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.metrics.truth import Truth
from edgewright.verify.progress import Progress

PICTURES = 64
"""The most unlabelled pictures that are looked at. Far fewer are, where the answer is clear."""
_LABELLED_PICTURES, _SYNTHETIC_PICTURES = 128, 4
# Two specs are compared on so many pictures, in turn, until the answer is clear.
_ROUNDS = (2, 8, 16, 24, 32, 48, 64, 96)

Evidence = Union[Accuracy, Behaviour]


class NotWorkingError(InputError):
    """The network works under none of the specs that were tried."""

    def __init__(self, message: str, quiet: bool) -> None:
        super().__init__(message)
        self.quiet = quiet
        """Whether it found next to nothing, as against many wrong boxes."""


class Aspect(enum.Enum):
    """The fields of a spec that are chosen together, in the order in which they are tried."""

    NORMALISATION = ("mean", "std")
    OFFSET = ("offset",)
    COLOR = ("color",)
    FIT = ("fit",)


class _Thresholds(NamedTuple):
    """What it takes to replace the convention."""

    margins: Mapping[Aspect, float]
    """By what share an alternative has to be better. An aspect that is left out is not tried."""
    clear: float
    """The paired t value at which it is accepted."""
    hopeless: float
    """That at which it is given up, once enough pictures have been seen."""
    drastic_only: bool = False
    """Whether the only alternative normalisations are those of a wholly different scale."""


# Another way of resizing changes the size of objects, which alone makes a model surer, so it needs a wide margin.
_LABELS = _Thresholds({Aspect.NORMALISATION: 0.02, Aspect.OFFSET: 0.1, Aspect.COLOR: 0.01, Aspect.FIT: 0.1}, 2.5, -2)
_SCENES = _Thresholds({Aspect.NORMALISATION: 0.05, Aspect.OFFSET: 0.3, Aspect.COLOR: 0.02, Aspect.FIT: 0.15}, 3, -0.5)
# In one scene, a little more contrast can double a network's scores, so only a gross mismatch means anything.
_ONE_SCENE = _Thresholds({Aspect.NORMALISATION: 2, Aspect.OFFSET: 1}, 3, -0.5, drastic_only=True)
_CLEARLY_WORSE = -2
# Pictures that it takes to trust a t value at all, and to give up on an alternative that is merely not ahead.
_FEWEST, _ENOUGH = 8, 24
# A change by this factor, in a deviation or in merit, is of another order.
_DRASTIC = 10


class _Outcome(enum.Enum):
    BETTER = enum.auto()
    RULED_OUT = enum.auto()
    UNDECIDED = enum.auto()


def guess_spec(graph: Graph, spec: Spec, pictures: Dataset, labelled: Dataset | None, progress: Progress) -> Spec:
    """The spec under which the network works best, changing only the fields in `spec.guessed`.

    `graph` ends at its logits, and the labels of `labelled` index its classes. Fields that the labels settle are taken
    out of `guessed`. Raises NotWorkingError if the network works under no spec.
    """
    probe = Probe(graph)
    if labelled:
        accuracy = Accuracy(probe, *_sample(labelled, _LABELLED_PICTURES, spec.input))
        best, settled = _search(accuracy, spec, _LABELS, progress)
        # Labels that fit no spec say nothing about any.
        if _works(accuracy, best):
            return replace(best, guessed=tuple(field for field in best.guessed if field not in settled))
    frames, _ = _sample(pictures, PICTURES, spec.input)
    behaviour = Behaviour(probe, frames)
    best, _ = _search(behaviour, spec, _ONE_SCENE if is_one_scene(frames) else _SCENES, progress)
    # With the normalisation stated, only the head is in doubt, and weaker signs will do for that.
    stated = "std" not in spec.guessed
    if not (_works(behaviour, best) or (stated and behaviour.coherent(best, len(frames)))):
        raise NotWorkingError(
            f"no sensible detections on {len(frames)} pictures (best input: {best.input}); check that they show "
            f"the model's objects, and {'check' if stated else 'set'} --color, --mean, --std and --fit",
            behaviour.quiet(best, len(frames)),
        )
    return best


def check_sanity(graph: Graph, spec: Spec) -> None:
    """For want of the user's pictures, run the network on rendered ones. Raises InputError if it misbehaves.

    They need not show the model's objects, so they can rule a spec out, but never choose another.
    """
    behaviour = Behaviour(Probe(graph), [conveyor.render(seed)[0] for seed in range(_SYNTHETIC_PICTURES)])
    if behaviour.saturated(spec, len(behaviour)) or behaviour.erratic(spec, len(behaviour)):
        raise InputError(
            f"gives senseless boxes on test pictures with the input {spec.input}; "
            "set --color, --mean and --std, or give pictures of the model's objects so that they can be worked out"
        )


def shrunk(frame: np.ndarray, given: Input) -> np.ndarray:
    """The frame at no more than twice the model's size, so that many fit in memory."""
    scale = 2 * max(given.width, given.height) / max(frame.shape)
    # A thin strip would shrink to nothing.
    if scale >= 1 or scale * min(frame.shape[:2]) <= 1:
        return frame
    return cv2.resize(frame, None, fx=scale, fy=scale)


def _sample(dataset: Dataset, limit: int, given: Input) -> tuple[list[np.ndarray], list[Truth]]:
    """Frames from all over the dataset, and their labels if it has any. They are shuffled, so any few are a sample."""
    count = min(limit, len(dataset))
    frames, truths = [], []
    for picture in dataset.subset(index * len(dataset) // count for index in range(count)):
        frames.append(shrunk(picture.frame, given))
        if picture.truth is not None:
            scale = np.divide(frames[-1].shape[1::-1], picture.frame.shape[1::-1])
            truths.append(picture.truth.moved(scale.tolist()))
    order = np.random.default_rng(0).permutation(len(frames))
    labels = [truths[index] for index in order] if len(truths) == len(frames) else []
    return [frames[index] for index in order], labels


def _rounds(evidence: Evidence) -> list[int]:
    """Growing numbers of pictures, which end with all of them."""
    return [*(count for count in _ROUNDS if count < len(evidence)), len(evidence)]


def _works(evidence: Evidence, spec: Spec) -> bool:
    """Whether the network works on any of the growing samples. The first is too small to count, if there are others."""
    counts = _rounds(evidence)
    return any(evidence.works(spec, count) for count in counts[1:] or counts)


def _search(evidence: Evidence, start: Spec, thresholds: _Thresholds, progress: Progress) -> tuple[Spec, set[str]]:
    """The best spec, and the fields of which every alternative value was ruled out."""
    aspects = [aspect for aspect in thresholds.margins if set(aspect.value) & set(start.guessed)]
    best = start
    changed: set[Aspect] = set()
    settled: set[str] = set()
    # The aspects are not independent, so a change calls for a second look at the others.
    for _ in range(2):
        before = best
        for aspect in progress(aspects, "Checking the input", len(aspects)):
            outcomes = []
            for alternative in _to_try(best, aspect, thresholds.drastic_only and aspect not in changed):
                # The convention's value has to be beaten clearly. Between two others, the better one will do.
                margin, needed = (0.0, 0.0) if aspect in changed else (thresholds.margins[aspect], thresholds.clear)
                outcomes.append(_compare(evidence, alternative, best, thresholds, margin, needed))
                if outcomes[-1] is _Outcome.BETTER:
                    best = alternative
                    changed.add(aspect)
            settled -= set(aspect.value)
            if all(outcome is _Outcome.RULED_OUT for outcome in outcomes):
                settled |= set(aspect.value)
        if best == before:
            break
    # A model that does not follow its convention may have a normalisation that is only near the best of ours.
    if Aspect.NORMALISATION in changed:
        settled -= set(Aspect.NORMALISATION.value)
    return best, settled


def _to_try(spec: Spec, aspect: Aspect, drastic_only: bool) -> list[Spec]:
    alternatives = [alternative for alternative in dict.fromkeys(_alternatives(spec, aspect)) if alternative != spec]
    if aspect is Aspect.NORMALISATION and drastic_only:
        return [x for x in alternatives if abs(np.log(x.input.std[0] / spec.input.std[0])) > np.log(_DRASTIC)]
    return alternatives


def _alternatives(spec: Spec, aspect: Aspect) -> Iterator[Spec]:
    given = spec.input

    def with_input(**fields: Any) -> Spec:
        return replace(spec, input=replace(given, **{k: v for k, v in fields.items() if k in spec.guessed}))

    if aspect is Aspect.NORMALISATION:
        for name in RANGES:
            mean, std = normalisation(name, given.color)
            yield with_input(mean=mean, std=std)
    elif aspect is Aspect.COLOR:
        yield with_input(color="rgb" if given.color == "bgr" else "bgr", mean=given.mean[::-1], std=given.std[::-1])
    elif aspect is Aspect.FIT:
        yield from (with_input(fit=fit) for fit in FITS)
    else:
        yield from (replace(spec, head=replace(spec.head, offset=offset)) for offset in (0.0, 0.5))


def _compare(
    evidence: Evidence, alternative: Spec, current: Spec, thresholds: _Thresholds, margin: float, needed: float
) -> _Outcome:
    """Whether the alternative beats the current spec, looking at more pictures only while the answer is open.

    It has to be better by the share `margin`. `needed` is the t value that wins once all pictures are seen.
    """
    for count in _rounds(evidence):
        last = count == len(evidence)
        if evidence.saturated(alternative, count):
            return _Outcome.RULED_OUT
        if count < _FEWEST and not last:
            continue
        new = evidence.merits(alternative, count)
        old = np.zeros(count) if evidence.saturated(current, count) else evidence.merits(current, count)
        gain = new - old * (1 + margin)
        t = gain.mean() / (gain.std() + 1e-9) * np.sqrt(count - 1)
        # A spec under which most pictures go from next to nothing to many boxes needs no statistics.
        overwhelming = np.median(new) > _DRASTIC * old.mean()
        if last:
            convincing = t > needed and (count >= _FEWEST or not needed)
        else:
            convincing = t > thresholds.clear and count >= 2 * _FEWEST
        if (overwhelming or convincing) and evidence.confirms(alternative, current, count, margin):
            return _Outcome.BETTER
        worse = _CLEARLY_WORSE if count >= 2 * _FEWEST else -thresholds.clear
        if count >= _FEWEST and t < worse:
            return _Outcome.RULED_OUT
        if count >= _ENOUGH and t < thresholds.hopeless:
            break
        if count > _ENOUGH and not evidence.works(alternative, count):
            break
    return _Outcome.UNDECIDED
