"""The CPU's compiled search for the start of a small problem."""

import itertools

import numpy as np
import pytest

from gpukmeans import fit, fit_batch
from gpukmeans._algorithms.starts.samples import Population
from gpukmeans._algorithms.starts.small import search_if_small
from gpukmeans._backends.cpu.dataset import open_on_cpu
from gpukmeans._core.problem import Problems
from tests.support import problems


def searched(X, k, weights=None):
    dataset = open_on_cpu(Problems(X, weights, np.array([0, len(X)]), k, X.dtype), 1, passes=1)
    return search_if_small(Population.of(dataset), k, np.random.default_rng(0))


def least_inertia(X, weights, k):
    """Of all the partitions."""
    labels = np.array(list(itertools.product(range(k), repeat=len(X))))
    members = (labels[:, None] == np.arange(k)[:, None]) * weights
    explained = np.square(members @ X).sum(axis=2) / np.maximum(members.sum(axis=2), 1e-9)
    return weights @ np.square(X).sum(axis=1) - explained.sum(axis=1).max()


@pytest.mark.parametrize("d", [1, 2, 7, 8, 17])
def test_it_finds_the_best_of_all_partitions(d):
    rng = np.random.default_rng(d)
    for _ in range(5):
        X, weights = rng.normal(size=(9, d)), rng.uniform(0.2, 5, 9)
        (centers,) = searched(X, 3, weights)
        inertia = weights @ np.square(X[:, None] - centers).sum(axis=2).min(axis=1)
        assert inertia == pytest.approx(least_inertia(X, weights, 3), rel=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-400, 0), (2.0**400, 0), (1, 2.0**40)])
def test_units_and_offsets_change_nothing(scale, offset):
    X = np.random.default_rng(0).integers(1000, size=(301, 3)) * 1.0
    moved = (searched(X * scale + offset, 6) - offset) / scale
    np.testing.assert_allclose(moved, searched(X, 6), atol=1e-2)


def test_it_leaves_rows_that_float32_cannot_tell_apart_to_the_other_search():
    X = np.repeat([0, 1, 1e9, 1e9 + 1], 50) + np.random.default_rng(0).normal(0, 0.01, 200)
    X = np.column_stack([X, X])
    assert searched(X, 4) is None
    assert fit(X, 4, random_state=0).sizes.tolist() == [50] * 4


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", problems.KINDS)
def test_hard_inputs_give_finite_centres(kind, metric):
    rng = np.random.default_rng(problems.KINDS.index(kind))
    X = problems.as_dtype(kind(rng, 199, 3), np.dtype(rng.choice(["f4", "f8"])))
    if metric == "cosine":
        X[np.abs(X.astype(float)).max(axis=1) < 1e-100] = 1
    weights = problems.random_weights(rng, 199) if rng.random() < 0.5 else None
    found = problems.trace(
        X, 6, "auto", "cpu", metric=metric, sample_weight=weights, random_state=0
    )
    assert np.isfinite(found["distances"]).all()


def test_threads_do_not_change_a_batch():
    rng = np.random.default_rng(0)
    Xs = [rng.normal(size=(n, 5)) for n in range(100, 900, 50)]
    one, many = (fit_batch(Xs, 12, random_state=0, n_threads=threads) for threads in (1, 3))
    assert np.array_equal(one.centers, many.centers)
