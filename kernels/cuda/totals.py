"""Each cluster's exact totals, kept up to date from the rows that changed cluster.

A block takes a run of rows, and writes an entry for each cluster that one of them joins or
leaves. It groups the entries by cluster in shared memory. Each thread then walks a stretch of
them, summing a few columns in registers, and adds to global memory only where the cluster changes.
So the first round is a segmented reduction, and few clusters mean few atomics.

The weights are totalled as one more column, in which every row has the same power of two.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..exact import LIMB_BITS, LIMB_MASK, limb_of, product_digits
from . import ptx, warp
from .compiler import cuda, device_function, f32, f64, i32, i64
from .intrinsics import global_address, pointer_to, shared_address, strided, strided_i64, unrolled
from .kernel import Kernel, kernel
from .rows import READERS, Kind, Rows, prefetch_value
from .selection import Selection, own_span
from .signature import Float64, Int32, Pointer

THREAD_BITS = 8
THREADS = 1 << THREAD_BITS
WARPS = THREADS // warp.LANES
ROWS_A_THREAD = 16
MOST_RUN_ROWS = ROWS_A_THREAD * THREADS
MOST_ENTRIES = 2 * MOST_RUN_ROWS
# Clusters that share a bin are walked in any order, which costs atomics and changes no sum.
BINS_A_THREAD = 4
BINS = BINS_A_THREAD * THREADS
MOST_TEAM_BITS = 6
ENTRIES_AHEAD = 4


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


@device_function
def _float32_digits(value: float, weight: float, base: int) -> tuple[int, tuple[int, int]]:
    """`product_digits` for a float32 of weight 1, whose 24 bits reach into two limbs at most."""
    bits = ptx.f32_bits(value)
    exponent = i32(bits >> 23 & 0xFF)
    mantissa = i32(bits & 0x7FFFFF | (1 << 23 if exponent else 0))
    bit = i32(max(exponent, 1) - 150 - base)
    first = i32(limb_of(bit))
    shifted, sign = i64(mantissa) << i32(bit - first * LIMB_BITS), i32(bits >> 31 | 1)
    return first, (i32(sign * i32(shifted & LIMB_MASK)), i32(sign * i32(shifted >> LIMB_BITS)))


@device_function
def _any_digits(value: float, weight: float, base: int) -> tuple[int, tuple[int, ...]]:
    return product_digits(f64(value), weight, base)


@device_function
def _count_digits(own: bool, unit: float, weight: float, base: int) -> tuple[int, tuple[int, int]]:
    """With no weights, the unit is the lowest bit of the sums."""
    return i32(0), (i32(own), i32(0))


@device_function
def _weight_digits(own: bool, unit: float, weight: float, base: int) -> tuple[int, tuple[int, ...]]:
    return product_digits(unit if own else 0.0, weight, base)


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


def columns_a_thread(plain: bool) -> int:
    return 4 if plain else 2


def _walker(kind: Kind, plain: bool) -> Callable[..., None]:
    """Each of a thread's sums is a window of limbs, one more than a value has digits."""
    read, real, own_columns = READERS[kind], kind.real, columns_a_thread(plain)
    digits_of, digit_count = (_float32_digits, 2) if plain else (_any_digits, 5)
    weight_digits = _count_digits if plain else _weight_digits
    window, sum_count = digit_count + 1, own_columns + 1
    cell_count = sum_count * window

    @device_function
    def flush(cells: Any, cluster: int, limb: int, column: int, limb_bytes: int) -> None:
        """`cluster` is the address of its sums. A cell outside the layout is always zero."""
        address = ptx.multiply_add_wide(limb, limb_bytes, ptx.multiply_add_wide(column, 8, cluster))
        for j in unrolled(window):
            ptx.add_unless_zero(ptx.multiply_add_wide(j, limb_bytes, address), cells[j])
            cells[j] = 0

    @device_function
    def add(cells: Any, digits: Any, raised: bool, sign: int) -> None:
        for j in unrolled(window):
            level = i32(digits[min(j, digit_count - 1)] if j < digit_count else 0)
            below = i32(digits[max(j - 1, 0)] if j > 0 else 0)
            cells[j] = ptx.multiply_add_wide(sign, below if raised else level, cells[j])

    @device_function
    def walk(
        rows: Rows,
        moves: Moves,
        totals: Totals,
        first: int,
        stretch: tuple[Any, int],
        columns: tuple[int, int],
        unit: float,
    ) -> None:
        """The thread's columns are columns[0] and on, columns[1] apart.

        Its last sum is the weight, which only the owner of column 0 counts.
        """
        cells, values = cuda.local.array(cell_count, np.int64), cuda.local.array(own_columns, real)
        lowest = cuda.local.array(sum_count, np.int32)
        places = cuda.local.array(sum_count, np.int32)
        for i in unrolled(cell_count):
            cells[i] = 0
        for i in unrolled(sum_count):
            lowest[i] = 0
            places[i] = columns[0] + i * columns[1] if i < own_columns else rows.columns

        (entries, count), limb_bytes = stretch, i32(8 * (rows.columns + 1))
        current, target, rank = i32(-1), 0, columns[0] & (columns[1] - 1)
        ahead = ptx.min_i32(columns[0] + rank * (own_columns - 1), rows.columns - 1)
        for at in strided(0, count + 1, 1):
            entry = i32(entries[min(at, count - 1)])
            row, leaves = i32(first + (entry >> 1)), entry & 1
            # Entries are taken one at a time, so a later one's columns are sent for now.
            later = first + (entries[min(at + ENTRIES_AHEAD, count - 1)] >> 1)
            prefetch_value(rows, later, ahead)
            for i in unrolled(own_columns):
                values[i] = read(rows, row, ptx.min_i32(places[i], rows.columns - 1))
            weight = moves.weights[row] if not plain and moves.weighted else 1.0
            # One trip past the last entry flushes what is left.
            cluster = (moves.summed if leaves else moves.labels)[row] if at < count else i32(-1)
            if cluster != current:
                for i in unrolled(sum_count):
                    flush(pointer_to(cells, i * window), target, lowest[i], places[i], limb_bytes)
                if at == count:
                    break
                limbs = (cuda.blockIdx.x * totals.k + cluster) * totals.limbs
                current, target = cluster, global_address(totals.sums, 0) + limbs * limb_bytes

            for i in unrolled(sum_count):
                if i < own_columns:
                    value = values[i] if places[i] < rows.columns else f32(0)
                    (limb, digits), nonzero = digits_of(value, weight, totals.base), value != f32(0)
                else:
                    nonzero = columns[0] == 0
                    limb, digits = weight_digits(nonzero, unit, weight, totals.base)
                own_cells = pointer_to(cells, i * window)
                if i32(limb - lowest[i]) >> 1 != 0 and nonzero:
                    flush(own_cells, target, lowest[i], places[i], limb_bytes)
                    lowest[i] = limb - (limb > lowest[i])
                add(own_cells, digits, i32(limb) != lowest[i], 1 - 2 * leaves)

    return walk


@functools.cache
def move_rows(kind: Kind, plain: bool) -> Kernel:
    """`plain` is for float32 values with no weights. `unit` is the weight column's value."""
    walk, own_columns = _walker(kind, plain), columns_a_thread(plain)

    @kernel(threads=THREADS, blocks_per_sm=3 if plain else 2)
    def move_rows(
        rows: Rows,
        running: Selection,
        moves: Moves,
        run_rows: Int32,
        team_bits: Int32,
        unit: Float64,
        totals: Totals,
        moved_counts: Pointer[np.int32],
    ) -> None:
        span, entries = own_span(running), cuda.shared.array(MOST_ENTRIES, np.int16)
        team, rank = cuda.threadIdx.x >> team_bits, cuda.threadIdx.x & ((1 << team_bits) - 1)
        # Long stretches spare atomics. Short runs mean few rows, and then latency matters more.
        shortest = max(2, run_rows >> THREAD_BITS)
        for start in strided_i64(cuda.blockIdx.y * run_rows, span.size, cuda.gridDim.y * run_rows):
            first = i32(span.first + start)
            moved = _find_moved(moves, first, i32(min(run_rows, span.size - start)))
            entry_count, moved_count = _group_by_cluster(moves, first, moved, entries)
            if moved_count and cuda.threadIdx.x == 0:
                ptx.atomic_add_i32(global_address(moved_counts, span.problem), moved_count)

            length = i32(max(shortest, ((entry_count << team_bits) + THREADS - 1) >> THREAD_BITS))
            count = ptx.min_i32(length, entry_count - team * length)
            stretch = pointer_to(entries, i32(team * length)), count
            for column in strided(rank, rows.columns if count > 0 else 0, own_columns << team_bits):
                walk(rows, moves, totals, first, stretch, (column, i32(1 << team_bits)), unit)

            cuda.syncthreads()
            while moved:
                row = first + cuda.threadIdx.x + warp.lowest_bit(moved) * THREADS
                moves.summed[row], moved = moves.labels[row], i32(moved & (moved - 1))

    return move_rows
