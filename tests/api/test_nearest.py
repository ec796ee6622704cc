"""`nearest` and `members`, and the distances to all centres that the estimator hands out."""

import dataclasses
import tracemalloc

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._backends import reference
from gpukmeans._backends.factory import prepare_centers
from gpukmeans._core.metric import METRICS, unit_rows
from tests.support import problems
from tests.support.cuda_routes import any_gpu
from tests.support.problems import all_distances


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def backend(request, monkeypatch):
    """Small inputs take the CPU's screen, and several batches on a GPU."""
    if request.param == "cpu":
        monkeypatch.setattr("gpukmeans._backends.cpu.ranking.LEAST_PRODUCTS", 0)
    if request.param != "cuda":
        yield request.param
        return
    with any_gpu():
        monkeypatch.setattr("gpukmeans._backends.cuda.ranking.MOST_SCORES", 1)
        yield "cuda"


def model_of(centers, backend, metric="euclidean"):
    model = fit([1.0], 1, backend="numpy")
    request = model._request._replace(backend=backend)
    return dataclasses.replace(model, centers=centers, metric=metric, _request=request)


def assert_textbook(X, centers, count, backend, metric="euclidean"):
    rows = unit_rows(X, centers.dtype) if metric == "cosine" else X
    with np.errstate(under="ignore", over="ignore"):
        costs = reference.costs(rows[:, None], centers, METRICS[metric])
        order, distances = costs.argsort(kind="stable")[:, :count], METRICS[metric].distances(costs)
        rounded = distances.astype(centers.dtype)
    model = model_of(centers, backend, metric)
    indices, found = model.nearest(X, count)
    assert (indices.dtype, found.dtype) == (np.int32, np.float64)
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_array_equal(found, np.take_along_axis(distances, order, axis=1))
    np.testing.assert_array_equal(all_distances(model, X, centers.dtype), rounded)
    prepared = prepare_centers(centers, METRICS[metric], model._request)
    if prepared and (quick := prepared.nearest(X[:20], count)):
        np.testing.assert_array_equal(quick[0], indices[:20])
        np.testing.assert_array_equal(quick[1], found[:20])


@pytest.mark.parametrize("kind", problems.KINDS, ids=lambda kind: kind.__name__)
def test_nearest_is_the_textbooks_order(backend, kind):
    rng = np.random.default_rng(problems.KINDS.index(kind))
    for trial in range(12 if backend == "cpu" else 2):
        n, d = rng.choice([1, 17, 150]), rng.choice([1, 2, 3, 9, 33, 70])
        k = int(rng.choice([2, 7, 45, 130, 260]))
        dtype = np.dtype("f4" if trial % 2 else "f8")
        both = problems.as_dtype(kind(rng, n + k, d), dtype)
        count = min(k, int(rng.choice([1, 2, 3, 10, 40, 200], p=[0.1, 0.25, 0.25, 0.2, 0.1, 0.1])))
        assert_textbook(both[:n], both[n:], count, backend)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", [problems.blobs, problems.decimals])
def test_nearest_under_each_metric(backend, metric, kind):
    both = kind(np.random.default_rng(0), 210, 11).astype(np.float32)
    centers = unit_rows(both[140:], both.dtype) if metric == "cosine" else both[140:]
    for count in (1, 5):
        assert_textbook(both[:140], centers, count, backend, metric)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_screens_leave_close_calls_for_last_place_to_float64(backend, dtype):
    """Each row has one clear winner, and lies all but midway between the next two centres."""
    rng = np.random.default_rng(0)
    sites, axes = problems.noise(rng, 40, 24), problems.noise(rng, 40, 24) / 2
    # Neighbours fall in different groups on the CPU, and so can both set the threshold.
    centers = np.stack([sites, sites + axes, sites - axes], axis=1).reshape(-1, 24)
    X = np.tile(sites, (4, 1)) + problems.noise(rng, 160, 24) * 1e-8
    assert_textbook(X.astype(dtype), centers.astype(dtype), 2, backend)


def test_far_centres_are_ranked_by_their_true_distance(backend):
    """The CPU's screen pulls them all onto one sphere, where their order is lost."""
    rng = np.random.default_rng(0)
    centers = problems.noise(rng, 90, 6) * 10.0 ** rng.uniform(1, 4, (90, 1))
    centers[:2] = problems.noise(rng, 2, 6)
    assert_textbook(problems.noise(rng, 100, 6), centers, 4, backend)


def test_nearest_takes_other_types_and_layouts(backend):
    rng = np.random.default_rng(0)
    X, centers = rng.integers(0, 9, (40, 10)), rng.random((30, 5), np.float32) * 9
    for dtype in ("u1", "f2", "i8", "f8"):
        assert_textbook(X.astype(dtype)[::-1, ::2], centers, 3, backend)


def test_gpu_rows_are_ranked_on_cuda_and_stay_there():
    X = problems.blobs(np.random.default_rng(0), 200, 5).astype(np.float32)
    model = model_of(X[:20], "auto")
    with any_gpu() as cupy:
        found = [part.get() for part in model.nearest(cupy.asarray(X), 3)]
    np.testing.assert_array_equal(found, model_of(X[:20], "numpy").nearest(X, 3))


def test_nearest_makes_no_matrix_of_all_distances():
    X = np.arange(20_000.0)
    model = model_of(X[::10, None].copy(), "cpu")
    model.nearest(X, 2)
    tracemalloc.start()
    indices, _ = model.nearest(X, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert indices[15].tolist() == [1, 2]
    assert peak < len(X) * len(model.centers) / 4


def test_nearest_checks_its_arguments():
    model = fit([[0, 0], [1, 1], [5, 5]], 2, random_state=0)
    assert [part.shape for part in model.nearest(np.empty((0, 2)), 2)] == [(0, 2)] * 2
    for X, n, cause in [
        ([[0, 0]], 3, "n = 3 is more than the 2 centres"),
        ([[0, 0]], 0, "n must be a whole number"),
        ([[0, 0], [0, np.nan]], 2, "NaN at row 1, column 1"),
        ([[0, 0, 0]], 2, "the centres have 2 columns"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.nearest(X, n)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 2e150])
def test_a_bad_value_is_found_in_a_row_that_the_frame_does_not_sample(backend, value):
    X = problems.noise(np.random.default_rng(0), 299, 3)
    model = model_of(X[:50].copy(), backend)
    X[-1, 2] = value
    with pytest.raises(ValueError, match="at row 298, column 2"):
        model.nearest(X, 2)
    with pytest.raises(ValueError, match="at row 298, column 2"):
        all_distances(model, X, X.dtype)


def test_members_come_nearest_first_and_ties_to_the_lowest():
    result = fit([3, 100, -3, 1, 102, -1, 0], 2, [0, 100])
    assert result.members(0).tolist() == [6, 3, 5, 0, 2]
    assert result.members(np.int32(1)).tolist() == [1, 4]
    for cluster in (2, -1, 0.0, True, "0"):
        with pytest.raises(ValueError, match="from 0 to 1"):
            result.members(cluster)
