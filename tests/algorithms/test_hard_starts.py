"""The default start on outliers, skewed sizes, duplicates, batches and sparse rows."""

import numpy as np
import pytest
from scipy import sparse

from gpukmeans import fit, fit_batch
from gpukmeans._algorithms.starts.coreset import draw_coreset
from gpukmeans._algorithms.starts.hashing import HASHED_COLUMNS
from gpukmeans._algorithms.starts.samples import Population
from gpukmeans._backends.numpy_backend import NumpyDataset
from gpukmeans._core.problem import Problems

SEEDS = range(3)


def zipf_labels(rng, n, groups, power):
    odds = np.arange(1.0, groups + 1) ** -power
    return np.r_[np.arange(groups), rng.choice(groups, n - groups, p=odds / odds.sum())]


def inertia_of(X, labels):
    return sum(len(part) * part.var(axis=0).sum() for part in (X[labels == j] for j in set(labels)))


def missing_cells(rng):
    X = rng.normal(size=(20, 16))[rng.integers(20, size=50_000)] * 10
    X += rng.normal(size=X.shape)
    X[rng.random(X.shape) < 3e-4] = -9999
    return X, 40


def heavy_tails(rng):
    return rng.normal(size=(8000, 48)) * rng.lognormal(0, 1.5, (8000, 1)), 64


def duplicates(rng):
    return rng.normal(size=(300, 8))[zipf_labels(rng, 60_000, 300, 2)], 100


def far_rows_at_many_scales(rng):
    X = rng.normal(size=(5000, 32))
    X[:150] *= rng.lognormal(4, 2, (150, 1))
    return X, 100


@pytest.mark.parametrize("make", [missing_cells, heavy_tails, duplicates, far_rows_at_many_scales])
def test_it_ends_no_higher_than_kmeans_plus_plus(make):
    X, k = make(np.random.default_rng(0))
    ours, plain = (
        [fit(X, k, init, random_state=seed).inertia for seed in SEEDS]
        for init in ("auto", "k-means++")
    )
    assert max(ours) < 1.005 * np.mean(plain)


@pytest.mark.parametrize(("n", "d", "k"), [(8000, 128, 60), (30_000, 3, 40)])
def test_blobs_of_skewed_sizes_are_all_found(n, d, k):
    rng = np.random.default_rng(0)
    labels = zipf_labels(rng, n, k, 1.5)
    X = rng.normal(size=(k, d))[labels] * (10 if d > 3 else 1000) + rng.normal(size=(n, d))
    best = inertia_of(X, labels)
    assert max(fit(X, k, random_state=seed).inertia for seed in SEEDS) < 1.001 * best


@pytest.mark.parametrize("n", [500, 10_000])
def test_a_large_batch_finds_every_distinct_row(n):
    """Each problem has just k, of which most are rare, and the gaps between them differ widely."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(12, 32, 4)) * rng.lognormal(0, 2, (12, 32, 1))
    Xs = [distinct[zipf_labels(rng, n, 32, 2)] for distinct in points]
    assert fit_batch(Xs, 32, random_state=0).inertia.tolist() == [0] * 12


@pytest.mark.parametrize("columns", [2, HASHED_COLUMNS + 1])
def test_sparse_corners_of_a_square_are_paired(columns):
    X = sparse.csr_array(([1.0, 1, 1, 1], ([1, 2, 3, 3], [0, 1, 0, 1])), (4, columns))
    assert {fit(X, 2, random_state=seed).inertia for seed in range(15)} == {1}


@pytest.mark.parametrize("scale", [1e-100, 1e100])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_sparse_topics_are_all_found(metric, scale):
    """Most of each topic's words share a hashed column with another's."""
    rng, n, k = np.random.default_rng(0), 1200, 12
    topics = np.arange(n) % k
    words = topics[:, None] * 400 + rng.integers(400, size=(n, 200))
    places = np.arange(n).repeat(200), words.ravel()
    X = sparse.csr_array((np.full(words.size, scale), places), (n, 20_000))
    one, many = (fit(X, k, metric=metric, random_state=0, n_threads=t) for t in (1, 3))
    assert len(set(zip(topics, one.labels, strict=True))) == len(set(one.labels)) == k
    assert np.array_equal(one.centers, many.centers)


def test_hashing_may_cancel_a_row_under_cosine():
    """The last two rows' columns share a place, so the signs cancel one of them."""
    d = HASHED_COLUMNS + 1
    tail = sparse.csr_array(([1.0, 1, 1, -1], ([0, 0, 1, 1], [d // 2, d - 1] * 2)), (2, d))
    X = sparse.vstack([sparse.eye_array(d), tail], format="csr")
    weights = np.r_[np.ones(d), 0, 0]
    result = fit(X, 2, metric="cosine", sample_weight=weights, random_state=0, max_iter=1)
    assert np.isfinite(result.centers).all()


def test_a_coreset_keeps_rare_rows_and_estimates_the_inertia():
    """One far row has a centre and the other has none. A uniform sample would hold neither."""
    rng = np.random.default_rng(0)
    X, weights = rng.standard_t(3, (50_000, 2)), rng.integers(1, 5, 50_000) / 4
    X[:2] = [[1e6, 0], [0, 1e6]]
    dataset = NumpyDataset(Problems(X, weights, np.array([0, len(X)]), 2, X.dtype))
    (rows,), (drawn,), _ = draw_coreset(Population.of(dataset), X[None, [0, 9]], 1000, rng)
    rows, drawn = rows[drawn > 0], drawn[drawn > 0]
    assert 900 <= len(set(rows)) == len(rows) <= 1000
    assert [drawn[rows == row].tolist() for row in (0, 1)] == [[weights[0]], [weights[1]]]
    costs = np.square(X).sum(axis=1) * (np.arange(len(X)) > 1)
    assert drawn.sum() == pytest.approx(weights.sum(), rel=0.05)
    assert drawn @ costs[rows] == pytest.approx(weights @ costs, rel=0.05)
