"""The cosine and manhattan metrics: their definitions, and the reference's bits on every route."""

import numpy as np
import pytest

import gpukmeans
from gpukmeans._algorithms.lloyd import lloyd
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import MANHATTAN, METRICS, row_scales, unit_rows
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, center_dtype
from tests.support import problems
from tests.support.routes import FAST_ROUTES, take_route

# Manhattan has no screens to choose from. The CPU's second route has tiny blocks, and threads.
ROUTES = [
    *(("cosine", route) for route in FAST_ROUTES),
    *(("manhattan", route) for route in ["cpu", "cpu-direct", "cuda"]),
]


@pytest.fixture(params=ROUTES, ids="-".join)
def route(request):
    """The `metric` and `backend` arguments."""
    metric, name = request.param
    with take_route(name) as backend:
        yield {"metric": metric, "backend": backend}


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def plain_backend(request):
    with take_route(request.param) as backend:
        yield backend


def assert_equals_reference(rng, kind, dtype, route):
    X, k, init, options = problems.random_problem(rng, kind, dtype)
    if route["metric"] == "cosine":
        for points in (X, init):
            points[np.isnan(row_scales(points.astype(center_dtype(X)), center_dtype(X)))] = 1
    problems.assert_equals_reference(X, k, init, **route, **options)


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_hard_values(route, kind):
    seed = [problems.KINDS.index(kind), *map(ord, str(route))]
    for dtype in problems.DTYPES[:2]:
        assert_equals_reference(np.random.default_rng([*seed, dtype.itemsize]), kind, dtype, route)


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_other_types(metric, backend):
    with take_route(backend):
        for seed, dtype in enumerate(map(np.dtype, ["f2", "u1", "i8", "bfloat16"])):
            route = {"metric": metric, "backend": backend}
            assert_equals_reference(np.random.default_rng(seed), problems.blobs, dtype, route)


def test_strided_rows_and_many_centres(route):
    X = problems.blobs(np.random.default_rng(0), 400, 42).astype(np.float32, order="F")[::-1, ::2]
    problems.assert_equals_reference(X, 75, X[:75], **route, max_iter=3)


@pytest.mark.parametrize(("fitted", "predicted"), [("f4", "f8"), ("f8", "f4")])
def test_predict_takes_another_type(route, fitted, predicted):
    rng = np.random.default_rng(0)
    centers, X = (1 + problems.ties(rng, n, 5) + 1e-8 * problems.noise(rng, n, 5) for n in (9, 200))
    got, expected = (
        gpukmeans.fit(centers.astype(fitted), 9, centers, **{**route, "backend": backend})
        .predict(X.astype(predicted))
        .tolist()
        for backend in (route["backend"], "numpy")
    )
    assert got == expected


def test_problems_run_together_equal_their_own_fits(route):
    rng, k = np.random.default_rng(0), 6
    Xs = [problems.blobs(rng, n, 5).astype(np.float32) for n in (130, 6, 41)]
    weights, edges = rng.integers(1, 4, 177) / 3, np.array([0, 130, 136, 177])
    batch = Problems(np.vstack(Xs), weights, edges, k, Xs[0].dtype, METRICS[route["metric"]])
    dataset = open_dataset(batch, Request(route["backend"], 2), passes=25)
    run = lloyd(dataset, dataset.rows_at(edges[:-1, None] + np.arange(k)), 20)
    assert len(set(run.n_iter)) > 1
    for p, X in enumerate(Xs):
        options = {"metric": route["metric"], "sample_weight": weights[batch.span(p)]}
        alone = gpukmeans.fit(X, k, X[:k], backend="numpy", **options)
        assert to_host(dataset.assigner.centers())[p].tolist() == alone.centers.tolist()
        assert float(dataset.assigner.summary().inertia[p]) == alone.inertia


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_starts_find_clear_clusters(plain_backend, metric, init):
    rng = np.random.default_rng(0)
    truth = np.arange(240) % 8
    X = (50 * np.eye(8)[truth] + rng.normal(size=(240, 8))).astype(np.float32)
    result = gpukmeans.fit(X, 8, init, metric=metric, random_state=0, backend=plain_backend)
    assert len(set(zip(truth, result.labels, strict=True))) == len(set(result.labels)) == 8


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_manhattan_gains_are_the_references(plain_backend, dtype):
    rng = np.random.default_rng(0)
    X = problems.blobs(rng, 300, 19).astype(dtype)
    batch = Problems(X, rng.random(300), np.array([0, 300]), 3, X.dtype, MANHATTAN)
    seeding = open_dataset(batch, Request(plain_backend, 2), passes=25).seeding()
    mass = seeding.add_seeds(X[None, :2].astype(np.float64))[0]
    costs = np.abs(X[:, None].astype(float) - X[:40]).sum(axis=2)
    gaps = costs[:, :2].min(axis=1)
    expected = batch.weights @ np.maximum(gaps[:, None] - costs, 0) / (batch.weights @ gaps)
    np.testing.assert_allclose(seeding.gains(np.arange(40)[None])[0] / mass, expected, atol=1e-6)


def test_cosine_in_its_own_terms(plain_backend):
    X = np.array([[3, 0], [40, 30], [0, -2.0]])
    result = gpukmeans.fit(
        X, 2, [[5, 0], [0, -1]], metric="cosine", sample_weight=[2, 2, 1], backend=plain_backend
    )
    np.testing.assert_allclose(result.centers, [np.array([3, 1]) / 10**0.5, [0, -1]], 1e-15)
    np.testing.assert_allclose(result.distances, [1 - 3 / 10**0.5, 1 - 3 / 10**0.5, 0], 1e-14)
    assert result.inertia == pytest.approx(4 * (1 - 3 / 10**0.5), 1e-14)


def test_opposite_rows_keep_the_old_centre(plain_backend):
    X = np.array([[2.0, 0], [-5, 0]])
    result = gpukmeans.fit(X, 1, [[0, 3]], metric="cosine", backend=plain_backend)
    assert (result.centers.tolist(), result.inertia) == ([[0, 1]], 2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_too_few_directions_end_the_fit(plain_backend, dtype):
    X = np.random.default_rng(0).normal(size=(6, 9)).astype(dtype)
    X = np.vstack([X, 2 * X, X / 4])
    with pytest.warns(UserWarning, match="fewer than k distinct rows"):
        result = gpukmeans.fit(X, 8, X[:8], metric="cosine", backend=plain_backend)
    assert (result.inertia, result.n_iter) == (0, 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("d", [1, 3, 8, 300])
def test_a_unit_row_stays_as_it_is(dtype, d):
    units = unit_rows(problems.heavy_tails(np.random.default_rng(d), 2000, d), np.dtype(dtype))
    np.testing.assert_allclose(np.linalg.norm(units.astype(float), axis=1), 1, 2e-7)
    np.testing.assert_array_equal(unit_rows(units, units.dtype), units)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "row 70 of X is all zeros"),
        (1e-160, "row 70 of X has a length outside"),
        (np.nan, "NaN at row 70, column 0"),
        (1e200, "1e\\+200 at row 70, column 0"),
    ],
)
def test_a_row_with_no_direction_is_named(plain_backend, value, message):
    X = np.random.default_rng(0).normal(size=(100, 5))
    result = gpukmeans.fit(X, 3, X[:3], metric="cosine", backend=plain_backend)
    X[70] = value
    with pytest.raises(ValueError, match=message):
        gpukmeans.fit(X, 3, metric="cosine", backend=plain_backend)
    with pytest.raises(ValueError, match=message):
        result.predict(X)


def median_of(X, weights, backend):
    options = {"metric": "manhattan", "sample_weight": weights, "backend": backend}
    return gpukmeans.fit(X, 1, X[:1], **options).centers[0].tolist()


def test_manhattan_in_its_own_terms(plain_backend):
    X = np.array([[0, 0], [1, 4], [9, 1], [50, 50.0]])
    result = gpukmeans.fit(
        X, 2, X[[0, 3]], metric="manhattan", sample_weight=[2, 2, 1, 1], backend=plain_backend
    )
    assert result.centers.tolist() == [[1, 1], [50, 50]]
    assert (result.distances.tolist(), result.inertia) == ([2, 3, 8, 0], 18)


@pytest.mark.parametrize("kind", [problems.noise, problems.ties, problems.every_magnitude])
def test_a_weight_acts_as_copies_in_numpys_median(plain_backend, kind):
    rng = np.random.default_rng(0)
    for n in (2, 7, 1300):
        X, copies = kind(rng, n, 6), rng.integers(0, 3, n) + (np.arange(n) < 2)
        X[0] = 1
        assert median_of(X, None, plain_backend) == np.median(X, axis=0).tolist()
        expected = np.median(X.repeat(copies, axis=0), axis=0).tolist()
        assert median_of(X, copies, plain_backend) == expected


@pytest.mark.parametrize(
    ("weights", "median"),
    [
        ([0.1, 0.2, 0.2, 0.1], 3),
        ([0.1, 0.2, 0.3, 0], 2),  # as floats, 0.1 + 0.2 is a little over 0.3
        ([1e308, 5e-324, 0, 1e308], 2),
        ([1e308, 5e-324, 5e-324, 1e308], 3),
        ([1, 0, 0, 1], 4.5),
    ],
)
def test_the_half_is_exact(plain_backend, weights, median):
    assert median_of(np.array([[1.0], [2], [4], [8]]), weights, plain_backend) == [median]


def test_float32_does_not_decide_a_close_call(plain_backend):
    """Each small term is lost to float32 beside the large one, unless the small ones come first."""
    far, near = [1] + [2.0**-25] * 8, [2.0**-25] * 4 + [0] * 4 + [1]
    centers = np.array([far, near], np.float32)
    result = gpukmeans.fit(centers, 2, centers, metric="manhattan", backend=plain_backend)
    assert result.predict(np.zeros((1, 9), np.float32)).tolist() == [1]
