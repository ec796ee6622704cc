"""Input at the limits works, and input past them or past memory is refused before any work."""

import numpy as np
import pytest
from scipy import sparse

from gpukmeans import KMeans, choose_k, fit, fit_batch
from gpukmeans.backends import memory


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
    with pytest.raises(MemoryError, match=r"need at least 20.0 GiB beyond X, but 0.5 GiB are free"):
        fit(np.broadcast_to(1.0, (2**30, 1)), 2, **options)
    with pytest.raises(MemoryError, match=r"^100000 centres of 1000 columns"):
        fit_batch(np.broadcast_to(1.0, (1000, 100, 1000)), 100, **options)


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
