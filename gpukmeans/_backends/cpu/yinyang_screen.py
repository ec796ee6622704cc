"""The Yinyang screen's memory, and how it groups the centres."""

from typing import NamedTuple

import numpy as np

from gpukmeans.kernels.cpu.assign import quantize, yinyang
from gpukmeans.kernels.cpu.assign.panels import LINE
from gpukmeans.kernels.cpu.assign.yinyang_bounds import YinyangCenters, quantize_yinyang_centers
from gpukmeans.kernels.cpu.runtime.rows import padded
from ..common.centering import Centering
from .hamerly_screen import Int16Screen
from .screens import RowByRow
from .table import CpuTable, IterationState, aligned_zeros
from .workers import Call

# From this many columns, a narrow panel has enough work to pay for its bookkeeping.
NARROW_PANELS_FROM = 96
MOST_GROUPS = 1024
PROBES = 16


class Grouping(NamedTuple):
    size: int  # centres in a group, which shares one lower bound
    groups: int


def panel_width(d: int) -> int:
    return 4 if d >= NARROW_PANELS_FROM else 16


def choose_grouping(k: int, d: int, width: int) -> Grouping:
    """The smallest groups whose bounds, with the int16 rows, take no more than X as float32."""
    most = min(d + 16, MOST_GROUPS)
    size = padded(-(-k // most), width)
    return Grouping(size, -(-k // size))


def order_into_groups(centers: np.ndarray, probes: np.ndarray, size: int) -> np.ndarray:
    """An order in which each run of `size` centres is about equally far from any one row.

    The centres are halved recursively by their distance from the probe row for which that varies
    most. In high dimensions this gives tighter group bounds than clustering the centres does.
    """
    offsets = (centers - probe for probe in probes)
    distances = np.sqrt([np.einsum("cd,cd->c", offset, offset) for offset in offsets]).T
    distances = np.minimum(distances / (np.median(distances) + 1e-150), 8)
    order, starts = np.arange(len(centers)), np.array([0])
    while (lengths := np.diff(starts, append=len(order))).max() > size:
        part, sorted_so_far = np.repeat(np.arange(len(starts)), lengths), distances[order]
        sums, squares = (np.add.reduceat(sorted_so_far**power, starts) for power in (1, 2))
        best_probe = (squares - sums**2 / lengths[:, None]).argmax(axis=1)
        order = order[np.lexsort((distances[order, best_probe[part]], part))]
        starts = np.union1d(starts, starts + -(-lengths // size) // 2 * size)
    return order


class GroupBoundsScreen(Int16Screen):
    """What the Elkan and Yinyang screens share: centres in groups, and how far each has drifted."""

    _label: Call
    _time: float
    _width = 4

    def _leave_to_float64(self, outside: np.ndarray) -> None:
        """The rows outside the ball."""
        blocks = np.ones((len(outside), 4), np.int64)
        blocks[:, 0] = self._table.problems.edges.searchsorted(outside, "right") - 1
        blocks[:, 1] = outside
        self._outside, self._outside_rows = RowByRow(self._table, blocks), len(outside)

    def _start_groups(
        self, state: IterationState, grouping: Grouping, panel_lines: int
    ) -> YinyangCenters:
        (count, k, pitch), width = state.centers.shape, self._width
        in_slots = self._order_centers(state.centers, grouping)
        slots, filled = np.empty(count * k, np.int32), np.flatnonzero(in_slots >= 0)
        slots[in_slots[filled]] = filled
        quantized = YinyangCenters(
            lanes=tuple(range(width)),
            centers=in_slots,
            slots=slots,
            values=aligned_zeros((len(in_slots), padded(self._columns, 16)), np.int16),
            panels=aligned_zeros((len(in_slots) // width, panel_lines, LINE), np.int16),
            half_norms=np.full(len(in_slots), quantize.LARGEST_SCORE, np.int32),
            residuals=np.zeros(len(in_slots), np.float32),
            max_residuals=np.zeros((count, grouping.groups), np.float32),
            previous=np.zeros((count * k, pitch)),
            drifts=np.zeros(len(in_slots), np.uint16),
            group_drifts=np.zeros((count, grouping.groups), np.uint16),
        )
        self._state, self._fresh = state, np.ones(count, bool)
        self._outside.start(state)
        given = state.all_centers, *self._centering, state.active, quantized
        items = count * grouping.groups
        self._convert = Call(self._table.workers, quantize_yinyang_centers, items, lambda _: given)
        return quantized

    def _order_centers(self, centers: np.ndarray, grouping: Grouping) -> np.ndarray:
        """The centre in each slot, or -1."""
        table, (count, k, _) = self._table, centers.shape
        by_problem = np.full((count, grouping.groups * grouping.size), -1, np.int32)
        by_problem[:, :k] = np.arange(count * k).reshape(count, k)
        for problem, points in enumerate(centers if grouping.size > 1 else ()):
            first, stop = table.problems.edges[problem : problem + 2]
            probes = table.rows_at(np.arange(first, stop, -(-(stop - first) // PROBES)))
            order = order_into_groups(points[:, : table.d], probes, grouping.size)
            by_problem[problem, :k] = problem * k + order
        return by_problem.ravel()

    def assign(self) -> None:
        self._convert.run(2 * self._state.centers.size)
        self._label.run(self._time)
        self._fresh[self._state.active] = False
        if self._outside_rows:
            self._outside.assign()


class YinyangScreen(GroupBoundsScreen):
    def __init__(self, table: CpuTable, centering: Centering) -> None:
        self._width = panel_width(table.d)
        super().__init__(table, centering, padded(table.d, 2 * LINE // self._width))
        self._rows = self._quantize_all_rows()
        self._leave_to_float64(np.flatnonzero(self._rows.residuals == np.inf))

    def start(self, state: IterationState) -> None:
        table, k = self._table, state.centers.shape[1]
        grouping = choose_grouping(k, table.d, self._width)
        quantized = self._start_groups(state, grouping, self._columns * self._width // LINE)
        blocks, rows, groups = len(table.blocks), table.block_rows, grouping.groups
        given = (
            *(table.source, table.blocks, self._rows, quantized),
            *(state.all_centers, state.active, self._fresh),
            aligned_zeros((blocks, groups, rows), np.uint16),
            aligned_zeros((blocks, rows), np.uint16),
            np.zeros((blocks, rows), np.int32),
            state.labels,
        )

        def arguments(worker: int) -> tuple:
            scratch = yinyang.YinyangScratch(
                listed=np.zeros(rows + 8, np.uint16),
                least=np.empty(rows + 8, np.int32),
                closest=aligned_zeros((3, rows), np.uint16),
                scores=np.empty(groups * grouping.size, np.int32),
                visited=np.empty(groups + 1, np.int32),
            )
            return *given, scratch, table.recheck_scratch[worker]

        self._label = table.call(yinyang.assign_yinyang, arguments)
        self._time = table.n * (10 + k * table.d / 200)
