"""Every fast path gives the reference's bits, round by round."""

import numpy as np
import pytest

import gpukmeans
from gpukmeans._backends.reference import nearest
from tests.support import problems


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("dtype", problems.DTYPES[:2], ids=str)
def test_hard_values(fast_backend, kind, dtype):
    for seed in range(4):
        rng = np.random.default_rng([seed, problems.KINDS.index(kind), dtype.itemsize])
        X, k, init, options = problems.random_problem(rng, kind, dtype)
        problems.assert_equals_reference(X, k, init, fast_backend, **options)


@pytest.mark.parametrize("dtype", problems.DTYPES[2:], ids=str)
def test_other_types(fast_backend, dtype):
    kinds = [problems.blobs, problems.ties, problems.outliers, problems.every_magnitude]
    for seed, kind in enumerate(kinds):
        rng = np.random.default_rng([seed, problems.DTYPES.index(dtype)])
        X, k, init, options = problems.random_problem(rng, kind, dtype)
        problems.assert_equals_reference(X, k, init, fast_backend, **options)


@pytest.mark.parametrize(("n", "d", "k"), [(760, 2, 300), (700, 20, 257), (330, 130, 130)])
def test_many_centres(fast_backend, n, d, k):
    X = problems.blobs(np.random.default_rng(d), n, d).astype(np.float32)
    problems.assert_equals_reference(X, k, X[:k], fast_backend, max_iter=4)


def test_a_long_run(fast_backend):
    """Bounds carried over many rounds, in which few rows move."""
    X = problems.noise(np.random.default_rng(0), 1500, 4)
    problems.assert_equals_reference(X, 40, X[:40] / 20, fast_backend)


@pytest.mark.parametrize("fitted", ["f4", "f8"])
@pytest.mark.parametrize("predicted", ["f4", "f8", "u1"])
def test_predict_rounds_neither_rows_nor_centres(fast_backend, fitted, predicted):
    rng = np.random.default_rng(0)
    centers = (100 + 2 * problems.ties(rng, 30, 5) + 1e-7 * problems.noise(rng, 30, 5)).astype(
        fitted
    )
    centers = np.unique(centers, axis=0)
    result = gpukmeans.fit(centers, len(centers), centers, backend=fast_backend)
    X = (100.0 + rng.integers(0, 5, (300, 5)) + 1e-7 * problems.noise(rng, 300, 5)).astype(
        predicted
    )
    np.testing.assert_array_equal(result.predict(X), nearest(X, centers))
