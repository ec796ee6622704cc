"""`init="auto"`: its moves, what it finds, and what it must not depend on."""

import tracemalloc

import numpy as np
import pytest

import gpukmeans
from gpukmeans import fit, fit_batch
from gpukmeans._algorithms.starts import annealing, breathing_plan, graph, small
from gpukmeans._algorithms.starts.moves import WeightedCenters, merge
from gpukmeans._backends.reference import squared_distances
from gpukmeans._core.metric import EUCLIDEAN
from tests.support import problems


def planted(rng, n, d, k):
    """k clear clusters of unequal size, and their means."""
    side = int(np.ceil(k**0.5))
    means = rng.uniform(-10, 10, (k, d))
    if d == 2:
        means = np.argwhere(np.ones((side, side)))[:k] * 12 + means / 8
    labels = np.r_[np.arange(k).repeat(10), (rng.random(n - 10 * k) ** 1.5 * k).astype(int)]
    return means[labels] + problems.noise(rng, n, d), means


def missed(means, centers):
    """Fränti's centroid index: how many true means are no centre's nearest."""
    return len(means) - len(set(squared_distances(centers[:, None], means).argmin(axis=1)))


@pytest.fixture(params=["sampled", "annealed"])
def large_path(request, monkeypatch):
    """Sends a few hundred rows the ways that millions go."""
    monkeypatch.setattr(small, "LONGEST_ROUND", 0)
    for name in ("SMALL_ROWS", "LARGE_ROWS", "NANOSECONDS_A_ROUND"):
        monkeypatch.setattr(breathing_plan, name, 1)
    monkeypatch.setattr(breathing_plan, "SMALL_ROWS_A_CENTER", 8)
    monkeypatch.setattr(breathing_plan, "LARGE_ROWS_A_CENTER", 20)
    monkeypatch.setattr(breathing_plan, "SMALL_PROBLEM", 0)
    monkeypatch.setattr(annealing, "STEPS", (7, 7))
    monkeypatch.setattr(annealing, "POLISH_STEPS", (2, 2))
    monkeypatch.setattr("gpukmeans._algorithms.starts.auto.FINAL_ROUNDS", 1)
    if request.param == "annealed":
        for name in ("FEWEST_COLUMNS", "FEWEST_CENTERS", "FEWEST_ROWS", "DIFFUSE"):
            monkeypatch.setattr(annealing, name, 0)


def test_the_melons_reach_the_lowest_error():
    X = gpukmeans.datasets.watermelon()
    errors = np.array([fit(X, 3, random_state=seed).inertia for seed in range(100)])
    assert np.count_nonzero(np.abs(errors - 0.40966342) < 1e-8) >= 95


@pytest.mark.parametrize(
    ("n", "d", "k"), [(600, 2, 16), (8000, 2, 49), (30_000, 2, 300), (20_000, 64, 250)]
)
def test_every_clear_cluster_is_found(n, d, k):
    X, means = planted(np.random.default_rng(0), n, d, k)
    assert [missed(means, fit(X, k, random_state=seed).centers) for seed in range(5)] == [0] * 5


@pytest.mark.parametrize("graph_rows", [0, 300], ids=["mini-batches", "graph"])
def test_few_are_missed_of_the_clusters_that_noise_nearly_hides(monkeypatch, graph_rows):
    """Of 200 in all the runs."""
    monkeypatch.setattr(graph, "FEW_ROWS_A_CENTER", graph_rows)
    rng = np.random.default_rng(0)
    X, means = planted(rng, 12_000, 64, 40)
    X += 5 * problems.noise(rng, *X.shape)
    ours, plain = (
        sum(missed(means, fit(X, 40, init, random_state=seed).centers) for seed in range(5))
        for init in ("auto", "k-means++")
    )
    assert ours <= 5 <= plain / 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_one_round_from_it_beats_converged_kmeans_plus_plus_in_many_dimensions(metric):
    rng = np.random.default_rng(0)
    X = (problems.noise(rng, 10_000, 96) * 0.98 ** np.arange(96)).astype(np.float32)
    options = {"metric": metric, "random_state": 0}
    assert fit(X, 200, max_iter=1, **options).inertia < fit(X, 200, "k-means++", **options).inertia


@pytest.mark.parametrize(("d", "k", "n"), [(2, 12, 1_000_000), (32, 16, 100_000)])
def test_rare_far_clusters_survive_sampling(d, k, n):
    """The farthest hides the others at first, and each is 1 row in 20,000."""
    X = np.random.default_rng(0).standard_normal((n, d), np.float32)
    rare = n // 20_000
    for number, offset in enumerate([1e9, -400, 300]):
        X[1000 * number :][:rare] += offset
    for seed in range(3):
        result = fit(X, k, max_iter=1, random_state=seed)
        assert [result.sizes[result.labels[1000 * number]] for number in range(3)] == [rare] * 3


def test_a_rare_cluster_among_clear_ones_survives():
    """Its share of the variance is tiny, and the clear clusters end the search early."""
    X, means = planted(np.random.default_rng(0), 200_000, 2, 9)
    X[:10] = -500
    result = fit(X, 10, max_iter=1, random_state=0)
    assert missed(np.vstack([means, X[:1]]), result.centers) == 0


def test_weights_act_as_copies_in_the_search():
    """Two light clusters should share a centre, though they have most of the rows."""
    rng = np.random.default_rng(0)
    X = np.repeat([0.0, 10, 100, 104], [9000, 9000, 20, 20]) + rng.normal(0, 0.01, 18_040)
    weights = np.where(X > 50, 1e6, 1)
    for rows in (slice(None), slice(None, None, 10)):
        centers = fit(X[rows], 3, sample_weight=weights[rows], random_state=0).centers
        np.testing.assert_allclose(np.sort(centers.ravel()), [5, 100, 104], atol=0.05)


def test_weightless_rows_change_nothing(large_path):
    X = problems.heavy_tails(np.random.default_rng(0), 900, 3)
    kept = np.arange(900) % 3 > 0
    weighted = fit(X, 7, sample_weight=kept, random_state=0, max_iter=1)
    assert weighted.centers.tolist() == fit(X[kept], 7, random_state=0, max_iter=1).centers.tolist()


def test_one_seed_gives_one_start_on_every_backend(fast_backend, large_path):
    X = problems.heavy_tails(np.random.default_rng(0), 200, 9).astype(np.float32)
    problems.assert_equals_reference(X, 4, "auto", fast_backend, random_state=1, max_iter=1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("kind", problems.KINDS)
def test_hard_inputs_give_a_start_that_threads_do_not_change(kind, metric, large_path):
    rng = np.random.default_rng(problems.KINDS.index(kind))
    X = problems.as_dtype(kind(rng, 400, 3), np.dtype(rng.choice(["f4", "f8"])))
    if metric == "cosine":
        X[np.abs(X.astype(float)).max(axis=1) < 1e-100] = 1
    weights = problems.random_weights(rng, 400) if rng.random() < 0.5 else None
    options = {"metric": metric, "sample_weight": weights, "random_state": 0, "max_iter": 1}
    one, many = (problems.trace(X, 6, "auto", "cpu", n_threads=t, **options) for t in (1, 3))
    assert one == many
    assert np.isfinite(one["distances"]).all()


@pytest.mark.parametrize("repeats", [1, 4])
def test_each_problem_of_a_batch_gets_its_own_clusters(repeats):
    """They differ in length and scale, and one has a far row that no sample is likely to hold."""
    rng = np.random.default_rng(0)
    parts = [planted(rng, n, 2, 9) for n in (100, 9000, 700) * repeats]
    scales = 10.0 ** rng.integers(-6, 7, len(parts))
    parts[1] = planted(rng, 9000, 2, 8)
    parts[1][0][-1] = 1e5
    parts[1] = parts[1][0], np.vstack([parts[1][1], [1e5, 1e5]])
    batch = fit_batch([X * s for (X, _), s in zip(parts, scales, strict=True)], 9, random_state=0)
    for (_, means), scale, result in zip(parts, scales, batch, strict=True):
        assert missed(means, result.centers / scale) == 0


@pytest.mark.parametrize(
    ("n", "d", "k"), [(200_000, 3, 20), (40_000, 128, 50), (600, 20_000, 3), (20_000, 128, 100)]
)
def test_the_search_stays_in_the_memory_bound(n, d, k):
    X = np.random.default_rng(0).standard_normal((n, d), np.float32)
    options = {"max_iter": 1, "n_init": 2, "n_threads": 4, "random_state": 5}
    fit(X, k, **options)
    tracemalloc.start()
    try:
        fit(X, k, **options)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Few rows are searched whole, in a copy that has caches of its own.
    copied = n * 4 * d if n <= 3600 else 0
    assert peak < n * (4 * d + 128) + 1200 * k * d + copied


def greedy_ward(centers, weights, k):
    centers, weights = list(centers), list(weights)
    while len(centers) > k:
        _, i, j = min(
            (a * b / (a + b) * np.square(centers[i] - centers[j]).sum(), i, j)
            for i, a in enumerate(weights)
            for j, b in enumerate(weights[:i])
        )
        centers[j] = np.average([centers[i], centers[j]], 0, [weights[i], weights[j]])
        weights[j] += weights.pop(i)
        del centers[i]
    return np.array(centers), np.array(weights)


def test_merging_costs_about_what_wards_linkage_does():
    rng = np.random.default_rng(0)
    layout = WeightedCenters(rng.random((20, 30, 3)), rng.integers(1, 9, (20, 30)) * 1.0)
    merged, _ = merge(layout, 18, EUCLIDEAN, rng)
    wards = WeightedCenters(*map(np.array, zip(*map(greedy_ward, *layout, [18] * 20), strict=True)))

    def moment(layout, power):
        return np.einsum("pk,pkd->p", layout.weights, layout.centers**power)

    for power in (0, 1):  # weight and mean are kept
        np.testing.assert_allclose(moment(merged, power), moment(layout, power))
    ours, best = (moment(layout, 2) - moment(result, 2) for result in (merged, wards))
    assert ours.sum() / best.sum() == pytest.approx(1, abs=0.05)


def test_merging_removes_empty_clusters_first():
    rng = np.random.default_rng(0)
    weights = (np.arange(400) % 150 == 0) * 1.0
    merged, kept = merge(
        WeightedCenters(rng.random((1, 400, 64)), weights[None]), 3, EUCLIDEAN, rng
    )
    assert (kept.tolist(), merged.weights.tolist()) == ([[0, 150, 300]], [[1, 1, 1]])


@pytest.mark.parametrize("d", [2, 64])
def test_merging_many_centres_finds_every_twin(d):
    rng = np.random.default_rng(0)
    _, means = planted(rng, 6000, d, 600)
    centers = np.vstack([means, means[:200], means[:50]]) + problems.noise(rng, 850, d) / 3
    merged, _ = merge(WeightedCenters(centers[None], np.ones((1, 850))), 600, EUCLIDEAN, rng)
    assert missed(means, merged.centers[0]) == 0
