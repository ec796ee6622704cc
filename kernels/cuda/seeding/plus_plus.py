"""The gains of greedy k-means++: how much of the potential each candidate would remove.

On the way, each pair of a row and a candidate that may be nearer than the row's D² is marked.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..assign.centers import CenterForms, Real, centering_of
from ..assign.differences import LANE_ROWS, MOST_THREADS, TILE_ROWS, difference_sweep
from ..assign.distances import squared_distance
from ..assign.minima import CHUNK, CHUNK_BITS
from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, i32, i64
from ..runtime.intrinsics import global_address, pointer_to, strided, strided_i64, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import Kind, Matrix
from ..runtime.selection import (
    Selection,
    Span,
    own_team,
    own_unlisted_span,
    row_at,
    slices_to_fill_grid,
    tile_and_slice,
    tiles_of,
)
from ..runtime.signature import Int32, Pointer
from .potential import Potential

# Gains are added as integers, whose order does not matter. A problem's potential is this many.
WHOLE_POTENTIAL = 2.0**62
# A row's gains are taken in float64 if its scaled D² is out of float32's range, or if rounding the
# row x to float32 moves it by over 2**-12 D. As that move is 2**-24 |x|, this is D² < 2**-24 |x|².
LARGEST_COST = 2.0**100
LEAST_COST_TO_NORM = 2.0**-24
# A candidate within D of such a row has a norm below |x| + D, so rounding moves the two by under
# (2**-11 + 2**-24) D in all. Their float32 score is then below D² (1 + 2**-9.9 + (d + 3) 2**-24),
# and for d up to 2**15 below D² (1 + MARK_MARGIN). With more columns, D² may stay a little high.
MARK_MARGIN = 2.0**-8


@device_function
def _take_gains(sums: Any, chunk: int, state: tuple[Any, Any, Any, Any]) -> None:
    """A candidate at squared distance s removes max(1 - s / D², 0) of a row's weighted D²."""
    gains, marks, shares, per_cost = state
    own, marked = f32(0), i32(0)
    for slot in unrolled(CHUNK):
        gain = f32(0)
        for i in unrolled(LANE_ROWS):
            removed = ptx.fma_f32(-sums[i * CHUNK + slot], per_cost[i], f32(1))
            gain = ptx.fma_f32(ptx.max_f32(removed, f32(0)), shares[i], gain)
            marked = marked if removed < f32(-MARK_MARGIN) else i32(marked | 1 << i * CHUNK + slot)
        gain = warp.sum_f32(gain, warp.LANES)
        own = gain if warp.lane() == slot else own
    marks[chunk * warp.LANES + warp.lane()] = marked
    if warp.lane() < CHUNK and own > f32(0):
        ptx.atomic_add_i64(global_address(gains, chunk * CHUNK + warp.lane()), i64(own))


class Gains(NamedTuple):
    totals: Pointer[np.float64]  # (problems,) each one's potential
    squared_norms: Pointer[np.float64]  # (n,) once centred; only for float64 rows
    sums: Pointer[np.int64]  # (problems, chunks * CHUNK), in which WHOLE_POTENTIAL is a total
    # (tiles, chunks, lanes), with a bit for each of a lane's rows and each candidate of the chunk.
    marks: Pointer[np.int32]


@device_function
def gain_of(gains: Gains, chunks: int, candidate: int) -> int:
    return gains.sums[cuda.blockIdx.x * chunks * CHUNK + candidate]


@device_function
def _marks_of(gains: Gains, span: Span, position: int, chunks: int) -> Any:
    """Those of the position's tile. Each problem has room for a last tile that is not full."""
    tile = i32(span.first // TILE_ROWS + span.problem + position // TILE_ROWS)
    return pointer_to(gains.marks, tile * chunks * warp.LANES)


@device_function
def may_be_nearer(gains: Gains, span: Span, position: int, chunks: int, candidate: int) -> int:
    marks = _marks_of(gains, span, position, chunks)
    marked = marks[(candidate >> CHUNK_BITS) * warp.LANES + position % warp.LANES]
    return marked >> (position // warp.LANES % LANE_ROWS * CHUNK + candidate % CHUNK) & 1


@device_function
def _share(potential: Potential, gains: Gains, row: int) -> float:
    return potential.of_rows[row] / gains.totals[cuda.blockIdx.x] * WHOLE_POTENTIAL


@functools.cache
def estimate_gains(kind: Kind) -> Kernel:
    """Add to `gains.sums` the potential that each candidate would remove."""
    sweep, exact = difference_sweep(kind, _take_gains), squared_distance(kind)
    centering_rounds = kind.real is np.float64

    @device_function
    def usable_cost(potential: Potential, gains: Gains, scale: float, row: int) -> float:
        """The row's scaled D², or 0 if float32 cannot work with it."""
        cost = f32(potential.costs[row] * scale * scale)
        usable = f32(1 / LARGEST_COST) < cost < f32(LARGEST_COST)
        if centering_rounds:
            usable &= potential.costs[row] > gains.squared_norms[row] * LEAST_COST_TO_NORM
        return cost if usable else f32(0)

    @device_function
    def add_the_rest(
        rows: Matrix,
        span: Span,
        scale: float,
        candidates: CenterForms,
        potential: Potential,
        gains: Gains,
    ) -> None:
        """A warp takes each row with no usable cost in float64, and its lanes the candidates."""
        thread, _, threads = own_team(0)
        points = pointer_to(candidates.exact, span.problem * candidates.k * rows.columns)
        sums = pointer_to(gains.sums, span.problem * candidates.chunks * CHUNK)
        for position in strided_i64(thread, span.size + warp.lane(), threads):
            own = row_at(span, position)
            counts = position < span.size and potential.of_rows[own] > 0
            lanes = ptx.ballot(counts and usable_cost(potential, gains, scale, own) == f32(0))
            while lanes:
                row, lanes = ptx.shuffle_i32(own, warp.lowest_bit(lanes)), i32(lanes & (lanes - 1))
                for candidate in strided(warp.lane(), candidates.k, warp.LANES):
                    squared = exact(rows, row, pointer_to(points, candidate * rows.columns))
                    fraction = max(1 - squared / potential.costs[row], 0.0)
                    removed = fraction * _share(potential, gains, row)
                    ptx.add_unless_zero(global_address(sums, candidate), i64(removed))

    @kernel(threads=MOST_THREADS, blocks_per_sm=2, Real=kind.real)
    def estimate_gains(
        rows: Matrix,
        every: Selection,
        centerings: Pointer[Real],
        candidates: CenterForms,
        team_bits: Int32,
        most_slices: Int32,
        potential: Potential,
        gains: Gains,
    ) -> None:
        span = own_unlisted_span(every)
        centering = centering_of(centerings, span.problem, rows.columns)
        shares = cuda.local.array(LANE_ROWS, np.float32)
        per_cost = cuda.local.array(LANE_ROWS, np.float32)
        sums = pointer_to(gains.sums, span.problem * candidates.chunks * CHUNK)
        tiles = tiles_of(span, TILE_ROWS) if gains.totals[span.problem] > 0 else 0
        slices = slices_to_fill_grid(tiles, most_slices)
        for item in strided(cuda.blockIdx.y, tiles * slices, cuda.gridDim.y):
            tile, part = tile_and_slice(item, slices)
            start = i32(tile * TILE_ROWS)
            for i in unrolled(LANE_ROWS):
                position = i32(start + i * warp.LANES + warp.lane())
                cost = usable_cost(potential, gains, centering[1], row_at(span, position))
                share = f32(_share(potential, gains, row_at(span, position)))
                shares[i] = share if position < span.size and cost > f32(0) else f32(0)
                # A row with no usable cost is marked for every candidate.
                per_cost[i] = ptx.divide_f32(f32(1), cost) if cost > f32(0) else f32(0)
            state = sums, _marks_of(gains, span, start, candidates.chunks), shares, per_cost
            sweep(rows, centering, candidates, span, start, (part, slices), team_bits, state)
        add_the_rest(rows, span, centering[1], candidates, potential, gains)

    return estimate_gains
