"""In one column, the default start is the global optimum."""

import numpy as np
import pytest
from scipy import sparse

import gpukmeans
from tests.support.cuda_routes import emulated

VALUES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "duplicates": lambda rng, n: rng.integers(0, 40, n).astype(float),
    "evenly spaced": lambda rng, n: rng.permutation(n).astype(float),
    "offset": lambda rng, n: 1e9 + rng.normal(size=n),
    "far groups": lambda rng, n: rng.normal(size=n) + 1e9 * rng.integers(0, 3, n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "sentinels": lambda rng, n: np.where(rng.random(n) < 0.1, -1e150, rng.normal(size=n)),
}
WEIGHTS = {
    "none": lambda rng, n: np.ones(n),
    "some zero": lambda rng, n: rng.random(n) * (np.arange(n) % 3 < 2),
    "uneven": lambda rng, n: 10 ** rng.uniform(-6, 6, n),
}


def costs_from_first(values, weights):
    """The cost of each leading run of sorted values, by Welford's update."""
    totals = weights.cumsum()
    # How far each value lies above the mean of those before it, from terms that are all positive.
    above = (totals[:-1] * np.diff(values)).cumsum() / totals[:-1]
    return np.append(0, (weights[1:] * (totals[:-1] / totals[1:]) * above**2).cumsum())


def in_order(values, weights):
    return np.flatnonzero(weights)[values[weights > 0].argsort()]


@np.errstate(over="ignore")
def least_inertia(values, weights, k):
    """The textbook's table over every pair of cuts."""
    order = in_order(values, weights)
    values, weights, n = values[order], weights[order], len(order)
    costs = np.full((n + 1, n + 1), np.inf)
    for first in range(n):
        costs[first, first + 1 :] = costs_from_first(values[first:], weights[first:])
    best = costs[0]
    for _ in range(k - 1):
        best = np.minimum(best, (best[:, None] + costs).min(axis=0))
    return best[n]


def assert_optimal(result, values, weights):
    """By the labels, since rounded centres add to the inertia of values far from 0."""
    order = in_order(values, weights)
    members = [order[result.labels[order] == label] for label in np.unique(result.labels[order])]
    inertia = sum(costs_from_first(values[own], weights[own])[-1] for own in members)
    assert inertia == pytest.approx(least_inertia(values, weights, len(result.centers)), rel=1e-9)
    assert (np.diff(result.centers[:, 0]) > 0).all()


def problems(count, longest=200, seed=0):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(longest // 3, longest, count)
    values = [[*VALUES.values()][at % len(VALUES)](rng, n) for at, n in enumerate(lengths)]
    return values, [[*WEIGHTS.values()][at % len(WEIGHTS)](rng, n) for at, n in enumerate(lengths)]


@pytest.mark.parametrize("k", [2, 3, 7, 13, 22])
def test_a_batch_reaches_the_optimum(k):
    values, weights = problems(42, seed=k)
    batch = gpukmeans.fit_batch(values, k, sample_weight=weights, backend="cpu")
    for case in zip(batch, values, weights, strict=True):
        assert_optimal(*case)


@pytest.mark.parametrize("name", VALUES)
def test_dropping_bins_many_times_keeps_the_optimum(name):
    values = VALUES[name](np.random.default_rng(1), 1500)
    assert_optimal(gpukmeans.fit(values, 5, backend="cpu"), values, np.ones(1500))


def test_counts_that_no_penalty_gives_are_reached():
    """From 30 to 60 clusters, each one more takes as much off these values' inertia."""
    values = np.arange(60.0)
    for k in range(30, 61):
        assert gpukmeans.fit(values, k, backend="cpu").inertia == (60 - k) / 2


def test_weights_forty_orders_apart():
    rng = np.random.default_rng(0)
    for _ in range(40):
        values, weights = VALUES["far groups"](rng, 130), 10 ** rng.uniform(-20, 20, 130)
        result = gpukmeans.fit(values, 6, sample_weight=weights, backend="cpu")
        assert_optimal(result, values, weights)


@pytest.mark.parametrize("name", ["numpy", "cpu", "cuda"])
def test_every_backend_gives_the_optimum(name, request):
    if name == "cuda":
        request.getfixturevalue("cupy")
    values = np.random.default_rng(0).lognormal(size=300).astype(np.float32)
    assert_optimal(gpukmeans.fit(values, 6, backend=name), values.astype(float), np.ones(300))


def test_a_large_batch_is_solved_on_the_card_cuda(monkeypatch):
    with emulated(sm_count=1):
        from gpukmeans._backends.cuda import optimal_1d

        monkeypatch.setattr(optimal_1d, "FEWEST_PROBLEMS", 2)
        monkeypatch.delattr(optimal_1d, "find_on_host")
        values, weights = problems(21, longest=100)
        weighted = gpukmeans.fit_batch(values, 5, sample_weight=weights, backend="cuda")
        plain = gpukmeans.fit_batch(values[:3], 5, backend="cuda")
    for case in zip(weighted, values, weights, strict=True):
        assert_optimal(*case)
    for result, own in zip(plain, values, strict=False):
        assert_optimal(result, own, np.ones(len(own)))


def test_a_kernel_that_fails_its_trial_leaves_the_work_to_the_host_cuda(monkeypatch):
    with emulated():
        from gpukmeans._backends.cuda import first_use, optimal_1d

        monkeypatch.setattr(optimal_1d, "FEWEST_PROBLEMS", 2)
        monkeypatch.setattr(optimal_1d, "_on_card", lambda *_, **__: np.zeros((5, 5, 1)))
        monkeypatch.setattr(first_use, "_faults", {})
        monkeypatch.setattr(optimal_1d.OptimumTrial, "__repr__", lambda _: "never passed")
        values, _ = problems(2)
        with pytest.warns(UserWarning, match="solve_columns got 25 of 25 centres wrong"):
            batch = gpukmeans.fit_batch(values, 4, backend="cuda")
    assert_optimal(batch[0], values[0], np.ones(len(values[0])))


def test_too_few_distinct_values_each_get_a_centre():
    with pytest.warns(UserWarning, match="fewer than k distinct rows"):
        result = gpukmeans.fit([5, 1, 5, 3, 1, 9], 4, sample_weight=[1, 1, 1, 1, 1, 0])
    assert result.centers[:, 0].tolist() == [1, 3, 5, 5]


def test_a_sparse_column():
    values = np.maximum(np.random.default_rng(0).normal(size=200), 0)
    assert_optimal(gpukmeans.fit(sparse.csr_array(values[:, None]), 5), values, np.ones(200))


def test_choose_k_scores_the_optimum_of_every_candidate():
    values = np.random.default_rng(0).lognormal(size=200)
    choice = gpukmeans.choose_k(values, range(2, 13), backend="cpu")
    least = [least_inertia(values, np.ones(200), k) for k in range(2, 13)]
    np.testing.assert_allclose(choice.scores.inertia, least, rtol=1e-9)
    assert_optimal(choice.clustering, values, np.ones(200))


def test_streamed_rows_get_the_optimum_or_that_of_a_sample():
    values = np.random.default_rng(0).lognormal(size=(100_000, 1))
    best = gpukmeans.fit(values, 8, backend="cpu")
    options = {"backend": "cpu", "random_state": 0}
    gathered = gpukmeans.fit(np.split(values, 4), 8, memory_limit=6e6, **options)
    np.testing.assert_array_equal(gathered.centers, best.centers)
    sampled = gpukmeans.fit(np.split(values, 4), 8, memory_limit=1e6, **options)
    assert sampled.n_iter > 2
    assert best.inertia <= sampled.inertia < 1.002 * best.inertia
