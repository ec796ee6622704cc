"""Parts on the workers of a Dask cluster, one for each chunk of a Dask array.

Every task is a pure function of its chunk and of centres that the scheduler holds. So Dask may run
it again or elsewhere, as it does when a worker dies, and the result is the same.
"""

import copy
import dataclasses
import importlib.util
import threading
import uuid
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import dask
import dask.array as da
import distributed
import numpy as np

from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Dataset
from gpukmeans._core.shards import ArrayShard, LazyRows, Shards
from gpukmeans._core.totals import TotalsChange, added
from ..common.layouts import TotalsLayout
from ..devices import on_devices
from ..plan import Plan, plan
from .budgets import affordable_prices
from .dataset import Opener, PartitionedDataset
from .executor import Column, Executor
from .parts import KeptPart, Part, PartsRound, PerRow, StreamedPart

# How many totals one task adds up.
FAN_IN = 8
# Copies of an array that come to less travel sooner with each task than as a task of their own.
SMALL_BYTES = 1 << 21
# By default, the parts on a worker take this share of its memory. Dask spills above 0.6.
WORKER_SHARE = 0.25


_submitting = threading.Lock()
_checked_clients: weakref.WeakSet[Any] = weakref.WeakSet()


class DaskRows(LazyRows):
    def __init__(self, array: da.Array) -> None:
        self.array, self.shape, self.dtype = array.rechunk({1: -1}), array.shape, array.dtype
        self.functions: tuple[Callable[[Array], Array], ...] = ()

    def locate(self, row: int) -> tuple[str, int]:
        return "X", row

    def mapped(self, function: Callable[[Array], Array], dtype: np.dtype) -> Self:
        """Each chunk goes through it after its checks, since it would drop a mask."""
        other = copy.copy(self)
        other.functions, other.dtype = (*self.functions, function), dtype
        return other


def check_dense(chunk: object, name: str) -> None:
    if hasattr(type(chunk), "nnz"):
        method = "toarray" if hasattr(chunk, "toarray") else "todense"
        raise ValueError(
            f"{name} has sparse chunks, and Dask workers take dense ones only; pass "
            f"{name}.map_blocks(lambda c: c.{method}(), meta=np.empty((0, 0), {name}.dtype))"
        )


def fetched(array: da.Array) -> np.ndarray | None:
    """A result's array, through the client that made it. None if that client is closed."""
    client = getattr(array, "_gpukmeans_client", None)
    return array.compute(scheduler=client) if client is None or client.status == "running" else None


def check_installed(client: Any) -> None:
    """The scheduler unpickles each task too, and blames a missing package on the versions."""

    def is_installed() -> bool:  # A local function travels whole, so it runs without the package.
        return importlib.util.find_spec("gpukmeans") is not None

    if client in _checked_clients:
        return
    workers = client.run(is_installed, on_error="ignore")
    lacking = [f"worker {address}" for address, found in workers.items() if not found]
    if not client.run_on_scheduler(is_installed):
        lacking.insert(0, "scheduler")
    if lacking:
        raise ImportError(
            f"gpukmeans is not installed on the Dask {lacking[0]}; install gpukmeans[dask] on the "
            "scheduler and on every worker"
        )
    _checked_clients.add(client)


def open_cluster(problems: Problems, plan: Plan, open_sample: Opener) -> Dataset:
    try:
        client = distributed.get_client()
    except ValueError:
        raise ValueError(
            "X is a Dask array, and there is no dask.distributed.Client; "
            "start one, or pass X.compute()"
        ) from None
    # The caller's machine need not have what the workers have.
    samples_on = "cpu" if plan.request.backend == "cpu" else "auto"
    return PartitionedDataset(DaskExecutor(client, problems, plan), plan, samples_on, open_sample)


class DaskExecutor(Executor):
    name, remote = "dask", True

    def __init__(self, client: Any, problems: Problems, plan: Plan) -> None:
        self._client, self.problems, self.passes = client, problems, plan.passes
        lengths = np.array(problems.rows.array.chunks[0])
        self._filled, self.edges = np.flatnonzero(lengths), np.unique([0, *lengths.cumsum()])
        threads = list(client.nthreads().values()) or [1]
        idle = min(*threads, sum(threads) // len(self._filled))
        self.request = plan.request._replace(n_threads=plan.request.n_threads or max(1, idle))
        self._sent: deque[tuple[np.ndarray, Any]] = deque(maxlen=3)
        self._opened: list[Any] = []

    @property
    def _chunks(self) -> list[Any]:
        """For a single pass they stay lazy, so that Dask drops each as soon as it is done."""
        if not self._opened:
            problems, weights = self.problems, self.problems.weights
            blocks = problems.rows.array.to_delayed().ravel()[self._filled]
            for block, first, stop in zip(blocks, self.edges, self.edges[1:], strict=False):
                own = None if weights is None else weights[first:stop]
                # No row of this is ever read: it carries the shape and type that were promised.
                promised = np.empty((stop - first, 0), problems.rows.dtype)
                spec = _ChunkSpec(problems.with_rows(promised, own), int(first), self)
                self._opened.append(_task(_as_chunk, _WorkerPart)(block, spec))
            if self.passes > 1:
                self._opened = self._compute(self._opened)
        return self._opened

    def _compute(self, tasks: list[Any]) -> list[Any]:
        # Centres go through the scheduler on purpose: what is scattered dies with its worker.
        # Dask's settings are global, and threads that overlapped would restore each other's.
        with (
            _submitting,
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}),
        ):
            return self._client.compute(tasks, optimize_graph=False)

    def _results(self, tasks: list[Any]) -> list[Any]:
        return self._client.gather(self._compute(tasks))

    def _shared(self, value: Any) -> Any:
        """A large array is sent once, and then from worker to worker. It serves two rounds."""
        if not isinstance(value, np.ndarray) or value.nbytes * len(self._filled) < SMALL_BYTES:
            return value
        for array, future in self._sent:
            if array is value:
                return future
        (future,) = self._compute([_task(np.asarray)(value)])
        self._sent.append((value, future))
        return future

    def _calls(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        call, shared = _task(_WorkerPart.call, method), [*map(self._shared, arguments)]
        return [call(chunk, method, *shared) for chunk in self._chunks]

    def ask_all(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self._results(self._calls(method, *arguments))

    def ask_some(self, method: Callable[..., Any], own: dict[int, Any], *shared: Any) -> list[Any]:
        call, rest = _task(_WorkerPart.call, method), [*map(self._shared, shared)]
        return self._results([call(self._chunks[at], method, own[at], *rest) for at in own])

    def per_row(
        self, columns: list[Column], method: Callable[..., PerRow], *arguments: Any
    ) -> tuple[list[Array], list[Any]]:
        answers, joined = self._compute(self._calls(method, *arguments)), []
        for at, (dtype, shape) in enumerate(columns):
            pieces = [
                da.from_delayed(_task(_array_of)(answer, at), (length, *shape), dtype)
                for answer, length in zip(answers, np.diff(self.edges).tolist(), strict=True)
            ]
            joined.append(array := da.concatenate(pieces))
            array._gpukmeans_client = self._client  # Dask cannot say whose results an array holds.
        return joined, self._results([_task(_rest_of)(answer) for answer in answers])

    def totals(
        self, centers: np.ndarray, before: np.ndarray | None, layout: TotalsLayout
    ) -> TotalsChange | None:
        """Each worker's are added up there, so that one set leaves it."""
        leaves = self._calls(_moves, centers, before, layout)
        if before is None:
            self._by_worker = self._grouped_by_worker()
        by_worker = [_tree([leaves[at] for at in own]) for own in self._by_worker]
        return self._results([_tree(by_worker)])[0]

    def _grouped_by_worker(self) -> list[list[int]]:
        if self.passes == 1:
            return [list(range(len(self._chunks)))]
        homes, groups = self._client.who_has(self._chunks), defaultdict(list)
        for at, chunk in enumerate(self._chunks):
            groups[min(homes.get(chunk.key) or [""])].append(at)
        return list(groups.values())


def _task(function: Callable[..., Any], named_after: Any = None) -> Callable[..., Any]:
    """Dask learns how long tasks take by their names, and moves those that seem worth it."""
    name = "gpukmeans-" + (named_after or function).__name__.strip("_").lower()
    task = dask.delayed(function)
    return lambda *arguments: task(*arguments, dask_key_name=f"{name}-{uuid.uuid4().hex}")


def _tree(tasks: list[Any]) -> Any:
    while len(tasks) > 1:
        tasks = [_task(added)(*tasks[at : at + FAN_IN]) for at in range(0, len(tasks), FAN_IN)]
    return tasks[0]


def _moves(
    part: Part, centers: np.ndarray, before: np.ndarray | None, layout: TotalsLayout
) -> TotalsChange | None:
    part.add_moves(round_ := PartsRound(centers, before, layout))
    return round_.totals()


def _array_of(answer: PerRow, at: int) -> np.ndarray:
    return answer.arrays[at]


def _rest_of(answer: PerRow) -> Any:
    return answer.rest


class _ChunkSpec:
    """What a chunk is to be. Dask would take a tuple or a dataclass apart, to look for tasks."""

    def __init__(self, problems: Problems, first: int, executor: DaskExecutor) -> None:
        self.problems, self.first = problems, first
        rows = executor.problems.rows
        self.width, self.functions = rows.shape[1], rows.functions
        self.request, self.passes = executor.request, executor.passes


def _as_chunk(rows: Array, spec: _ChunkSpec) -> "_WorkerPart":
    """Dask knows for certain what a chunk holds only once it is made."""
    check_dense(rows, "X")
    if isinstance(rows, np.ma.MaskedArray):
        for row, column in np.argwhere(np.ma.getmaskarray(rows))[:1]:
            raise ValueError(f"X has a masked value at row {spec.first + row}, column {column}")
        rows = rows.data
    for function in spec.functions:
        rows = function(rows)
    return _WorkerPart(rows, spec)


class _Claim(NamedTuple):
    device: str
    size: int
    budget: int  # as it was found then


_claims: weakref.WeakKeyDictionary["_WorkerPart", _Claim] = weakref.WeakKeyDictionary()
_keeping = threading.Lock()


class _WorkerPart:
    """A part on a worker. If Dask moves or spills it, only its rows go along."""

    def __init__(self, rows: Array, spec: _ChunkSpec) -> None:
        promised = spec.problems.rows
        if (rows.shape, rows.dtype) != ((len(promised), spec.width), promised.dtype):
            raise ValueError(
                f"the chunk of X at row {spec.first} should be {len(promised)}×{spec.width} "
                f"{promised.dtype}, but has shape {rows.shape} and holds {rows.dtype}"
            )
        self._rows, self._spec, self._lock = rows, spec, threading.Lock()
        self._part: Part | None = None

    def __reduce__(self) -> tuple:
        return _WorkerPart, (self._rows, self._spec)

    def __sizeof__(self) -> int:
        return int(self._rows.nbytes)

    def _open(self) -> Part:
        spec, n = self._spec, len(self._rows)
        problems = dataclasses.replace(spec.problems, rows=self._rows)
        limit = distributed.get_worker().memory_manager.memory_limit
        with _keeping:
            chosen = plan(problems, spec.request, spec.passes)
            device = on_devices(problems, chosen, lambda devices: devices[0])
            prices = affordable_prices(device, problems, spec.request.memory_limit)
            budget = device.budget()
            if device.name == "cpu" and limit and spec.request.memory_limit is None:
                budget = int(WORKER_SHARE * limit)
            problems = dataclasses.replace(problems, rows=Shards([ArrayShard(self._rows)]))
            claim = _Claim(device.name, prices.whole(n), budget)
            claims = [
                claim,
                *(other for other in _claims.values() if other.device == claim.device),
            ]
            # What is free has shrunk since the first claim, by some of what that counts already.
            if spec.passes == 1 or sum(c.size for c in claims) > max(c.budget for c in claims):
                return StreamedPart(problems, slice(0, n), device)
            _claims[self] = claim
            return KeptPart(problems, slice(0, n), device, spec.passes)

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            self._part = part = self._part or self._open()
            try:
                return method(part, *arguments)
            finally:
                part.device.finish()
                part.release()
