"""The launches of an assignment on tensor cores."""

from collections.abc import Iterator

import numpy as np

from gpukmeans.kernels.cuda.assign import bounds, grouping, halves, pairs, tensor, verify
from gpukmeans.kernels.cuda.assign.pairs import Pairs
from gpukmeans.kernels.cuda.assign.products import Tile
from gpukmeans.kernels.cuda.runtime import warp
from gpukmeans.kernels.cuda.runtime.kernel import Kernel
from gpukmeans.kernels.cuda.runtime.selection import Selection

from . import copies, plans
from .arguments import Launch
from .copies import HalfCopy
from .gpu import NULL, DeviceArray
from .screens import LISTS, CudaScreen, Labelling

# Counters with a number for each group of each problem.
VIOLATED, UNDECIDED, DRIFTS = GROUP_COUNTERS = range(3)


class TensorScreen(CudaScreen):
    def __init__(
        self, task: Labelling, half_copy: HalfCopy, tile: Tile, group_bits: int, bounded: bool
    ) -> None:
        """If `bounded`, each row keeps bounds from one assignment to the next."""
        self._centers = copies.half_centers(task.table, task.centers.k, tile, group_bits, bounded)
        self._half_copy, self._tile, self._groups = half_copy, tile, self._centers.groups
        super().__init__(task, len(GROUP_COUNTERS) * self._groups)
        device, n = self._device, self._table.n
        self._ring = plans.choose_ring(tile, self._size, group_bits, self._table.card)
        self._lists = device.empty((self._groups, n), np.int32)
        self._bounds = bounds.Bounds(NULL, NULL, NULL, False)
        if bounded:
            both = device.zeros((1 + self._groups, n), np.float32)
            self._bounds = bounds.Bounds(both[0], both[1:], device.empty(n, np.int32), True)

    def launches(self) -> Iterator[Launch]:
        table, device, (_, running, centers, centerings, labels) = (
            self._table,
            self._device,
            self._task,
        )
        yield self._preparing((self._centers, self._half_copy.centerings))
        violated = Pairs(running, self._groups, table.n)
        if self._bounds.kept:
            violated = self._pairs(VIOLATED)
            yield from self._listing(violated)
        ranked = self._best_scores()
        yield self._multiplying(tensor.rank(self._tile), violated, ranked)

        room = plans.candidate_room(table.d)
        candidates = verify.Candidates(
            limits=device.empty(table.n, np.float32),
            counts=device.empty(table.n, np.int32),
            centers=device.empty((table.n, room), np.int32),
            room=room,
        )
        # Each list has been worked through by the time that its room serves again.
        undecided = tensor.Undecided(self._list("undecided"), self._pairs(UNDECIDED), candidates)
        crowded = self._list("crowded", self._lists[0])
        close_calls = self._list("close", undecided.rows.rows)
        yield device.bind(
            tensor.decide,
            self._listing_grid(tensor.decide),
            *(self._half_copy.rows, running, self._centers, ranked),
            *(halves.product_bound(table.d), labels, self._bounds, undecided),
        )
        yield self._multiplying(tensor.collect(self._tile), undecided.pairs, candidates)
        yield device.bind(
            verify.verify(table.kind),
            table.grid(verify.WARPS, 8 * table.card.sm_count),
            *(
                table.rows,
                undecided.rows,
                centerings.for_rows,
                centers,
                candidates,
                labels,
                crowded,
            ),
        )
        yield self._directly(crowded, close_calls)
        yield self._rechecking(close_calls)

    def after_first_update(self) -> None:
        """Group the centres now: the given ones may be single rows, which scatter more widely."""
        if not self._centers.ordered:
            return
        table, device, centers = self._table, self._device, self._task.centers
        scratch = device.empty((table.count, centers.k), np.int32)
        device.run([self._preparing(), device.filling(self._bounds.lower, 0)])
        for level in reversed(range(plans.bits_to_count(self._groups))):
            half = 1 << self._centers.group_bits + level
            grid = table.count, plans.ceil_div(centers.k, 2 * half)
            arguments = centers, self._centers, table.d, half, scratch
            device.launch(grouping.halve_groups, grid, *arguments)

    def rows_listed(self) -> dict[str, int]:
        """Also the pairs of a row and a group that were due, in whole passes over a row."""
        violated = int(self._device.download(self._of_groups(VIOLATED)).sum())
        return super().rows_listed() | (
            {"violated": violated // self._groups} if self._bounds.kept else {}
        )

    def _of_groups(self, counter: int) -> DeviceArray:
        first = len(LISTS) + counter * self._groups
        return self._counters[first : first + self._groups]

    def _pairs(self, counter: int) -> Pairs:
        lists = Selection(self._table.every.edges, self._of_groups(counter), self._lists, True)
        return Pairs(lists, self._groups, self._table.n)

    def _listing_grid(self, kernel: Kernel) -> tuple[int, int]:
        return self._table.grid(pairs.LANE_ROWS * kernel.threads, 32 * self._table.card.sm_count)

    def _listing(self, violated: Pairs) -> Iterator[Launch]:
        (table, running, centers, _, labels), device = self._task, self._device
        of_centers = device.empty((table.count, centers.k), np.float32)
        drifts, exact = bounds.Drifts(of_centers, self._of_groups(DRIFTS)), centers.exact
        yield device.bind(
            bounds.measure_drifts,
            table.team_grid(bounds.THREADS, warp.LANE_BITS, centers.k),
            *(running, self._centers, table.d, self._half_copy.centerings.for_centers),
            *(exact, device.copy(exact), drifts),
        )
        arguments = running, self._centers, drifts, labels, self._bounds, violated
        yield device.bind(
            bounds.list_violations, self._listing_grid(bounds.list_violations), *arguments
        )

    def _best_scores(self) -> tensor.BestScores:
        device, n, of_groups = self._device, self._table.n, self._bounds.lower
        best, second = device.empty(n, np.int64), device.empty(n, np.int32)
        if self._groups > 1:
            device.run(device.filling(array, tensor.UNRANKED) for array in (best, second))
            if not self._bounds.kept:
                of_groups = device.empty((self._groups, n), np.float32)
        return tensor.BestScores(best, second, of_groups)

    def _multiplying(self, kernel: Kernel, listed: Pairs, output: tuple) -> Launch:
        table, tile = self._table, self._tile
        # A block that copies ahead into its next rows loses more by ending than it evens out,
        # unless several problems keep the blocks from being dealt evenly.
        lasting = tile.instruction == "wgmma" and table.count == 1
        waves = 1 if lasting or isinstance(output, verify.Candidates) else 2 * plans.WAVES
        return self._device.bind(
            kernel,
            table.grid(tile.rows, waves * table.card.sm_count * tile.blocks_per_sm, self._groups),
            *(self._half_copy.rows, listed, self._centers, self._ring, output),
            shared_bytes=self._ring.shared_bytes(tile),
        )
