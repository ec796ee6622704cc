"""The CPU's steps for SciPy CSR rows. Only the centres are dense."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpukmeans._core.metric import LENGTH_LANES, scales_from, unit_tolerance
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array, Problems, center_dtype
from gpukmeans._core.protocols import Updater, ValueRange
from gpukmeans.kernels.cpu.assign import sparse
from gpukmeans.kernels.cpu.runtime.rows import padded, source_of
from gpukmeans.kernels.cpu.update import sparse_totals
from .assigner import CpuAssigner
from .means import Means
from .table import MOST_BLOCK_ROWS, Blocks, aligned_zeros, range_of_source
from .workers import PerWorker

RANGE_BATCH = 2048
# The square of the panel's unit must not vanish.
SMALLEST_UNIT = 2.0**-400


class SparseTable(Blocks):
    def __init__(self, problems: Problems, n_threads: int | None) -> None:
        super().__init__(problems, n_threads, MOST_BLOCK_ROWS)
        given = problems.rows
        values = np.ascontiguousarray(given.data, center_dtype(given))
        starts, columns = map(np.ascontiguousarray, (given.indptr, given.indices))
        self.row_values, self.longest_row = len(values) / self.n, int(np.diff(starts).max())
        self.rows = self._with_norms(sparse.Csr(starts, columns, values, np.empty(self.n)))
        self._undirected = np.zeros(self.n, bool)
        if problems.metric.unit_length:
            units = np.empty(len(values), problems.center_dtype)
            scales = scales_from(self.rows.squared_norms, unit_tolerance(units.dtype, self.d))
            arguments = self.rows, self.blocks, scales, units
            self.share(sparse_totals.scale_rows, 10 + self.row_values, lambda _: arguments)
            self.rows = self._with_norms(self.rows._replace(values=units))
            self._undirected = np.isnan(scales)

    def _with_norms(self, rows: sparse.Csr) -> sparse.Csr:
        self.share(
            sparse_totals.square_rows,
            10 + self.row_values,
            lambda _: (rows, self.blocks, np.empty(LENGTH_LANES)),
        )
        return rows

    @functools.cached_property
    def value_range(self) -> ValueRange:
        if self._undirected.any():
            return ValueRange(math.nan, 0)
        values = self.rows.values[:, None]
        return range_of_source(source_of(values), len(values), RANGE_BATCH, self.workers)

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        starts, columns, values, _ = self.rows
        dense = np.zeros((indices.size, self.d))
        for out, row in zip(dense, indices.flat, strict=True):
            span = slice(starts[row], starts[row + 1])
            out[columns[span]] = values[span]
        dense[self._undirected[indices.ravel()]] = np.nan
        return dense.reshape(*indices.shape, self.d)

    def measure(self, centers: sparse.SparseCenters, labels: np.ndarray) -> np.ndarray:
        """Each row's squared distance from the centre that it is labelled with."""
        squared = np.empty(self.n)
        given = self.rows, self.blocks, centers, labels, False, squared
        self.share(sparse.measure_sparse, 10 + 3 * self.row_values, lambda _: given)
        return squared


class SparseMeans(Means):
    _table: SparseTable

    def _move_rows(self) -> np.ndarray:
        """Cluster by cluster, so that the sums stay in the cache, and threads share none."""
        table, (_, active, labels) = self._table, self._state
        moves, starts = (
            np.empty((2 * table.n, 2), np.int32),
            np.zeros(self.empty.size + 2, np.int64),
        )
        moved, written = np.zeros(len(active), np.int64), (labels, self._summed, active)
        sparse_totals.list_moves(
            table.problems.edges, table.weights, *written, moves, starts, moved
        )
        given = table.rows, moves, starts, table.weights, self._totals
        table.workers.share(
            sparse_totals.move_sparse_rows,
            self.empty.size,
            int(starts[-1]) * (20 + 5 * table.row_values),
            lambda _: given,
        )
        return moved


class SparsePoints:
    """What the kernels keep beside (problems, k, pitch) centres or candidates."""

    def __init__(self, table: SparseTable, exact: np.ndarray) -> None:
        (count, k, _), width = exact.shape, padded(exact.shape[1], sparse.PANEL_LANES)
        self._table, self._row_time = table, 20 + width + table.row_values * (1 + width / 8)
        self._centers = sparse.SparseCenters(
            exact=exact,
            columns=np.empty(exact.shape, np.int32),
            counts=np.empty((count, k), np.int64),
            squared_norms=np.full((count, width), np.inf),
            norms=np.zeros((count, width)),
            panel=aligned_zeros((count, table.d + sparse.WIDEST_SWEEP, k), np.float32),
            unit=max(2.0 ** math.frexp(table.value_range.largest)[1], SMALLEST_UNIT),
        )
        self._scratch = PerWorker(
            lambda: sparse.SparseScratch(
                values=np.empty(table.longest_row, np.float32),
                dots=aligned_zeros((padded(k, sparse.WIDEST_SWEEP),), np.float32),
                lower=np.empty(width),
                candidates=np.empty(width, np.int64),
            )
        )

    @classmethod
    def of(cls, table: SparseTable, points: np.ndarray) -> Self:
        """From (problems, k, d) points."""
        exact = np.zeros((*points.shape[:2], table.pitch))
        exact[:, :, : table.d] = points
        return cls(table, exact)

    def refresh(self) -> sparse.SparseCenters:
        """Bring the norms and lists up to date with the points."""
        centers, workers = self._centers, self._table.workers
        workers.share(
            sparse.index_centers, centers.counts.size, centers.exact.size, lambda _: (centers,)
        )
        return centers

    def screen(self, kernel: Any, arguments: Callable[[], tuple], more_time: float = 0) -> None:
        """Cover the rows with a kernel that takes dot products. Each thread has its `arguments`."""
        table, centers = self._table, self.refresh()
        table.workers.share(sparse.fill_panel, table.d, centers.exact.size, lambda _: (centers,))
        table.share(
            kernel,
            self._row_time + more_time,
            lambda worker: (table.rows, table.blocks, centers, *arguments(), self._scratch[worker]),
        )


class SparseAssigner(CpuAssigner):
    """Its labels and centres are the reference's. Its distances may differ in their last bits."""

    _table: SparseTable
    _means: Means | None = None

    def _take_centers(self, centers: np.ndarray) -> None:
        self._means = None
        super()._take_centers(centers)
        self._points = SparsePoints(self._table, self._padded_centers)

    def start(self, centers: Array) -> Updater:
        self._take_centers(to_host(centers))
        self._means = SparseMeans(self._table, self._table.totals_layout, self._state)
        return self._means

    def assign(self, active: np.ndarray) -> None:
        if self._centers.shape[1] == 1:
            self._labels.fill(0)
        else:
            self._points.screen(sparse.assign_sparse, lambda: (active, self._labels))

    def costs(self) -> np.ndarray:
        """Where clusters are empty, the farthest rows are in the reference's order."""
        centers = self._points.refresh()
        squared = self._table.measure(centers, self._labels)
        if self._means is not None:
            for problem in np.flatnonzero(self._means.empty.any(axis=1)).tolist():
                self._order_the_farthest(problem, centers, squared)
        return squared

    def _order_the_farthest(
        self, problem: int, centers: sparse.SparseCenters, squared: np.ndarray
    ) -> None:
        """Measure exactly the far rows whose estimates leave their order open.

        Empty centres pass over at most k different rows, and take at most k.
        """
        table, span = self._table, self.problems.span(problem)
        rows = np.arange(span.start, span.stop)
        rows = rows[table.weights[span] > 0] if len(table.weights) else rows
        norms = centers.squared_norms[problem, self._labels[rows]]
        errors = sparse.estimate_error(squared[rows], norms, 2 * table.d)
        order = np.argsort(-(squared[rows] + errors))
        rows, errors = rows[order], errors[order]
        apart = (squared[rows] + errors)[1:] < np.minimum.accumulate(squared[rows] - errors)[:-1]
        (tied,) = np.nonzero(~apart & (apart.cumsum() <= 2 * self._centers.shape[1]))
        rows = rows[np.union1d(tied, tied + 1)]
        blocks = np.column_stack(np.broadcast_arrays(problem, rows, 1, 0))
        given = table.rows, blocks, centers, self._labels, True, squared
        time = int(centers.counts[problem, self._labels[rows]].sum())
        table.workers.share(sparse.measure_sparse, len(rows), time, lambda _: given)

    def gains(self, candidates: np.ndarray, d2: np.ndarray, weighted_d2: np.ndarray) -> np.ndarray:
        table, points = self._table, SparsePoints.of(self._table, self._table.rows_at(candidates))
        by_block = np.zeros((len(table.blocks), candidates.shape[1]))
        points.screen(sparse.estimate_sparse_gains, lambda: (d2, weighted_d2, by_block))
        return np.add.reduceat(by_block, table.first_blocks)


class SparseRanking:
    def __init__(self, table: SparseTable, centers: np.ndarray) -> None:
        self._table, self._metric = table, table.problems.metric
        self._points = SparsePoints.of(self._table, centers[None])

    def nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        table = self._table
        indices, squared = np.empty((table.n, count), np.int32), np.empty((table.n, count))
        self._points.screen(
            sparse.rank_sparse,
            lambda: (indices, squared, np.empty((count + 1, 3))),
            more_time=8 * count * table.row_values,
        )
        return indices, self._metric.distances(squared)

    def all_distances(self, dtype: np.dtype) -> np.ndarray:
        table, centers = self._table, self._points.refresh()
        k, width = centers.counts.size, centers.norms.size
        distances, by_column = np.empty((table.n, k), dtype), np.zeros((table.pitch, width))
        by_column[:, :k] = centers.exact[0].T
        given = table.rows, table.blocks, centers, by_column, self._metric.distance_factor
        table.share(
            sparse.measure_all_sparse,
            (3 + table.row_values / 8) * width,
            lambda _: (*given, np.empty(width), distances),
        )
        return distances
