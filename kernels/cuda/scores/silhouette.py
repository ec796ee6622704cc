"""Each row's summed distance from each cluster. `common.silhouette` gives the layout.

A thread takes one row, and compares it with a tile at a time. The whole warp reads the same values
of that tile, so each is fetched once for 32 pairs. Each distance is computed by both of its rows:
to share it, threads would have to add to each other's sums, in no fixed order.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...common.silhouette import CHUNK_COLUMNS, TILE_ROWS
from ..assign.centers import Real
from ..assign.manhattan import four_doubles, four_singles
from ..runtime import ptx
from ..runtime.compiler import cuda, device_function, f64
from ..runtime.intrinsics import pointer_to, strided, strided_i64, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.selection import own_team
from ..runtime.signature import Int32, Int64, Pointer

THREADS = 128


class RowSums(NamedTuple):
    """A value for each sorted row, padded to whole tiles."""

    closing_sizes: Pointer[np.int32]  # its cluster's size if it is the last row of one, or else 0
    running: Pointer[np.float64]
    own: Pointer[np.float64]  # the sum over its own cluster
    nearest: Pointer[np.float64]  # the least mean over another cluster


@functools.cache
def sum_distances(dtype: np.dtype, manhattan: bool) -> Kernel:
    real, single = dtype.type, dtype == np.float32
    four = four_singles if single else four_doubles

    @device_function
    def add_term(total: float, difference: float) -> float:
        if manhattan:
            return total + abs(difference)
        if single:
            return ptx.fma_f32(difference, difference, total)
        return total + difference * difference

    @device_function
    def as_distance(cost: float) -> float:
        return cost if manhattan else math.sqrt(cost)

    @kernel(threads=THREADS, Real=real)
    def sum_distances(
        tiles: Pointer[Real], n: Int64, d: Int32, first: Int32, stop: Int32, sums: RowSums
    ) -> None:
        """Every row meets the tiles from `first` to `stop`."""
        parts, costs = cuda.local.array(TILE_ROWS, real), cuda.local.array(TILE_ROWS, np.float64)
        thread, _, threads = own_team(0)
        for row in strided_i64(thread, n, threads):
            own_values = pointer_to(tiles, row // TILE_ROWS * d * TILE_ROWS + row % TILE_ROWS)
            running = sums.running[row]
            for tile in strided_i64(first, stop, 1):
                for i in unrolled(TILE_ROWS):
                    costs[i] = 0
                for chunk in strided(0, d, CHUNK_COLUMNS):
                    for i in unrolled(TILE_ROWS):
                        parts[i] = 0
                    for j in strided(chunk, ptx.min_i32(chunk + CHUNK_COLUMNS, d), 1):
                        x = own_values[j * TILE_ROWS]
                        line = pointer_to(tiles, (tile * d + j) * TILE_ROWS)
                        others = four(line, 0) + four(line, 4) + four(line, 8) + four(line, 12)
                        for i in unrolled(TILE_ROWS):
                            parts[i] = add_term(parts[i], x - others[i])
                    for i in unrolled(TILE_ROWS):
                        costs[i] += f64(parts[i])

                for i in unrolled(TILE_ROWS):
                    running += as_distance(costs[i])
                    last = tile * TILE_ROWS + i
                    members = sums.closing_sizes[last]
                    if members > 0:
                        if last - members < row <= last:
                            sums.own[row] = running
                        else:
                            sums.nearest[row] = min(sums.nearest[row], running / members)
                        running = 0.0
            sums.running[row] = running

    return sum_distances
