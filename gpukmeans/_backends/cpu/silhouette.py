"""Run the silhouette's kernel over every pair of blocks."""

import numpy as np

from gpukmeans.kernels.common.silhouette import TILE_ROWS
from gpukmeans.kernels.cpu.scores.silhouette import DistanceSums, compare_blocks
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
