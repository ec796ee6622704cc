"""The simple ways to find each row's nearest centre: in float64, and by the direct screen."""

from typing import Protocol

import numpy as np

from gpukmeans._core.problem import Problems, center_dtype
from gpukmeans.kernels.cpu.assign import direct
from gpukmeans.kernels.cpu.assign.distances import assign_row_by_row
from gpukmeans.kernels.cpu.assign.unscreened import assign_unscreened
from gpukmeans.kernels.cpu.runtime.rows import padded
from ..common.centering import Centering
from .table import SCRATCH_BYTES_A_COLUMN, SMALL_SCRATCH, CpuTable, IterationState, aligned_zeros
from .workers import Call, PerWorker

# Fewer rows than this would leave most of a tile empty.
FEWEST_FOR_A_TILE = 5


class Screen(Protocol):
    def start(self, state: IterationState) -> None: ...

    def assign(self) -> None: ...


class RowByRow:
    """Float64, for blocks of a row or so each."""

    def __init__(self, table: CpuTable, blocks: np.ndarray) -> None:
        self._table, self._blocks = table, blocks

    def start(self, state: IterationState) -> None:
        table, blocks = self._table, self._blocks
        given = table.source, blocks, state.all_centers, state.active, state.labels
        self._time = len(blocks) * state.centers.shape[1] * (2 + table.d / 8)
        self._call = Call(
            table.workers,
            assign_row_by_row,
            len(blocks),
            lambda worker: (*given, table.recheck_scratch[worker]),
        )

    def assign(self) -> None:
        self._call.run(self._time)


class Unscreened:
    """Float64, for whole tiles."""

    def __init__(self, table: CpuTable) -> None:
        self._table = table

    def start(self, state: IterationState) -> None:
        table, k = self._table, state.centers.shape[1]
        rows = padded(min(table.batch_rows, table.n), direct.TILE_ROWS)
        self._farthest = farthest = PerWorker(lambda: np.zeros(1))
        self._time = table.n * (table.reading_time() + k * (table.d + 2) / 16)
        self._call = table.call(
            assign_unscreened,
            lambda worker: (
                *(table.source, table.blocks, *state),
                *(table.allocate_cost_scratch(k, rows), farthest[worker]),
            ),
        )

    def assign(self) -> None:
        self._call.run(self._time)

    def saw_nothing_beyond(self, limit: float) -> bool:
        """Whether the pass has shown that no value of the rows exceeds `limit` in magnitude.

        One that does is at least 2**-53 limit from any centre within the limit.
        """
        return all(cost[0] < (limit * 2.0**-54) ** 2 for cost in self._farthest.values())


def in_float64(table: CpuTable) -> Screen:
    too_wide = SCRATCH_BYTES_A_COLUMN * table.d > max(SMALL_SCRATCH, 2 * table.n * table.d)
    if too_wide or table.n < FEWEST_FOR_A_TILE * table.problems.count:
        return RowByRow(table, table.blocks)
    return Unscreened(table)


class Float32Centering:
    """How the direct and cell screens bring rows and centres to float32."""

    def __init__(self, problems: Problems, centering: Centering) -> None:
        lossless = problems.center_dtype == center_dtype(problems.rows) == np.float32
        self.origins = np.zeros_like(centering.origins) if lossless else centering.origins
        # Float32 rows are not centred, so that they stay exact. If their offset dwarfs their
        # spread, the scale shrinks to keep them in range.
        offsets = np.abs(centering.origins - self.origins).max(axis=1)
        self.scales = np.ldexp(1.0, -np.frexp(np.maximum(centering.radii, offsets * 2.0**-30))[1])
        self.bound = direct.error_bound(centering.origins.shape[1], problems.k, lossless)

    def conversion(self, table: CpuTable, centers: np.ndarray) -> tuple[np.ndarray, Call]:
        """An array for the float32 centres, with a last one at infinity; the call that fills it."""
        count, k, _ = centers.shape
        centered = np.full((count, k + 1, table.d), np.inf, np.float32)
        given = centers, self.origins, self.scales, centered
        return centered, Call(table.workers, direct.center_points, count, lambda _: given)


class DirectScreen:
    def __init__(self, table: CpuTable, centering: Centering) -> None:
        self._table = table
        self.centering = own = Float32Centering(table.problems, centering)
        tiles_in_block = table.block_rows // direct.TILE_ROWS
        shape = (len(table.blocks), tiles_in_block, table.d + 1, direct.TILE_ROWS)
        self.tiles = tiles = aligned_zeros(shape, np.float32)
        batches = PerWorker(lambda: np.zeros((direct.TILE_ROWS, table.d)))
        given = table.source, table.blocks, own.origins, own.scales, own.bound, tiles
        time = 2 * table.reading_time()
        table.share(direct.make_tiles, time, lambda worker: (*given, batches[worker]))

    def start(self, state: IterationState) -> None:
        table, k = self._table, state.centers.shape[1]
        centered, self._convert = self.centering.conversion(table, state.centers)
        indices = np.arange(k + direct.CENTERS_AT_ONCE, dtype=np.uint32)
        indices[k:] = k
        given = table.source, table.blocks, self.tiles, centered, indices, self.centering.bound
        rest = state.all_centers, state.active, state.labels
        self._times = centered.size, table.n * (1 + k * (table.d + 4) / 40)
        self._label = table.call(
            direct.assign_direct, lambda worker: (*given, *rest, table.recheck_scratch[worker])
        )

    def assign(self) -> None:
        self._convert.run(self._times[0])
        self._label.run(self._times[1])
