"""The engines' problem axis: problems run together give what each gives alone."""

import numpy as np
import pytest

import gpukmeans
from gpukmeans import _starts
from gpukmeans._lloyd import lloyd, mean_column_variances
from gpukmeans.backends.dispatch import Request, open_engine
from gpukmeans.backends.engine import Problems
from gpukmeans.backends.placement import to_host
from tests import problems

K = 18


def open_batch(Xs, weights, backend):
    edges = np.cumsum([0, *map(len, Xs)])
    batch = Problems(np.vstack(Xs), weights, edges, K, np.dtype(np.float32))
    return open_engine(batch, Request(backend, 2), passes=25)


@pytest.fixture
def Xs():
    """Unequal in length, scale and the rounds they need. One has too few distinct rows."""
    rng = np.random.default_rng(0)
    parts = [
        problems.noise(rng, 301, 5) * 1e-6,
        problems.blobs(rng, K, 5),
        problems.duplicates(rng, 40, 5),
        problems.offset(rng, 130, 5),
        problems.heavy_tails(rng, 199, 5),
    ]
    return [part.astype(np.float32) for part in parts]


@pytest.mark.filterwarnings("ignore:X has fewer")
@pytest.mark.parametrize(("weighted", "tol"), [(False, 0), (True, 0.01)])
def test_each_problem_equals_its_own_fit(backend, Xs, weighted, tol):
    n = sum(map(len, Xs))
    weights = np.random.default_rng(1).integers(0, 4, n) / 3 if weighted else None
    engine = open_batch(Xs, weights, backend)
    limits = tol * mean_column_variances(engine) if tol else None
    run = lloyd(engine, np.array([X[:K] for X in Xs]), 8, limits)
    summary, centers = engine.summary(), to_host(engine.centers())
    assert len(set(run.n_iter)) > 2
    for p, X in enumerate(Xs):
        span = engine.problems.span(p)
        own = weights[span] if weighted else None
        alone = gpukmeans.fit(X, K, X[:K], sample_weight=own, max_iter=8, tol=tol, backend="numpy")
        assert centers[p].tolist() == alone.centers.tolist()
        assert to_host(summary.labels)[span].tolist() == alone.labels.tolist()
        assert to_host(summary.distances)[span].tolist() == alone.distances.tolist()
        assert to_host(summary.sizes)[p].tolist() == alone.sizes.tolist()
        assert float(summary.inertia[p]) == alone.inertia
        assert (run.n_iter[p], run.converged[p]) == (alone.n_iter, alone.converged)


@pytest.mark.parametrize("pooled", [False, True])
def test_each_problem_is_seeded_from_its_own_rows(backend, Xs, pooled, monkeypatch):
    if pooled:
        monkeypatch.setattr(_starts, "SMALLEST_POOL", 32)
        monkeypatch.setattr(_starts, "POOL_COST", 0)
        monkeypatch.setattr(_starts, "POOL_ROWS_PER_SEED", 1)
    seeds = _starts.kmeans_plus_plus(open_batch(Xs, None, backend), np.random.default_rng(0))
    for X, points in zip(Xs, seeds, strict=True):
        rows, chosen = set(map(tuple, X.tolist())), set(map(tuple, points.tolist()))
        assert chosen <= rows
        assert len(chosen) == min(K, len(rows))
