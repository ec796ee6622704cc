"""The Elkan screen's memory."""

import numpy as np

from gpukmeans.kernels.cpu.assign import elkan, sorted_tiles
from gpukmeans.kernels.cpu.assign.direct import CENTERS_AT_ONCE, TILE_ROWS
from gpukmeans.kernels.cpu.runtime.rows import padded
from ..common.centering import Centering
from .grouped_centers import GroupedCentersScreen, Grouping
from .hamerly_screen import allocate_int16_rows
from .table import CpuTable, IterationState, aligned_zeros, cut_into_blocks
from .workers import Call

# Each thread sorts a region in a copy of its own. With this many regions for each, all the copies
# are a fraction of the tiles.
REGIONS_A_THREAD = 2
BLOCK_TILES = 64


class ElkanScreen(GroupedCentersScreen):
    _label: Call | None

    def __init__(self, table: CpuTable, centering: Centering) -> None:
        super().__init__(table, centering, padded(table.d, 8))
        pivots = min(padded(table.problems.k, CENTERS_AT_ONCE), sorted_tiles.MOST_PIVOTS)
        time = table.n * (10 + 2 * table.reading_time() + pivots * (table.d + 6) / 80)
        threads = table.workers.count_for(time)
        count = padded(-(-table.n // sorted_tiles.MOST_REGION_ROWS), REGIONS_A_THREAD * threads)
        regions = cut_into_blocks(table.problems.edges, padded(-(-table.n // count), TILE_ROWS))
        edges = np.append(0, np.cumsum(-(-regions[:, 2] // TILE_ROWS)))
        regions[:, 3], tiles = edges[:-1], int(edges[-1])
        first_regions = regions[:, 0].searchsorted(np.arange(table.problems.count + 1))
        self._blocks = cut_into_blocks(
            edges[first_regions], min(BLOCK_TILES, table.block_rows // TILE_ROWS)
        )
        self._tiles = sorted_tiles.SortedTiles(
            values=aligned_zeros((tiles, (table.d + 1) // 2 + 1, TILE_ROWS), np.int32),
            rows=np.empty((tiles, TILE_ROWS), np.int32),
            residuals=np.full(tiles, np.inf, np.float32),
            outside=np.empty(table.n, bool),
        )
        given = self._source, regions, *self._centering, pivots, self._tiles
        longest = int(regions[:, 2].max()) + TILE_ROWS

        def arguments(worker: int) -> tuple:
            scratch = sorted_tiles.SortScratch(
                batch=table.batches[worker],
                rows=allocate_int16_rows(longest, self._columns),
                keys=np.empty(longest, np.int32),
                orders=np.empty((2, longest), np.uint16),
                counts=np.empty(sorted_tiles.DIGITS, np.int32),
                tile=aligned_zeros((self._columns // 2, TILE_ROWS), np.int32),
            )
            return *given, scratch

        table.workers.share(sorted_tiles.sort_into_tiles, len(regions), time, arguments)
        self._set_aside(np.flatnonzero(self._tiles.outside))

    def start(self, state: IterationState) -> None:
        table, k, tiles = self._table, state.centers.shape[1], len(self._tiles.rows)
        self._label = None  # The last run's margins go first, so that there are never two sets.
        slots = padded(k, elkan.MARGIN_LANES)
        quantized = self._start_groups(state, Grouping(size=1, groups=slots))
        bounds = elkan.TileBounds(
            margins=aligned_zeros((tiles, slots), np.uint16),
            state=np.zeros((tiles, 3), np.uint16),
            upper=np.full((tiles, TILE_ROWS), np.inf, np.float32),
            labels=np.full((tiles, TILE_ROWS), -1, np.int32),
        )
        given = (
            *(table.source, self._blocks, self._tiles, quantized),
            *(state.all_centers, state.active, bounds, state.labels),
        )

        def arguments(worker: int) -> tuple:
            scratch = elkan.ElkanScratch(
                lists=np.empty(BLOCK_TILES * (k + 3) + 8, np.uint16),
                counts=np.empty(BLOCK_TILES, np.int64),
                scores=aligned_zeros((k + 3, TILE_ROWS), np.int32),
                margins=np.zeros(k + 8, np.int32),
                near=np.empty(k + 8, np.uint16),
            )
            return *given, scratch, table.recheck_scratch[worker]

        self._label = Call(table.workers, elkan.assign_elkan, len(self._blocks), arguments)
        self._time = table.n * (3 + k * (table.d + 10) / 300)

    def _label_inside(self) -> None:
        assert self._label is not None
        self._label.run(self._time)
