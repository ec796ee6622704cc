"""`Dataset.mean_distances`, up to the kernel: the sorted rows as tiles, and their precision."""

from collections.abc import Callable

import numpy as np

from gpukmeans._core.protocols import Dataset, MeanDistances
from gpukmeans.kernels.common.silhouette import TILE_ROWS

# Under this many columns, the roots take so much of the time that float32 would save little.
FEWEST_FLOAT32_COLUMNS = 32
# Below the first, no chunk's sum of squares overflows in float32. Squares that underflow change a
# distance by at most √d · 2**-74 <= 2**-62, which is under float32's rounding of the second.
LARGEST_FLOAT32_VALUE, LEAST_FLOAT32_MEAN = 2.0**58, 2.0**-38
BATCH_VALUES = 1 << 16

# From the tiles and `closing_sizes`: each row's own sum and least other mean.
SumDistances = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def tiled_mean_distances(
    dataset: Dataset, order: np.ndarray, sizes: np.ndarray, sum_distances: SumDistances
) -> MeanDistances:
    n, problems = len(order), dataset.problems
    closing_sizes = np.zeros(n + -n % TILE_ROWS, np.int32)
    closing_sizes[sizes.cumsum() - 1] = sizes

    def in_precision(real: type[np.floating]) -> MeanDistances:
        own, nearest = sum_distances(_as_tiles(dataset, order, real), closing_sizes)
        return MeanDistances.of_sums(own[:n], nearest[:n], sizes)

    if (
        problems.center_dtype == np.float32
        and problems.rows.shape[1] >= FEWEST_FLOAT32_COLUMNS
        and dataset.value_range().largest <= LARGEST_FLOAT32_VALUE
    ):
        means = in_precision(np.float32)
        if np.maximum(*means).min() >= LEAST_FLOAT32_MEAN:
            return means
    return in_precision(np.float64)


def _as_tiles(dataset: Dataset, order: np.ndarray, real: type[np.floating]) -> np.ndarray:
    d = dataset.problems.rows.shape[1]
    tiles = np.empty((-(-len(order) // TILE_ROWS), d, TILE_ROWS), real)
    by_tile = np.resize(order, (len(tiles), TILE_ROWS))
    step = max(1, BATCH_VALUES // (d * TILE_ROWS))
    for first in range(0, len(tiles), step):
        batch = slice(first, first + step)
        tiles[batch] = dataset.rows_at(by_tile[batch]).swapaxes(1, 2)
    return tiles
