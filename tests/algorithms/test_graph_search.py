"""The CPU's search on a graph of neighbouring centres."""

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._algorithms.starts import graph, small
from gpukmeans._backends.cpu import graph_search
from gpukmeans._backends.cpu.dataset import open_on_cpu
from gpukmeans._backends.cpu.graph_clusters import GraphClusters
from gpukmeans._backends.cpu.workers import Workers
from gpukmeans._core.problem import Problems
from gpukmeans.kernels.cpu.seeding.graph import Int16Points
from tests.algorithms.test_auto import missed, planted
from tests.support import problems


@pytest.fixture
def on_graph(monkeypatch):
    """Sends a few hundred rows the way of millions, which are sampled."""
    monkeypatch.setattr(small, "LONGEST_ROUND", 0)
    monkeypatch.setattr(graph, "LARGE_K", {0: 0})
    monkeypatch.setattr(graph, "MOST_ROWS_A_CENTER", 40)


def searched(X, k):
    dataset = open_on_cpu(Problems(X, None, np.array([0, len(X)]), k, X.dtype), 1, passes=1)
    return dataset.search_graph(lambda: np.arange(len(X)), k, np.random.default_rng(0))


def split_clusters(k):
    rng = np.random.default_rng(0)
    rows = rng.integers(-2000, 2000, (999, 64)).astype(np.int16)
    half_norms = (np.square(rows, dtype=np.int64).sum(axis=1) // 2).astype(np.int32)
    clusters = GraphClusters(Int16Points(rows, half_norms), Workers(1), rng)
    clusters.use(np.arange(len(rows), dtype=np.int32))
    clusters.split_up_to(k)
    return rows.astype(float), clusters


def test_with_all_centres_as_neighbours_a_round_is_lloyds():
    rows, clusters = split_clusters(27)
    labels = np.square(rows[:, None] - clusters.centers.values).sum(axis=2).argmin(axis=1)
    clusters.run_lloyd()
    assert clusters.sizes.tolist() == np.bincount(labels, minlength=27).tolist()
    used = np.unique(labels)
    means = [rows[labels == cluster].mean(axis=0) for cluster in used]
    np.testing.assert_allclose(clusters.centers.values[used], means, atol=0.501)


def test_the_cheapest_merges_are_wards():
    _, clusters = split_clusters(30)
    clusters.run_lloyd()
    centers, sizes = clusters.centers.values.astype(float), clusters.sizes + 1e-3
    halves = np.square(centers[:, None] - centers).sum(axis=2) / 2
    prices = halves / (1 / sizes + 1 / sizes[:, None]) + np.diag([np.inf] * 30)
    found = clusters.link()
    np.testing.assert_allclose(found.prices, prices.min(axis=1), rtol=1e-4)
    np.testing.assert_allclose(prices[np.arange(30), found.partners], found.prices, rtol=1e-4)


@pytest.mark.parametrize(("d", "k"), [(17, 1500), (40, 600)])
def test_nearly_every_one_of_many_clear_clusters_is_found(d, k):
    X, means = planted(np.random.default_rng(0), 20 * k, d, k)
    centers, sizes = searched(X, k)
    assert sizes.sum() == len(X)
    assert missed(means, centers) <= k // 200


def test_far_rows_are_left_out_of_it_and_then_get_centres():
    X = np.random.default_rng(0).standard_normal((6000, 32), np.float32)
    X[:3] += 1e4 * np.eye(3, 32, dtype=np.float32)
    assert searched(X, 200)[1].sum() == len(X) - 3
    result = fit(X, 200, max_iter=1, random_state=0)
    assert result.sizes[result.labels[:3]].tolist() == [1, 1, 1]


def test_it_gives_up_on_clusters_that_int16_cannot_tell_apart():
    rng = np.random.default_rng(0)
    assert searched(rng.normal(size=(2000, 32)) + 1e6 * (np.arange(2000) % 2)[:, None], 20) is None


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", problems.KINDS)
def test_hard_inputs_give_finite_centres(kind, metric, on_graph):
    rng = np.random.default_rng(problems.KINDS.index(kind))
    X = problems.as_dtype(kind(rng, 400, 3), np.dtype(rng.choice(["f4", "f8"])))
    if metric == "cosine":
        X[np.abs(X.astype(float)).max(axis=1) < 1e-100] = 1
    found = problems.trace(X, 6, "auto", "cpu", metric=metric, random_state=0, max_iter=1)
    assert np.isfinite(found["distances"]).all()


def test_rows_that_join_late_find_their_clusters(monkeypatch):
    monkeypatch.setattr(graph_search, "BREATHING_ROWS", 60)
    X, means = planted(np.random.default_rng(0), 30_000, 24, 100)
    assert missed(means, searched(X, 100)[0]) == 0


@pytest.mark.parametrize("n", [3000, 9000], ids=["whole", "sampled"])
def test_threads_layout_and_streaming_do_not_change_it(n, on_graph):
    X = np.random.default_rng(0).standard_normal((n, 33), np.float32)
    options = {"max_iter": 1, "random_state": 0, "backend": "cpu"}
    expected = fit(X, 100, n_threads=1, **options).centers
    assert np.array_equal(fit(np.asfortranarray(X), 100, n_threads=3, **options).centers, expected)
    assert np.array_equal(fit(X, 100, memory_limit=1 << 20, **options).centers, expected)
