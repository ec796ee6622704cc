"""Launch the silhouette's kernel."""

import numpy as np

from gpukmeans.kernels.cuda.scores import silhouette
from .rows import CudaRows

# The terms in one launch, which must be short for Ctrl-C and for a display's watchdog.
LAUNCH_TERMS = 1 << 35


def sum_distances(
    rows: CudaRows, tiles: np.ndarray, closing_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    table, gpu = rows.table, rows.table.gpu
    length = len(closing_sizes)
    kernel = silhouette.sum_distances(tiles.dtype, rows.problems.metric.absolute)
    on_card = gpu.upload(tiles)
    sums = silhouette.RowSums(
        closing_sizes=gpu.upload(closing_sizes),
        running=gpu.zeros(length, np.float64),
        own=gpu.zeros(length, np.float64),
        nearest=gpu.upload(np.full(length, np.inf)),
    )
    grid = table.flat_grid(kernel.threads, length)
    step = max(1, LAUNCH_TERMS // (length * tiles[0].size))
    for first in range(0, len(tiles), step):
        stop = min(first + step, len(tiles))
        gpu.launch(kernel, grid, on_card, length, table.d, first, stop, sums)
        gpu.synchronize()
    return gpu.download(sums.own), gpu.download(sums.nearest)
