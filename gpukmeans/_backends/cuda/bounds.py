"""The bounds of Yinyang k-means, which choose the pairs of a row and a group to be scored."""

from collections.abc import Iterator

import numpy as np

from gpukmeans.kernels.cuda.assign import bounds, grouping, pairs
from gpukmeans.kernels.cuda.assign.centers import CenterForms
from gpukmeans.kernels.cuda.runtime import warp
from gpukmeans.kernels.cuda.runtime.selection import Selection
from .arguments import Launch
from .copies import CenteredHalves, Centerings, preparing
from .gpu import NULL, DeviceArray
from .plans import bits_to_count, ceil_div
from .table import CudaTable

NO_BOUNDS = bounds.Bounds(NULL, NULL, NULL, False)


def listing_grid(table: CudaTable, threads: int) -> tuple[int, int]:
    """For a kernel that lists pairs."""
    return table.grid(pairs.LANE_ROWS * threads, 32 * table.card.sm_count)


class YinyangBounds:
    """The screen scores the `violated` pairs, and renews their bounds in `arrays`."""

    def __init__(
        self, table: CudaTable, centers: CenterForms, half: CenteredHalves, violated: pairs.Pairs
    ) -> None:
        self._table, self._centers, self.violated = table, centers, violated
        self._halves, self._centerings = half
        both = table.gpu.zeros((1 + violated.groups, table.n), np.float32)
        self.arrays = bounds.Bounds(both[0], both[1:], table.gpu.empty(table.n, np.int32), True)

    def launches(
        self, running: Selection, labels: DeviceArray, group_drifts: DeviceArray
    ) -> Iterator[Launch]:
        """Loosen the bounds by the centres' drifts, and list those that are then violated."""
        table, gpu, exact = self._table, self._table.gpu, self._centers.exact
        of_centers = gpu.empty((table.count, self._centers.k), np.float32)
        drifts = bounds.Drifts(of_centers, group_drifts)
        yield gpu.bind(
            bounds.measure_drifts,
            table.team_grid(bounds.THREADS, warp.LANE_BITS, self._centers.k),
            *(running, self._halves, table.d, self._centerings.for_centers),
            *(exact, gpu.copy(exact), drifts),
        )
        arguments = running, self._halves, drifts, labels, self.arrays, self.violated
        yield gpu.bind(bounds.list_violations, listing_grid(table, bounds.THREADS), *arguments)

    def group_centers(self, centerings: Centerings) -> None:
        """Put neighbouring centres in the same group, which voids the lower bounds."""
        table, gpu, centers = self._table, self._table.gpu, self._centers
        if not self._halves.ordered:
            return
        scratch = gpu.empty((table.count, centers.k), np.int32)
        gpu.run([preparing(table, centers, centerings), gpu.filling(self.arrays.lower, 0)])
        for level in reversed(range(bits_to_count(self._halves.groups))):
            half = 1 << self._halves.group_bits + level
            grid = table.count, ceil_div(centers.k, 2 * half)
            arguments = centers, self._halves, table.d, half, scratch
            gpu.launch(grouping.halve_groups, grid, *arguments)

    def rows_violated(self) -> int:
        """The pairs of the last assignment, counted in rows scored against every group."""
        counts = self._table.gpu.download(self.violated.lists.counts)
        return int(counts.sum()) // self.violated.groups
