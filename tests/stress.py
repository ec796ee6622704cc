"""Seeded hostile problems through every way in, each held against the reference.

    python -m tests.stress 100000 --backend cpu --first-seed 0

A seed settles its problem, so `1 --first-seed N` repeats a failure. Set NUMBA_BOUNDSCHECK=1 to
check every index of the CPU kernels as well. "cuda" takes a card, or else the emulator.
"""

import argparse
import contextlib
import sys
import traceback
import warnings
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy import sparse

import gpukmeans
from gpukmeans._backends.partitioned import opening
from gpukmeans._backends.partitioned.budgets import Partition
from gpukmeans._core.metric import METRICS, row_scales, unit_rows
from gpukmeans._core.problem import LARGEST_VALUE, center_dtype
from tests.api.test_batches import assert_equal_single_fits
from tests.api.test_nearest import assert_textbook, model_of
from tests.api.test_silhouette import textbook_silhouette
from tests.backends.cpu.test_sparse import assert_equals_dense
from tests.support import problems
from tests.support.routes import FAST_ROUTES, take_route

STARTS = ["auto", "auto", "k-means++", "random"]
LAYOUTS = [
    np.asarray,
    np.asfortranarray,
    lambda X: X[::-1].copy()[::-1],
    lambda X: X.repeat(2, axis=1)[:, ::2],
    lambda X: X.astype(X.dtype.newbyteorder()) if X.dtype in ("f4", "i8") else X,
]


class Case(NamedTuple):
    rng: np.random.Generator
    X: np.ndarray
    k: int
    init: np.ndarray
    options: dict


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def hostile_rows(rng, n, d, dtype, metric):
    X = problems.as_dtype(pick(rng, problems.KINDS)(rng, n, d), dtype)
    X[rng.integers(n)] = 1  # Rows too close to square are refused.
    return mended(X, metric)


def mended(points, metric, dtype=None):
    """Without the rows that "cosine" refuses."""
    if metric == "cosine":
        dtype = dtype or center_dtype(points)
        points[np.isnan(row_scales(points.astype(dtype), dtype))] = 1
    return points


def draw_case(rng):
    dtype = pick(rng, problems.DTYPES[:2] if rng.random() < 0.7 else problems.DTYPES)
    X, k, init, options = problems.random_problem(rng, pick(rng, problems.KINDS), dtype)
    metric = pick(rng, ["euclidean", *METRICS])
    X, init = pick(rng, LAYOUTS)(mended(X, metric)), mended(init, metric, center_dtype(X))
    return Case(rng, X, k, init, {**options, "metric": metric})


def assert_belongs_to_its_centres(result, X):
    labels, distances = model_of(result.centers, "numpy", result.metric).nearest(X)
    np.testing.assert_array_equal(result.labels, labels[:, 0])
    np.testing.assert_array_equal(result.distances, distances[:, 0])
    np.testing.assert_array_equal(result.sizes, np.bincount(labels[:, 0], None, len(result.sizes)))


def given_start(case, backend):
    problems.assert_equals_reference(case.X, case.k, case.init, backend, **case.options)


def named_start(case, backend):
    """A start need not be the reference's. The rounds after it must be, at any thread count."""
    rng, X, k, _, options = case
    options = {**options, "random_state": int(rng.integers(1000)), "tol": 0}
    start = pick(rng, STARTS)
    got = problems.trace(X, k, start, backend, **options)
    if backend == "cpu" and rng.random() < 0.3:
        assert got == problems.trace(X, k, start, backend, **{**options, "n_threads": 4})
    if "refused" in got:
        return
    centers = [np.frombuffer(held, center_dtype(X)).reshape(k, -1) for held in got["rounds"]]
    if later := got["rounds"][1:]:
        expected = problems.trace(X, k, centers[0], "numpy", **{**options, "max_iter": len(later)})
        assert expected["rounds"] == later
    labels, distances = model_of(centers[-1], "numpy", options["metric"]).nearest(X)
    assert (got["labels"], got["distances"]) == (labels[:, 0].tolist(), distances[:, 0].tolist())


def in_parts(case, backend):
    """Shards, under a limit that leaves some or all of their rows to be streamed."""
    rng, X, k, init, options = case
    metric = "cosine" if options["metric"] == "cosine" else "euclidean"
    options = {**options, "metric": metric}
    shards = np.split(X, np.sort(rng.integers(len(X) + 1, size=rng.integers(3))))
    sizes = Partition(int(rng.choice([0, len(X) // 2])), block_rows=int(rng.choice([40, 64])))
    with mock.patch.object(opening, "partition", return_value=sizes):
        got = problems.trace(shards, k, init, backend, **options)
    assert got == problems.trace(X, k, init, "numpy", **options)


def batch(case, backend):
    rng, X, k, init, options = case
    options, metric = dict(options), options["metric"]
    k, dtype = min(k, 17), X.dtype.newbyteorder("=")
    lengths = k + rng.integers(0, 60, rng.choice([1, 2, 11]))
    Xs = [hostile_rows(rng, n, X.shape[1], dtype, metric) for n in lengths]
    weighted = options.pop("sample_weight", None) is not None
    weights = [problems.random_weights(rng, n) for n in lengths] if weighted else None
    if rng.random() < 0.6:
        starts = [init[:k], *(rows[:k].astype(np.float64) for rows in Xs[1:])]
        assert_equal_single_fits(Xs, starts, backend, weights, **options)
        return
    options |= {"sample_weight": weights, "random_state": 0, "n_init": int(rng.integers(1, 3))}
    results = gpukmeans.fit_batch(Xs, k, pick(rng, STARTS), backend=backend, **options)
    for result, rows in zip(results, Xs, strict=True):
        assert_belongs_to_its_centres(result, rows)


def sparse_rows(case, backend):
    rng, X, k, init, options = case
    metric = "cosine" if options["metric"] == "cosine" else "euclidean"
    X, options = X.astype(center_dtype(X)), {**options, "metric": metric}
    for points in (X, init):
        points[rng.random(points.shape) < rng.choice([0.1, 0.8, 0.97])] = 0
        mended(points, metric, X.dtype)
    rows = sparse.csr_array(X)
    if rng.random() < 0.6:
        assert_equals_dense(rows, k, init, **options)
        return
    result = gpukmeans.fit(rows, k, pick(rng, STARTS), random_state=0, **options)
    count = int(rng.integers(1, k + 1))
    indices, distances = result.nearest(rows, count)
    expected = model_of(result.centers, "numpy", metric).nearest(X, count)
    np.testing.assert_array_equal(result.labels, expected[0][:, 0])
    np.testing.assert_array_equal(indices, expected[0])
    np.testing.assert_allclose(distances, expected[1], 1e-9)


def nearest(case, backend):
    rng, X, _, init, options = case
    metric, dtype = options["metric"], pick(rng, problems.DTYPES[:2])
    others = hostile_rows(rng, int(rng.choice([1, 7, 130])), X.shape[1], dtype, metric)
    centers = mended(np.vstack([problems.as_dtype(init, dtype), others]), metric)
    centers = unit_rows(centers, dtype) if metric == "cosine" else centers
    count = min(len(centers), int(rng.choice([1, 2, 3, 10, 100])))
    with mock.patch("gpukmeans._backends.cpu.ranking.LEAST_PRODUCTS", 0):
        assert_textbook(X, centers, count, backend, metric)


def chosen_k(case, backend):
    rng, X, k, _, options = case
    ks = range(1, min(k, 9) + 1)
    choice = gpukmeans.choose_k(
        X, ks, pick(rng, STARTS), backend=backend, random_state=0, **options
    )
    assert choice.k == len(choice.clustering.centers)
    assert choice.scores.inertia[choice.k - 1] == choice.clustering.inertia
    assert_belongs_to_its_centres(choice.clustering, X)


def silhouette(case, backend):
    rng, X, k, _, options = case
    labels = rng.integers(-1, k + 1, min(len(X), 200))
    X, metric = X[: len(labels)], options["metric"]
    if len(set(labels) - {-1}) > 1:
        as_sparse = backend == "cpu" and metric != "manhattan" and rng.random() < 0.3
        rows = sparse.csr_array(X.astype(center_dtype(X))) if as_sparse else X
        found = gpukmeans.silhouette(rows, labels, metric=metric, backend=backend)
        # The angles within a far cloud have few digits left beyond the rounding of unit rows.
        tolerance = 1e-3 if metric == "cosine" else 1e-6
        np.testing.assert_allclose(found, textbook_silhouette(X, labels, metric), atol=tolerance)


def prepared_rows(case, backend):
    """Rows with gaps, scaled. The model must give the fit's own labels from the raw rows."""
    rng, X, k, _, options = case
    holed = np.where(rng.random(X.shape) < 0.1 / X.shape[1], np.nan, X.astype(center_dtype(X)))
    holed[0], missing = X[0], pick(rng, ["skip", "mean"])
    k = min(k, np.count_nonzero(~np.isnan(holed).any(axis=1)))
    options = {"scale": True, "missing": missing, "max_iter": 3, "random_state": 0}
    result = gpukmeans.fit(holed, k, "random", backend=backend, **options)
    expected = gpukmeans.fit(np.array_split(holed, 2), k, "random", backend="numpy", **options)
    np.testing.assert_array_equal(result.distances, expected.distances)
    np.testing.assert_array_equal(result.predict(holed), result.labels)
    skipped = np.isnan(holed).any(axis=1) & (missing == "skip")
    np.testing.assert_array_equal(result.labels < 0, skipped)


def levels(case, backend):
    """Each level's labels are the reference's, for the parent's rows or for the residuals."""
    rng, X, k, _, options = case
    weights, metric = options.get("sample_weight"), options["metric"]
    options = {"sample_weight": weights, "backend": backend, "random_state": 0}
    k = min(k, 20, len(X) if weights is None else np.count_nonzero(weights))
    largest = min(float(np.finfo(center_dtype(X)).max), LARGEST_VALUE)
    if k > 1 and (metric != "euclidean" or rng.random() < 0.5):
        ks = int(rng.integers(1, k)), k
        result = gpukmeans.fit_tree(X, ks, pick(rng, STARTS), metric=metric, **options)
    elif np.abs(X.astype(float)).max() < largest / 2:  # or a residual could be refused
        metric = "euclidean"
        result = gpukmeans.fit_residual(X, (k, k), pick(rng, STARTS), **options)
    else:
        return
    (top, below), (above, labels) = result.centers, result.labels.T
    np.testing.assert_array_equal(result.predict(X), result.labels)
    np.testing.assert_array_equal(above, model_of(top, "numpy", metric).predict(X))
    if result.kind == "residual":
        left = X.astype(top.dtype) - top[above]
        np.testing.assert_array_equal(labels, model_of(below, "numpy", metric).predict(left))
        return
    for parent in np.unique(above):
        children, own = np.flatnonzero(result.parents[1] == parent), above == parent
        nearest_child = model_of(below[children], "numpy", metric).predict(X[own])
        np.testing.assert_array_equal(labels[own], children[nearest_child])


def one_column(case, backend):
    """No other start ends lower than the default, beyond the rounding of its centres."""
    _, X, k, _, options = case
    column, weights = X[:, :1].astype(np.float64), options.get("sample_weight")
    options = {"sample_weight": weights, "backend": backend, "random_state": 0}
    best = gpukmeans.fit(column, k, **options)
    other = gpukmeans.fit(column, k, "k-means++", n_init=3, **options)
    with np.errstate(all="ignore"):
        rounding = np.square(4 * np.spacing(column[:, 0])) * (1 if weights is None else weights)
        assert best.inertia <= other.inertia * (1 + 1e-6) + rounding.sum()
    assert_belongs_to_its_centres(best, column)


def size_limits(case, backend):
    """The limits hold, the prices prove the labels optimal, and the bits are the reference's."""
    rng, X, k, init, options = case
    weights, metric = options.get("sample_weight"), METRICS[options["metric"]]
    loads, heaviest = np.ones(len(X)), 0
    if weights is not None:
        loads, heaviest = np.asarray(weights, float), np.max(weights)
    least = pick(rng, [0, max(0, loads.sum() / k - 2 * heaviest) // 1])
    most = np.ceil(loads.sum() / k + 2 * heaviest) + rng.integers(0, 2, k) * rng.integers(0, 9, k)
    options = {**options, "min_size": least, "max_size": most, "fixed": init[: rng.integers(3)]}
    options["max_iter"] = min(options["max_iter"], 4)
    result = gpukmeans.fit(X, k, init, backend=backend, **options)
    expected = gpukmeans.fit(X, k, init, backend="numpy", **options)
    for part in ("centers", "labels", "distances", "prices"):
        np.testing.assert_array_equal(getattr(result, part), getattr(expected, part))
    found = np.bincount(result.labels, loads, k)
    assert ((least * (1 - 1e-12) <= found) & (found <= most * (1 + 1e-12))).all()
    if weights is None:
        rows = unit_rows(X, result.centers.dtype) if metric.unit_length else X
        prices = result.prices / float(metric.inertia_share)
        priced = metric.costs(rows[:, None], result.centers) + prices
        own = priced[np.arange(len(X)), result.labels]
        assert (own - priced.min(axis=1) <= 1e-12 * (abs(own) + abs(prices).max()) + 1e-300).all()
        assert (found == most)[prices > 1e-12 * abs(prices).max()].all()
        assert (found == least)[prices < -1e-12 * abs(prices).max()].all()


# Each check, and how many seeds take it in each turn.
SHARES = {
    given_start: 5,
    named_start: 4,
    in_parts: 2,
    batch: 2,
    sparse_rows: 3,
    nearest: 3,
    chosen_k: 1,
    one_column: 1,
    levels: 2,
    silhouette: 1,
    prepared_rows: 1,
    size_limits: 1,
}
CHECKS = [check for check, share in SHARES.items() for _ in range(share)]


def check_of(seed, backend):
    check = CHECKS[seed % len(CHECKS)]
    return given_start if check is sparse_rows and backend != "cpu" else check


def run_seed(seed, backend):
    """Raises if the problem of this seed gets a wrong answer, an error or a stray warning."""
    rng = np.random.default_rng(seed)
    route = pick(rng, [route for route in FAST_ROUTES if route.startswith(backend)])
    case = draw_case(rng)
    with take_route(route), warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".* fewer than k distinct rows")
        try:
            check_of(seed, backend)(case, backend)
        except ValueError as error:
            if "vanish" not in str(error):
                raise


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int)
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args(arguments)
    done, wrong = Counter(), []
    with contextlib.suppress(KeyboardInterrupt):
        for seed in range(given.first_seed, given.first_seed + given.count):
            name = check_of(seed, given.backend).__name__
            try:
                run_seed(seed, given.backend)
            except Exception:
                wrong.append(seed)
                print(f"Seed {seed}, {name}:", traceback.format_exc(-3), flush=True)
            done[name] += 1
    print(f"{done.total()} run, {len(wrong)} wrong {wrong[:20]}: {dict(done)}")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
