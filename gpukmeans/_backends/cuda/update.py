"""The launches of an update: totals from the rows that moved, and centres from the totals."""

import math
from collections.abc import Callable

import numpy as np

from gpukmeans._core.metric import unit_tolerance
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Change, Updater
from gpukmeans._core.steps import Pull
from gpukmeans.kernels.common.exact import LIMB_BITS, LimbLayout
from gpukmeans.kernels.cuda.runtime import lengths
from gpukmeans.kernels.cuda.runtime.selection import Selection
from gpukmeans.kernels.cuda.seeding.mini_batches import FIRST_ROW_WEIGHT, CenterState, pull_centers
from gpukmeans.kernels.cuda.update import sums, totals
from gpukmeans.kernels.cuda.update.means import finish_round, take_means
from ..common.layouts import TotalsLayout
from .arguments import Launch
from .gpu import NULL, DeviceArray, Gpu, StreamWork
from .plans import BY_PRODUCT, BY_VALUE, bits_to_count, ceil_div
from .routines import Mailbox, Routine, Running
from .rows import CudaRows
from .table import CudaTable

SHORTEST_RUN = 64
# A limb's sum stays below 2**62, which leaves `exact.rounded_mean` the room that it needs.
SUM_BITS = 62
# Picks one of the ways to sum, which come best first.
ChooseSummation = Callable[[CudaTable, list[str]], str]


def widened(layout: TotalsLayout, largest: float, n: int) -> TotalsLayout:
    """For n rows with no weights: the top limb takes as many bits of each as cannot overflow it.

    Nearly all float32 values then lie wholly in that limb, and cost one atomic instead of two.
    """
    top_unit = math.frexp(largest)[1] - (SUM_BITS - n.bit_length())
    lower = ceil_div(max(0, top_unit - layout.sums.base), LIMB_BITS)
    base = top_unit - lower * LIMB_BITS if lower else layout.sums.base
    return layout._replace(sums=LimbLayout(base, lower + 1))


def summations_for(weighted: bool, in_range: bool = True) -> list[str]:
    """The ways to sum the rows, best first."""
    return [BY_VALUE, BY_PRODUCT] if in_range and not weighted else [BY_PRODUCT]


def scales_exactly(table: CudaTable, layout: TotalsLayout) -> bool:
    """To sum by value, the scale to the top limb and every scaled bit must be normal numbers."""
    base, limbs = layout.sums
    top = base + LIMB_BITS * (limbs - 1)
    return np.finfo(table.kind.real).minexp <= min(top, -top, base - top)


def _unit_bit(layout: TotalsLayout) -> int:
    """The lowest bit of any value: as the weight column's value, it fits the sums' layout."""
    return layout.sums.base - layout.weights.base


def zero_totals(gpu: Gpu, layout: TotalsLayout, shape: tuple[int, int, int]) -> sums.LimbTotals:
    """For (problems, k, d) centres."""
    (count, k, d), (base, limbs) = shape, layout.sums
    zeros = gpu.zeros((count, k, limbs, d + 1), np.int64)
    return sums.LimbTotals(zeros, k, limbs, base, 2.0 ** _unit_bit(layout))


def moving_rows(
    table: CudaTable,
    summation: str,
    running: Selection,
    moves: sums.LabelChanges,
    target: sums.LimbTotals,
    moved: DeviceArray,
) -> Launch:
    # Long runs need fewer atomics, but there must be enough of them to fill the card.
    by_value = summation == BY_VALUE
    resident = totals.blocks_per_sm(table.kind, by_value) * table.card.sm_count
    waves = ceil_div(table.n, resident * totals.MOST_RUN_ROWS)
    run_rows = max(SHORTEST_RUN, ceil_div(table.n, waves * resident))
    team = ceil_div(table.d, sums.columns_a_thread(by_value))
    team_bits = min(bits_to_count(team), totals.MOST_TEAM_BITS)
    return table.gpu.bind(
        totals.move_rows(table.kind, by_value),
        table.grid(run_rows, 8 * resident),
        *(table.rows, running, moves, run_rows, team_bits, target, moved),
    )


class CudaMeans(Updater):
    """Each update leaves running only the problems that simply go on."""

    def __init__(
        self,
        rows: CudaRows,
        running: Running,
        labels: DeviceArray,
        centers: DeviceArray,
        choose: ChooseSummation,
    ) -> None:
        self._rows, self._running, self._labels, self._centers = rows, running, labels, centers
        self._gpu, self._choose = rows.table.gpu, choose
        self._routine: Routine | None = None
        self._pulling: tuple[DeviceArray, CenterState, list[Launch]] | None = None
        self._emptying: list[StreamWork] = []

    def _set_up(self) -> Routine:
        """Called at the first update, while the card is busy with the first assignment."""
        rows, running, centers = self._rows, self._running.selection, self._centers
        problems, table, weights = rows.problems, rows.table, rows.weights
        gpu, (count, k, d) = table.gpu, centers.shape
        layout = rows.totals_layout
        wide = widened(layout, rows.value_range.largest, table.longest)
        in_range = scales_exactly(table, wide)
        summation = self._choose(table, summations_for(weights is not NULL, in_range))
        layout = wide if summation == BY_VALUE else layout
        self._before = gpu.empty(centers.shape, np.float64)
        self._empty = gpu.empty((count, k), np.uint8)
        counters = gpu.zeros((5, count), np.int32)
        counts, report = counters[:2], counters[2:]
        self._totals = target = zero_totals(gpu, layout, centers.shape)
        summed = gpu.filled(table.n, np.int32, 0xFF)
        moves = sums.LabelChanges(self._labels, summed, weights, weights is not NULL)
        moving = moving_rows(table, summation, running, moves, target, counts[0])
        bits = table.column_bits(7)
        averaging = gpu.bind(
            take_means,
            table.team_grid(take_means.threads, bits, k),
            *(running, target, d, bits, _unit_bit(layout), layout.precision),
            *(centers, self._before, self._empty, counts[1]),
        )
        launches = [moving, averaging]
        if problems.metric.unit_length:
            launches.append(self._normalising(running, centers))
        blocks = ceil_div(count, finish_round.threads)
        launches.append(gpu.bind(finish_round, blocks, running, count, counts, report))
        self._report, self._rounds = Mailbox(gpu, report), np.zeros(count, np.int64)
        self._emptying = [gpu.filling(target.sums, 0), gpu.filling(summed, 0xFF)]
        return Routine(gpu, launches)

    def _normalising(self, running: Selection, points: DeviceArray) -> Launch:
        kernel, dtype = lengths.normalise_centers, self._rows.problems.center_dtype
        _, k, d = points.shape
        return self._gpu.bind(
            kernel,
            self._rows.table.team_grid(kernel.threads, lengths.TEAM_BITS, k),
            *(running, lengths.MeanRows(points, k, d, dtype.itemsize), unit_tolerance(dtype, d)),
            *(self._empty, self._before),
        )

    def restart(self) -> None:
        """Take every row out of the totals."""
        self._gpu.run(self._emptying)

    def update(self, active: np.ndarray) -> Change:
        return self.run(active, 1, None)[0]

    def run(
        self, active: np.ndarray, count: int, assign: Callable[[], None] | None
    ) -> tuple[Change, int]:
        """Queue `count` updates, with `assign` after each, and read back once.

        Returns what the last update did before any pause, and the most that any problem had.
        """
        self._routine = self._routine or self._set_up()
        self._running.choose(active)
        for number in range(count):
            if number and assign:
                assign()
            self._routine.run()
        moved, empty, rounds = self._report.read(assign)
        fresh, self._rounds = rounds - self._rounds, rounds
        change = Change(moved * (fresh > 0), empty * (fresh > 0))
        self._running.note_pauses((change.moved > 0) & (change.empty == 0), assign is not None)
        self._empty_on_host: np.ndarray | None = None
        return change, int(fresh.max())

    def pull(self, weights: Array, pull: Pull) -> CenterState:
        """Update every problem, and move the centres before towards the means. Nothing is read."""
        self._routine = self._routine or self._set_up()
        self._routine.run()
        self._rounds += 1
        self._running.forget()
        self._pulling = self._pulling or self._set_up_pulling()
        rates, pulled, launches = self._pulling
        if weights is not pulled.weights:
            self._gpu.upload(to_host(weights), pulled.weights)
        given = pull.reach, pull.damping, pull.memory, pull.row_weights[:, 0]
        self._gpu.upload(np.hstack(given), rates)
        self._gpu.run(launches)
        return pulled

    def _set_up_pulling(self) -> tuple[DeviceArray, CenterState, list[Launch]]:
        gpu, table, problems = self._gpu, self._rows.table, self._rows.problems
        shape, bits = self._centers.shape, table.column_bits(7)
        rates = gpu.empty(FIRST_ROW_WEIGHT + table.count, np.float64)
        pulled = CenterState(gpu.empty(shape, np.float64), gpu.empty(shape[:2], np.float64))
        pulling = gpu.bind(
            pull_centers,
            table.team_grid(pull_centers.threads, bits, self._totals.k),
            *(self._totals, self._before, self._centers, table.d, bits),
            *(problems.center_dtype == np.float32, rates, pulled),
        )
        if problems.metric.unit_length:
            return rates, pulled, [pulling, self._normalising(table.every, pulled.centers)]
        return rates, pulled, [pulling]

    def empty_clusters(self, problem: int) -> np.ndarray:
        if self._empty_on_host is None:
            self._empty_on_host = self._gpu.download(self._empty)
        return np.flatnonzero(self._empty_on_host[problem])

    def shifts(self) -> np.ndarray:
        gpu, (count, k, d) = self._gpu, self._centers.shape
        before = self._before.reshape(-1, d)
        own = gpu.upload(np.tile(np.arange(k, dtype=np.int32), count))
        shifts = gpu.empty((count, k), np.float64)
        points = CudaTable(gpu, before, before.dtype, np.arange(count + 1) * k)
        points.measure(self._centers, own, shifts)
        return gpu.download(shifts)
