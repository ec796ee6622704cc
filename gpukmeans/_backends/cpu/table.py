"""The rows as the CPU kernels see them: in blocks, shared out among threads."""

import ctypes
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._core.metric import unit_tolerance
from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import ValueRange
from gpukmeans.kernels.cpu.assign.costs import CostScratch
from gpukmeans.kernels.cpu.assign.distances import RecheckScratch
from gpukmeans.kernels.cpu.assign.hamerly import TILE_ROWS
from gpukmeans.kernels.cpu.assign.yinyang import BOUND_LANES
from gpukmeans.kernels.cpu.runtime.lists import copy_labels
from gpukmeans.kernels.cpu.runtime.rows import (
    CACHE_LINE,
    Source,
    UnitScaling,
    gather_rows,
    padded,
    source_of,
)
from gpukmeans.kernels.cpu.runtime.value_range import find_range
from ..common.layouts import TotalsLayout, totals_layout
from .workers import Call, PerWorker, Workers

# A block's int16 rows should fill half of a small L2 cache, and a float64 batch half of L1.
BLOCK_BYTES = 1 << 17
MOST_BLOCK_ROWS = 1024
BATCH_BYTES = 1 << 14
# A thread's scratch holds a few dozen rows. Where rows are so wide that this is large, threads are
# limited so that all of it stays under a byte for each value of X.
SCRATCH_BYTES_A_COLUMN = 256
SMALL_SCRATCH = 1 << 20
# Up to this many, Python lists blocks sooner than NumPy does.
FEW_BLOCKS = 20
MANY_LABELS = 100_000


class IterationState(NamedTuple):
    """What the rounds read and write. Its arrays are written in place until the next start."""

    centers: np.ndarray  # (problems, k, padded d) float64
    active: np.ndarray  # (problems,) bool
    labels: np.ndarray  # int32, with some to spare

    @property
    def all_centers(self) -> np.ndarray:
        return self.centers.reshape(-1, self.centers.shape[2])


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """A vector load that straddles two cache lines costs double."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))
    return np.ndarray(shape, dtype, raw, -address % CACHE_LINE)


def cut_into_blocks(edges: np.ndarray, block_rows: int) -> np.ndarray:
    """(problem, first row, row count, own index) for blocks that never span two problems."""
    if len(edges) == 2 and (n := int(edges[1])) <= FEW_BLOCKS * block_rows:
        firsts = enumerate(range(0, n, block_rows))
        return np.array([(0, first, min(block_rows, n - first), at) for at, first in firsts])
    counts = (edges[1:] - edges[:-1] + (block_rows - 1)) // block_rows
    problem = np.arange(len(counts)).repeat(counts)
    index = np.arange(len(problem))
    first = (edges[:-1] - (counts.cumsum() - counts) * block_rows)[problem] + index * block_rows
    lengths = np.minimum(edges[1:][problem] - first, block_rows)
    return np.array([problem, first, lengths, index], np.int64).T.copy()


def range_of_source(source: Source, rows: int, batch_rows: int, workers: Workers) -> ValueRange:
    found = PerWorker(lambda: np.array([0, np.inf]))
    workers.share(
        find_range,
        rows,
        rows * (1 + source.columns / 4),
        lambda worker: (source, np.zeros((batch_rows, source.columns)), found[worker]),
    )
    pairs = [pair.tolist() for pair in found.values()]
    largest, low_bits = zip((0.0, math.inf), *pairs, strict=True)
    return ValueRange(max(largest), math.frexp(min(low_bits))[1] - 1)


class Blocks(ABC):
    """Rows, however they are stored."""

    def __init__(self, problems: Problems, n_threads: int | None, block_rows: int) -> None:
        self.problems, self.workers = problems, Workers(n_threads)
        self.n, self.d = problems.rows.shape
        self.pitch = padded(self.d)
        self.weights = np.empty(0) if problems.weights is None else problems.weights
        most = min(MOST_BLOCK_ROWS, block_rows, -(-self.n // problems.count))
        self.block_rows = padded(max(1, most), BOUND_LANES)
        self.blocks = cut_into_blocks(problems.edges, self.block_rows)

    @functools.cached_property
    @abstractmethod
    def value_range(self) -> ValueRange: ...

    @abstractmethod
    def rows_at(self, indices: np.ndarray) -> np.ndarray: ...

    @functools.cached_property
    def totals_layout(self) -> TotalsLayout:
        return totals_layout(self.problems, self.value_range)

    @functools.cached_property
    def first_blocks(self) -> np.ndarray:
        """Where each problem's blocks start."""
        return self.blocks[:, 0].searchsorted(np.arange(self.problems.count))

    def share(self, kernel: Any, row_nanoseconds: float, arguments: Callable[[int], tuple]) -> None:
        """Run a parallel kernel once over the blocks."""
        self.workers.share(kernel, len(self.blocks), self.n * row_nanoseconds, arguments)

    def copy_labels(self, source: np.ndarray | None, target: np.ndarray) -> np.ndarray:
        """None stands for -1. Much of the time goes on first touching the target's pages."""
        if len(target) < MANY_LABELS:
            target[:] = -1 if source is None else source
        else:
            given = target[:0] if source is None else source, target
            self.workers.share(copy_labels, len(target), len(target), lambda _: given)
        return target

    def call(self, kernel: Any, arguments: Callable[[int], tuple]) -> Call:
        """A parallel kernel over the blocks, to be run in every round."""
        return Call(self.workers, kernel, len(self.blocks), arguments)


class CpuTable(Blocks):
    """Dense rows. With an int32 `order`, row r is problems.rows[order[r]]."""

    def __init__(
        self, problems: Problems, n_threads: int | None, order: np.ndarray | None = None
    ) -> None:
        d, pitch = problems.rows.shape[1], padded(problems.rows.shape[1])
        super().__init__(problems, n_threads, BLOCK_BYTES // (2 * pitch))
        if (scratch := SCRATCH_BYTES_A_COLUMN * d) > SMALL_SCRATCH:
            self.workers.limit = min(self.workers.limit, 1 + self.n * d // scratch)
        self._units = None
        if problems.metric.unit_length:
            dtype = problems.center_dtype
            self._units = UnitScaling(dtype, unit_tolerance(dtype, d), np.zeros(self.n))
        self.source, self._order = source_of(problems.rows, self._units), order
        if order is not None:
            self.source = self.source._replace(order=order.ctypes.data)

        self.batch_rows = batch_rows = padded(min(max(1, BATCH_BYTES // (8 * pitch)), 128), 8)
        self.batches = PerWorker(lambda: aligned_zeros((batch_rows, pitch), np.float64))
        size = problems.k + 16
        self.recheck_scratch = PerWorker(
            lambda: RecheckScratch(
                row=np.zeros((1, pitch)),
                candidates=np.empty(size, np.int32),
                estimates=np.empty(size),
                # A whole cache line keeps two threads' counts apart.
                rechecks=np.zeros(CACHE_LINE // 8, np.int64),
            )
        )

    def take_count_of_rechecks(self) -> int:
        """How many distances the screens have left to float64 since the last call."""
        count = 0
        for scratch in self.recheck_scratch.values():
            count, scratch.rechecks[0] = count + scratch.rechecks.item(0), 0
        return count

    @functools.cached_property
    def value_range(self) -> ValueRange:
        return range_of_source(self.source, self.n, self.batch_rows, self.workers)

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        if self._units is None and self._order is None:
            return self.problems.rows[indices].astype(np.float64, copy=False)
        rows = np.empty((indices.size, self.d))
        gather_rows(self.source, indices.astype(np.int32).ravel(), rows)
        return rows.reshape(*indices.shape, self.d)

    def measure(
        self, kernel: Callable[..., None], centers: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Each row's cost from the one of (problems, k, pitch) centres that it is labelled with."""
        flat, k, costs = centers.reshape(-1, self.pitch), centers.shape[1], np.empty(self.n)
        given = self.source, self.blocks, flat, k, labels, costs
        self.share(kernel, 2 * self.reading_time(), lambda worker: (*given, self.batches[worker]))
        return costs

    def measure_rows(
        self, kernel: Callable[..., None], rows: np.ndarray, labels: np.ndarray, centers: np.ndarray
    ) -> np.ndarray:
        """`measure`, for listed rows and (k, d) centres."""
        order, costs = rows.astype(np.int32), np.empty(len(rows))
        padded_centers = aligned_zeros((len(centers), self.pitch), np.float64)
        padded_centers[:, : self.d] = centers
        blocks = cut_into_blocks(np.array([0, len(rows)]), self.block_rows)
        source = self.source._replace(order=order.ctypes.data)
        given = source, blocks, padded_centers, len(centers), labels.astype(np.int32), costs
        time = 2 * len(rows) * self.reading_time()
        self.workers.share(kernel, len(blocks), time, lambda worker: (*given, self.batches[worker]))
        return costs

    def allocate_cost_scratch(self, k: int, rows: int = TILE_ROWS) -> CostScratch:
        """In one allocation, which small calls notice."""
        split, end = rows * self.pitch, (rows + TILE_ROWS) * self.pitch
        raw = aligned_zeros((end + (k + 1) * TILE_ROWS,), np.float64)
        columns = raw[split:end].reshape(-1, TILE_ROWS)[: padded(self.d, 4)]
        return CostScratch(raw[:split].reshape(rows, -1), columns, raw[end:].reshape(k + 1, -1))

    def reading_time(self) -> float:
        """Roughly how many nanoseconds a pass that reads X takes for one row."""
        return 2 + self.d / 4
