"""Each cluster's exact totals, kept up to date from the rows that changed cluster.

A block takes a run of rows, and writes an entry for each cluster that one of them joins or
leaves. It groups the entries by cluster in shared memory. Each thread then adds a stretch of
them, as `sums.py` describes. So the first round is a segmented reduction, and few clusters mean
few atomics.
"""

import functools
from typing import Any

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, i32, i64
from ..runtime.intrinsics import (
    global_address,
    pointer_to,
    shared_address,
    strided,
    strided_i64,
    unrolled,
)
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import Kind, Matrix
from ..runtime.selection import Selection, own_span
from ..runtime.signature import Int32, Pointer
from .sums import LabelChanges, LimbTotals, Stretch, columns_a_thread, sum_by_product, sum_by_value

THREAD_BITS = 8
THREADS = 1 << THREAD_BITS
ROWS_A_THREAD = 16
MOST_RUN_ROWS = ROWS_A_THREAD * THREADS
MOST_ENTRIES = 2 * MOST_RUN_ROWS
# Clusters that share a bin are added in any order, which costs atomics and changes no sum.
BINS_A_THREAD = 4
BINS = BINS_A_THREAD * THREADS
MOST_TEAM_BITS = 6


@device_function
def _find_moved(moves: LabelChanges, first: int, size: int) -> int:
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
def _enter(
    moves: LabelChanges, first: int, moved: int, bins: Any, entries: Any, write: bool
) -> None:
    """Advance the bin of each entry. `Stretch` says what an entry is."""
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
def _group_by_cluster(moves: LabelChanges, first: int, moved: int, entries: Any) -> tuple[int, int]:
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
    start, total = warp.sum_before_in_block(own)
    for i in unrolled(BINS_A_THREAD):
        own_bins[i] = i32(start)
        start += counts[i]
    cuda.syncthreads()
    _enter(moves, first, moved, bins, entries, True)
    cuda.syncthreads()
    return i32(total), i32(total >> 32)


def blocks_per_sm(kind: Kind, by_value: bool) -> int:
    """As many as leave each thread the registers that it needs."""
    return 3 if by_value and kind is Kind.FLOAT32 else 2


@functools.cache
def move_rows(kind: Kind, by_value: bool) -> Kernel:
    """`by_value` chooses the faster way of summing, which takes no weights."""
    accumulate = (sum_by_value if by_value else sum_by_product)(kind)
    own_columns = columns_a_thread(by_value)

    @kernel(threads=THREADS, blocks_per_sm=blocks_per_sm(kind, by_value))
    def move_rows(
        rows: Matrix,
        running: Selection,
        moves: LabelChanges,
        run_rows: Int32,
        team_bits: Int32,
        totals: LimbTotals,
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
            stretch = Stretch(pointer_to(entries, i32(team * length)), count, first)
            for column in strided(rank, rows.columns if count > 0 else 0, own_columns << team_bits):
                accumulate(rows, moves, totals, stretch, (column, i32(1 << team_bits)))

            cuda.syncthreads()
            while moved:
                row = first + cuda.threadIdx.x + warp.lowest_bit(moved) * THREADS
                moves.summed[row], moved = moves.labels[row], i32(moved & (moved - 1))

    return move_rows
