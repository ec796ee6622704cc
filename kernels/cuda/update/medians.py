"""Weighted medians. `ClusterLists` lists the rows by cluster. A block searches a strip of a
cluster's columns by the probes of `weighted_median.py`, reading the rows in place.

The lists' order differs from run to run. A probe adds integers, so its result does not.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ...common.weighted_median import advance, begin, rounded, weight_digit
from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, f64, i32, i64, types
from ..runtime.intrinsics import global_address, strided, strided_i64, strided_in_fours, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import READERS, Kind, Matrix
from ..runtime.selection import Selection, own_span, own_team
from ..runtime.signature import Int32, Int64, Pointer

THREADS = 256
MOST_THREADS = 512
# A cluster's rows are counted in this many parts, since atomics on one counter take their turns.
PARTS = warp.LANES


class ClusterLists(NamedTuple):
    """The rows with weight, by cluster, counted through all the problems."""

    labels: Pointer[np.int32]
    weights: Pointer[np.float64]
    weighted: Int32
    k: Int32
    parts: Pointer[np.int32]  # (problems, PARTS, k): zeros, then sizes, then where each starts
    ranks: Pointer[np.int32]  # (n,) each row's place in its part; -1 with no weight
    rows: Pointer[np.int32]  # (n,)
    extents: Pointer[np.int32]  # (problems, k, 2): each cluster's start in `rows`, and size
    touched: Pointer[np.uint8]  # (problems, k): zeros, then whether a row has joined or left


@device_function
def _part_of(members: ClusterLists, row: int) -> int:
    part = (row >> warp.LANE_BITS) & (PARTS - 1)
    return (cuda.blockIdx.x * PARTS + part) * members.k + members.labels[row]


@kernel(threads=THREADS)
def count_members(
    running: Selection, members: ClusterLists, listed: Pointer[np.int32], moved: Pointer[np.int32]
) -> None:
    """`listed` has the labels of the time before."""
    span, own_moved = own_span(running), 0
    thread, _, threads = own_team(0)
    for row in strided_i64(span.first + thread, span.first + span.size, threads):
        rank, label = i32(-1), members.labels[row]
        if not members.weighted or ptx.f64_bits(members.weights[row]) << 1:
            rank = ptx.atomic_add_i32(global_address(members.parts, _part_of(members, row)), 1)
            if label != listed[row]:
                members.touched[span.problem * members.k + label] = 1
                members.touched[span.problem * members.k + max(listed[row], 0)] = 1
                listed[row], own_moved = label, own_moved + 1
        members.ranks[row] = rank
    own_moved = warp.sum_i64(own_moved, warp.LANES)
    if own_moved and warp.lane() == 0:
        ptx.atomic_add_i32(global_address(moved, span.problem), own_moved)


@kernel(threads=THREADS)
def allot_members(
    running: Selection, members: ClusterLists, taken: Pointer[np.int32], empty: Pointer[np.int32]
) -> None:
    """A warp takes the next free room for a cluster. `taken` and `empty` count for each problem."""
    span = own_span(running)
    own_warp, lane, warps = own_team(warp.LANE_BITS)
    for own in strided_i64(own_warp, members.k if span.size else 0, warps):
        part = (span.problem * PARTS + lane) * members.k + own
        cluster = span.problem * members.k + own
        size = members.parts[part]
        through, start = i32(warp.running_sum_i64(i64(size))), i32(0)
        if lane == warp.LANES - 1:
            offset = ptx.atomic_add_i32(global_address(taken, span.problem), through)
            start = i32(span.first + offset)
            members.extents[2 * cluster], members.extents[2 * cluster + 1] = start, through
            if through == 0:
                ptx.atomic_add_i32(global_address(empty, span.problem), 1)
        members.parts[part] = ptx.shuffle_i32(start, warp.LANES - 1) + through - size


@kernel(threads=THREADS)
def place_members(running: Selection, members: ClusterLists) -> None:
    span = own_span(running)
    thread, _, threads = own_team(0)
    for row in strided_i64(span.first + thread, span.first + span.size, threads):
        if members.ranks[row] >= 0:
            members.rows[members.parts[_part_of(members, row)] + members.ranks[row]] = row


@device_function
def _pool(balance: int, under: float, over: float, team_bits: int) -> tuple[int, float, float]:
    """Combine a probe's results over the block's threads that have the same column."""
    balances = cuda.shared.array(MOST_THREADS, np.int64)
    unders = cuda.shared.array(MOST_THREADS, np.float64)
    overs = cuda.shared.array(MOST_THREADS, np.float64)
    for bit in unrolled(warp.LANE_BITS):
        if bit >= team_bits:
            balance += ptx.shuffle_xor_i64(balance, 1 << bit)
            under = max(under, ptx.shuffle_xor_f64(under, 1 << bit))
            over = min(over, ptx.shuffle_xor_f64(over, 1 << bit))
    thread = cuda.threadIdx.x
    cuda.syncthreads()
    balances[thread], unders[thread], overs[thread] = balance, under, over
    cuda.syncthreads()
    balance = 0
    for other in strided(warp.lane(), cuda.blockDim.x, warp.LANES):
        balance += balances[other]
        under, over = max(under, unders[other]), min(over, overs[other])
    return balance, under, over


@functools.cache
def take_medians(kind: Kind) -> Kernel:
    read, as_real = READERS[kind], f32 if kind.real is np.float32 else f64

    @device_function
    def probe(
        rows: Matrix,
        members: ClusterLists,
        extent: tuple[int, int],
        column: int,
        search: Any,
        bits: int,
    ) -> tuple[int, float, float]:
        """Over this thread's rows: weight below less weight above, and the pivot's neighbours."""
        pivot = as_real(search.pivot)
        takes_equal = pivot <= search.pivot
        balance, under, over = 0, as_real(-math.inf), as_real(math.inf)
        for at in strided_in_fours(cuda.threadIdx.x >> bits, extent[1], cuda.blockDim.x >> bits):
            row = members.rows[extent[0] + at]
            value = read(rows, row, column)
            digit = weight_digit(members.weights[row], search.bit) if members.weighted else 1
            is_below = (value < pivot) | ((value == pivot) & takes_equal)
            balance += digit if is_below else -digit
            under = value if is_below & (value > under) else under
            over = over if is_below | (value > over) else value
        return balance, f64(under), f64(over)

    @kernel(threads=MOST_THREADS, blocks_per_sm=1)
    def take_medians(
        rows: Matrix,
        members: ClusterLists,
        first_bit: Int64,
        lowest_bit: Int64,
        team_bits: Int32,
        single: Int32,
        centers: Pointer[np.float64],
        before: Pointer[np.float64],
    ) -> None:
        """A strip has 2**team_bits columns, and each thread follows the search of one of them."""
        strips = types.uint32((rows.columns + (1 << team_bits) - 1) >> team_bits)
        rank = cuda.threadIdx.x & ((1 << team_bits) - 1)
        for own in strided(cuda.blockIdx.z, members.k, cuda.gridDim.z):
            cluster = cuda.blockIdx.x * members.k + own
            extent = members.extents[2 * cluster], members.extents[2 * cluster + 1]
            changed = members.touched[cluster] != 0 and extent[1] > 0
            for strip in strided(cuda.blockIdx.y, strips, cuda.gridDim.y):
                wanted = (strip << team_bits) + rank
                column = ptx.min_i32(wanted, rows.columns - 1)
                old = centers[cluster * rows.columns + column]
                search = begin(old, first_bit)
                while changed and ptx.ballot(search.low < search.high):
                    going = search.low < search.high
                    share = extent[0], extent[1] if going else i32(0)
                    balance, under, over = probe(rows, members, share, column, search, team_bits)
                    found = _pool(balance, under, over, team_bits)
                    if going:
                        search = advance(search, found, i64(extent[1]), (first_bit, lowest_bit))
                if cuda.threadIdx.x == rank and wanted < rows.columns:
                    before[cluster * rows.columns + column] = old
                    if changed:
                        centers[cluster * rows.columns + column] = rounded(search.low, single != 0)

    return take_medians
