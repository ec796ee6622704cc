"""Sums of absolute differences: each row's label and cost.

The block holds a tile of rows in shared memory, column by column. Each thread compares two of them
with a chunk of centres, which is there too. Rows and centres that float32 holds are compared in
float32, and a warp rechecks close calls in float64. Others are compared in float64, in the
reference's own order.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, f64, i32
from ..runtime.intrinsics import (
    global_address,
    pointer_to,
    strided,
    strided_i64,
    strided_in_fours,
    unrolled,
)
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import READERS, Kind, Matrix
from ..runtime.selection import (
    Selection,
    Span,
    own_span,
    own_team,
    own_unlisted_span,
    row_at,
    tiles_of,
)
from ..runtime.signature import Float64, Int32, Pointer
from .centers import Real

THREADS = 128
OWN_ROWS = 2
# The rows are read again for each chunk, so it is as large as the registers allow.
CHUNKS, LARGEST_CHUNK = {np.float32: 32, np.float64: 16}, 32
LOADS_IN_FLIGHT = 16
TILE_ROWS = OWN_ROWS * THREADS
COLUMN_BITS = 4
TILE_COLUMNS = 1 << COLUMN_BITS
# The padding puts the columns that neighbouring lanes store on different banks.
PITCH = TILE_ROWS + 2
TILE_VALUES = TILE_COLUMNS * PITCH


class TransposedPoints(NamedTuple, Generic[Real]):
    values: Pointer[Real]  # (problems, d, width), transposed so that a column's lie together
    k: Int32
    width: Int32  # a multiple of LARGEST_CHUNK


@functools.cache
def transpose_points(real: type[np.floating]) -> Kernel:
    @kernel(threads=256, Real=real)
    def transpose_points(
        given: Pointer[np.float64], columns: Int32, points: TransposedPoints
    ) -> None:
        """From (problems, k, d). A warp takes a column."""
        problem = cuda.blockIdx.x
        own_warp, lane, warps = own_team(warp.LANE_BITS)
        for column in strided_i64(own_warp, columns, warps):
            for c in strided(lane, points.k, warp.LANES):
                value = given[(problem * points.k + c) * columns + column]
                points.values[(problem * columns + column) * points.width + c] = value

    return transpose_points


@device_function
def four_singles(values: Any, at: int) -> tuple[float, ...]:
    return ptx.load_f32x4(global_address(values, at))


@device_function
def four_doubles(values: Any, at: int) -> tuple[float, ...]:
    first = ptx.load_f64x2(global_address(values, at))
    return first + ptx.load_f64x2(global_address(values, at + 2))


def manhattan_sweep(kind: Kind, real: type[np.floating], chunk_size: int) -> Callable[..., None]:
    read, four = READERS[kind], four_singles if real is np.float32 else four_doubles
    sum_count, chunk_values = OWN_ROWS * chunk_size, TILE_COLUMNS * chunk_size

    @device_function
    def load_tile(
        rows: Matrix, span: Span, start: int, first: int, team_bits: int, tile: Any
    ) -> None:
        """A team of neighbouring threads reads neighbouring columns."""
        rank = i32(cuda.threadIdx.x & ((1 << team_bits) - 1))
        column = ptx.min_i32(first + rank, rows.columns - 1)
        values, step = cuda.local.array(LOADS_IN_FLIGHT, real), i32(THREADS >> team_bits)
        for own in strided(cuda.threadIdx.x >> team_bits, TILE_ROWS, LOADS_IN_FLIGHT * step):
            for i in unrolled(LOADS_IN_FLIGHT):
                values[i] = read(rows, row_at(span, start + own + i * step), column)
            for i in unrolled(LOADS_IN_FLIGHT):
                if i32(own + i * step) < TILE_ROWS:
                    tile[i32(rank * PITCH + own + i * step)] = values[i]

    @device_function
    def load_chunk(values: Any, width: int, columns: int, staged: Any) -> None:
        """A thread copies four neighbouring centres' values in one column."""
        at = i32(4 * cuda.threadIdx.x)
        if at < columns * chunk_size:
            own = four(values, at // chunk_size * width + at % chunk_size)
            for i in unrolled(4):
                staged[at + i] = own[i]

    @device_function
    def sweep(
        rows: Matrix,
        span: Span,
        start: int,
        points: TransposedPoints,
        chunk: int,
        team_bits: int,
        sums: Any,
    ) -> None:
        """sums[i * chunk_size + j] is from position start + thread + i * THREADS to chunk + j."""
        tile = pointer_to(cuda.shared.array(TILE_VALUES, real), 0)
        staged = pointer_to(cuda.shared.array(chunk_values, real, alignment=16), 0)
        values = pointer_to(points.values, span.problem * rows.columns * points.width + chunk)
        for i in unrolled(sum_count):
            sums[i] = 0
        for first in strided(0, rows.columns, TILE_COLUMNS):
            columns = ptx.min_i32(TILE_COLUMNS, rows.columns - first)
            cuda.syncthreads()
            load_chunk(pointer_to(values, first * points.width), points.width, columns, staged)
            if chunk == 0 or rows.columns > TILE_COLUMNS:
                load_tile(rows, span, start, first, team_bits, tile)
            cuda.syncthreads()
            for j in strided(0, columns, 1):
                own = pointer_to(tile, i32(j * PITCH + cuda.threadIdx.x))
                x, c = (own[0], own[THREADS]), pointer_to(staged, i32(j * chunk_size))
                for i in unrolled(sum_count):
                    sums[i] += abs(x[i // chunk_size] - c[i % chunk_size])

    return sweep


@functools.cache
def assign_manhattan(kind: Kind, real: type[np.floating]) -> Kernel:
    read, rounds, chunk_size = READERS[kind], real is np.float32, CHUNKS[real]
    sweep, sum_count = manhattan_sweep(kind, real, chunk_size), OWN_ROWS * chunk_size
    as_real = f32 if rounds else f64

    @device_function
    def recheck(rows: Matrix, row: int, values: Any, points: TransposedPoints) -> int:
        """The reference's choice. The lanes take different centres."""
        best, nearest = math.inf, i32(0)
        for c in strided(warp.lane(), points.k, warp.LANES):
            cost = 0.0
            for column in strided_in_fours(0, rows.columns, 1):
                cost += abs(f64(read(rows, row, column)) - f64(values[column * points.width + c]))
            if cost < best:
                best, nearest = cost, c
        # Floats that are not negative are in the order of their bits.
        trails = ptx.f64_bits(best) != warp.min_i64(ptx.f64_bits(best), warp.LANES)
        # A conditional here would have the shuffles copied into both of its arms.
        return warp.min_i32(ptx.max_i32(nearest, trails * points.k), warp.LANES)

    @kernel(threads=THREADS, blocks_per_sm=3, Real=real)
    def assign_manhattan(
        rows: Matrix,
        running: Selection,
        points: TransposedPoints,
        team_bits: Int32,
        factor: Float64,
        exact_below: Float64,
        labels: Pointer[np.int32],
    ) -> None:
        """A row is rechecked if second <= best * factor, unless best < `exact_below`."""
        span, sums = own_unlisted_span(running), cuda.local.array(sum_count, real)
        best, second = cuda.local.array(OWN_ROWS, real), cuda.local.array(OWN_ROWS, real)
        nearest = cuda.local.array(OWN_ROWS, np.int32)
        values = pointer_to(points.values, span.problem * rows.columns * points.width)
        for tile in strided(cuda.blockIdx.y, tiles_of(span, TILE_ROWS), cuda.gridDim.y):
            start = i32(tile * TILE_ROWS)
            for i in unrolled(OWN_ROWS):
                best[i], second[i], nearest[i] = math.inf, math.inf, 0
            for chunk in strided(0, points.k, chunk_size):
                sweep(rows, span, start, points, chunk, team_bits, sums)
                for at in unrolled(sum_count):
                    i, c = at // chunk_size, i32(chunk + at % chunk_size)
                    cost = sums[at] if c < points.k else as_real(math.inf)
                    if rounds:
                        second[i] = ptx.min_f32(second[i], ptx.max_f32(best[i], cost))
                    nearest[i] = c if cost < best[i] else nearest[i]
                    best[i] = cost if cost < best[i] else best[i]

            for i in unrolled(OWN_ROWS):
                position, label = start + i * THREADS + cuda.threadIdx.x, nearest[i]
                row = row_at(span, position)
                if rounds:
                    close = (second[i] <= best[i] * f32(factor)) & (best[i] >= f32(exact_below))
                    lanes = ptx.ballot(close & (position < span.size))
                    while lanes:
                        lane, lanes = warp.lowest_bit(lanes), i32(lanes & (lanes - 1))
                        rechecked = recheck(rows, ptx.shuffle_i32(row, lane), values, points)
                        label = rechecked if lane == warp.lane() else label
                if position < span.size:
                    labels[row] = label

    return assign_manhattan


@functools.cache
def measure_manhattan(kind: Kind) -> Kernel:
    read = READERS[kind]

    @kernel(threads=THREADS)
    def measure_manhattan(
        rows: Matrix,
        every: Selection,
        centers: Pointer[np.float64],
        k: Int32,
        labels: Pointer[np.int32],
        costs: Pointer[np.float64],
    ) -> None:
        """From each row to its own centre, to the last bit."""
        span = own_span(every)
        thread, _, threads = own_team(0)
        for row in strided_i64(span.first + thread, span.first + span.size, threads):
            center, cost = pointer_to(centers, (span.problem * k + labels[row]) * rows.columns), 0.0
            for column in strided_in_fours(0, rows.columns, 1):
                cost += abs(f64(read(rows, row, column)) - center[column])
            costs[row] = cost

    return measure_manhattan
