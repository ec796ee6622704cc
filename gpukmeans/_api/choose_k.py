"""`choose_k`: check the candidates, search among them, and hand the choice back."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gpukmeans._algorithms.k_search import search_k
from gpukmeans._algorithms.starts import STARTS
from gpukmeans._backends.devices import surviving_late_failure
from gpukmeans._core.metric import MetricName, as_metric
from gpukmeans._core.progress import showing
from gpukmeans._core.protocols import Dataset
from gpukmeans._io.preparation.prepared import Prepared, prepare
from gpukmeans._io.preparation.raw import Columns
from gpukmeans._io.preparation.record import Missing
from .choice import Choice
from .fitting import as_clustering, open_checked, warn_of_too_few_rows, with_preparation
from .observers import observers_for
from .options import as_config, as_count, as_request
from .results import Step
from .types import ArrayT, Backend, Input, RandomState, StartName

FEWEST_CANDIDATES, MOST_CANDIDATES = 8, 64
# The default range grows while the best k lies near its end, within these limits.
MOST_GROWN_CANDIDATES, FEWEST_ROWS_A_CLUSTER = 256, 3


@surviving_late_failure
def choose_k(
    X: Input[ArrayT],
    ks: Iterable[int] | None = None,
    init: StartName = "auto",
    *,
    metric: MetricName = "euclidean",
    sample_weight: object = None,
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
    callback: Callable[[Step], object] | None = None,
    progress: bool = False,
) -> Choice[ArrayT]:
    """Choose the number of clusters, and cluster X with it. The other options are as for `fit`.

    Args:
        X: As for `fit`.
        ks: The candidates. By default 1 to √n or 64, whichever is less, and further if the best
            lies near that end. If 1 is among them, it is the answer for data with no clusters.
        init: The name of a start, for the chosen k and for the fits that candidates above 6
            are merged from.
        callback: Sees every candidate's rounds. If it stops one, the choice is among those so far.
            Each range of them comes largest first.

    Raises:
        ValueError: An argument has a bad value or shape.
        RuntimeError: A GPU was asked for and cannot be used.
    """
    prepared = prepare(X, columns, scale, missing, as_metric(metric), sample_weight)
    data = prepared.data
    n = data.rows.shape[0]
    weights = prepared.weights
    counted = n if weights is None else int(np.count_nonzero(weights))
    candidates = _default_candidates(counted) if ks is None else _as_candidates(ks, prepared)
    if not isinstance(init, str) or init not in STARTS:
        raise ValueError(f"init must be one of {list(STARTS)}, but is {init!r:.60}")
    problems = data.problems(weights, candidates[-1], as_metric(metric))
    config = as_config(problems.k, max_iter, tol, n_init, random_state)
    request = as_request(backend, n_threads, memory_limit)
    limit = min(counted // FEWEST_ROWS_A_CLUSTER, MOST_GROWN_CANDIDATES) if ks is None else 0

    def open_for(k: int, passes: int) -> Dataset:
        return open_checked(replace(problems, k=k), data, request, passes)

    with showing(progress):
        observers = observers_for(callback, data.home)
        dataset, scores, best = search_k(
            open_for, config, init, observers, candidates, limit, problems
        )
    warn_of_too_few_rows(best, problems)
    clustering = with_preparation(as_clustering(best, dataset, data, request), prepared)
    return Choice(scores.best_k, scores, clustering)


def _default_candidates(n: int) -> list[int]:
    most = min(max(math.isqrt(n), min(FEWEST_CANDIDATES, n // 2), 1), MOST_CANDIDATES)
    return list(range(1, most + 1))


def _as_candidates(ks: object, prepared: Prepared) -> list[int]:
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must list the candidates, as range(2, 11) does, but is {ks!r}")
    candidates = set()
    for value in ks:
        if (k := as_count(value, "each of ks")) > prepared.data.rows.shape[0]:
            raise ValueError(f"ks holds {k}, which is more than {prepared.spell_rows()}")
        candidates.add(k)
    if not candidates:
        raise ValueError("ks is empty")
    return sorted(candidates)
