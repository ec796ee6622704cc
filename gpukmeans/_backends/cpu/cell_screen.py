"""The cell screen's memory, and the sort that makes its cells."""

import numpy as np

from gpukmeans.kernels.cpu.assign import cells
from gpukmeans.kernels.cpu.assign.direct import CENTERS_AT_ONCE, TILE_ROWS
from gpukmeans.kernels.cpu.runtime.rows import padded
from ..common.centering import Centering
from .screens import Float32Centering
from .table import CpuTable, IterationState, aligned_zeros, cut_into_blocks
from .workers import REPEATS, Call

# Larger regions make smaller cells, but each goes to one thread.
MOST_REGION_ROWS = 1 << cells.ROW_BITS
SORTING_NANOSECONDS = 25


class CellScreen:
    def __init__(self, table: CpuTable, centering: Centering) -> None:
        self._table, self._ball = table, centering
        self._centering = Float32Centering(table.problems, centering)
        self._time = table.n * (1 + table.d)
        threads = table.workers.count_for(REPEATS * self._time)
        count = padded(-(-table.n // MOST_REGION_ROWS), threads)
        region_rows = padded(-(-table.n // count), cells.CELL_ROWS)
        regions = cut_into_blocks(table.problems.edges, region_rows)
        cell_counts = -(-regions[:, 2] // cells.CELL_ROWS)
        regions[:, 3] = cell_counts.cumsum() - cell_counts
        self._regions, total = regions, int(cell_counts.sum())
        self._cells = cells.Cells(
            rows=np.empty((total, cells.CELL_ROWS), np.int32),
            tiles=aligned_zeros((total, cells.CELL_TILES, table.d + 1, TILE_ROWS), np.float32),
            boxes=aligned_zeros((total, 2, cells.MOST_COLUMNS), np.float64),
            labels=aligned_zeros((total, cells.CELL_ROWS), np.int32),
        )
        table.workers.run(self._sort_regions, len(regions), table.n * SORTING_NANOSECONDS)

    def _sort_regions(self, worker: int, start: int, stop: int) -> None:
        table, own = self._table, self._centering
        source, spread = table.source, cells.spread_table(table.d)
        batch = np.zeros((cells.CELL_ROWS, cells.MOST_COLUMNS))
        for problem, first, count, first_cell in self._regions[start:stop].tolist():
            keys = np.empty(count, np.int64)
            middle, radius = self._ball.origins[problem], self._ball.radii[problem]
            cells.curve_keys(source, first, middle, radius, spread, keys, batch)
            keys.sort()
            origin, scale = own.origins[problem], own.scales[problem]
            cells.fill_cells(
                source, first, first_cell, keys, origin, scale, own.bound, self._cells, batch
            )

    def start(self, state: IterationState) -> None:
        table, k = self._table, state.centers.shape[1]
        self._centered, self._convert = self._centering.conversion(table, state.centers)
        table.copy_labels(None, self._cells.labels.ravel())
        indices = np.arange(k + CENTERS_AT_ONCE, dtype=np.uint32)
        given = table.source, self._regions, self._cells, self._centered, self._centering.bound
        rest = state.all_centers, state.active, state.labels

        def arguments(worker: int) -> tuple:
            lists = np.tile(indices, (cells.LEVELS + 1, 1)), np.full(cells.LEVELS + 1, k)
            return *given, *rest, *lists, table.recheck_scratch[worker]

        self._label = Call(table.workers, cells.assign_in_cells, len(self._regions), arguments)

    def assign(self) -> None:
        self._convert.run(self._centered.size)
        self._label.run(self._time)
