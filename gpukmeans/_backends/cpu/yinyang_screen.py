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
    width: int  # centres in a panel
    size: int  # centres in a group, which shares one lower bound
    groups: int


def panel_width(d: int) -> int:
    return 4 if d >= NARROW_PANELS_FROM else 16


def choose_grouping(k: int, d: int, width: int) -> Grouping:
    """The smallest groups whose bounds, with the int16 rows, take no more than X as float32."""
    most = min(d + 16, MOST_GROUPS)
    size = padded(-(-k // most), width)
    return Grouping(width, size, -(-k // size))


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


class YinyangScreen(Int16Screen):
    def __init__(self, table: CpuTable, centering: Centering) -> None:
        self._width = panel_width(table.d)
        super().__init__(table, centering, padded(table.d, 2 * LINE // self._width))
        self._rows = self._quantize_all_rows()
        outside = np.flatnonzero(self._rows.residuals == np.inf)
        blocks = np.ones((len(outside), 4), np.int64)
        blocks[:, 0] = table.problems.edges.searchsorted(outside, "right") - 1
        blocks[:, 1] = outside
        self._outside, self._outside_rows = RowByRow(table, blocks), len(outside)

    def start(self, state: IterationState) -> None:
        table, (count, k, _) = self._table, state.centers.shape
        grouping = choose_grouping(k, table.d, self._width)
        self._state, self._fresh = state, np.ones(count, bool)
        self._quantized = self._lay_out(state.centers, grouping)
        self._outside.start(state)

        blocks, rows, groups = len(table.blocks), table.block_rows, grouping.groups
        given = (
            *(table.source, table.blocks, self._rows, self._quantized),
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

        conversion = state.all_centers, *self._centering, state.active, self._quantized
        kernel = quantize_yinyang_centers
        self._convert = Call(table.workers, kernel, count * groups, lambda _: conversion)
        self._label = table.call(yinyang.assign_yinyang, arguments)

    def _lay_out(self, centers: np.ndarray, grouping: Grouping) -> YinyangCenters:
        (count, k, pitch), width = centers.shape, grouping.width
        by_problem = np.full((count, grouping.groups * grouping.size), -1, np.int32)
        for problem, points in enumerate(centers):
            first, stop = self._table.problems.edges[problem : problem + 2]
            probes = self._table.rows_at(np.arange(first, stop, -(-(stop - first) // PROBES)))
            order = order_into_groups(points[:, : self._table.d], probes, grouping.size)
            by_problem[problem, :k] = problem * k + order
        in_slots = by_problem.ravel()
        slots, filled = np.empty(count * k, np.int32), np.flatnonzero(in_slots >= 0)
        slots[in_slots[filled]] = filled
        panels = (len(in_slots) // width, self._columns * width // LINE, LINE)
        return YinyangCenters(
            lanes=tuple(range(width)),
            centers=in_slots,
            slots=slots,
            values=aligned_zeros((len(in_slots), padded(self._columns, 16)), np.int16),
            panels=aligned_zeros(panels, np.int16),
            half_norms=np.full(len(in_slots), quantize.LARGEST_SCORE, np.int32),
            residuals=np.zeros(len(in_slots), np.float32),
            max_residuals=np.zeros((count, grouping.groups), np.float32),
            previous=np.zeros((count * k, pitch)),
            drifts=np.zeros(len(in_slots), np.uint16),
            group_drifts=np.zeros((count, grouping.groups), np.uint16),
        )

    def assign(self) -> None:
        table, (centers, active, _) = self._table, self._state
        self._convert.run(2 * centers.size)
        self._label.run(table.n * (10 + centers.shape[1] * table.d / 200))
        self._fresh[active] = False
        if self._outside_rows:
            self._outside.assign()
