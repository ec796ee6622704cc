"""`fit_batch`: many independent problems, in one dataset and one loop."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, overload

import numpy as np

from gpukmeans._algorithms.group_fits import GroupFits
from gpukmeans._algorithms.solve import Config, Solution, Start, solve
from gpukmeans._backends.devices import surviving_late_failure
from gpukmeans._backends.plan import Request
from gpukmeans._core.groups import Groups
from gpukmeans._core.metric import MetricName, as_metric
from gpukmeans._core.placement import device_of, library_of, selecting, to_host
from gpukmeans._core.problem import Array, Problems, as_float, center_dtype
from gpukmeans._core.progress import showing
from gpukmeans._core.protocols import Dataset
from gpukmeans._io.arrays import Data, as_array, as_data
from gpukmeans._io.conversion import as_weights, check_size, on_host
from gpukmeans._io.sparse import is_sparse
from .constraints import as_limits
from .fitting import open_checked, warn_of_too_few_rows
from .observers import observers_for
from .options import as_config, as_count, as_request, as_start
from .results import Clustering
from .types import ArrayT, Backend, Init, Input, RandomState


class Batch(Sequence[Clustering[ArrayT]]):
    """The `Clustering` of each of B problems, and their parts stacked.

    Attributes:
        centers: (B, k, d), in the library and on the device of Xs. It serves as a warm `init`.
            With a k for each problem, this and `sizes` are lists of B arrays.
        labels, distances: (B, n) if every problem has n rows, and otherwise a list of B arrays.
        sizes: (B, k).
        prices: (B, k), or None without limits.
        inertia, n_iter, converged: (B,) NumPy arrays.
        backend: What ran.
    """

    prices: ArrayT | None = None

    def __init__(self, solution: Solution, dataset: Dataset, data: Data, request: Request) -> None:
        (run, summary, centers, prices), home = solution, data.home
        self.centers: ArrayT = _each(home.give_back_exactly, centers)
        self.sizes: ArrayT = _each(home.give_back, summary.sizes)
        self.prices = None if prices is None else _each(home.give_back_exactly, prices)
        self.inertia: np.ndarray = np.array([as_float(value) for value in summary.inertia])
        self.n_iter, self.converged, self.backend = run.n_iter, run.converged, dataset.name
        self._labels = home.give_back(summary.labels)
        self._distances = home.give_back(summary.distances)
        self._edges: list[int] = dataset.problems.edges.tolist()
        self._shared = dataset.problems.metric.name, data.columns, request

    @cached_property
    def labels(self) -> ArrayT | list[ArrayT]:
        return self._by_problem(self._labels)

    @cached_property
    def distances(self) -> ArrayT | list[ArrayT]:
        return self._by_problem(self._distances)

    def _by_problem(self, values: Array) -> Any:
        edges = self._edges
        if np.ptp(np.diff(edges)) == 0:
            return values.reshape(len(self), -1)
        return [values[edges[at] : edges[at + 1]] for at in range(len(self))]

    def __len__(self) -> int:
        return len(self._edges) - 1

    @overload
    def __getitem__(self, index: int) -> Clustering[ArrayT]: ...

    @overload
    def __getitem__(self, index: slice) -> list[Clustering[ArrayT]]: ...

    def __getitem__(self, index: int | slice) -> Clustering[ArrayT] | list[Clustering[ArrayT]]:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        span, (metric, columns, request) = slice(*self._edges[at : at + 2]), self._shared
        return Clustering(
            centers=self.centers[at],
            labels=self._labels[span],
            distances=self._distances[span],
            sizes=self.sizes[at],
            inertia=float(self.inertia[at]),
            n_iter=int(self.n_iter[at]),
            converged=bool(self.converged[at]),
            backend=self.backend,
            metric=metric,
            columns=columns,
            _request=request,
            prices=None if self.prices is None else self.prices[at],
        )

    def __repr__(self) -> str:
        fewest, most = min(map(len, self.centers)), max(map(len, self.centers))
        k, d = f"{fewest} to {most}" if fewest < most else most, self.centers[0].shape[1]
        return (
            f"Batch({len(self)} problems, {self._edges[-1]} rows, d={d}, k={k}, "
            f"{np.count_nonzero(self.converged)} converged, backend={self.backend!r})"
        )


def _each(give_back: Callable[[Array], Any], values: Array) -> Any:
    return list(map(give_back, values)) if isinstance(values, list) else give_back(values)


@surviving_late_failure
def fit_batch(
    Xs: Input[ArrayT] | Sequence[Input[ArrayT]],
    k: int | Sequence[int] | np.ndarray,
    init: Init = "auto",
    *,
    metric: MetricName = "euclidean",
    sample_weight: object = None,
    min_size: object = None,
    max_size: object = None,
    max_iter: int = 300,
    tol: float = 0.0,
    n_init: int = 1,
    random_state: RandomState = None,
    backend: Backend = "auto",
    n_threads: int | None = None,
    progress: bool = False,
) -> Batch[ArrayT]:
    """Cluster B independent problems at once. From the same centres, each equals its own `fit`.

    Each problem stops by itself, and keeps its own best of `n_init` runs. The other options are
    as for `fit`.

    Args:
        Xs: A (B, n, d) array, or a list of B arrays or tables that share d, a type and a device.
        k: The number of clusters in every problem, or B numbers. Problems with the same k run
            together, so a few different numbers cost little.
        init: The name of a start, (B, k, d) centres or a list of them, or (k, d) centres for all.
        sample_weight: (B, n) weights, a list with each problem's weights or None, or (n,) for all.
        min_size, max_size: One number or k for all the problems, or (B, 1) or (B, k) numbers.
            With a k for each problem, a problem takes the first of these that it needs.
    """
    data, edges = _join(Xs) if isinstance(Xs, list | tuple) else _flatten(Xs)
    lengths = np.diff(edges)
    ks = _as_ks(k, lengths)
    weights = None if sample_weight is None else _as_weights(sample_weight, lengths.tolist())
    problems = data.problems(weights, int(ks.max()), as_metric(metric), edges)
    config = as_config(problems.k, max_iter, tol, n_init, random_state)
    is_ragged = ks.ndim == 1
    config = config._replace(limits=as_limits(min_size, max_size, problems, ks))
    request = as_request(backend, n_threads)
    if is_ragged:
        start = _as_ragged_starts(init, ks, problems, data, request)
    else:
        start = _as_starts(init, problems, data, request)
    with showing(progress):
        dataset = open_checked(problems, data, request, config.passes_from(start, problems))
        if is_ragged:
            solution = _solve_ragged(dataset, ks, config, start)
        else:
            solution = solve(dataset, config, start, observers_for(None, data.home))
    warn_of_too_few_rows(solution, problems)
    return Batch(solution, dataset, data, request)


def _as_ks(k: Any, lengths: np.ndarray) -> np.ndarray:
    """One number for all the problems, as an array with no axes, or a number for each."""
    if isinstance(k, list | tuple) or getattr(k, "ndim", 0) > 0:
        each = k if isinstance(k, list | tuple) else on_host(k, "k").tolist()
        if len(each) != len(lengths):
            raise ValueError(f"k is for {len(each)} problems, and Xs has {len(lengths)}")
        ks = np.array([as_count(own, f"k[{at}]") for at, own in enumerate(each)])
    else:
        ks = np.array(as_count(k, "k"))
    if (ks > lengths).any():
        at = int(np.argmax(ks - lengths))
        raise ValueError(
            f"k = {ks[at] if ks.ndim else ks} is more than the {lengths[at]} rows of Xs[{at}]"
        )
    return ks


def _solve_ragged(dataset: Dataset, ks: np.ndarray, config: Config, start: Any) -> Solution:
    def setup(_: Dataset, numbers: np.ndarray, own: Config) -> tuple[Config, Start]:
        if own.limits is not None:
            own = own._replace(limits=own.limits.of(numbers, own.k))
        return own, start if isinstance(start, str) else np.array([start[at] for at in numbers])

    edges, fits = dataset.problems.edges, GroupFits(dataset, len(ks))
    fits.solve(Groups(np.arange(edges[-1]), edges, ks), config, setup)
    return fits.solution()


def _flatten(Xs: object) -> tuple[Data, np.ndarray]:
    data = as_array(Xs, "Xs")
    shape = data.rows.shape
    if len(shape) != 3 or 0 in shape:
        hint = "; for problems of one column, pass Xs[..., None]" if len(shape) == 2 else ""
        raise ValueError(
            f"Xs must be a list, or have shape (problems, rows, columns), but has {shape}{hint}"
        )
    count, n, d = shape
    check_size(count * n, d, "Xs")
    with selecting(data.rows):
        return data._replace(rows=data.rows.reshape(-1, d)), np.arange(count + 1) * n


def _join(Xs: Sequence[object]) -> tuple[Data, np.ndarray]:
    if not Xs:
        raise ValueError("Xs holds no problems")
    first = as_data(Xs[0], "Xs[0]")
    rest = (as_data(X, f"Xs[{at}]", columns=first.columns) for at, X in enumerate(Xs[1:], 1))
    parts = [first.rows, *(data.rows for data in rest)]
    wanted = _traits(first.rows)
    for at, rows in enumerate(parts):
        if is_sparse(rows):
            raise ValueError(f"Xs[{at}] is sparse, and fit_batch takes dense problems only")
        for (trait, value), usual in zip(_traits(rows).items(), wanted.values(), strict=True):
            if value != usual:
                raise ValueError(
                    f"the problems must share their {trait}, "
                    f"but Xs[0] has {usual} and Xs[{at}] has {value}"
                )
    edges = np.cumsum([0, *map(len, parts)])
    check_size(int(edges[-1]), first.rows.shape[1], "Xs")
    mixed = any(rows.dtype != first.rows.dtype for rows in parts)
    with selecting(first.rows):
        if mixed:
            parts = [rows.astype(center_dtype(rows), copy=False) for rows in parts]
        return first._replace(rows=library_of(first.rows).concatenate(parts)), edges


def _traits(rows: Array) -> dict[str, object]:
    gpu = device_of(rows)
    return {
        "number of columns": rows.shape[1],
        "device": "cpu" if gpu is None else f"cuda:{gpu}",
        "type of centres": center_dtype(rows),
    }


def _as_ragged_starts(
    init: object, ks: np.ndarray, problems: Problems, data: Data, request: Request
) -> Start:
    """A name, or a list with each problem's centres."""
    d = problems.rows.shape[1]
    if isinstance(init, str):
        return as_start(init, (), data, problems.metric, request)
    if not isinstance(init, list | tuple) or len(init) != len(ks):
        raise ValueError(f"with a k for each problem, init must be a name or {len(ks)} arrays")
    return [
        to_host(as_start(own, (k, d), data, problems.metric, request, f"init[{at}]"))[0]
        for at, (own, k) in enumerate(zip(init, ks.tolist(), strict=True))
    ]


def _as_starts(init: object, problems: Problems, data: Data, request: Request) -> Start:
    count, k, d = shape = problems.count, problems.k, problems.rows.shape[1]
    check = partial(as_start, data=data, metric=problems.metric, request=request)
    if isinstance(init, str):
        return check(init, shape)
    if isinstance(init, list | tuple):
        init = [to_host(as_array(part, "init", data.columns).rows) for part in init]
    given = as_array(init, "init", data.columns).rows
    if given.shape in ((k, d), (k,)) and (*given.shape, 1) != shape:
        return np.repeat(to_host(check(given, (k, d))), count, axis=0)
    return check(given, shape)


def _as_weights(sample_weight: object, lengths: list[int]) -> np.ndarray | None:
    each: Any = sample_weight
    if not isinstance(each, list | tuple) or all(map(np.isscalar, each)):
        each = on_host(sample_weight, "sample_weight")
        each = [each] * len(lengths) if each.ndim < 2 else each
    if len(each) != len(lengths):
        raise ValueError(f"sample_weight is for {len(each)} problems, and Xs has {len(lengths)}")
    parts = [
        as_weights(weights, n, f"sample_weight[{at}]")
        for at, (weights, n) in enumerate(zip(each, lengths, strict=True))
    ]
    if all(part is None for part in parts):
        return None
    pairs = zip(parts, lengths, strict=True)
    return np.concatenate([np.ones(n) if part is None else part for part, n in pairs])
