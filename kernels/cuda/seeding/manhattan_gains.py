"""Manhattan gains for k-means++, from tiles of rows laid out as in `assign/manhattan.py`."""

import functools

import numpy as np

from ..assign.manhattan import (
    OWN_ROWS,
    THREADS,
    TILE_ROWS,
    TransposedPoints,
    manhattan_sweep,
)
from ..runtime import ptx, warp
from ..runtime.compiler import cuda, i32, i64
from ..runtime.intrinsics import global_address, strided, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import Kind, Matrix
from ..runtime.selection import Selection, own_span, row_at, tiles_of
from ..runtime.signature import Int32, Pointer
from .plus_plus import WHOLE_POTENTIAL
from .potential import Potential

# A seed has about this many candidates.
CHUNK = 16
SUMS = OWN_ROWS * CHUNK


@functools.cache
def estimate_manhattan_gains(kind: Kind, real: type[np.floating]) -> Kernel:
    sweep = manhattan_sweep(kind, real, CHUNK)

    @kernel(threads=THREADS, blocks_per_sm=2, Real=real)
    def estimate_manhattan_gains(
        rows: Matrix,
        every: Selection,
        points: TransposedPoints,
        team_bits: Int32,
        potential: Potential,
        totals: Pointer[np.float64],
        gains: Pointer[np.int64],
    ) -> None:
        """Add to (problems, width) `gains`, in which a problem's potential is WHOLE_POTENTIAL."""
        span, sums = own_span(every), cuda.local.array(SUMS, real)
        per_cost = cuda.local.array(OWN_ROWS, np.float64)
        shares = cuda.local.array(OWN_ROWS, np.float64)
        tiles = tiles_of(span, TILE_ROWS) if totals[span.problem] > 0 else 0
        for tile in strided(cuda.blockIdx.y, tiles, cuda.gridDim.y):
            start = i32(tile * TILE_ROWS)
            for i in unrolled(OWN_ROWS):
                position = start + i * THREADS + cuda.threadIdx.x
                row = row_at(span, position)
                share = potential.of_rows[row] / totals[span.problem] * WHOLE_POTENTIAL
                shares[i] = share if position < span.size else 0.0
                per_cost[i] = 1 / max(potential.costs[row], 2.0**-1000)
            for chunk in strided(0, points.k, CHUNK):
                sweep(rows, span, start, points, chunk, team_bits, sums)
                own = 0
                for j in unrolled(CHUNK):
                    gain = 0.0
                    for i in unrolled(OWN_ROWS):
                        gain += max(1 - sums[i * CHUNK + j] * per_cost[i], 0.0) * shares[i]
                    whole = warp.sum_i64(i64(gain), warp.LANES)
                    own = whole if warp.lane() == j else own
                place = span.problem * points.width + chunk + warp.lane()
                ptx.add_unless_zero(global_address(gains, place), own)

    return estimate_manhattan_gains
