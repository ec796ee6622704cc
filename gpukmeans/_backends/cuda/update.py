"""The launches of an update: totals from the rows that moved, and centres from the totals."""

import math
from collections.abc import Callable

import numpy as np

from gpukmeans._core.metric import unit_tolerance
from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import Change
from gpukmeans.kernels.common.exact import LIMB_BITS, LimbLayout
from gpukmeans.kernels.cuda.runtime import lengths
from gpukmeans.kernels.cuda.runtime.selection import Selection
from gpukmeans.kernels.cuda.update import sums, totals
from gpukmeans.kernels.cuda.update.means import finish_round, take_means

from ..common.layouts import TotalsLayout
from .arguments import Launch
from .gpu import NULL, DeviceArray, Gpu
from .plans import BY_PRODUCT, BY_VALUE, bits_to_count, ceil_div
from .routines import Mailbox, Routine
from .table import CudaTable

SHORTEST_RUN = 64
# A limb's sum stays below 2**62, which leaves `exact.rounded_mean` the room that it needs.
SUM_BITS = 62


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


def zero_totals(device: Gpu, layout: TotalsLayout, shape: tuple[int, int, int]) -> sums.LimbTotals:
    """For (problems, k, d) centres."""
    (count, k, d), (base, limbs) = shape, layout.sums
    zeros = device.zeros((count, k, limbs, d + 1), np.int64)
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
    return table.device.bind(
        totals.move_rows(table.kind, by_value),
        table.grid(run_rows, 8 * resident),
        *(table.rows, running, moves, run_rows, team_bits, target, moved),
    )


class Update:
    """Each run leaves running only the problems that simply go on."""

    def __init__(
        self,
        problems: Problems,
        table: CudaTable,
        layout: TotalsLayout,
        summation: str,
        running: Selection,
        weights: DeviceArray,
        labels: DeviceArray,
        centers: DeviceArray,
    ) -> None:
        device, (count, k, d) = table.device, centers.shape
        self.before = device.empty(centers.shape, np.float64)
        self.empty = device.empty((count, k), np.uint8)
        counters = device.zeros((5, count), np.int32)
        counts, report = counters[:2], counters[2:]
        target = zero_totals(device, layout, centers.shape)
        summed = device.filled(table.n, np.int32, 0xFF)
        moves = sums.LabelChanges(labels, summed, weights, weights is not NULL)
        moving = moving_rows(table, summation, running, moves, target, counts[0])
        bits = table.column_bits(7)
        averaging = device.bind(
            take_means,
            table.team_grid(take_means.threads, bits, k),
            *(running, target, d, bits, _unit_bit(layout), layout.precision),
            *(centers, self.before, self.empty, counts[1]),
        )
        launches = [moving, averaging]
        if problems.metric.unit_length:
            kernel, dtype = lengths.normalise_centers, problems.center_dtype
            means = lengths.MeanRows(centers, k, d, dtype.itemsize)
            grid = table.team_grid(kernel.threads, lengths.TEAM_BITS, k)
            arguments = running, means, unit_tolerance(dtype, d), self.empty, self.before
            launches.append(device.bind(kernel, grid, *arguments))
        blocks = ceil_div(count, finish_round.threads)
        launches.append(device.bind(finish_round, blocks, running, count, counts, report))
        self.run, self._report = Routine(device, launches).run, Mailbox(device, report)
        self._rounds, self._device = np.zeros(count, np.int64), device
        self._emptying = [device.filling(target.sums, 0), device.filling(summed, 0xFF)]

    def restart(self) -> None:
        """Take every row out of the totals."""
        self._device.run(self._emptying)

    def read(self, meanwhile: Callable[[], object] | None = None) -> tuple[Change, int]:
        """What the last run did before any pause, and the most runs since the last reading."""
        moved, empty, rounds = self._report.read(meanwhile)
        fresh, self._rounds = rounds - self._rounds, rounds
        return Change(moved * (fresh > 0), empty * (fresh > 0)), int(fresh.max())
