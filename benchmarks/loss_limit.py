"""How often the verdict errs, over sound and spoiled engines of weak and strong models.

python benchmarks/loss_limit.py FILE.npz ... [--sets N]

Each file is one model's, from `spoiled.py`. An engine's true loss is its drop in mAP on all of the file's pictures.
Verdicts are given on sets of 100 of them, at a limit of one point.
"""

from __future__ import annotations

import argparse
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import faults
import numpy as np
from common import row
from spoiled import load

from edgewright.verify.metrics.coco import Evaluation
from edgewright.verify.verdict import parity, slices
from edgewright.verify.verdict.bounds import Bootstrap
from edgewright.verify.verdict.expected import PseudoLabels, with_fit_error

PICTURES, LIMIT = 100, 1.0
ABOUT_ONE_AND_A_HALF = 1.3, 1.7
# An engine that loses more is easy to catch, and would only flatter the rates.
MOST_LOSS = 3.0
# The share of wrong passes that the limit is fitted to, which leaves room for a model that is unlike the others.
AIM = 0.03


class Engine(NamedTuple):
    model: str
    name: str
    loss: float
    bounds: np.ndarray
    """[set, lower and upper]: of the expected drop, without labels."""
    verdicts: dict[bool, list[str]]
    """For each set, with labels and without. Only a sound engine and those that lose about 1.5 points have them."""


def measure(file: Path, count: int) -> tuple[float, list[Engine]]:
    """The reference's mAP, and its engines."""
    found, truths, sizes, names = load(file)
    reference, random = found.pop("reference"), np.random.default_rng(0)
    found.update(faults.spoiled(found["sound"]))
    sets = [random.choice(len(truths), PICTURES, replace=False) for _ in range(4 * count)]
    draws, own = Bootstrap(range(PICTURES)), Evaluation(reference, truths).precision().mean()
    pseudo_labels, engines = [PseudoLabels(pick(reference, rows), draws) for rows in sets], []

    def verdict(side: Sequence, rows: np.ndarray, labelled: bool) -> str:
        sides = pick(reference, rows), pick(side, rows), pick(truths, rows) if labelled else None
        return parity.judge(*sides, range(PICTURES), names, LIMIT, sizes=pick(sizes, rows)).verdict

    for name, side in found.items():
        loss, used = own - Evaluation(side, truths).precision().mean(), sets if name == "sound" else sets[:count]
        if loss > MOST_LOSS:
            continue
        drops = [labels.drop(pick(side, rows)) for labels, rows in zip(pseudo_labels, used, strict=False)]
        bounds = np.array([with_fit_error(draws.estimate(drop))[1:] for drop in drops])
        verdicts = {}
        if name == "sound" or ABOUT_ONE_AND_A_HALF[0] <= loss <= ABOUT_ONE_AND_A_HALF[1]:
            verdicts = {labelled: [verdict(side, rows, labelled) for rows in used] for labelled in (True, False)}
        if name == "sound" and (alarms := slices.local_faults(reference, side, np.arange(len(side)), sizes)):
            print(f"{file.stem}: a false alarm on all pictures: {alarms}")
        engines.append(Engine(file.stem, name, loss, bounds, verdicts))
    return own, engines


def pick(values: Sequence, rows: np.ndarray) -> list:
    return [values[index] for index in rows]


def upper_bounds(engines: Sequence[Engine]) -> np.ndarray:
    """Those of every set, for the engines whose loss is past the limit."""
    return np.concatenate([engine.bounds[:, 1] for engine in engines if engine.loss > LIMIT])


def share(hits: Sequence[bool]) -> str:
    return f"{np.mean(hits):.1%} of {len(hits)}" if len(hits) else "-"


def passes(engines: Sequence[Engine], sound: bool, labelled: bool) -> str:
    chosen = [engine for engine in engines if (engine.name == "sound") == sound]
    return share([verdict == "pass" for engine in chosen for verdict in engine.verdicts.get(labelled, ())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--sets", type=int, default=5, help="for each spoiled engine; a sound one gets four times that")
    parser.add_argument("--reuse", action="store_true", help="keep the measurements of an earlier run")
    arguments, maps, engines = parser.parse_args(), {}, []
    for file in arguments.files:
        saved = file.with_suffix(".measured")
        if not (arguments.reuse and saved.exists()):
            saved.write_bytes(pickle.dumps(measure(file, arguments.sets)))
        maps[file.stem], own = pickle.loads(saved.read_bytes())
        engines += own

    columns = "mAP", "INT8 loses", "INT8 passes", "without labels", "1.5 points pass", "without labels"
    columns += "over 1 point passes without labels", "with the model left out", "at a limit of"
    row("Model", *columns)
    row(*["---"] * (len(columns) + 1))
    left_out = []
    for model, own_map in maps.items():
        own = [engine for engine in engines if engine.model == model]
        limit = np.quantile(upper_bounds([engine for engine in engines if engine.model != model]), AIM)
        left_out += list(wrong := upper_bounds(own) <= limit)
        rates = [passes(own, sound, labelled) for sound in (True, False) for labelled in (True, False)]
        row(model, own_map, own[0].loss, *rates, share(upper_bounds(own) <= LIMIT), share(wrong), limit)
    rates = [passes(engines, sound, labelled) for sound in (True, False) for labelled in (True, False)]
    highs = upper_bounds(engines)
    row("All", "", "", *rates, share(highs <= LIMIT), share(left_out), np.quantile(highs, AIM))

    fails = [low > LIMIT for engine in engines if engine.loss <= LIMIT for low in engine.bounds[:, 0]]
    print(
        f"\n{len(engines)} engines. Without labels, a loss within the limit fails by its expected drop: {share(fails)}"
    )
    sound = [
        pair for engine in engines if engine.name == "sound" for pair in zip(*engine.verdicts.values(), strict=True)
    ]
    print(f"Sound INT8 fails: {share(['fail' in pair for pair in sound])}")
    print(f"Labels take its pass away: {share([first != 'pass' for first, second in sound if second == 'pass'])}")


if __name__ == "__main__":
    main()
