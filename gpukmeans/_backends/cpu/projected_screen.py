"""A single pass that rules out centres by the principal axes, for as long as that pays."""

import numpy as np

from gpukmeans.kernels.cpu.assign import projected_pass
from gpukmeans.kernels.cpu.assign.direct import CENTERS_AT_ONCE, TILE_ROWS
from gpukmeans.kernels.cpu.assign.hamerly import SinglePass
from gpukmeans.kernels.cpu.assign.projection import Axes
from gpukmeans.kernels.cpu.runtime.rows import padded
from ..common.centering import Centering
from .grouped_centers import GroupedCenters, Grouping
from .hamerly_screen import StreamedScreen, allocate_int16_rows
from .principal_axes import Projection, allocate_tile
from .table import CpuTable, IterationState, aligned_zeros
from .workers import Call


class ProjectedScreen(StreamedScreen):
    """For one problem. The streamed screen labels the blocks that the axes leave waiting."""

    def __init__(self, table: CpuTable, centering: Centering, axes: Axes) -> None:
        super().__init__(table, centering)
        self._axes = axes

    def start(self, state: IterationState) -> None:
        super().start(state)
        k = state.centers.shape[1]
        grouping = Grouping(size=1, groups=padded(k, CENTERS_AT_ONCE))
        self._centers = GroupedCenters(self._table, self._centering, state, grouping)
        self._projection = Projection(self._table, self._centers.points, self._axes)
        self._state = state

    def _label_waiting(self) -> None:
        self._label_by_axes()
        if self._waiting.any():
            super()._label_waiting()

    def _label_by_axes(self) -> None:
        table, state, axes, centers = self._table, self._state, self._axes, self._centers
        k, m = state.centers.shape[1], len(axes.values)
        centers.renew()
        projected = self._projection.renew()
        max_residual = float(centers.quantized.max_residuals.max())
        quantized = projected_pass.ProjectedCenters(
            axes, centers.points, projected, max_residual, most_pairs(k, table.d, m)
        )
        given = self._source, table.blocks, quantized, state.all_centers, state.labels

        def arguments(worker: int) -> tuple:
            stream = SinglePass(
                *(*self._centering, table.batches[worker], self._largest[worker]),
                *(self._most_rechecks, self._waiting),
            )
            return *given, _allocate_scratch(k, table.d, m), table.recheck_scratch[worker], stream

        call = Call(table.workers, projected_pass.assign_projected, len(table.blocks), arguments)
        call.run(self._times[1] / 2)


def most_pairs(k: int, d: int, m: int) -> float:
    """For a row. Projecting it takes as long as m pairs, and scoring that as k m / d.

    A pair that is listed and scored on its own takes several times as long as one of a tile.
    """
    return (k - m - k * m / d) / (1.5 + 700 / d)


def _allocate_scratch(k: int, d: int, m: int) -> projected_pass.PassScratch:
    scores = aligned_zeros((padded(k, CENTERS_AT_ONCE), TILE_ROWS), np.int32)
    upper, nearest, guesses = np.zeros((3, TILE_ROWS), np.int32)
    rows = allocate_int16_rows(TILE_ROWS, padded(d, 16))
    return projected_pass.PassScratch(
        rows=rows,
        listed=np.arange(TILE_ROWS, dtype=np.uint16),
        tile=allocate_tile(padded(d, 8)),
        projected=allocate_tile(m),
        scores=scores,
        passed=np.empty(k + 1, np.int64),
        pairs=scores.ravel(),
        lower=np.empty(TILE_ROWS * k + 3, np.uint16),
        guesses=guesses,
        upper=upper,
        nearest=nearest,
        seen=np.zeros(2, np.int64),
    )
