"""Input at the limits works, and input past them or past memory is refused before any work."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from gpukmeans import KMeans, choose_k, fit, fit_batch
from gpukmeans._backends.common import memory


def test_over_two_billion_values():
    """Pages of zeros that are only read take no memory."""
    X = np.zeros((2**19 + 1, 2**12), np.uint8)
    X[-1] = 1
    result = fit(X, 2, X[[0, -1]], max_iter=1, backend="cpu")
    assert np.flatnonzero(result.labels).tolist() == [2**19]
    assert (result.centers.mean(axis=1).tolist(), result.inertia) == ([0, 1], 0)


@pytest.mark.parametrize("shape", [(2**31, 1), (2, 2**24 + 1)])
@pytest.mark.parametrize("call", [lambda X: fit(X, 1), choose_k, KMeans(1).fit])
def test_too_many_rows_or_columns(call, shape):
    with pytest.raises(ValueError, match=f"{shape[0]} rows and {shape[1]} columns; the limits are"):
        call(np.broadcast_to(np.float32(0), shape))


@pytest.mark.parametrize(
    "call", [fit, lambda X, k: choose_k(X, [k]), lambda X, k: KMeans(k).fit(X)]
)
def test_sparse_rows_whose_centres_fit_on_no_machine(call):
    with pytest.raises(MemoryError, match=r"10{6} centres of 16777216 columns.* GiB .* are dense"):
        call(sparse.eye_array(10**6, 2**24, format="csr"), 10**6)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_dense_rows_past_the_memory_that_is_free(metric, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 1 << 29)
    monkeypatch.setattr("psutil.swap_memory", lambda: type("Swap", (), {"free": 0}))
    options = {"metric": metric, "backend": "cpu"}
    with pytest.raises(MemoryError, match=r"need about 32.0 GiB beyond X, but 0.5 GiB are free"):
        fit(np.broadcast_to(1.0, (2**30, 1)), 2, **options)
    with pytest.raises(MemoryError, match=r"^100000 centres of 1000 columns"):
        fit_batch(np.broadcast_to(1.0, (1000, 100, 1000)), 100, **options)


def fit_with_free_memory(free, monkeypatch, *arguments):
    """The result, or None if the fit is refused, and the most memory that it took."""
    monkeypatch.setattr(memory, "WORTH_ASKING", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: free - tracemalloc.get_traced_memory()[0])
    monkeypatch.setattr("psutil.swap_memory", lambda: type("Swap", (), {"free": 0}))
    tracemalloc.start()
    try:
        result = fit(*arguments, max_iter=3, random_state=0, backend="cpu", n_threads=1)
    except MemoryError:
        result = None
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return result, peak


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
@pytest.mark.parametrize(
    ("n", "d", "k", "dtype", "extremes"),
    [(400, 1200, 40, "f8", 1), (6000, 200, 30, "f4", 1), (150, 400, 40, "f8", 1e100)],
    ids=["wide", "tall", "long sums"],
)
def test_the_memory_check_counts_what_a_fit_takes(n, d, k, dtype, extremes, init, monkeypatch):
    X = np.random.default_rng(0).normal(size=(n, d)).astype(dtype)
    X[:2, 0] = extremes, 1 / extremes
    for _ in range(2):  # The first compiles.
        expected, needed = fit_with_free_memory(2**40, monkeypatch, X, k, init)
    for share in (0.3, 0.7, 1.3):
        result, peak = fit_with_free_memory(share * needed, monkeypatch, X, k, init)
        assert peak < 1.1 * share * needed
        assert (result is None and share < 1) or result.inertia == expected.inertia


def test_a_fit_with_no_room_for_a_copy_of_the_rows_does_without(monkeypatch):
    X = np.random.default_rng(0).normal(size=(6000, 400)).astype(np.float32)
    expected, _ = fit_with_free_memory(2**40, monkeypatch, X, 20, X[:20])
    result, peak = fit_with_free_memory(X.size, monkeypatch, X, 20, X[:20])
    assert peak < X.size
    np.testing.assert_array_equal(result.centers, expected.centers)


@pytest.mark.parametrize(
    ("X", "k", "hint"),
    [
        (np.zeros((4, 5, 3)), 2, r"pass X.reshape\(-1, 3\)"),
        ([1, 2], "auto", "call gpukmeans.choose_k"),
        ([1, 2], None, "call gpukmeans.choose_k"),
    ],
)
def test_a_newcomers_mistakes_name_the_cure(X, k, hint):
    with pytest.raises(ValueError, match=hint):
        fit(X, k)
