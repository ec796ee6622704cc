"""`fit`: check the call, solve, and hand the answer back."""

import os
from collections.abc import Callable

import numpy as np

from gpukmeans._algorithms.checkpoint import Checkpoint
from gpukmeans._algorithms.identity import identify
from gpukmeans._algorithms.solve import solve
from gpukmeans._backends.devices import surviving_late_failure
from gpukmeans._core.metric import MetricName, as_metric
from gpukmeans._core.progress import showing
from gpukmeans._io.preparation.prepared import prepare
from gpukmeans._io.preparation.raw import Columns
from gpukmeans._io.preparation.record import Missing
from .constraints import Constraints
from .fitting import as_clustering, open_checked, warn_of_too_few_rows, with_preparation
from .observers import observers_for
from .options import as_config, as_count, as_request, as_start
from .results import Clustering, Step
from .types import ArrayT, Backend, Init, Input, RandomState


@surviving_late_failure
def fit(
    X: Input[ArrayT],
    k: int,
    init: Init = "auto",
    *,
    metric: MetricName = "euclidean",
    sample_weight: object = None,
    min_size: object = None,
    max_size: object = None,
    fixed: object = None,
    columns: Columns = None,
    scale: bool = False,
    missing: Missing = "error",
    max_iter: int = 300,
    tol: float = 0.0,
    n_init: int = 1,
    random_state: RandomState = None,
    backend: Backend = "auto",
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
) -> Clustering[ArrayT]:
    """Cluster the rows of X with Lloyd's algorithm, exactly.

    From the same starting centres, every backend returns the same bits.

    Args:
        X: (n, d) real numbers: a NumPy, CuPy, PyTorch or JAX array, a pandas, polars or Arrow
            table, or anything `np.asarray` takes. A flat array is one column. X is never changed.
            For more than memory holds: a file, folder or pattern; a memory-mapped, Zarr or HDF5
            array; a list of such shards; or a Dask array.
        k: The number of clusters, from 1 to n.
        init: "auto" for a start that needs no restarts, "k-means++" for greedy k-means++,
            "random" for k random rows, or a (k, d) array of centres in the units of X.
        metric: "euclidean", "cosine" for spherical k-means, or "manhattan" for k-medians.
        sample_weight: (n,) weights of at least 0. Weight w acts as w copies of a row.
        min_size, max_size: Limits on each cluster's rows, or with `sample_weight` on its weight:
            one number, or k. They are never broken.
        fixed: (m, d) centres, in the units of X, that never move. They are the first m of the k.
        columns: The names of the columns to use, or their positions from 0. A text column among
            them is one-hot encoded, and counts as much as one scaled column.
        scale: Whether to give each column mean 0 and variance 1 first.
        missing: What becomes of a row with NaN or null: "error"; "skip", which gives it the label
            -1; or "mean", which fills in the column's mean.
        max_iter: The most rounds to run.
        tol: If above 0, also stop once the centres' summed squared shift is at most `tol`
            times the mean variance of X's columns.
        n_init: How many starts to try; the lowest inertia wins. An array is tried once.
        random_state: A seed or NumPy generator, for the same result on every run.
        backend: "auto", "cuda" (or "cuda:1"), a list of GPUs to share the rows, "cpu", or
            "numpy" for the slow reference.
        n_threads: The most CPU threads to use. By default, one for each available core.
        memory_limit: The most bytes of rows and caches to hold, on the host and on each GPU or
            worker, as a number or as text such as "1GB". What does not fit is streamed. By default
            it follows from the free memory.
        checkpoint: A file in which the fit saves its place. If it exists, the same call goes on
            from there, to the same result.
        callback: Called with a `Step` after each round. Returning True stops the fit.
        progress: Whether to show the phase, the round and the rows moved.

    Raises:
        ValueError: An argument has a bad value or shape, the limits cannot be met, or the
            checkpoint is not this call's.
        RuntimeError: A GPU was asked for and cannot be used.
    """
    prepared = prepare(X, columns, scale, missing, as_metric(metric), sample_weight)
    data = prepared.data
    n, d = data.rows.shape
    k = as_count(k, "k")
    if k > n:
        raise ValueError(f"k = {k} is more than {prepared.spell_rows()}")
    problems = data.problems(prepared.weights, k, as_metric(metric))
    config = as_config(k, max_iter, tol, n_init, random_state)
    constraints = Constraints(min_size, max_size, prepared.points(fixed, "fixed"))
    config = constraints.added_to(config, problems, data.columns)
    request = as_request(backend, n_threads, memory_limit)
    start = as_start(prepared.points(init, "init"), (k, d), data, problems.metric, request)
    with showing(progress):
        observers = observers_for(callback, data.home)
        passes, from_centers = config.passes_from(start, problems), not isinstance(start, str)
        dataset = open_checked(problems, data, request, passes, from_centers)
        if checkpoint is None:
            solution = solve(dataset, config, start, observers)
        else:
            call, rng = identify(dataset, config, start, request), np.random.default_rng(config.rng)
            saver = Checkpoint(checkpoint, call, problems, rng)
            with saver as resume:
                config = config._replace(rng=rng)
                solution = solve(dataset, config, start, [saver, *observers], resume)
    warn_of_too_few_rows(solution, problems)
    return with_preparation(as_clustering(solution, dataset, data, request), prepared)
