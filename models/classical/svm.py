"""A linear SVM, and the hard negatives that it is trained on. `runtime.hosts.margins` turns a margin into a score."""

from __future__ import annotations

from typing import Hashable, Sequence

import numpy as np
from scipy.optimize import Bounds, minimize

# Rows this far beyond the hinge are left out of a solve, and looked at again after it.
_SLACK = 0.25
_SOLVES = 6
_STEPS = 100


class Svm:
    """Minimises ½‖weights‖² + cost × Σ hinge². The bias is free."""

    def __init__(self, length: int, cost: float = 0.01, balance: float = 0.5, lower: np.ndarray | None = None) -> None:
        """A positive weighs (negatives / positives) ** `balance`. `lower` has the least value of each weight."""
        self.weights = np.zeros(length, np.float32)
        self.bias = 0.0
        self._cost = cost
        self._balance = balance
        self._bounds = None if lower is None else Bounds(np.append(lower, -np.inf), np.inf)

    def margins(self, rows: np.ndarray) -> np.ndarray:
        """Each row's decision value, which is positive for an object."""
        return rows @ self.weights + np.float32(self.bias)

    def fit(self, positives: np.ndarray, negatives: np.ndarray) -> float:
        """Go on from the present weights, on float32 [rows, length]. Gives the objective."""
        sides = (positives, 1), (negatives, -1)
        cost = self._cost * max(1, len(negatives) / max(1, len(positives))) ** self._balance, self._cost
        used = [np.zeros(len(rows), bool) for rows, _ in sides]
        for solve in range(_SOLVES + 1):
            errors = [1 - sign * self.margins(rows) for rows, sign in sides]
            if solve == _SOLVES or (solve and not any((e[~u] > 0.01).any() for e, u in zip(errors, used))):
                break
            used = [u | (e > -_SLACK) for e, u in zip(errors, used)]
            counts = [int(u.sum()) for u in used]
            if any(counts):
                rows = np.concatenate((positives[used[0]], negatives[used[1]]), dtype=np.float32)
                signs, costs = np.array(((1, -1), cost), np.float32).repeat(counts, 1)
                self._solve(rows, signs, costs)
        return float(self.weights @ self.weights / 2 + sum(c * (e.clip(0) ** 2).sum() for c, e in zip(cost, errors)))

    def _solve(self, rows: np.ndarray, signs: np.ndarray, costs: np.ndarray) -> None:
        # Features such as HOG's lie far from the origin. Centred, they need a fraction of the steps.
        centre = rows.mean(0)
        rows -= centre

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            weights = point[:-1]
            errors = (1 - signs * (rows @ weights.astype(np.float32) + point[-1])).clip(0)
            pull = -2 * costs * signs * errors
            slope = np.append(weights + pull.astype(np.float32) @ rows, pull.sum())
            return weights @ weights / 2 + costs @ errors**2, slope

        start = np.append(self.weights, self.bias + self.weights @ centre).astype(np.float64)
        options = {"maxiter": _STEPS, "ftol": 1e-5}
        point = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=self._bounds, options=options).x
        self.weights = point[:-1].astype(np.float32)
        self.bias = float(point[-1] - self.weights @ centre)


class Negatives:
    """A cache of the hardest negatives that an SVM has been shown, in bounded memory."""

    def __init__(self, svm: Svm, megabytes: float = 256) -> None:
        self._svm = svm
        self.room = max(2, int(megabytes * 2**20 // svm.weights.nbytes))
        self._rows = np.empty((self.room, len(svm.weights)), np.float32)
        self._places: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._places)

    @property
    def rows(self) -> np.ndarray:
        """A view, which `add` and `prune` change."""
        return self._rows[: len(self)]

    def add(self, rows: np.ndarray, keys: Sequence[Hashable] | None = None) -> int:
        """Add rows, and return how many were new.

        A key, such as picture and place, keeps a window from being held twice.
        When there is no room, the easiest quarter goes.
        """
        new = 0
        for row, key in zip(rows, (object() for _ in rows) if keys is None else keys):
            if key not in self._places:
                if len(self) == self.room:
                    self._keep(np.sort(np.argsort(-self._svm.margins(self.rows))[: self.room * 3 // 4]))
                self._rows[len(self)] = row
                self._places[key] = len(self)
                new += 1
        return new

    def prune(self, margin: float = -1.2) -> None:
        """Forget those that the SVM now finds easy."""
        self._keep(np.flatnonzero(self._svm.margins(self.rows) > margin))

    def _keep(self, places: np.ndarray) -> None:
        keys = list(self._places)
        # Row by row and in rising order, so that no second copy is needed.
        for new, old in enumerate(places):
            self._rows[new] = self._rows[old]
        self._places = {keys[old]: new for new, old in enumerate(places)}
