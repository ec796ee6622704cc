"""The launches of an assignment. Each passes on a list of the rows that it could not settle.

tensor cores:  list_due -> rank, decide -> collect, verify -> direct screen -> referee
direct:                                                       direct screen -> referee
"""

from collections.abc import Iterator

import numpy as np

from ...kernels.cuda import differences, direct, expiry, halves, tensor, verify, warp
from ...kernels.cuda.centers import Centers
from ...kernels.cuda.halves import HalfCenters
from ...kernels.cuda.products import Tile
from ...kernels.cuda.selection import Selection
from . import copies, plans
from .copies import Frames, HalfCopy
from .device import NULL, DeviceArray, Step
from .routines import Routine
from .table import Table

# The lines of `Assignment.counters`. The extremes of the float16 centres take two.
UNDECIDED, CROWDED, CLOSE_CALLS, DUE, EXTREMES = range(5)
# The referee seldom has much to do, so it gets a block for this many rows at most.
ROWS_A_REFEREE = 32


class Assignment:
    """Labels the `running` rows with the nearest of `centers.exact`, each time that it is run."""

    def __init__(
        self,
        table: Table,
        method: plans.Method,
        running: Selection,
        centers: Centers,
        frames: Frames,
        half_copy: HalfCopy | None,
        labels: DeviceArray,
        recurring: bool,
    ) -> None:
        launches = _Launches(table, centers, frames, labels)
        if isinstance(method, Tile):
            assert half_copy is not None
            steps = launches.with_tensor_cores(method, half_copy, running, recurring)
        else:
            steps = launches.without_tensor_cores(method, running)
        self.counters, self.run = launches.counters, Routine(table.device, steps).run


class _Launches:
    def __init__(self, table: Table, centers: Centers, frames: Frames, labels: DeviceArray) -> None:
        self._table, self._device, self._size = table, table.device, table.size(centers.k)
        self._centers, self._frames, self._labels = centers, frames, labels
        self._clocks = expiry.Clocks(NULL, NULL, NULL, 0)
        self.counters = self._device.empty((EXTREMES + 2, table.count), np.int32)

    def with_tensor_cores(
        self, tile: Tile, half_copy: HalfCopy, running: Selection, recurring: bool
    ) -> Iterator[Step]:
        yield self._device.filling(self.counters, 0)
        due, undecided, crowded = running, self._list(UNDECIDED), self._list(CROWDED)
        # Each list has been worked through by the time that its room serves again.
        if recurring:
            due = crowded._replace(counts=self.counters[DUE])
            yield from self._listing_due(half_copy.frames, running, due)
        yield from self._by_tensor_cores(tile, half_copy, due, undecided, crowded)
        close_calls = undecided._replace(counts=self.counters[CLOSE_CALLS])
        yield self._directly(crowded, close_calls)
        yield self._by_referee(close_calls)

    def without_tensor_cores(self, method: str, running: Selection) -> Iterator[Step]:
        yield self._device.filling(self.counters, 0)
        yield copies.preparing(self._table, self._centers, self._frames)
        close_calls = running
        if method == plans.DIRECT:
            close_calls = self._list(CLOSE_CALLS)
            yield self._directly(running, close_calls)
        yield self._by_referee(close_calls)

    def _list(self, counter: int) -> Selection:
        rows = self._device.empty(self._table.n, np.int32)
        return Selection(self._table.every.edges, self.counters[counter], rows, True)

    def _listing_due(self, frames: Frames, running: Selection, due: Selection) -> list[Step]:
        table, device, k = self._table, self._device, self._size.k
        exact: DeviceArray = self._centers.exact
        self._clocks = clocks = expiry.Clocks(
            expiries=device.zeros(table.n, np.float32),
            of_centers=device.zeros((table.count, k), np.float32),
            of_problems=device.zeros((table.count, 2), np.int32),
            k=k,
        )
        advancing = device.bind(
            expiry.advance_clocks,
            table.team_grid(expiry.THREADS, warp.LANE_BITS, k),
            *(clocks, table.d, frames.for_centers, exact, device.copy(exact)),
        )
        grid = table.grid(expiry.LANE_ROWS * expiry.THREADS, 32 * table.card.sm_count)
        return [advancing, device.bind(expiry.list_due, grid, running, clocks, self._labels, due)]

    def _by_tensor_cores(
        self,
        tile: Tile,
        half_copy: HalfCopy,
        due: Selection,
        undecided: Selection,
        crowded: Selection,
    ) -> Iterator[Step]:
        table, device, size, rows = self._table, self._device, self._size, half_copy.rows
        extremes = self.counters[EXTREMES:].reshape(-1)
        centers = copies.half_centers(table, size.k, tile.centers, extremes)
        slices, room = plans.choose_slices(tile, size, table.card), plans.candidate_room(size.d)
        ranking = tensor.Ranking(device.empty((slices, 3, size.n), np.int32), size.n, slices)
        yield copies.preparing(table, self._centers, self._frames, (centers, half_copy.frames))
        yield self._multiplying(tile, half_copy, due, centers, ranking)
        candidates = verify.Candidates(
            limits=device.empty(size.n, np.float32),
            counts=device.empty(size.n, np.int32),
            centers=device.empty((size.n, room), np.int32),
            room=room,
        )
        yield device.bind(
            tensor.decide,
            table.grid(
                tensor.WARP_ROWS * tensor.decide.threads // warp.LANES, 32 * table.card.sm_count
            ),
            *(rows, due, centers, ranking, halves.product_bound(size.d)),
            *(self._labels, self._clocks, candidates, undecided),
        )
        yield self._multiplying(tile, half_copy, undecided, centers, candidates)
        yield device.bind(
            verify.verify(table.kind),
            table.grid(verify.WARPS, 8 * table.card.sm_count),
            *(table.rows, undecided, self._frames.for_rows, self._centers),
            *(candidates, self._labels, crowded),
        )

    def _multiplying(
        self,
        tile: Tile,
        half_copy: HalfCopy,
        selection: Selection,
        centers: HalfCenters,
        output: tensor.Ranking | verify.Candidates,
    ) -> Step:
        table = self._table
        ring = plans.choose_ring(tile, self._size, table.card)
        resident = table.card.sm_count * tile.blocks_per_sm
        if isinstance(output, tensor.Ranking):
            kernel = tensor.rank(tile)
            # A block that copies ahead into its next rows loses more by ending than it evens out,
            # unless several problems keep the blocks from being dealt evenly.
            waves = 1 if tile.instruction == "wgmma" and table.count == 1 else 2 * plans.WAVES
            grid = table.grid(tile.rows, waves * resident, output.slices)
        else:
            kernel = tensor.collect(tile)
            grid = table.grid(tile.rows, resident, centers.padded // tile.centers)
        arguments = half_copy.rows, selection, centers, ring, output
        return self._device.bind(kernel, grid, *arguments, shared_bytes=ring.shared_bytes(tile))

    def _directly(self, selection: Selection, close_calls: Selection) -> Step:
        table, device = self._table, self._device
        # A list is usually short, so it is planned for as if it were one tile.
        size = self._size._replace(n=table.count) if selection.listed else self._size
        plan = plans.plan_direct(size, table.card)
        meeting = direct.Meeting(NULL, NULL, NULL, 1)
        if plan.most_slices > 1:
            words = device.filled((2, table.n), np.int32, 0xFF)
            best = device.filled(table.n, np.int64, 0xFF)
            meeting = direct.Meeting(best, words[0], words[1], plan.most_slices)
        enough = plan.blocks // plans.WAVES if selection.listed else plan.blocks
        return device.bind(
            direct.screen_directly(table.kind, plan.few_columns),
            table.grid(differences.TILE_ROWS, enough, plan.most_slices),
            *(table.rows, selection, self._frames.for_rows, self._centers, plan.team_bits),
            *(meeting, self._labels, close_calls),
            threads=plan.threads,
            shared_bytes=plan.shared_bytes,
        )

    def _by_referee(self, selection: Selection) -> Step:
        table, threads = self._table, plans.referee_threads(self._size)
        return self._device.bind(
            verify.referee(table.kind),
            table.grid(ROWS_A_REFEREE, table.card.sm_count * 1024 // threads),
            *(table.rows, selection, self._frames.for_rows, self._centers, self._labels),
            threads=threads,
        )
