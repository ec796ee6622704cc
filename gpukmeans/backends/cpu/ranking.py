"""The CPU's `Ranking`: the memory of its kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ...kernels.cpu import costs, flat, quantize, ranking
from ...kernels.cpu.flat import TILE_ROWS
from ...kernels.cpu.rows import padded
from ..frame import choose_frame
from ..metrics import inertia_share
from .choice import MOST_SCREENED
from .engine import SINGLE_PASS_SAMPLE, CpuEngine
from .table import aligned_zeros
from .workers import PerWorker

if TYPE_CHECKING:
    from .manhattan import ManhattanEngine

# With this many groups for each centre wanted, about a seventh more centres pass than must.
GROUPS_A_CENTER = 4
# The screen pays for its set-up from this many products, and for its own work on a row from this
# many centres that it can rule out.
LEAST_PRODUCTS = 2_000_000
LEAST_SPARED = 16


class CpuRanking:
    def __init__(
        self, engine: "CpuEngine | ManhattanEngine", centers: np.ndarray, check: Callable[[], None]
    ) -> None:
        self._engine, self._table, self._check = engine, engine._table, check
        (k, d), pitch, metric = centers.shape, self._table.pitch, engine.problems.metric
        self._centers = aligned_zeros((k, pitch), np.float64)
        self._centers[:, :d] = centers
        factor = 0.0 if metric == "euclidean" else float(inertia_share(metric))
        self._metric = costs.Metric(metric == "manhattan", factor)
        shapes = (TILE_ROWS, pitch), (d, TILE_ROWS), (k + 1, TILE_ROWS)
        self._scratch = PerWorker(
            lambda: costs.CostScratch(*(aligned_zeros(shape, np.float64) for shape in shapes))
        )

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
        screens, lists = self._screens(count), PerWorker(lambda: _room_for_lists(k, count))
        self._run(
            lambda worker, first, stop: ranking.rank_rows(
                *(table.source, first, stop, self._centers, self._metric),
                *(screens[worker], self._scratch[worker], lists[worker], indices, distances),
            ),
            (k / (12 if self._metric.manhattan else 60) + count / 4) * (table.d + 30),
        )
        return indices, distances

    def _screens(self, count: int) -> PerWorker[ranking.Screen]:
        table, centers, k = self._table, self._centers, len(self._centers)
        columns, slots = padded(table.d, 8), padded(k, flat.CENTERS_AT_ONCE)
        origins, scales = np.zeros((1, table.pitch)), np.zeros(1)
        on_grid = flat.FlatCenters(
            values=np.zeros((1, slots, columns), np.int16),
            half_norms=np.full((1, slots), quantize.LARGEST_SCORE, np.int32),
            numbers=np.zeros((1, slots), np.int32),
            state=np.zeros((1, 4), np.float32),
            seen=centers,
        )
        pays = k - 3 * count >= LEAST_SPARED and table.n * k * table.d >= LEAST_PRODUCTS
        if pays and not self._metric.manhattan and table.d <= MOST_SCREENED:
            with np.errstate(all="ignore"):
                frame = choose_frame(self._engine, SINGLE_PASS_SAMPLE)
                if not np.isfinite(frame.origins + frame.radii).all():
                    self._check()
            origins[:, : table.d], scales = frame.origins, quantize.RADIUS / frame.radii
            flat.quantize_flat_centers(centers, origins, scales, np.ones(1, bool), on_grid)

        def make() -> ranking.Screen:
            whole, real = np.zeros(TILE_ROWS, np.int32), np.zeros(TILE_ROWS, np.float32)
            rows = quantize.GridRows(aligned_zeros((TILE_ROWS + 3, columns), np.int16), whole, real)
            # Scoring uses only the list, the tile and the keys.
            scratch = flat.FlatScratch(
                *(np.arange(TILE_ROWS, dtype=np.uint16), whole, real, whole, real),
                tile=aligned_zeros((columns // 2, TILE_ROWS), np.int32),
                keys=aligned_zeros((slots, TILE_ROWS), np.int32),
            )
            return ranking.Screen(origins[0], float(scales[0]), on_grid, rows, scratch)

        return PerWorker(make)


def _room_for_lists(k: int, count: int) -> ranking.Lists:
    # An odd number of cache lines keeps the rows' lists from evicting each other.
    line = padded(k, 32) + 16
    return ranking.Lists(
        minima=aligned_zeros((min(k, GROUPS_A_CENTER * count), TILE_ROWS), np.int32),
        passed=np.empty(k + 1, np.int64),
        lengths=np.empty(TILE_ROWS, np.int32),
        candidates=np.empty((k, TILE_ROWS), np.int32),
        pairs=np.empty(k * TILE_ROWS + costs.PAIRS_AT_ONCE, np.int64),
        sorted_centers=np.empty((TILE_ROWS + 1, line), np.int32),
        sorted_costs=np.empty((TILE_ROWS + 1, line)),
    )
