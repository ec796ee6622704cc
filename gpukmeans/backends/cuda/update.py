"""The launches of an update: totals from the rows that moved, and centres from the totals."""

from collections.abc import Callable

import numpy as np

from ...kernels.cuda import lengths, totals
from ...kernels.cuda.means import pause_finished, take_means
from ...kernels.cuda.selection import Selection
from ..engine import Change, Problems
from ..layouts import TotalsLayout
from ..metrics import unit_tolerance
from .device import NULL, DeviceArray, Step
from .plans import bits_to_count, ceil_div
from .routines import Query
from .table import Table

SHORTEST_RUN = 64


def _unit_bit(layout: TotalsLayout) -> int:
    """The lowest bit of any value: as the weight column's value, it fits the sums' layout."""
    return layout.sums.base - layout.weights.base


def moving_rows(
    table: Table,
    layout: TotalsLayout,
    running: Selection,
    moves: totals.Moves,
    sums: totals.Totals,
    moved: DeviceArray,
) -> Step:
    # Long runs need fewer atomics, but there must be enough of them to fill the card.
    resident = 3 * table.card.sm_count
    run_rows = min(max(SHORTEST_RUN, ceil_div(table.n, resident)), totals.MOST_RUN_ROWS)
    plain = table.kind.real is np.float32 and not moves.weighted
    team = ceil_div(table.d, totals.columns_a_thread(plain))
    team_bits = min(bits_to_count(team), totals.MOST_TEAM_BITS)
    return table.device.bind(
        totals.move_rows(table.kind, plain),
        table.grid(run_rows, 4 * resident),
        *(table.rows, running, moves, run_rows, team_bits, 2.0 ** _unit_bit(layout), sums, moved),
    )


class Update:
    def __init__(
        self,
        problems: Problems,
        table: Table,
        layout: TotalsLayout,
        running: Selection,
        weights: DeviceArray,
        labels: DeviceArray,
        centers: DeviceArray,
    ) -> None:
        device = table.device
        (count, k, d), (base, limbs) = centers.shape, layout.sums
        self.before = device.empty(centers.shape, np.float64)
        self.empty = device.empty((count, k), np.uint8)
        counts = device.empty((2, count), np.int32)
        sums = totals.Totals(device.zeros((count, k, limbs, d + 1), np.int64), k, limbs, base)
        summed = device.filled(table.n, np.int32, 0xFF)
        moves = totals.Moves(labels, summed, weights, weights is not NULL)
        moving = moving_rows(table, layout, running, moves, sums, counts[0])
        bits = table.column_bits(7)
        averaging = device.bind(
            take_means,
            table.team_grid(take_means.threads, bits, k),
            *(running, sums, d, bits, _unit_bit(layout), layout.precision),
            *(centers, self.before, self.empty, counts[1]),
        )
        steps = [device.filling(counts, 0), moving, averaging]
        if problems.metric == "cosine":
            kernel, dtype = lengths.normalise_centers, problems.center_dtype
            means = lengths.Means(centers, k, d, dtype.itemsize)
            grid = table.team_grid(kernel.threads, lengths.TEAM_BITS, k)
            arguments = running, means, unit_tolerance(dtype, d), self.empty, self.before
            steps.append(device.bind(kernel, grid, *arguments))
        blocks = ceil_div(count, pause_finished.threads)
        steps.append(device.bind(pause_finished, blocks, running, count, counts))
        self._query = Query(device, steps, counts)

    def run(self, meanwhile: Callable[[], object] | None = None) -> Change:
        """The round's one read-back. It leaves running only the problems that simply go on."""
        return Change(*self._query.ask(meanwhile).astype(np.int64))
