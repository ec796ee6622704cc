"""Sparse rows give the labels and centres of the same rows, dense, in the reference."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import gpukmeans
from gpukmeans._core.metric import row_scales
from gpukmeans._core.problem import center_dtype
from tests.support import problems
from tests.support.problems import all_distances
from tests.support.routes import take_route

METRICS = ["euclidean", "cosine"]


def assert_equals_dense(rows, k, init, **options):
    got = problems.trace(rows, k, init, "cpu", **options)
    expected = problems.trace(rows.toarray(), k, init, "numpy", **options)
    if "refused" not in expected:
        for trace in (got, expected):
            inertia, *trace["scalars"] = trace["scalars"]
            trace["distances"].append(inertia)
        np.testing.assert_allclose(got.pop("distances"), expected.pop("distances"), 1e-9)
    assert [part for part in expected if got.get(part) != expected[part]] == []


@pytest.mark.parametrize("value", [1e-305, 5e-320])
def test_weighted_means_near_the_subnormals(value):
    X = np.full((3, 2), value)
    result = gpukmeans.fit(sparse.csr_array(X), 1, X[:1], sample_weight=[1, 0.3, 1])
    assert result.centers.tolist() == [[value, value]]


def documents(n, d, topics, words=12):
    """Counts of words, most of which belong to the row's topic."""
    rng = np.random.default_rng(0)
    own = rng.integers(3, size=(n, words)) * topics + np.arange(n)[:, None] % topics
    columns = np.hstack([own, rng.integers(d, size=(n, 2))])
    places = np.arange(n).repeat(words + 2), columns.ravel()
    return sparse.csr_array((np.ones(columns.size, np.float32), places), (n, d))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_hard_values(metric, kind):
    for seed, route in enumerate(["cpu", "cpu", "cpu-narrow-yinyang", "cpu-hamerly"]):
        rng = np.random.default_rng([seed, problems.KINDS.index(kind), METRICS.index(metric)])
        X, k, init, options = problems.random_problem(rng, kind, problems.DTYPES[seed % 2])
        for points in (X, init):
            points[rng.random(points.shape) < rng.choice([0.1, 0.8])] = 0
            if metric == "cosine":
                points[np.isnan(row_scales(points.astype(X.dtype), center_dtype(X))), 0] = 1
        with take_route(route):
            assert_equals_dense(sparse.csr_array(X), k, init, metric=metric, **options)


@pytest.mark.parametrize("metric", METRICS)
def test_rows_that_share_no_column_with_any_centre(metric):
    """Unit rows are then equally far from all the centres, but for the reference's rounding."""
    X = sparse.random_array((150, 400), density=0.02, rng=np.random.default_rng(0)).toarray()
    X = X[X.any(axis=1)]
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    assert_equals_dense(sparse.csr_array(X), 9, X[:9], metric=metric, max_iter=3)


def test_empty_centres_take_the_references_farthest_rows():
    """Each row has the same values in other columns, so only rounding orders their distances."""
    rng = np.random.default_rng(0)
    X = np.array([np.roll(row, at) for row in [np.r_[rng.random(7), [0] * 53]] for at in range(60)])
    assert_equals_dense(sparse.csr_array(X), 5, np.zeros((5, 60)), max_iter=2)


@pytest.mark.parametrize(
    "make",
    [
        *(sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix, sparse.lil_array),
        *(lambda X, dtype=dtype: X.astype(dtype) for dtype in ("?", "u1", "i8", "g")),
        lambda X: sparse.csr_array(
            (X.data, X.indices.astype("i8"), X.indptr.astype("i8")), X.shape
        ),
    ],
)
def test_other_formats_and_types(make):
    X = documents(60, 70, 3)
    assert_equals_dense(make(X), 3, X[:3].toarray(), max_iter=3)


def test_unsorted_and_repeated_columns_are_added_up_in_a_copy():
    parts = np.array([1.0, 2, 3, 9]), np.array([2, 0, 2, 1]), np.array([0, 3, 3, 4])
    X = sparse.csr_array(tuple(part.copy() for part in parts), (3, 3))
    assert gpukmeans.fit(X, 1).centers.tolist() == [[2 / 3, 3, 4 / 3]]
    assert [a.tolist() for a in (X.data, X.indices, X.indptr)] == [a.tolist() for a in parts]


def test_no_stored_values():
    with pytest.warns(UserWarning, match="fewer than k distinct rows"):
        result = gpukmeans.fit(sparse.csr_array((5, 4)), 2)
    assert result.inertia == 0
    assert result.predict(sparse.csr_array((0, 4))).shape == (0,)


@pytest.mark.parametrize("metric", METRICS)
def test_predict_mixes_dense_and_sparse(metric):
    X = documents(200, 90, 4)
    rows, dense = (gpukmeans.fit(A, 4, X[:4].toarray(), metric=metric) for A in (X, X.toarray()))
    assert rows.predict(X.toarray()).tolist() == dense.labels.tolist()
    assert dense.predict(X.astype(np.float64)).tolist() == dense.labels.tolist()


@pytest.mark.parametrize("metric", METRICS)
def test_the_nearest_few_are_in_the_references_order(metric):
    X = documents(120, 90, 30).astype(np.float64) / 10
    centers = X[:20].toarray()
    rows, dense = (
        gpukmeans.fit(centers, 20, centers, metric=metric, backend=backend)
        for backend in ("cpu", "numpy")
    )
    for count in (2, 20):
        got, expected = rows.nearest(X, count), dense.nearest(X.toarray(), count)
        np.testing.assert_array_equal(got[0], expected[0])
        np.testing.assert_allclose(got[1], expected[1], 1e-12)
    every = all_distances(rows, X, X.dtype)
    np.testing.assert_allclose(np.sort(every), expected[1], 1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_every_start_works_in_little_memory(metric, init):
    n, d, k = 20_000, 20_000, 6
    X = documents(n, d, k)
    options = {"metric": metric, "random_state": 0, "n_init": 1 if init == "auto" else 3}
    gpukmeans.fit(X[:50], k, init, **options)  # Compiling is not the fit's memory.
    tracemalloc.start()
    try:
        result = gpukmeans.fit(X, k, init, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * X.data.nbytes + 128 * n + 120 * k * d
    topics = len(set(zip(np.arange(n) % k, result.labels, strict=True)))
    assert topics == k or init == "random"


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.nan, {}, "NaN at row 99998, column 77"),
        (-1e200, {"metric": "cosine"}, "-1e\\+200 at row 99998, column 77"),
        (0, {"metric": "cosine"}, "row 99998 of X is all zeros"),
        (1, {"metric": "manhattan"}, "takes no sparse rows"),
        (1, {"backend": "cuda"}, "takes no sparse rows"),
        (1j, {}, "complex"),
    ],
)
def test_bad_input(value, options, message):
    n = 100_000
    values = np.r_[np.ones(n - 2), value, 1]
    X = sparse.csr_array((values, np.full(n, 77), np.arange(n + 1)), (n, 10**6))
    X.eliminate_zeros()
    with pytest.raises(ValueError, match=message):
        gpukmeans.fit(X, 2, **options)


def test_a_column_past_the_end_is_refused():
    X = sparse.csr_array(np.eye(3))
    X.indices[2] = 3
    with pytest.raises(ValueError, match="not a valid sparse array"):
        gpukmeans.fit(X, 2)


def test_rows_too_close_to_square_are_refused():
    with pytest.raises(ValueError, match="vanish"):
        gpukmeans.fit(sparse.eye_array(100_000) * 1e-200, 2)
