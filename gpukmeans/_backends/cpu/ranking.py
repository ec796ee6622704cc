"""The CPU's `Ranking`: the memory of its kernels."""

from collections.abc import Callable

import numpy as np

from gpukmeans.kernels.cpu.assign import costs, hamerly, ranking
from gpukmeans.kernels.cpu.assign.hamerly import TILE_ROWS
from gpukmeans.kernels.cpu.runtime.rows import padded
from ..common.centering import Centering
from .choice import MOST_SCREENED
from .hamerly_screen import (
    Int16Centering,
    allocate_hamerly_centers,
    allocate_hamerly_scratch,
    allocate_int16_rows,
)
from .table import CpuTable, aligned_zeros
from .workers import PerWorker

# With this many groups for each centre wanted, about a seventh more centres pass than must.
GROUPS_A_CENTER = 4
# The screen pays for its set-up from this many products, and for its own work on a row from this
# many centres that it can rule out.
LEAST_PRODUCTS = 2_000_000
LEAST_SPARED = 16


class CpuRanking:
    def __init__(
        self,
        table: CpuTable,
        centers: np.ndarray,
        check: Callable[[], None],
        centering: Callable[[], Centering] | None = None,
    ) -> None:
        """With no `centering`, no centre is screened out."""
        self._table, self._check, self._centering = table, check, centering
        (k, d), pitch, metric = centers.shape, table.pitch, table.problems.metric
        self._centers = aligned_zeros((k, pitch), np.float64)
        self._centers[:, :d] = centers
        self._metric = costs.CostRule(metric.absolute, metric.distance_factor)
        self._scratch = PerWorker(lambda: table.allocate_cost_scratch(k))

    def _run(self, task: Callable[[int, int, int], bool], row_nanoseconds: float) -> None:
        """The kernels see every value anyway, which spares ordinary rows the check's pass."""
        n, ordinary = self._table.n, []
        self._table.workers.run(
            lambda worker, first, stop: ordinary.append(
                task(worker, first * TILE_ROWS, min(stop * TILE_ROWS, n))
            ),
            -(-n // TILE_ROWS),
            n * row_nanoseconds,
        )
        if not all(ordinary):
            self._check()

    def all_distances(self, dtype: np.dtype) -> np.ndarray:
        table, centers = self._table, self._centers
        distances = np.empty((table.n, len(centers)), dtype)
        self._run(
            lambda worker, first, stop: costs.all_distances(
                table.source, first, stop, centers, self._metric, self._scratch[worker], distances
            ),
            len(centers) * (table.d + 12) / 12,
        )
        return distances

    def nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        table, k = self._table, len(self._centers)
        indices, distances = np.empty((table.n, count), np.int32), np.empty((table.n, count))
        screens, lists = self._screens(count), PerWorker(lambda: _allocate_lists(k, count))
        self._run(
            lambda worker, first, stop: ranking.rank_rows(
                *(table.source, first, stop, self._centers, self._metric),
                *(screens[worker], self._scratch[worker], lists[worker], indices, distances),
            ),
            (k / (12 if self._metric.manhattan else 60) + count / 4) * (table.d + 30),
        )
        return indices, distances

    def _screens(self, count: int) -> PerWorker[ranking.RankingScreen]:
        table, centers, k = self._table, self._centers, len(self._centers)
        columns, centering = (
            padded(table.d, 8),
            Int16Centering(np.zeros((1, table.pitch)), np.zeros(1)),
        )
        quantized = allocate_hamerly_centers(centers[None], columns)
        pays = k - 3 * count >= LEAST_SPARED and table.n * k * table.d >= LEAST_PRODUCTS
        if pays and self._centering and table.d <= MOST_SCREENED:
            centering = Int16Centering.of(table, self._centering())
            given = centers, *centering, np.ones(1, bool), quantized
            table.workers.share(hamerly.quantize_hamerly_centers, 1, centers.size, lambda _: given)
        return PerWorker(
            lambda: ranking.RankingScreen(
                *(centering.origins[0], float(centering.scales[0]), quantized),
                *(
                    allocate_int16_rows(TILE_ROWS, columns),
                    allocate_hamerly_scratch(TILE_ROWS, quantized),
                ),
            )
        )


def _allocate_lists(k: int, count: int) -> ranking.RankingLists:
    # An odd number of cache lines keeps the rows' lists from evicting each other.
    line = padded(k, 32) + 16
    return ranking.RankingLists(
        minima=aligned_zeros((min(k, GROUPS_A_CENTER * count), TILE_ROWS), np.int32),
        passed=np.empty(k + 1, np.int64),
        lengths=np.empty(TILE_ROWS, np.int32),
        candidates=np.empty((k, TILE_ROWS), np.int32),
        pairs=np.empty(k * TILE_ROWS + costs.PAIRS_AT_ONCE, np.int64),
        sorted_centers=np.empty((TILE_ROWS + 1, line), np.int32),
        sorted_costs=np.empty((TILE_ROWS + 1, line)),
    )
