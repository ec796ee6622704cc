"""The screen for at most four columns, on a copy of the rows that is sorted by cell."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpukmeans.kernels.cuda.assign import cells
from gpukmeans.kernels.cuda.runtime.rows import Kind
from . import plans
from .arguments import Launch
from .copies import half_centerings
from .direct_screen import RECHECK_ALONE
from .first_use import KernelTrial
from .gpu import NULL, Properties
from .labelling import CudaScreen, Labelling, RowCopy
from .plans import INSTRUCTIONS_A_BYTE, INSTRUCTIONS_A_LAUNCH, Size
from .rows import CudaRows
from .trials import MANY_ROWS, LabelsTrial

# With fewer rows for each centre, a box of rows is as large as a cluster and rules little out.
FEWEST_ROWS_A_CENTER = 512


@dataclass(frozen=True)
class CudaCellScreen(CudaScreen):
    def __str__(self) -> str:
        return "cells"

    def cost(self, size: Size, item_bytes: int, passes: float) -> float:
        """A pass reads 20 bytes a row. The sort scatters them, and waits for the host's origin."""
        if size.d > cells.COLUMNS or size.n < FEWEST_ROWS_A_CENTER * size.k * size.problems:
            return math.inf
        sorting = INSTRUCTIONS_A_BYTE * 250 + 60 * INSTRUCTIONS_A_LAUNCH / size.n
        return INSTRUCTIONS_A_BYTE * 20 + size.k / 3 + sorting / passes

    def trials(self, kind: Kind, size: Size, card: Properties) -> list[KernelTrial]:
        own = [LabelsTrial(self, kind, (MANY_ROWS, d, 70), passes=3) for d in (2, cells.COLUMNS)]
        return [*RECHECK_ALONE.trials(kind, size, card), *own]

    def copy_rows(self, rows: CudaRows) -> RowCopy:
        table, gpu = rows.table, rows.table.gpu
        for_cells, for_points = half_centerings(table, rows.centering), rows.single_centerings
        bits = plans.cell_bits(table.size(1))
        room = plans.round_up(1 << bits * table.d, cells.BLOCK_CELLS)
        sort = cells.CellSort(
            of_rows=gpu.empty(table.n, np.int32),
            ranks=gpu.empty(table.n, np.int32),
            starts=gpu.zeros((table.count, room), np.int32),
            laid_out=gpu.zeros(table.count, np.int32),
            room=room,
            bits=bits,
        )
        grid, every = table.team_grid(cells.THREADS, 0), (table.rows, table.every)
        gpu.launch(cells.count_cells(table.kind), grid, *every, for_cells.for_rows, sort)
        gpu.launch(cells.lay_out_cells, (table.count, room // cells.BLOCK_CELLS), sort)
        points = gpu.empty((table.n, cells.COLUMNS), np.float32)
        copy = cells.SortedRows(points, gpu.empty(table.n, np.int32), NULL)
        gpu.launch(cells.sort_rows(table.kind), grid, *every, for_points.for_rows, sort, copy)
        return RowCopy(copy, refresh=None)

    def launches(self, labelling: Labelling, copy: cells.SortedRows) -> Iterator[Launch]:
        yield labelling.preparing()
        table, close_calls = labelling.table, labelling.row_list("close")
        rows = copy._replace(labels=table.gpu.filled(table.n, np.int32, 0xFF))
        yield table.gpu.bind(
            cells.screen_cells,
            table.grid(cells.LANE_ROWS * cells.THREADS, 32 * table.card.sm_count),
            *(rows, labelling.running, table.d, labelling.centers, labelling.labels, close_calls),
        )
        yield labelling.rechecking(close_calls)


CELLS = CudaCellScreen()
