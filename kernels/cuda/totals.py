"""Each cluster's exact totals, kept up to date from the rows that changed cluster.

A block takes a run of rows, and writes an entry for each cluster that one of them joins or
leaves. It groups the entries by cluster in shared memory. Each thread then walks a stretch of
them down one column, and adds to global memory only where the cluster changes. So the first
round is a segmented reduction, and few clusters mean few atomics.

The weights are totalled as one more column, in which every row has the same power of two.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..exact import LIMB_BITS, LIMB_MASK, limb_of, product_digits
from . import ptx, warp
from .centers import Real
from .compiler import cuda, device_function, f64, i32, i64
from .intrinsics import global_address, pointer_to, shared_address, strided, strided_i64, unrolled
from .kernel import Kernel, kernel
from .rows import READERS, Kind, Rows
from .selection import Selection, own_span
from .signature import Int32, Pointer

THREAD_BITS = 8
THREADS = 1 << THREAD_BITS
WARPS = THREADS // warp.LANES
ROWS_A_THREAD = 16
MOST_RUN_ROWS = ROWS_A_THREAD * THREADS
MOST_ENTRIES = 2 * MOST_RUN_ROWS
# Clusters that share a bin are walked in any order, which costs atomics and changes no sum.
BINS_A_THREAD = 4
BINS = BINS_A_THREAD * THREADS
# A thread keeps this many limbs in shared memory. Digits outside them go straight to global.
WINDOW = 8
WINDOW_CELLS = WINDOW * THREADS
ENTRIES_IN_FLIGHT = 4
SHORTEST_STRETCH = 8


class Totals(NamedTuple):
    sums: Pointer[np.int64]  # (problems, k, limbs, d + 1)
    k: Int32
    limbs: Int32
    base: Int32


class Moves(NamedTuple):
    labels: Pointer[np.int32]
    summed: Pointer[np.int32]  # the cluster that holds each row in its totals, or -1
    weights: Pointer[np.float64]
    weighted: Int32


class Column(NamedTuple):
    """One thread's sum in progress, for one column of one cluster."""

    target: Pointer[np.int64]  # limb 0 in global memory
    step: int  # from limb to limb there
    window: Pointer[np.int64]  # in shared memory, THREADS apart from limb to limb
    first: int  # the lowest limb of the window


@device_function
def _add_digit(column: Column, limb: int, digit: int) -> None:
    if 0 <= limb - column.first < WINDOW:
        column.window[i32(limb - column.first) * THREADS] += digit
    elif digit:
        ptx.atomic_add_i64(global_address(column.target, limb * column.step), digit)


@device_function
def _flush(column: Column, limbs: int) -> None:
    window = column.window
    for limb in strided(column.first, min(column.first + WINDOW, limbs), 1):
        if window[0]:
            ptx.atomic_add_i64(global_address(column.target, limb * column.step), window[0])
            window[0] = 0
        window = pointer_to(window, THREADS)


@device_function
def _float32_digits(value: float, weight: float, base: int) -> tuple[int, tuple[int, int]]:
    """`product_digits` for a float32 of weight 1, whose 24 bits reach into two limbs at most."""
    bits = ptx.f32_bits(value)
    exponent = i32(bits >> 23 & 0xFF)
    mantissa = i32(bits & 0x7FFFFF | (1 << 23 if exponent else 0))
    bit = i32(max(exponent, 1) - 150 - base)
    first = i32(limb_of(bit))
    shifted, sign = i64(mantissa) << i32(bit - first * LIMB_BITS), bits >> 31 | 1
    return first, (i32(sign * (shifted & LIMB_MASK)), i32(sign * (shifted >> LIMB_BITS)))


@device_function
def _any_digits(value: float, weight: float, base: int) -> tuple[int, tuple[int, ...]]:
    return product_digits(f64(value), weight, base)


@device_function
def _find_moved(moves: Moves, first: int, size: int) -> int:
    """Bit i is set if row first + thread + i * THREADS has weight and has changed cluster."""
    moved = i32(0)
    for i in unrolled(ROWS_A_THREAD):
        offset = cuda.threadIdx.x + i * THREADS
        row = first + min(offset, size - 1)
        changed = (offset < size) & (moves.labels[row] != moves.summed[row])
        moved = i32(moved | changed << i)
    rest = moved if moves.weighted else i32(0)
    while rest:
        i, rest = warp.lowest_bit(rest), i32(rest & (rest - 1))
        if ptx.f64_bits(moves.weights[first + cuda.threadIdx.x + i * THREADS]) << 1 == 0:
            moved = i32(moved ^ 1 << i)
    return moved


@device_function
def _enter(moves: Moves, first: int, moved: int, bins: Any, entries: Any, write: bool) -> None:
    """Advance the bin of each entry. An entry is twice its row's offset, plus one if it leaves."""
    while moved:
        offset = cuda.threadIdx.x + warp.lowest_bit(moved) * THREADS
        clusters = moves.labels[first + offset], moves.summed[first + offset]
        for leaves in unrolled(2):
            if clusters[leaves] >= 0:
                own_bin = shared_address(bins, clusters[leaves] & (BINS - 1))
                place = ptx.shared_atomic_add_i32(own_bin, 1)
                if write:
                    entries[place] = 2 * offset + leaves
        moved = i32(moved & (moved - 1))


@device_function
def _sum_before(own: int) -> tuple[int, int]:
    """The sum over the threads before this one, and over the whole block."""
    of_warps = cuda.shared.array(WARPS, np.int64)
    running = warp.running_sum_i64(own)
    if warp.lane() == warp.LANES - 1:
        of_warps[warp.index()] = running
    cuda.syncthreads()
    before, total = running - own, 0
    for other in unrolled(WARPS):
        before += of_warps[other] if other < warp.index() else 0
        total += of_warps[other]
    return before, total


@device_function
def _group_by_cluster(moves: Moves, first: int, moved: int, entries: Any) -> tuple[int, int]:
    """A counting sort. Returns how many entries there are, and how many rows moved."""
    bins = cuda.shared.array(BINS, np.int32, alignment=16)
    own_bins = pointer_to(bins, BINS_A_THREAD * cuda.threadIdx.x)
    for i in unrolled(BINS_A_THREAD):
        own_bins[i] = 0
    cuda.syncthreads()
    _enter(moves, first, moved, bins, entries, False)
    cuda.syncthreads()
    counts = own_bins[0], own_bins[1], own_bins[2], own_bins[3]
    # One scan sums both: entries in the low word, and rows in the high.
    own = counts[0] + counts[1] + counts[2] + counts[3] + (i64(ptx.count_bits(moved)) << 32)
    start, total = _sum_before(own)
    for i in unrolled(BINS_A_THREAD):
        own_bins[i] = i32(start)
        start += counts[i]
    cuda.syncthreads()
    _enter(moves, first, moved, bins, entries, True)
    cuda.syncthreads()
    return i32(total), i32(total >> 32)


@functools.cache
def move_rows(kind: Kind, plain: bool) -> Kernel:
    """`plain` is for float32 values with no weights. `unit[0]` is the weight column's value."""
    read, real = READERS[kind], kind.real
    digits_of, digit_count = (_float32_digits, 2) if plain else (_any_digits, 5)

    @device_function
    def walk(
        rows: Rows,
        moves: Moves,
        totals: Totals,
        first: int,
        stretch: tuple[Any, int],
        column: int,
        unit: float,
        window: Any,
    ) -> None:
        entries, count = stretch
        values = cuda.local.array(ENTRIES_IN_FLIGHT, real)
        weights = cuda.local.array(ENTRIES_IN_FLIGHT, np.float64)
        clusters = cuda.local.array(ENTRIES_IN_FLIGHT, np.int32)
        signs = cuda.local.array(ENTRIES_IN_FLIGHT, np.int32)
        step, current = rows.columns + 1, i32(-1)
        sums = pointer_to(totals.sums, cuda.blockIdx.x * totals.k * totals.limbs * step + column)
        # Starting past the last limb, the window has nothing to flush.
        progress = Column(sums, step, window, totals.limbs)
        for start in strided(0, count, ENTRIES_IN_FLIGHT):
            for i in unrolled(ENTRIES_IN_FLIGHT):
                entry = i32(entries[min(start + i, count - 1)])
                row, leaves = i32(first + (entry >> 1)), entry & 1
                clusters[i] = (moves.summed if leaves else moves.labels)[row]
                value = read(rows, row, min(column, rows.columns - 1))
                values[i] = value if column < rows.columns else unit
                weights[i] = moves.weights[row] if not plain and moves.weighted else 1.0
                signs[i] = 1 - 2 * leaves if start + i < count else 0
            for i in unrolled(ENTRIES_IN_FLIGHT):
                limb, digits = digits_of(values[i], weights[i], totals.base)
                if clusters[i] != current:
                    _flush(progress, totals.limbs)
                    current = clusters[i]
                    lowest = i32(max(0, min(limb - 1, totals.limbs - WINDOW)))
                    target = pointer_to(sums, current * totals.limbs * step)
                    progress = Column(target, step, window, lowest)
                for j in unrolled(digit_count):
                    _add_digit(progress, i32(limb + j), i32(signs[i] * digits[j]))
        _flush(progress, totals.limbs)

    @kernel(threads=THREADS, blocks_per_sm=4 if plain else 2, Real=real)
    def move_rows(
        rows: Rows,
        running: Selection,
        moves: Moves,
        run_rows: Int32,
        unit: Pointer[Real],
        totals: Totals,
        moved_counts: Pointer[np.int32],
    ) -> None:
        span, entries = own_span(running), cuda.shared.array(MOST_ENTRIES, np.int16)
        window = pointer_to(cuda.shared.array(WINDOW_CELLS, np.int64), cuda.threadIdx.x)
        for limb in unrolled(WINDOW):
            window[limb * THREADS] = 0
        for start in strided_i64(cuda.blockIdx.y * run_rows, span.size, cuda.gridDim.y * run_rows):
            first = i32(span.first + start)
            moved = _find_moved(moves, first, i32(min(run_rows, span.size - start)))
            entry_count, moved_count = _group_by_cluster(moves, first, moved, entries)
            if moved_count and cuda.threadIdx.x == 0:
                ptx.atomic_add_i32(global_address(moved_counts, span.problem), moved_count)

            # Each pass takes a power of two of the columns, so that every thread has a stretch.
            done = i32(0)
            while done <= rows.columns:
                bits = ptx.min_i32(ptx.highest_bit(rows.columns + 1 - done), THREAD_BITS)
                length = max(SHORTEST_STRETCH, ((entry_count << bits) + THREADS - 1) >> THREAD_BITS)
                begin = (cuda.threadIdx.x >> bits) * length
                column = i32(done + (cuda.threadIdx.x & ((1 << bits) - 1)))
                stretch = pointer_to(entries, begin), i32(min(length, entry_count - begin))
                walk(rows, moves, totals, first, stretch, column, unit[0], window)
                done = i32(done + (1 << bits))

            cuda.syncthreads()
            while moved:
                row = first + cuda.threadIdx.x + warp.lowest_bit(moved) * THREADS
                moves.summed[row], moved = moves.labels[row], i32(moved & (moved - 1))

    return move_rows
