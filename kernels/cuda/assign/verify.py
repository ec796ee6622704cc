"""The exact recheck of close calls: float32 differences first, then the reference's float64.

In `verify`, a warp measures the few `Candidates` that the tensor cores left for a row. In
`recheck`, a block measures every centre. Both use float64 only for centres within `score_limit`.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, i32
from ..runtime.intrinsics import (
    global_address,
    pointer_to,
    strided,
    strided_i64,
    strided_in_fours,
    unrolled,
)
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import READERS, Kind, Matrix, prefetch_value
from ..runtime.selection import Selection, append, own_span, own_team, row_at
from ..runtime.signature import Int32, Pointer
from . import minima
from .centers import CenterForms, Real, center_and_scale, centering_of, panel_of, score_limit
from .distances import squared_distance
from .minima import CHUNK, CHUNK_BITS, INFINITE_KEY, TopTwo

THREADS = 256
WARPS = THREADS // warp.LANES
COLUMNS_IN_FLIGHT = 4
# More would push the warps' first rows out of the L2 cache.
PREFETCHED_COLUMNS = 128
# Float64 distances are compared as the int64 of their bits. These lose to any real one.
NO_DISTANCE, NO_CENTER = 2**63 - 1, 2**31 - 1


class Candidates(NamedTuple):
    """The centres that may be nearest to each undecided row."""

    limits: Pointer[np.float32]  # (n,) the highest score that a candidate can have
    counts: Pointer[np.int32]  # (n,) above `room` if some did not fit
    centers: Pointer[np.int32]  # (n, room)
    room: Int32  # no more than a warp has lanes


@device_function
def _nearest_of_warp(bits: int, center: int) -> tuple[int, int]:
    """The least distance, and the lowest centre that has it."""
    least = warp.min_i64(bits, warp.LANES)
    return least, warp.min_i32(center if bits == least else NO_CENTER, warp.LANES)


@functools.cache
def verify(kind: Kind) -> Kernel:
    """A warp takes a row. Rows with more candidates than there was room for go on to `crowded`."""
    read, exact = READERS[kind], squared_distance(kind)

    @device_function
    def score_pair(rows: Matrix, row: int, centering: Any, a: Any, b: Any) -> tuple[float, float]:
        to_a, to_b = f32(0), f32(0)
        for first in strided(warp.lane(), rows.columns, COLUMNS_IN_FLIGHT * warp.LANES):
            for i in unrolled(COLUMNS_IN_FLIGHT):
                column = min(first + i * warp.LANES, rows.columns - 1)
                x = center_and_scale(centering, read(rows, row, column), column)
                from_a = x - ptx.load_f32(global_address(a, column))
                from_b = x - ptx.load_f32(global_address(b, column))
                inside = column == first + i * warp.LANES
                from_a, from_b = (from_a if inside else f32(0)), (from_b if inside else f32(0))
                to_a, to_b = ptx.fma_f32(from_a, from_a, to_a), ptx.fma_f32(from_b, from_b, to_b)
        return warp.sum_f32(to_a, warp.LANES), warp.sum_f32(to_b, warp.LANES)

    @device_function
    def choose(
        rows: Matrix, row: int, centering: Any, centers: CenterForms, own: int, count: int
    ) -> int:
        """Lane i holds candidate i as `own`; the lanes past `count` repeat the last."""
        problem, lane, score = cuda.blockIdx.x, warp.lane(), f32(math.inf)
        first = problem * centers.k
        for i in strided(0, count, 2):
            a = pointer_to(centers.centered, (first + ptx.shuffle_i32(own, i)) * rows.columns)
            b = pointer_to(centers.centered, (first + ptx.shuffle_i32(own, i + 1)) * rows.columns)
            to_a, to_b = score_pair(rows, row, centering, a, b)
            score = to_a if lane == i else to_b if lane == i + 1 else score

        limit = warp.min_f32(score_limit(centers, problem, own, score), warp.LANES)
        close = lane < count and not score > limit
        rivals = ptx.ballot(close)
        if ptx.count_bits(rivals) == 1:
            return ptx.shuffle_i32(own, ptx.highest_bit(rivals))
        bits = NO_DISTANCE
        if close:
            center = pointer_to(centers.exact, (first + own) * rows.columns)
            bits = ptx.f64_bits(exact(rows, row, center))
        return _nearest_of_warp(bits, own)[1]

    @kernel(threads=THREADS, blocks_per_sm=3, Real=kind.real)
    def verify(
        rows: Matrix,
        undecided: Selection,
        centerings: Pointer[Real],
        centers: CenterForms,
        candidates: Candidates,
        labels: Pointer[np.int32],
        crowded: Selection,
    ) -> None:
        span = own_span(undecided)
        centering = centering_of(centerings, span.problem, rows.columns)
        own_warp, lane, warps = own_team(warp.LANE_BITS)
        # A row takes a chain of loads. So each lane starts that of one of the warp's next rows.
        for first in strided_i64(own_warp, span.size, warps * warp.LANES):
            position = first + lane * warps
            own_row, own_count = i32(0), i32(0)
            if position < span.size:
                own_row = row_at(span, position)
                own_count = candidates.counts[own_row]
                ptx.prefetch(global_address(candidates.centers, own_row * candidates.room))
                for column in strided(0, ptx.min_i32(rows.columns, PREFETCHED_COLUMNS), 32):
                    prefetch_value(rows, own_row, column)
            fits = 0 < own_count <= candidates.room
            append(crowded, span, position, 0, i32(position < span.size and not fits))
            lanes = ptx.ballot(fits)
            while lanes:
                source, lanes = warp.lowest_bit(lanes), i32(lanes & (lanes - 1))
                row, count = ptx.shuffle_i32(own_row, source), ptx.shuffle_i32(own_count, source)
                own = candidates.centers[row * candidates.room + min(lane, count - 1)]
                label = choose(rows, row, centering, centers, own, count)
                if lane == 0:
                    labels[row] = label

    return verify


@device_function
def _least_of_block(limit: float) -> float:
    limits = cuda.shared.array(WARPS, np.float32)
    limit = warp.min_f32(limit, warp.LANES)
    if warp.lane() == 0:
        limits[warp.index()] = limit
    cuda.syncthreads()
    return warp.min_f32(limits[min(warp.lane(), warp.count() - 1)], warp.LANES)


@device_function
def _nearest_of_block(bits: int, center: int) -> int:
    distances, centers = cuda.shared.array(WARPS, np.int64), cuda.shared.array(WARPS, np.int32)
    bits, center = _nearest_of_warp(bits, center)
    if warp.lane() == 0:
        distances[warp.index()], centers[warp.index()] = bits, center
    cuda.syncthreads()
    other = min(warp.lane(), warp.count() - 1)
    return _nearest_of_warp(distances[other], centers[other])[1]


@functools.cache
def recheck(kind: Kind) -> Kernel:
    """A block takes a row, and each of its threads some of the centres."""
    read, exact = READERS[kind], squared_distance(kind)

    @device_function
    def score_own_centers(rows: Matrix, row: int, centering: Any, centers: CenterForms) -> TopTwo:
        top_two = TopTwo(i32(INFINITE_KEY), i32(INFINITE_KEY), i32(0))
        for center in strided(cuda.threadIdx.x, centers.k, cuda.blockDim.x):
            panel = panel_of(centers, cuda.blockIdx.x, center >> CHUNK_BITS, rows.columns)
            values, score = pointer_to(panel, center & (CHUNK - 1)), f32(0)
            for column in strided_in_fours(0, rows.columns, 1):
                c = ptx.load_f32(global_address(values, column * CHUNK))
                difference = center_and_scale(centering, read(rows, row, column), column) - c
                score = ptx.fma_f32(difference, difference, score)
            top_two = minima.push(top_two, ptx.f32_bits(score), center)
        return top_two

    @kernel(threads=THREADS, blocks_per_sm=2, Real=kind.real)
    def recheck(
        rows: Matrix,
        close_calls: Selection,
        centerings: Pointer[Real],
        centers: CenterForms,
        labels: Pointer[np.int32],
    ) -> None:
        span = own_span(close_calls)
        centering = centering_of(centerings, span.problem, rows.columns)
        for position in strided_i64(cuda.blockIdx.y, span.size, cuda.gridDim.y):
            row = row_at(span, position)
            top_two = score_own_centers(rows, row, centering, centers)
            best, second = ptx.f32_from_bits(top_two.best), ptx.f32_from_bits(top_two.second)
            limit = _least_of_block(score_limit(centers, span.problem, top_two.center, best))

            # A thread measures none of its centres in float64, or its best, or all of them.
            first, stop = cuda.threadIdx.x, centers.k
            if second > limit:
                first, stop = top_two.center, i32(0 if best > limit else top_two.center + 1)
            least, nearest = NO_DISTANCE, NO_CENTER
            for center in strided(first, stop, cuda.blockDim.x):
                point = (span.problem * centers.k + center) * rows.columns
                bits = ptx.f64_bits(exact(rows, row, pointer_to(centers.exact, point)))
                if bits < least:
                    least, nearest = bits, center
            nearest = _nearest_of_block(least, nearest)
            if cuda.threadIdx.x == 0:
                labels[row] = nearest

    return recheck
