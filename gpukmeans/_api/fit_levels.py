"""`fit_tree` and `fit_residual`: check the call, fit each level, and hand them back."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from gpukmeans._algorithms.levels.codebook import Level
from gpukmeans._algorithms.levels.residual import fit_codebooks
from gpukmeans._algorithms.levels.tree import grow_tree
from gpukmeans._algorithms.solve import Config
from gpukmeans._algorithms.starts import STARTS
from gpukmeans._backends.devices import surviving_late_failure
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import EUCLIDEAN, Metric, MetricName, as_metric
from gpukmeans._core.problem import Array
from gpukmeans._core.progress import showing
from gpukmeans._core.protocols import Dataset
from gpukmeans._io.preparation.prepared import Prepared, prepare
from gpukmeans._io.preparation.raw import Columns
from gpukmeans._io.preparation.record import Missing
from gpukmeans._io.values import check_values
from .fitting import open_checked
from .level_limits import LevelSizes, with_residual_limits, with_tree_limits
from .levels import Levels, LevelsKind, check_rows_suit
from .observers import observers_for
from .options import as_config, as_count, as_request
from .types import ArrayT, Backend, Input, RandomState, StartName


@surviving_late_failure
def fit_tree(
    X: Input[ArrayT],
    ks: Iterable[int],
    init: StartName = "auto",
    *,
    metric: MetricName = "euclidean",
    sample_weight: object = None,
    columns: Columns = None,
    scale: bool = False,
    missing: Missing = "error",
    min_size: LevelSizes = None,
    max_size: LevelSizes = None,
    max_iter: int = 3,
    n_init: int = 1,
    random_state: RandomState = None,
    backend: Backend = "auto",
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool = False,
) -> Levels[ArrayT]:
    """Cluster X, then the rows of each cluster, and so on. The other options are as for `fit`.

    Args:
        X: As for `fit`, but not on Dask.
        ks: Each level's total number of clusters, such as (64, 4096). A level's clusters are
            shared among their parents by what lowers the inertia most.
        init: The name of a start. "auto" is a brief search here, since there are many problems.
        min_size, max_size: Limits for the last level's clusters, or a number or None for each
            level. Down to the last level that has any, the clusters are shared evenly.
        max_iter: The most rounds of each problem.
    """
    prepared = prepare(X, columns, scale, missing, as_metric(metric), sample_weight)
    configs = _as_configs("tree", prepared, ks, init, max_iter, n_init, random_state)
    problems = prepared.data.problems(prepared.weights, configs[0].k, as_metric(metric))
    configs = with_tree_limits(configs, min_size, max_size, problems)
    request = as_request(backend, n_threads, memory_limit)
    with showing(progress):
        passes = configs[0].n_init * (configs[0].max_iter + 1)
        dataset = open_checked(problems, prepared.data, request.halved(), passes)
        levels = grow_tree(dataset, configs, init, observers_for(None, prepared.data.home))
    return _as_levels("tree", levels, prepared, problems.metric, dataset.name, request)


@surviving_late_failure
def fit_residual(
    X: Input[ArrayT],
    ks: Iterable[int],
    init: StartName = "auto",
    *,
    sample_weight: object = None,
    columns: Columns = None,
    scale: bool = False,
    missing: Missing = "error",
    min_size: LevelSizes = None,
    max_size: LevelSizes = None,
    max_iter: int = 3,
    n_init: int = 1,
    random_state: RandomState = None,
    backend: Backend = "auto",
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
    progress: bool = False,
) -> Levels[ArrayT]:
    """Cluster X, then each row less its centre, and so on. The other options are as for `fit`.

    Args:
        X: As for `fit`, but neither sparse nor on Dask.
        ks: The size of each level's codebook, such as (256, 256, 256).
        init: The name of a start.
        min_size, max_size: Limits for every level's clusters, or a number or None for each level.
        max_iter: The most rounds of each level.
    """
    prepared = prepare(X, columns, scale, missing, EUCLIDEAN, sample_weight)
    configs = _as_configs("residual", prepared, ks, init, max_iter, n_init, random_state)
    first = prepared.data.problems(prepared.weights, configs[0].k, EUCLIDEAN)
    configs = with_residual_limits(configs, min_size, max_size, first)
    request = as_request(backend, n_threads, memory_limit)
    names: list[str] = []

    def open_for(rows: Array, config: Config) -> Dataset:
        data = prepared.data._replace(rows=rows)
        problems = data.problems(prepared.weights, config.k, EUCLIDEAN)
        passes = config.passes_from(init, problems)
        if names:  # Residuals may be as close together as they like.
            check_values(dataset := open_dataset(problems, request, passes, fitting=True))
        else:
            dataset = open_checked(problems, data, request, passes)
        names.append(dataset.name)
        return dataset

    with showing(progress):
        observers = observers_for(None, prepared.data.home)
        levels = fit_codebooks(prepared.data.rows, open_for, configs, init, observers)
    return _as_levels("residual", levels, prepared, EUCLIDEAN, names[0], request)


def _as_configs(
    kind: LevelsKind,
    prepared: Prepared,
    ks: object,
    init: object,
    max_iter: object,
    n_init: object,
    random_state: object,
) -> list[Config]:
    """One for each level. They share a generator."""
    check_rows_suit(kind, prepared.data)
    if not isinstance(init, str) or init not in STARTS:
        raise ValueError(f"init must be one of {list(STARTS)}, but is {init!r:.60}")
    counts = [as_count(k, "each of ks") for k in ks] if isinstance(ks, Iterable) else []
    if not counts:
        raise ValueError(f"ks must give each level's number of clusters, but is {ks!r}")
    if max(counts) > prepared.data.rows.shape[0]:
        raise ValueError(f"ks holds {max(counts)}, which is more than {prepared.spell_rows()}")
    if kind == "tree":
        _check_totals(counts, prepared.weights)
    config = as_config(counts[0], max_iter, 0, n_init, random_state)
    rng = np.random.default_rng(config.rng)
    return [config._replace(k=k, rng=rng) for k in counts]


def _check_totals(ks: list[int], weights: np.ndarray | None) -> None:
    for above, k in pairwise(ks):
        if k <= above:
            raise ValueError(
                f"each of a tree's ks is that level's total, so they must rise, but are {ks}; "
                f"for {k} in each of {above} clusters, the total is {above * k}"
            )
    if weights is not None and ks[-1] > (weighted := np.count_nonzero(weights)):
        raise ValueError(f"ks holds {ks[-1]}, and only {weighted} rows have a positive weight")


def _as_levels(
    kind: LevelsKind,
    levels: list[Level],
    prepared: Prepared,
    metric: Metric,
    backend: str,
    request: Request,
) -> Levels[Any]:
    home, codebooks = prepared.data.home, [level.codebook for level in levels]
    labels = np.stack([level.labels for level in levels], axis=1)
    sizes = [np.bincount(level.labels, minlength=len(level.codebook.centers)) for level in levels]
    prices = None
    if any(own.prices is not None for own in codebooks):
        prices = [
            np.zeros(len(own.centers)) if own.prices is None else own.prices for own in codebooks
        ]
    return Levels(
        kind=kind,
        centers=[home.give_back_exactly(codebook.centers) for codebook in codebooks],
        labels=prepared.spread(home.give_back(labels), -1),
        sizes=list(map(home.give_back, sizes)),
        inertia=np.array([level.inertia for level in levels]),
        parents=[home.give_back(own.parents()) for own in codebooks] if kind == "tree" else None,
        prices=prices and list(map(home.give_back_exactly, prices)),
        backend=backend,
        metric=metric.name,
        _request=request,
        **prepared.preparation._asdict(),
    )
