import numpy as np
import pytest
import torch

from edgewright.models.classical.svm import Negatives, Svm
from edgewright.runtime.hosts.margins import as_margin, as_scores


def clouds(seed, length=30):
    random = np.random.default_rng(seed)
    return [random.normal(mean, 1, (count, length)).astype(np.float32) for mean, count in ((5.6, 60), (5, 1500))]


@pytest.mark.parametrize("seed", range(3))
def test_it_reaches_the_optimum_from_any_start(seed):
    positives, negatives = clouds(seed)
    svm = Svm(30, cost=0.1)
    svm.fit(*clouds(seed + 10)[:: 1 if seed else -1])
    loss = svm.fit(positives, negatives)
    point = torch.zeros(31, dtype=torch.float64, requires_grad=True)
    solver = torch.optim.LBFGS([point], max_iter=500, line_search_fn="strong_wolfe")

    def objective():
        solver.zero_grad()
        up, down = (torch.from_numpy(x).double() @ point[:-1] + point[-1] for x in (positives, negatives))
        total = point[:-1].square().sum() / 2 + 0.5 * (1 - up).relu().square().sum()
        total = total + 0.1 * (1 + down).relu().square().sum()
        total.backward()
        return total

    solver.step(objective)
    assert loss == pytest.approx(objective().item(), rel=1e-3)
    assert svm.weights == pytest.approx(point[:-1].detach().numpy(), abs=0.02)


def test_weights_keep_to_their_bounds():
    svm = Svm(30, lower=np.r_[2.0, np.full(29, -np.inf)])
    svm.fit(*clouds(0))
    assert svm.weights[0] == 2 and svm.weights[1:].max() < 1


def test_the_cache_holds_the_hardest_once_each():
    svm = Svm(4)
    svm.weights[0] = 1
    cache, values = Negatives(svm, 100 * 16 / 2**20), np.random.default_rng(0).permutation(1000) - 950
    rows = np.float32(values[:, None].repeat(4, 1))
    assert cache.add(rows, values) == 1000 and len(cache) <= cache.room == 100
    assert cache.add(rows[values > 0], values[values > 0]) == 0
    cache.prune()
    assert sorted(cache.rows[:, 3]) == list(range(-1, 50))


def test_the_boundary_is_the_default_score():
    assert as_margin(0.25) == 0 and as_scores(np.zeros(1)) == 0.25 and as_margin(0.01) == pytest.approx(-1)
    margins = np.linspace(-1.5, 2, 9)
    assert [as_margin(float(score)) for score in as_scores(margins)] == pytest.approx(margins, abs=1e-4)
