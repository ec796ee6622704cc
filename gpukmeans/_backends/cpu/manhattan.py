"""k-medians on the CPU."""

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Change, Updater
from gpukmeans.kernels.cpu.assign import manhattan
from gpukmeans.kernels.cpu.runtime.rows import padded
from gpukmeans.kernels.cpu.update import medians
from ..common.manhattan import in_float32, rounding_bound, shifts_between, weight_bits
from .assigner import CpuAssigner
from .table import CpuTable, aligned_zeros
from .workers import PerWorker

# A cache line of float32 values, unless the cluster is too large for that to stay in the cache.
WIDEST_STRIP, NARROWEST_STRIP = 16, 4
STRIP_BYTES = 1 << 22
STRIP_BATCH_ROWS = 32
MEDIAN_NANOSECONDS = 2


class ManhattanAssigner(CpuAssigner):
    _table: CpuTable

    def __init__(self, table: CpuTable) -> None:
        super().__init__(table)
        self._single = in_float32(table.problems)
        self._real: type = np.float32 if self._single else np.float64
        self._lanes = 16 if self._single else 8

    def _prepare(
        self, points: np.ndarray
    ) -> tuple[np.ndarray, PerWorker[manhattan.ManhattanScratch]]:
        """(problems, m, d) points as the kernels take them, and the scratch that they need."""
        (count, given, d), table, lanes = points.shape, self._table, self._lanes
        room: np.ndarray = np.zeros(
            (count, padded(given, manhattan.CENTERS_AT_ONCE), d), self._real
        )
        room[:, :given] = points
        return room, PerWorker(
            lambda: manhattan.ManhattanScratch(
                batch=np.zeros((padded(table.batch_rows, lanes), d)),
                tile=aligned_zeros((d, lanes), self._real),
                costs=aligned_zeros((room.shape[1], lanes), self._real),
            )
        )

    def _row_time(self, points: int) -> float:
        return self._table.reading_time() + (points + 8) * (self._table.d + 2) / self._lanes

    def _take_centers(self, centers: np.ndarray) -> None:
        super()._take_centers(centers)
        self._bound = tuple(rounding_bound(self.problems, self._table.value_range, centers))

    def start(self, centers: Array) -> Updater:
        self._take_centers(to_host(centers))
        return CpuMedians(self._table, self._padded_centers, self._labels)

    def assign(self, active: np.ndarray) -> None:
        table, kernel = self._table, manhattan.assigner(self._single)
        points, scratch = self._prepare(self._centers)
        arguments = points, self._padded_centers, self._bound, active, self._labels
        table.share(
            kernel,
            self._row_time(points.shape[1]),
            lambda worker: (table.source, table.blocks, *arguments, scratch[worker]),
        )

    def costs(self) -> np.ndarray:
        return self._table.measure(manhattan.measure, self._padded_centers, self._labels)

    def gains(self, candidates: np.ndarray, d2: np.ndarray, weighted_d2: np.ndarray) -> np.ndarray:
        table, kernel = self._table, manhattan.gain_estimator(self._single)
        points, scratch = self._prepare(table.rows_at(candidates))
        weights = np.divide(weighted_d2, d2, out=np.zeros_like(d2), where=d2 > 0)
        by_block = np.zeros((len(table.blocks), points.shape[1]))
        given = table.source, table.blocks, points, d2, weights, by_block
        table.share(
            kernel, self._row_time(points.shape[1]), lambda worker: (*given, scratch[worker])
        )
        return np.add.reduceat(by_block, table.first_blocks)[:, : candidates.shape[1]]


class CpuMedians(Updater):
    def __init__(self, table: CpuTable, centers: np.ndarray, labels: np.ndarray) -> None:
        self._table, self._padded_centers, self._labels = table, centers, labels
        count, k, _ = centers.shape
        self._bits = weight_bits(table.problems.weights)
        self._listed = np.full(table.n, -1, np.int32)
        self._empty = np.ones((count, k), bool)
        self._members = medians.Members(
            rows=np.empty(table.n, np.int32),
            starts=np.empty(count * k + 1, np.int64),
            touched=np.empty(count * k, bool),
        )

    def update(self, active: np.ndarray) -> Change:
        table, members, moved = self._table, self._members, np.zeros(len(active), np.int64)
        edges = table.problems.edges
        medians.list_members(
            edges, table.weights, self._labels, self._listed, active, members, moved
        )
        sizes = np.diff(members.starts)
        self._empty[active] = sizes.reshape(self._empty.shape)[active] == 0
        self._before = self._padded_centers.copy()
        if len(clusters := np.flatnonzero(members.touched & (sizes > 0))):
            self._take_medians(clusters, sizes[clusters])
        return Change(moved, self._empty.sum(axis=1))

    def _take_medians(self, clusters: np.ndarray, sizes: np.ndarray) -> None:
        table, length = self._table, padded(int(sizes.max()) + medians.LANES, medians.LANES)
        width = min(table.d, WIDEST_STRIP, max(NARROWEST_STRIP, STRIP_BYTES // (8 * length)))
        strips = PerWorker(
            lambda: medians.Strip(
                values=aligned_zeros((width, length), np.float64),
                digits=np.empty((2, length), np.int64),
                batch=np.empty((STRIP_BATCH_ROWS, width)),
            )
        )
        # All the threads' strips together stay within the memory that a fit may take.
        room = max(STRIP_BYTES, table.n * (4 * table.d + 64)) // (8 * length * (width + 2))
        items = len(clusters) * -(-table.d // width)
        parts = items if room >= table.workers.limit else max(1, room)
        given = table.source, table.weights, self._bits, self._members, clusters, parts
        centers = self._padded_centers.reshape(-1, table.pitch)
        single = table.problems.center_dtype == np.float32
        table.workers.share(
            medians.take_medians,
            parts,
            int(sizes.sum()) * table.d * MEDIAN_NANOSECONDS,
            lambda worker: (*given, single, centers, strips[worker]),
        )

    def empty_clusters(self, problem: int) -> np.ndarray:
        return np.flatnonzero(self._empty[problem])

    def shifts(self) -> np.ndarray:
        return shifts_between(self._before, self._padded_centers)
