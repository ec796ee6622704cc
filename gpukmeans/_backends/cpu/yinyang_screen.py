"""The Yinyang screen's memory, and its use of the principal axes."""

import numpy as np

from gpukmeans.kernels.cpu.assign import yinyang
from gpukmeans.kernels.cpu.assign.panels import LINE
from gpukmeans.kernels.cpu.assign.projection import Axes
from gpukmeans.kernels.cpu.assign.quantize import QuantizedRows
from gpukmeans.kernels.cpu.runtime.rows import CACHE_LINE, padded
from ..common.centering import Centering
from .grouped_centers import GroupedCentersScreen, Grouping, allocate_panels
from .principal_axes import Projection, axes_may_pay, find_axes, projected_columns, share_left
from .table import CpuTable, IterationState, aligned_zeros
from .workers import PerWorker

# From this many columns, a narrow panel has enough work to pay for its bookkeeping.
NARROW_PANELS_FROM = 96
MOST_GROUPS = 1024
# The first rounds, in which the bounds rule out little, are as this many passes over all centres.
EARLY_PASSES = 2.5
# The axes are tried if a probe leaves at most the first share of all the groups, and dropped after
# a round in which they leave more than the second share of those with violated bounds.
MOST_LEFT_BY_PROBE, MOST_LEFT_BY_ROUND = 0.2, 0.5


def panel_width(d: int) -> int:
    return 4 if d >= NARROW_PANELS_FROM else 16


def choose_grouping(k: int, d: int, projected: int = 0) -> Grouping:
    """The smallest groups whose bounds, with the int16 rows, take no more than X as float32."""
    most, width = min(d + 16 - projected, MOST_GROUPS), panel_width(d)
    size = padded(-(-k // most), width)
    return Grouping(size, -(-k // size), width)


class YinyangScreen(GroupedCentersScreen):
    def __init__(self, table: CpuTable, centering: Centering) -> None:
        super().__init__(table, centering, padded(table.d, 2 * LINE // panel_width(table.d)))
        self._rows, self._ball = self._quantize_all_rows(), centering
        self._set_aside(np.flatnonzero(self._rows.residuals == np.inf))
        self._axes: Axes | None = None
        self._projected_rows: QuantizedRows | None = None

    def start(self, state: IterationState) -> None:
        table, (count, k, _) = self._table, state.centers.shape
        axes = self._probe_axes(state.centers)
        grouping = choose_grouping(k, table.d, 0 if axes is None else projected_columns(table.d))
        quantized = self._start_groups(state, grouping)
        self._state, self._fresh = state, np.ones(count, bool)
        self._projected = projected = self._start_projecting(axes)
        blocks, rows, groups = len(table.blocks), table.block_rows, grouping.groups
        given = (
            *(table.source, table.blocks, self._rows, quantized, projected),
            *(state.all_centers, state.active, self._fresh),
            aligned_zeros((blocks, groups, rows), np.uint16),
            aligned_zeros((blocks, rows), np.uint16),
            np.zeros((blocks, rows), np.int32),
            state.labels,
        )
        self._scored = scored = PerWorker(lambda: np.zeros(CACHE_LINE // 8, np.int64))

        def arguments(worker: int) -> tuple:
            scratch = yinyang.YinyangScratch(
                listed=np.zeros(rows + 8, np.uint16),
                least=np.empty(rows + 8, np.int32),
                closest=aligned_zeros((3, rows), np.uint16),
                scores=np.empty(groups * grouping.size, np.int32),
                visited=np.empty(groups + 1, np.int32),
                scored=scored[worker],
            )
            return *given, scratch, table.recheck_scratch[worker]

        self._label = table.call(yinyang.assign_yinyang, arguments)

    def _probe_axes(self, centers: np.ndarray) -> Axes | None:
        table, (count, k, _) = self._table, centers.shape
        if count > 1 or not axes_may_pay(table.n, table.d, k, EARLY_PASSES):
            return None
        self._axes = self._axes or find_axes(table, self._ball)
        size = choose_grouping(k, table.d, projected_columns(table.d)).size
        left = share_left(table, self._ball, self._axes, centers[0, :, : table.d], size)
        return self._axes if left <= MOST_LEFT_BY_PROBE else None

    def _start_projecting(self, axes: Axes | None) -> yinyang.Projected:
        quantized = self._centers.quantized
        if axes is None:
            self._projected_rows = None  # The bounds take its memory.
            return yinyang.Projected(np.zeros(1, bool), self._rows, quantized)
        if self._projected_rows is None:
            self._projected_rows = Projection(self._table, self._rows, axes).renew()
        self._projection = Projection(self._table, self._centers.points, axes)
        values, half_norms, _ = self._projection.points
        panels = allocate_panels(len(values), len(axes.values), len(quantized.lanes))
        centers = quantized._replace(values=values, panels=panels, half_norms=half_norms)
        return yinyang.Projected(np.ones(1, bool), self._projected_rows, centers)

    def _label_inside(self) -> None:
        table, (centers, active, _), in_use = self._table, self._state, self._projected.in_use
        if in_use[0]:
            self._project_centers()
        self._label.run(table.n * (10 + centers.shape[1] * table.d / 200))
        if in_use[0]:
            projected, in_full = sum(self._scored.values(), np.zeros(1, np.int64))[[0, 1]]
            in_use[0] = in_full <= MOST_LEFT_BY_ROUND * projected
            for scored in self._scored.values():
                scored.fill(0)
        self._fresh[active] = False

    def _project_centers(self) -> None:
        values, panels = self._projection.renew().values, self._projected.centers.panels
        count, lines, _ = panels.shape
        width = len(values) // count
        by_line = values.reshape(count, width, lines, LINE // width).swapaxes(1, 2)
        panels.reshape(by_line.shape)[:] = by_line
