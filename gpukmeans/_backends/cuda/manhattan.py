"""k-medians on the card. A round is one read-back."""

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Change, Updater
from gpukmeans.kernels.cuda.assign import manhattan
from gpukmeans.kernels.cuda.runtime import warp
from gpukmeans.kernels.cuda.runtime.clear import clear
from gpukmeans.kernels.cuda.seeding.manhattan_gains import estimate_manhattan_gains
from gpukmeans.kernels.cuda.update import medians
from ..common.manhattan import in_float32, rounding_bound, shifts_between, weight_bits
from .arguments import Launch
from .assigner import CudaAssigner
from .gpu import NULL, DeviceArray
from .plans import bits_to_count, ceil_div, round_up
from .routines import Mailbox, Routine, Running
from .rows import CudaRows
from .seeding import CudaSeeding
from .table import CudaTable, converted

# A thread should have about this many of a cluster's values to read in each probe.
VALUES_A_THREAD = 16


class CudaManhattanAssigner(CudaAssigner):
    @property
    def real(self) -> type:
        return np.float32 if in_float32(self._rows.problems) else np.float64

    def check_kernels(self) -> None:
        self._gpu.load(manhattan.assign_manhattan(self._table.kind, self.real))

    def transposing(self, given: DeviceArray) -> tuple[manhattan.TransposedPoints, Launch]:
        """Room for (problems, m, d) float64 points as the kernels take them, and how to fill it."""
        (count, m, d), kernel = given.shape, manhattan.transpose_points(self.real)
        width = round_up(m, manhattan.LARGEST_CHUNK)
        values = self._gpu.zeros((count, d, width), self.real)
        points = manhattan.TransposedPoints(values, m, width)
        grid = self._table.team_grid(kernel.threads, warp.LANE_BITS, d)
        return points, self._gpu.bind(kernel, grid, given, d, points)

    def tiling(self) -> tuple[tuple[int, int], int]:
        """The grid of a kernel that sweeps tiles of rows, and its teams' size."""
        table = self._table
        grid = table.grid(manhattan.TILE_ROWS, 32 * table.card.sm_count)
        return grid, table.column_bits(manhattan.COLUMN_BITS)

    def _take_centers(self, centers: Array) -> None:
        table, gpu, (grid, bits) = self._table, self._gpu, self.tiling()
        self._centers = converted(gpu, self._on_card(centers), np.float64)
        points, transposing = self.transposing(self._centers)
        bound = rounding_bound(self._rows.problems, self._rows.value_range, to_host(centers))
        assigning = gpu.bind(
            manhattan.assign_manhattan(table.kind, self.real),
            grid,
            *(table.rows, self._running.selection, points, bits, *bound, self._labels),
        )
        self._assigning = Routine(gpu, [transposing, assigning])

    def label(self, centers: Array) -> None:
        self._take_centers(centers)
        self.assign(np.ones(self._table.count, bool))

    def start(self, centers: Array) -> Updater:
        self._take_centers(centers)
        return CudaMedians(self._rows, self._running, self._labels, self._centers)

    def assign(self, active: np.ndarray) -> None:
        self._running.choose(active)
        self._assigning.run()

    def measure(
        self, table: CudaTable, centers: DeviceArray, labels: DeviceArray, costs: DeviceArray
    ) -> None:
        kernel = manhattan.measure_manhattan(table.kind)
        arguments = table.rows, table.every, centers, centers.shape[1], labels, costs
        self._gpu.launch(kernel, table.team_grid(kernel.threads, 0), *arguments)


class CudaMedians(Updater):
    def __init__(
        self, rows: CudaRows, chosen: Running, labels: DeviceArray, centers: DeviceArray
    ) -> None:
        table, gpu, running = rows.table, rows.table.gpu, chosen.selection
        self._rows, self._table, self._gpu = rows, table, gpu
        self._running, self._centers = chosen, centers
        (count, k, _), weights = centers.shape, rows.weights
        self._before = gpu.empty(self._centers.shape, np.float64)
        counts = gpu.empty((3, count), np.int32)  # moved, empty, listed
        self._members = members = medians.ClusterLists(
            *(labels, weights, weights is not NULL, k),
            parts=gpu.empty((count, medians.PARTS, k), np.int32),
            ranks=gpu.empty(table.n, np.int32),
            rows=gpu.empty(table.n, np.int32),
            extents=gpu.zeros((count, k, 2), np.int32),
            touched=gpu.empty((count, k), np.uint8),
        )
        listed = gpu.filled(table.n, np.int32, 0xFF)
        by_row = table.team_grid(medians.THREADS, 0)
        by_cluster = table.team_grid(medians.THREADS, warp.LANE_BITS, k)
        launches = [
            *(self._clearing(array) for array in (counts, members.parts, members.touched)),
            gpu.bind(medians.count_members, by_row, running, members, listed, counts[0]),
            gpu.bind(medians.allot_members, by_cluster, running, members, counts[2], counts[1]),
            gpu.bind(medians.place_members, by_row, running, members),
            self._searching(),
        ]
        self._updating, self._counts = Routine(gpu, launches), Mailbox(gpu, counts)

    def _clearing(self, array: DeviceArray) -> Launch:
        grid = self._table.flat_grid(clear.threads, array.nbytes)
        return self._gpu.bind(clear, grid, array.view(np.uint8), array.nbytes)

    def _searching(self) -> Launch:
        """Wide strips read whole cache lines; few clusters need narrow ones to fill the card."""
        table, (count, k, d) = self._table, self._centers.shape
        bits = table.column_bits(warp.LANE_BITS)
        while bits and count * k * ceil_div(d, 1 << bits) < table.card.sm_count:
            bits -= 1
        wanted = ceil_div(table.n << bits, count * k * VALUES_A_THREAD)
        extents = (min(size, table.card.most_blocks) for size in (ceil_div(d, 1 << bits), k))
        return self._gpu.bind(
            medians.take_medians(table.kind),
            (count, *extents),
            *(table.rows, self._members, *weight_bits(self._rows.problems.weights), bits),
            *(self._rows.problems.center_dtype == np.float32, self._centers, self._before),
            threads=min(max(1 << bits_to_count(wanted), 2 * warp.LANES), medians.MOST_THREADS),
        )

    def update(self, active: np.ndarray) -> Change:
        self._running.choose(active)
        self._updating.run()
        return Change(*self._counts.read()[:2])

    def empty_clusters(self, problem: int) -> np.ndarray:
        return np.flatnonzero(self._gpu.download(self._members.extents[problem])[:, 1] == 0)

    def shifts(self) -> np.ndarray:
        return shifts_between(*map(self._gpu.download, (self._before, self._centers)))


class CudaManhattanSeeding(CudaSeeding):
    _assigner: CudaManhattanAssigner

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        assigner, table, gpu = self._assigner, self._table, self._gpu
        count = candidates.shape[1]
        given = table.gather(candidates, np.float64).reshape(table.count, count, table.d)
        (points, transposing), (grid, bits) = assigner.transposing(given), assigner.tiling()
        sums = gpu.zeros((table.count, points.width), np.int64)
        estimating = gpu.bind(
            estimate_manhattan_gains(table.kind, assigner.real),
            grid,
            *(table.rows, table.every, points, bits, self._potential),
            *(self._stretches.totals, sums),
        )
        gpu.run([transposing, estimating])
        return self._as_gains(sums, count)
