"""The screen that multiplies float16 copies of the rows and centres on tensor cores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpukmeans.kernels.cuda.assign import halves, tensor, verify
from gpukmeans.kernels.cuda.assign.centers import TEAM_BITS
from gpukmeans.kernels.cuda.assign.halves import SLAB_COLUMNS, HalfCenters, HalfRows
from gpukmeans.kernels.cuda.assign.pairs import Pairs
from gpukmeans.kernels.cuda.assign.products import Tile
from gpukmeans.kernels.cuda.runtime.kernel import Kernel
from gpukmeans.kernels.cuda.runtime.rows import Kind
from gpukmeans.kernels.cuda.runtime.selection import Selection
from . import copies, plans
from .arguments import Launch
from .bounds import NO_BOUNDS, YinyangBounds, listing_grid
from .copies import Centerings
from .direct_screen import DIRECT
from .first_use import KernelTrial
from .gpu import DeviceArray, Properties
from .labelling import CudaScreen, Labelling, RowCopy
from .plans import INSTRUCTIONS_A_BYTE, INSTRUCTIONS_A_LAUNCH, Size, ceil_div
from .rows import CudaRows
from .table import CudaTable
from .trials import MANY_ROWS, ODD, LabelsTrial, LongSumsTrial

# Counters with a number for each group of each problem.
VIOLATED, UNDECIDED, DRIFTS = GROUP_COUNTERS = range(3)


@dataclass(frozen=True)
class TensorScreen(CudaScreen):
    tile: Tile
    group_tiles: int = 0  # in a group of centres; 0 leaves that to the problem's size

    def __str__(self) -> str:
        return str(self.tile)

    def cost(self, size: Size, item_bytes: int, passes: float) -> float:
        """A slab costs each score six instructions. The other launches cost a row 70 bytes."""
        product = 6 * plans.round_up(size.k, self.tile.centers) * ceil_div(size.d, SLAB_COLUMNS)
        copying = (item_bytes + 2) * size.d / passes
        return (
            max(product, INSTRUCTIONS_A_BYTE * 2 * plans.half_pitch(size.d))
            + INSTRUCTIONS_A_BYTE * (70 + copying)
            + 4 * INSTRUCTIONS_A_LAUNCH / size.n
        )

    def trials(self, kind: Kind, size: Size, card: Properties) -> list[KernelTrial]:
        """The products read only float16 copies, so their larger trials serve every kind of row."""
        tile, single, double = self.tile, replace(self, group_tiles=1), replace(self, group_tiles=2)
        n, two_tiles, three_tiles = tile.rows + ODD, tile.centers + ODD, 2 * tile.centers + ODD
        return [
            *DIRECT.trials(kind, size, card),
            # Each block passes over the groups that the others take.
            LabelsTrial(single, kind, (45, 140, three_tiles), blocks=3),
            LabelsTrial(single, Kind.FLOAT32, (45, 20, three_tiles), passes=2, blocks=3),
            # A group's centres stay in shared memory. Bounds spare part of the later passes.
            LabelsTrial(single, Kind.FLOAT32, (MANY_ROWS, 20, three_tiles), passes=3),
            LabelsTrial(single, Kind.FLOAT32, (2 * tile.rows + ODD, 100, two_tiles)),
            # Narrow rows stay in shared memory for both tiles of a group, and wide ones cannot.
            LabelsTrial(double, Kind.FLOAT32, (n, 200, two_tiles)),
            LabelsTrial(double, Kind.FLOAT32, (n, 520, two_tiles), passes=2),
            LongSumsTrial(single),
        ]

    def copy_rows(self, rows: CudaRows) -> RowCopy:
        table, centerings = rows.table, copies.half_centerings(rows.table, rows.centering)
        gpu, pitch = table.gpu, plans.half_pitch(table.d)
        kernel, size = halves.round_rows(table.kind), table.n * pitch // 2
        pairs = gpu.empty(size + SLAB_COLUMNS // 2, np.int32)
        measures = gpu.empty((2, table.n), np.float32)
        copy = HalfRows(pairs, measures[0], measures[1], pitch)
        grid = table.team_grid(kernel.threads, TEAM_BITS)
        rounding = gpu.bind(kernel, grid, table.rows, table.every, centerings.for_rows, copy)
        gpu.run([gpu.filling(pairs[size:], 0), rounding])
        return RowCopy((copy, centerings), refresh=rounding)

    def ranking(
        self, table: CudaTable, rows: HalfRows, pairs: Pairs, centers: HalfCenters, out: tuple
    ) -> Launch:
        # A block that copies ahead into its next rows loses more by ending than it evens out,
        # unless several problems keep the blocks from being dealt evenly.
        lasting = self.tile.instruction == "wgmma" and table.count == 1
        waves = 1 if lasting else 2 * plans.WAVES
        return self._multiplying(tensor.rank(self.tile), table, (rows, pairs, centers, out), waves)

    def collecting(
        self, table: CudaTable, rows: HalfRows, pairs: Pairs, centers: HalfCenters, out: tuple
    ) -> Launch:
        return self._multiplying(tensor.collect(self.tile), table, (rows, pairs, centers, out), 1)

    def _multiplying(self, kernel: Kernel, table: CudaTable, arrays: tuple, waves: int) -> Launch:
        rows, pairs, centers, out = arrays
        ring = plans.choose_ring(self.tile, table.size(centers.k), centers.group_bits, table.card)
        blocks = waves * table.card.sm_count * self.tile.blocks_per_sm
        grid, shared = (
            table.grid(self.tile.rows, blocks, pairs.groups),
            ring.shared_bytes(self.tile),
        )
        return table.gpu.bind(kernel, grid, rows, pairs, centers, ring, out, shared_bytes=shared)

    def launches(self, labelling: Labelling, copy: tuple[HalfRows, Centerings]) -> Iterator[Launch]:
        table, gpu, size = labelling.table, labelling.table.gpu, labelling.size
        rows, centerings = copy
        group_bits = plans.choose_group_bits(self.tile, size, table.card, labelling.bounded)
        if self.group_tiles:
            group_bits = plans.bits_to_count(self.group_tiles * self.tile.centers)
        order = np.arange(size.k) if labelling.bounded else None
        centers = copies.half_centers(table, size.k, self.tile, group_bits, order)
        groups, half = centers.groups, (centers, centerings)
        yield labelling.preparing(half, len(GROUP_COUNTERS) * groups)

        counters = labelling.more_counters.reshape(len(GROUP_COUNTERS), -1)
        lists = gpu.empty((groups, table.n), np.int32)

        def listed(counter: int) -> Pairs:
            selection = Selection(table.every.edges, counters[counter], lists, True)
            return Pairs(selection, groups, table.n)

        scored, bounds = Pairs(labelling.running, groups, table.n), NO_BOUNDS
        if labelling.bounded:
            scored = listed(VIOLATED)
            labelling.bounds = kept = YinyangBounds(table, labelling.centers, half, scored)
            bounds = kept.arrays
            yield from kept.launches(labelling.running, labelling.labels, counters[DRIFTS])
        ranked = _best_scores(table, groups, bounds.lower)
        yield self.ranking(table, rows, scored, centers, ranked)

        candidates, unsure = _candidates(table), labelling.row_list("undecided")
        undecided = tensor.Undecided(unsure, listed(UNDECIDED), candidates)
        yield gpu.bind(
            tensor.decide,
            listing_grid(table, tensor.decide.threads),
            *(rows, labelling.running, centers, ranked, halves.product_bound(table.d)),
            *(labelling.labels, bounds, undecided),
        )
        yield self.collecting(table, rows, undecided.pairs, centers, candidates)
        # Each list has been worked through by the time that its room serves again.
        crowded = labelling.row_list("crowded", lists[0])
        close_calls = labelling.row_list("close", unsure.rows)
        yield gpu.bind(
            verify.verify(table.kind),
            table.grid(verify.WARPS, 8 * table.card.sm_count),
            *(table.rows, unsure, labelling.centerings.for_rows, labelling.centers),
            *(candidates, labelling.labels, crowded),
        )
        yield labelling.screening_directly(crowded, close_calls)
        yield labelling.rechecking(close_calls)


def _best_scores(table: CudaTable, groups: int, room: DeviceArray) -> tensor.BestScores:
    """Each group's best score goes to `room`, where `decide` turns it into a lower bound."""
    gpu = table.gpu
    best, second = gpu.empty(table.n, np.int64), gpu.empty(table.n, np.int32)
    if groups > 1:
        gpu.run(gpu.filling(array, tensor.UNRANKED) for array in (best, second))
        room = gpu.empty((groups, table.n), np.float32) if room is None else room
    return tensor.BestScores(best, second, room)


def _candidates(table: CudaTable) -> verify.Candidates:
    gpu, room = table.gpu, plans.candidate_room(table.d)
    limits, counts = gpu.empty(table.n, np.float32), gpu.empty(table.n, np.int32)
    return verify.Candidates(limits, counts, gpu.empty((table.n, room), np.int32), room)
