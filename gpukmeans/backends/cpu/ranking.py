"""The CPU's `Ranking`: the memory of its kernels."""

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

# With this many groups for each centre wanted, about a seventh more centres pass than must.
GROUPS_A_CENTER = 4
# Below this many products, setting up the screen takes longer than it saves.
LEAST_SCREENED = 2_000_000


class CpuRanking:
    def __init__(self, engine: CpuEngine, centers: np.ndarray) -> None:
        self._engine, self._table = engine, engine._table
        (k, d), pitch, metric = centers.shape, self._table.pitch, engine.problems.metric
        self._centers = aligned_zeros((k, pitch), np.float64)
        self._centers[:, :d] = centers
        factor = 0.0 if metric == "euclidean" else float(inertia_share(metric))
        self._metric = costs.Metric(metric == "manhattan", factor)
        self._scratch = PerWorker(
            lambda: costs.CostScratch(
                *(
                    aligned_zeros(shape, np.float64)
                    for shape in ((TILE_ROWS, pitch), (d, TILE_ROWS), (k + 1, TILE_ROWS))
                )
            )
        )

    def all_distances(self, dtype: np.dtype) -> np.ndarray:
        table, centers = self._table, self._centers
        distances = np.empty((table.n, len(centers)), dtype)
        table.workers.run(
            lambda worker, first, stop: costs.all_distances(
                table.source, first, stop, centers, self._metric, self._scratch[worker], distances
            ),
            table.n,
            table.n * len(centers) * (table.d + 12) / 12,
        )
        return distances

    def nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        table, k = self._table, len(self._centers)
        indices, distances = np.empty((table.n, count), np.int32), np.empty((table.n, count))
        # An odd number of cache lines keeps the rows' lists from evicting each other.
        room = padded(k + costs.PAIRS_AT_ONCE, 32) + 16
        screens, lists = (
            self._screens(count),
            PerWorker(
                lambda: ranking.Lists(
                    minima=aligned_zeros((min(k, GROUPS_A_CENTER * count), TILE_ROWS), np.int32),
                    passed=np.empty(k + 1, np.int64),
                    lengths=np.empty(TILE_ROWS, np.int32),
                    candidates=np.empty((TILE_ROWS + 1, room), np.int32),
                    costs=aligned_zeros((2, room), np.float64),
                )
            ),
        )
        table.workers.run(
            lambda worker, first, stop: ranking.rank_rows(
                *(table.source, first, stop, self._centers, self._metric),
                *(screens[worker], self._scratch[worker], lists[worker], indices, distances),
            ),
            table.n,
            table.n * (k / (12 if self._metric.manhattan else 80) + count / 6) * (table.d + 30),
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
        worthwhile = 3 * count < k and table.n * k * table.d >= LEAST_SCREENED
        if worthwhile and not self._metric.manhattan and table.d <= MOST_SCREENED:
            frame = choose_frame(self._engine, SINGLE_PASS_SAMPLE)
            origins[:, : table.d], scales = frame.origins, quantize.RADIUS / frame.radii
            flat.quantize_flat_centers(centers, origins, scales, np.ones(1, bool), on_grid)

        def make() -> ranking.Screen:
            whole, real = np.zeros(TILE_ROWS, np.int32), np.zeros(TILE_ROWS, np.float32)
            rows = quantize.GridRows(aligned_zeros((TILE_ROWS + 3, columns), np.int16), whole, real)
            tile = aligned_zeros((columns // 2, TILE_ROWS), np.int32)
            keys, listed = aligned_zeros((slots, TILE_ROWS), np.int32), np.arange(TILE_ROWS)
            scratch = flat.FlatScratch(
                listed.astype(np.uint16), whole, real, whole, real, tile, keys
            )
            return ranking.Screen(origins[0], float(scales[0]), on_grid, rows, scratch)

        return PerWorker(make)
