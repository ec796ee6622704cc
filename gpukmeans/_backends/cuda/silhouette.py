"""Launch the silhouette's kernel."""

import numpy as np

from gpukmeans.kernels.cuda.scores import silhouette
from .rows import CudaRows

# Terms in one launch. It should end within a second on any card, for Ctrl-C and a display's watchdog.
LAUNCH_TERMS = 1 << 35


def sum_distances(
    rows: CudaRows, tiles: np.ndarray, closing_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    table, device, length = rows.table, rows.table.device, len(closing_sizes)
    kernel = silhouette.sum_distances(tiles.dtype.type, rows.problems.metric.absolute)
    on_card = device.upload(tiles)
    sums = silhouette.RowSums(
        closing_sizes=device.upload(closing_sizes),
        running=device.zeros(length, np.float64),
        own=device.zeros(length, np.float64),
        nearest=device.upload(np.full(length, np.inf)),
    )
    grid = table.flat_grid(kernel.threads, length)
    step = max(1, LAUNCH_TERMS // (length * tiles[0].size))
    for first in range(0, len(tiles), step):
        stop = min(first + step, len(tiles))
        device.launch(kernel, grid, on_card, length, table.d, first, stop, sums)
        device.synchronize()
    return device.download(sums.own), device.download(sums.nearest)
