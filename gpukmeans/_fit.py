"""`fit`: check the call, run the loop from each start, and keep the best."""

import math
import warnings
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from . import _checks
from ._lloyd import lloyd, mean_column_variances
from ._result import Clustering, Step
from ._starts import kmeans_plus_plus, random_rows
from .backends.dispatch import Request, open_engine
from .backends.engine import Array, Engine, Problems, center_dtype
from .backends.placement import beside, to_host

STARTS = {"auto": kmeans_plus_plus, "k-means++": kmeans_plus_plus, "random": random_rows}

# What dispatch takes a run to last, if `max_iter` allows.
TYPICAL_ROUNDS = 25


def fit(
    X: object,
    k: int,
    init: object = "auto",
    *,
    sample_weight: object = None,
    max_iter: int = 300,
    tol: float = 0.0,
    n_init: int = 1,
    random_state: int | np.random.Generator | None = None,
    backend: str = "auto",
    n_threads: int | None = None,
    callback: Callable[[Step], object] | None = None,
) -> Clustering:
    """Cluster the rows of X with Lloyd's algorithm, exactly.

    From the same starting centres, every backend returns the same bits.

    Args:
        X: (n, d) real numbers: a NumPy or CuPy array, or anything `np.asarray` takes.
            A flat array is one column. X is never changed.
        k: The number of clusters, from 1 to n.
        init: "auto" or "k-means++" for greedy k-means++, "random" for k random rows, or a
            (k, d) array of centres.
        sample_weight: (n,) weights of at least 0. Weight w acts as w copies of a row.
        max_iter: The most rounds to run.
        tol: If above 0, also stop once the centres' summed squared shift is at most `tol`
            times the mean variance of X's columns.
        n_init: How many starts to try; the lowest inertia wins. An array is tried once.
        random_state: A seed or NumPy generator, for the same result on every run.
        backend: "auto", "cuda" (or "cuda:1"), "cpu", or "numpy" for the slow reference.
        n_threads: The most CPU threads to use. By default, one for each available core.
        callback: Called with a `Step` after each round. Returning True stops the fit.

    Raises:
        ValueError: An argument has a bad value or shape.
        RuntimeError: A GPU was asked for and cannot be used.
    """
    rows = _checks.as_rows(X)
    (n, d), dtype = rows.shape, center_dtype(rows)
    k = _checks.as_count(k, "k")
    if k > n:
        raise ValueError(f"k = {k} is more than the {n} rows of X")
    if not isinstance(init, str):
        init = _checks.as_centers(init, "init", (k, d), dtype)
    elif init not in STARTS:
        raise ValueError(f"init must be one of {list(STARTS)} or a (k, d) array, but is {init!r}")
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be a function, but is {callback!r}")
    weights = _checks.as_weights(sample_weight, n)
    max_iter, n_init = _checks.as_count(max_iter, "max_iter"), _checks.as_count(n_init, "n_init")
    tol = _checks.as_tolerance(tol)
    threads = None if n_threads is None else _checks.as_count(n_threads, "n_threads")
    request = Request(backend, threads)
    if isinstance(init, str) or random_state is not None:
        rng = _checks.as_generator(random_state)
    runs = n_init if isinstance(init, str) else 1

    problems = Problems(rows, weights, np.array([0, n]), k, dtype)
    engine = open_engine(problems, request, passes=runs * min(max_iter, TYPICAL_ROUNDS))
    on_round = None if callback is None else _reporter(callback, engine, rows)

    # Underflow is part of the arithmetic here, whatever the caller has asked NumPy to do about it.
    with np.errstate(under="ignore"):
        _checks.check_values(engine)
        _checks.check_spread(engine)
        shift_limits = tol * mean_column_variances(engine) if tol else None
        best = None
        for _ in range(runs):
            start = STARTS[init](engine, rng) if isinstance(init, str) else init[None]
            run = lloyd(engine, start, max_iter, shift_limits, on_round)
            summary = engine.summary()
            if best is None or summary.inertia < best[1].inertia:
                best = run, summary, engine.centers()
            if run.interrupted:
                break
    assert best is not None
    run, summary, centers = best

    if run.out_of_rows[0]:
        _warn_of_too_few_rows(to_host(summary.labels), weights, k)
    return Clustering(
        centers=beside(rows, centers[0]),
        labels=beside(rows, summary.labels),
        distances=beside(rows, summary.distances),
        sizes=beside(rows, summary.sizes[0]),
        inertia=_as_float(summary.inertia[0]),
        n_iter=int(run.n_iter[0]),
        converged=bool(run.converged[0]),
        backend=engine.name,
        _request=request,
    )


def _reporter(
    callback: Callable[[Step], object], engine: Engine, rows: Array
) -> Callable[[int, np.ndarray], bool]:
    callers_errors = np.geterr()

    def on_round(number: int, moved: np.ndarray) -> bool:
        step = Step(number, beside(rows, engine.centers()[0]), int(moved[0]))
        with np.errstate(**callers_errors):
            answer = callback(step)
        # Not any true value: `lambda step: log.write(...)` returns a count.
        return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))

    return on_round


def _warn_of_too_few_rows(labels: np.ndarray, weights: np.ndarray | None, k: int) -> None:
    """Every row sits on a centre, so the labels in use count the distinct rows."""
    distinct = np.count_nonzero(np.bincount(labels, weights))
    if distinct < k:
        warnings.warn(
            f"X has fewer than k distinct rows{'' if weights is None else ' of positive weight'} "
            f"({distinct} that distances tell apart, for k = {k}), so some clusters are empty",
            stacklevel=3,
        )


def _as_float(value: Fraction) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf
