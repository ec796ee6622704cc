"""The steps of greedy k-means++. Floats add in a fixed order, so every run gives the same bits.

A row's cost is D², its squared distance to the nearest seed, and the potential is the sum of the
weighted costs (Arthur and Vassilvitskii, 2007). It is summed in stretches of about √n rows, so that
a draw searches the stretches, and then one's rows. A candidate's gain is the potential it removes.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..assign.centers import CenterForms, Real, centering_of
from ..assign.differences import LANE_ROWS, MOST_THREADS, TILE_ROWS, difference_sweep
from ..assign.distances import squared_distance
from ..assign.minima import CHUNK
from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, f64, i32, i64
from ..runtime.intrinsics import global_address, pointer_to, strided, strided_i64, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import Kind, Matrix
from ..runtime.selection import (
    Selection,
    Span,
    own_span,
    own_team,
    own_unlisted_span,
    row_at,
    slices_to_fill_grid,
    tile_and_slice,
    tiles_of,
)
from ..runtime.signature import Float64, Int32, Pointer

THREADS = 256
WARPS = THREADS // warp.LANES
# Gains are added as integers, whose order does not matter. A problem's potential is this many.
WHOLE_POTENTIAL = 2.0**62
# A row's gains are taken in float64 if its scaled D² is out of float32's range, or if rounding the
# row x to float32 moves it by over 2**-12 D. As that move is 2**-24 |x|, this is D² < 2**-24 |x|².
LARGEST_COST = 2.0**100
LEAST_COST_TO_NORM = 2.0**-24


class Potential(NamedTuple):
    costs: Pointer[np.float64]  # (n,) D², or NaN before the first seed
    of_rows: Pointer[np.float64]  # (n,) weighted D²
    of_stretches: Pointer[np.float64]  # (problems, stretches)
    stretches: Int32
    stretch_rows: Int32


@kernel(threads=THREADS)
def add_seeds(
    every: Selection,
    potential: Potential,
    weights: Pointer[np.float64],
    weighted: Int32,
    unit: Float64,
) -> None:
    """A block takes a stretch. `potential.of_rows` comes in as D² to the new seeds alone."""
    span, of_warps = own_span(every), cuda.shared.array(WARPS, np.float64)
    start, total = cuda.blockIdx.y * potential.stretch_rows, 0.0
    stop = min(start + potential.stretch_rows, span.size)
    for position in strided_i64(start + cuda.threadIdx.x, stop, THREADS):
        row = span.first + position
        old, new = potential.costs[row], potential.of_rows[row]
        cost = old if old < new else new
        weighted_cost = cost * (weights[row] if weighted else unit)
        potential.costs[row], potential.of_rows[row] = cost, weighted_cost
        total += weighted_cost
    total = warp.sum_f64(total, warp.LANES)
    if warp.lane() == 0:
        of_warps[warp.index()] = total
    cuda.syncthreads()
    total = warp.sum_f64(of_warps[warp.lane() % WARPS], WARPS)
    if cuda.threadIdx.x == 0:
        potential.of_stretches[span.problem * potential.stretches + cuda.blockIdx.y] = total


@device_function
def _find(terms: Any, count: int, target: float) -> tuple[int, float]:
    """The first entry above 0 whose running sum passes `target`, or else the last above 0.

    Also returns how far into that entry the target lies. The whole warp calls.
    """
    found, rest, before = 0, 0.0, 0.0
    for start in strided(0, count, warp.LANES):
        term = terms[start + warp.lane()] if start + warp.lane() < count else 0.0
        running = before + warp.running_sum_f64(term)
        holding, past = ptx.ballot(term > 0), ptx.ballot(term > 0 and running > target)
        if holding:
            lane = warp.lowest_bit(past) if past else ptx.highest_bit(holding)
            found, rest = start + lane, target - ptx.shuffle_f64(running - term, lane)
        if past:
            break
        before = ptx.shuffle_f64(running, warp.LANES - 1)
    return found, rest


@kernel(threads=THREADS)
def draw(
    every: Selection,
    potential: Potential,
    targets: Pointer[np.float64],
    count: Int32,
    drawn: Pointer[np.float64],
) -> None:
    """A warp takes one of (problems, count) targets, and writes the row found and its D²."""
    span = own_span(every)
    of_stretches = pointer_to(potential.of_stretches, span.problem * potential.stretches)
    own_warp, lane, warps = own_team(warp.LANE_BITS)
    for number in strided_i64(own_warp, count, warps):
        place = span.problem * count + number
        stretch, rest = _find(of_stretches, potential.stretches, targets[place])
        start = stretch * potential.stretch_rows
        of_rows = pointer_to(potential.of_rows, span.first + start)
        offset, _ = _find(of_rows, min(potential.stretch_rows, span.size - start), rest)
        if lane == 0:
            row = span.first + start + offset
            drawn[2 * place], drawn[2 * place + 1] = f64(row), potential.costs[row]


@device_function
def _take_gains(sums: Any, chunk: int, state: tuple[Any, Any, Any]) -> None:
    """A candidate at squared distance s removes max(1 - s / D², 0) of a row's weighted D²."""
    gains, shares, per_cost = state
    own = f32(0)
    for slot in unrolled(CHUNK):
        gain = f32(0)
        for i in unrolled(LANE_ROWS):
            removed = ptx.max_f32(ptx.fma_f32(-sums[i * CHUNK + slot], per_cost[i], f32(1)), f32(0))
            gain = ptx.fma_f32(removed, shares[i], gain)
        gain = warp.sum_f32(gain, warp.LANES)
        own = gain if warp.lane() == slot else own
    if warp.lane() < CHUNK and own > f32(0):
        ptx.atomic_add_i64(global_address(gains, chunk * CHUNK + warp.lane()), i64(own))


class Gains(NamedTuple):
    totals: Pointer[np.float64]  # (problems,) each one's potential
    squared_norms: Pointer[np.float64]  # (n,) once centred; only for float64 rows
    sums: Pointer[np.int64]  # (problems, chunks * CHUNK), in which WHOLE_POTENTIAL is a total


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
        state = pointer_to(gains.sums, span.problem * candidates.chunks * CHUNK), shares, per_cost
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
                per_cost[i] = ptx.divide_f32(f32(1), cost)
            sweep(rows, centering, candidates, span, start, (part, slices), team_bits, state)
        add_the_rest(rows, span, centering[1], candidates, potential, gains)

    return estimate_gains
