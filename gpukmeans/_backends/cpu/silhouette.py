"""Run the silhouette's kernels: over every pair of dense blocks, or over sparse rows."""

import numpy as np

from gpukmeans._core.protocols import MeanDistances
from gpukmeans.kernels.common.silhouette import TILE_ROWS
from gpukmeans.kernels.cpu.scores.silhouette import DistanceSums, compare_blocks
from gpukmeans.kernels.cpu.scores.sparse_silhouette import LANES, Compressed, sum_sparse_distances
from .table import Blocks, aligned_zeros
from .workers import PerWorker

# A block should stay in the L2 cache while the tiles of its partner pass.
BLOCK_BYTES = 1 << 18
MOST_BLOCK_TILES = 16


def sum_distances(
    table: Blocks, tiles: np.ndarray, closing_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    length = len(closing_sizes)
    running, own, nearest = aligned_zeros((3, length), np.float64)
    nearest.fill(np.inf)
    sums = DistanceSums(closing_sizes, running, own, nearest)
    kernel = compare_blocks(tiles.dtype, table.problems.metric.absolute)
    scratch = PerWorker(lambda: aligned_zeros((2, TILE_ROWS, TILE_ROWS), np.float64))

    block_tiles = min(max(1, BLOCK_BYTES // tiles[0].nbytes), MOST_BLOCK_TILES)
    blocks = -(-len(tiles) // block_tiles)
    pair_nanoseconds = (block_tiles * TILE_ROWS) ** 2 * (1 + table.d * tiles.itemsize / 160)

    def run(step: int) -> None:
        first = max(0, step - blocks + 1)
        pairs = step // 2 - first + 1
        given = step, first, block_tiles, tiles, sums
        table.workers.share(
            kernel, pairs, pairs * pair_nanoseconds, lambda worker: (*given, scratch[worker])
        )

    for step in range(2 * blocks - 1):
        run(step)
    return own, nearest


def sparse_mean_distances(table: Blocks, order: np.ndarray, sizes: np.ndarray) -> MeanDistances:
    rows, n = table.problems.rows[order].astype(np.float64), len(order)
    by_row, by_column = (
        Compressed(form.indptr.astype(np.int64), form.indices.astype(np.int32), form.data)
        for form in (rows, rows.tocsc())
    )
    norms = np.pad((rows * rows).sum(axis=1), (0, -n % LANES))
    own, nearest = np.empty((2, n))
    given = by_row, by_column, norms, np.r_[0, sizes.cumsum()], own, nearest
    products = np.square(np.diff(by_column.starts), dtype=np.float64).sum()
    table.workers.share(
        sum_sparse_distances, n, n * n + products, lambda _: (*given, np.empty(len(norms)))
    )
    return MeanDistances.of_sums(own, nearest, sizes)
