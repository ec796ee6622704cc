"""Int16 centres in groups, with how far each has drifted: for the screens that keep such bounds."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from gpukmeans.kernels.cpu.assign.panels import LINE
from gpukmeans.kernels.cpu.assign.quantize import LARGEST_SCORE, QuantizedRows
from gpukmeans.kernels.cpu.assign.yinyang_bounds import YinyangCenters, quantize_yinyang_centers
from gpukmeans.kernels.cpu.runtime.rows import padded
from .hamerly_screen import Int16Centering, Int16Screen
from .screens import RowByRow
from .table import CpuTable, IterationState, aligned_zeros
from .workers import Call

PROBES = 16


class Grouping(NamedTuple):
    size: int  # centres in a group, which shares one lower bound
    groups: int
    width: int = 4  # centres in a panel. Groups of one have no panels.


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


def allocate_panels(slots: int, columns: int, width: int) -> np.ndarray:
    return aligned_zeros(
        (slots // width, padded(columns, 2 * LINE // width) * width // LINE, LINE), np.int16
    )


class GroupedCenters:
    """`renew` brings `quantized` up to date with the state's centres."""

    def __init__(
        self, table: CpuTable, centering: Int16Centering, state: IterationState, grouping: Grouping
    ) -> None:
        (count, k, pitch), (size, groups, width) = state.centers.shape, grouping
        in_slots = _order_centers(table, state.centers, grouping)
        slots, filled = np.empty(count * k, np.int32), np.flatnonzero(in_slots >= 0)
        slots[in_slots[filled]] = filled
        self.quantized = quantized = YinyangCenters(
            lanes=tuple(range(width)),
            centers=in_slots,
            slots=slots,
            values=aligned_zeros((len(in_slots), padded(table.d, 16)), np.int16),
            panels=allocate_panels(len(in_slots), table.d if size > 1 else 0, width),
            half_norms=np.full(len(in_slots), LARGEST_SCORE, np.int32),
            residuals=np.zeros(len(in_slots), np.float32),
            max_residuals=np.zeros((count, groups), np.float32),
            previous=np.zeros((count * k, pitch)),
            drifts=np.zeros(len(in_slots), np.uint16),
            group_drifts=np.zeros((count, groups), np.uint16),
        )
        self.points = QuantizedRows(quantized.values, quantized.half_norms, quantized.residuals)
        given = state.all_centers, *centering, state.active, quantized
        self._convert = Call(
            table.workers, quantize_yinyang_centers, count * groups, lambda _: given
        )
        self._time = 2 * state.centers.size

    def renew(self) -> None:
        self._convert.run(self._time)


def _order_centers(table: CpuTable, centers: np.ndarray, grouping: Grouping) -> np.ndarray:
    """The centre in each slot, or -1."""
    count, k, _ = centers.shape
    by_problem = np.full((count, grouping.groups * grouping.size), -1, np.int32)
    by_problem[:, :k] = np.arange(count * k).reshape(count, k)
    for problem, points in enumerate(centers if grouping.size > 1 else ()):
        first, stop = table.problems.edges[problem : problem + 2]
        probes = table.rows_at(np.arange(first, stop, -(-(stop - first) // PROBES)))
        order = order_into_groups(points[:, : table.d], probes, grouping.size)
        by_problem[problem, :k] = problem * k + order
    return by_problem.ravel()


class GroupedCentersScreen(Int16Screen):
    """What the Elkan and Yinyang screens share. They leave the rows outside the ball to float64."""

    _centers: GroupedCenters

    def _set_aside(self, outside: np.ndarray) -> None:
        blocks = np.ones((len(outside), 4), np.int64)
        blocks[:, 0] = self._table.problems.edges.searchsorted(outside, "right") - 1
        blocks[:, 1] = outside
        self._outside, self._outside_rows = RowByRow(self._table, blocks), len(outside)

    def _start_groups(self, state: IterationState, grouping: Grouping) -> YinyangCenters:
        self._outside.start(state)
        self._centers = GroupedCenters(self._table, self._centering, state, grouping)
        return self._centers.quantized

    @abstractmethod
    def _label_inside(self) -> None: ...

    def assign(self) -> None:
        self._centers.renew()
        self._label_inside()
        if self._outside_rows:
            self._outside.assign()
