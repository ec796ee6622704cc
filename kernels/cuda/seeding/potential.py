"""A float64 for each row, summed so that rows can be drawn in proportion to it.

The values are summed in stretches of about √n rows, so that a draw searches the stretches, and then
one's rows. Floats add in a fixed order, so every run gives the same bits. In k-means++ a row's cost
is D², its squared distance to the nearest seed, and the potential is the sum of the weighted costs
(Arthur and Vassilvitskii, 2007).
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f64
from ..runtime.intrinsics import pointer_to, strided, strided_i64
from ..runtime.kernel import kernel
from ..runtime.selection import Selection, own_span, own_team
from ..runtime.signature import Float64, Int32, Pointer

THREADS = 256
WARPS = THREADS // warp.LANES
# What `change_values` can do to a value v, with its problem's number x and the row's cluster c.
MULTIPLY = 0  # v x
DIVIDE_AND_CAP = 1  # min(v / x, 1)
EXCEEDS = 2  # 1 if v > x, or else 0
ADD_BY_CLUSTER = 3  # v + others[c] x
CLEAR_WHERE_CERTAIN = 4  # 0 if others[row] is 1, or else v


class Potential(NamedTuple):
    costs: Pointer[np.float64]  # (n,) what a draw reports: D², or NaN before the first seed
    of_rows: Pointer[np.float64]  # (n,) what is summed: weighted D²
    of_stretches: Pointer[np.float64]  # (problems, stretches)
    stretches: Int32
    stretch_rows: Int32


@device_function
def _own_stretch(potential: Potential, size: int) -> tuple[int, int]:
    """This thread's first position, and where the block's stretch stops."""
    start = cuda.blockIdx.y * potential.stretch_rows
    return start + cuda.threadIdx.x, min(start + potential.stretch_rows, size)


@device_function
def _store_stretch(potential: Potential, total: float, of_warps: Any) -> None:
    """Add up the threads' totals. The whole block calls."""
    total = warp.sum_f64(total, warp.LANES)
    if warp.lane() == 0:
        of_warps[warp.index()] = total
    cuda.syncthreads()
    total = warp.sum_f64(of_warps[warp.lane() % WARPS], WARPS)
    if cuda.threadIdx.x == 0:
        potential.of_stretches[cuda.blockIdx.x * potential.stretches + cuda.blockIdx.y] = total


@kernel(threads=THREADS)
def add_seeds(
    every: Selection,
    potential: Potential,
    weights: Pointer[np.float64],
    weighted: Int32,
    unit: Float64,
) -> None:
    """A block takes a stretch. `potential.of_rows` comes in as D² to the new seeds alone."""
    span, total = own_span(every), 0.0
    start, stop = _own_stretch(potential, span.size)
    for position in strided_i64(start, stop, THREADS):
        row = span.first + position
        old, new = potential.costs[row], potential.of_rows[row]
        cost = old if old < new else new
        weighted_cost = cost * (weights[row] if weighted else unit)
        potential.costs[row], potential.of_rows[row] = cost, weighted_cost
        total += weighted_cost
    _store_stretch(potential, total, cuda.shared.array(WARPS, np.float64))


@kernel(threads=THREADS)
def change_values(
    every: Selection,
    potential: Potential,
    operation: Int32,
    numbers: Pointer[np.float64],
    others: Pointer[np.float64],
    labels: Pointer[np.int32],
    k: Int32,
) -> None:
    """A block takes a stretch of `potential.of_rows`. `numbers` has one for each problem."""
    span, total = own_span(every), 0.0
    (start, stop), number = _own_stretch(potential, span.size), numbers[span.problem]
    for position in strided_i64(start, stop, THREADS):
        row = span.first + position
        value = potential.of_rows[row]
        if operation == MULTIPLY:
            value *= number
        elif operation == DIVIDE_AND_CAP:
            value = min(value / number, 1.0)
        elif operation == EXCEEDS:
            value = f64(value > number)
        elif operation == ADD_BY_CLUSTER:
            value += others[span.problem * k + labels[row]] * number
        elif others[row] == 1:
            value = 0.0
        potential.of_rows[row] = value
        total += value
    _store_stretch(potential, total, cuda.shared.array(WARPS, np.float64))


@kernel(threads=warp.LANES)
def sum_stretches(potential: Potential, totals: Pointer[np.float64]) -> None:
    """A block takes a problem."""
    total = 0.0
    for stretch in strided(warp.lane(), potential.stretches, warp.LANES):
        total += potential.of_stretches[cuda.blockIdx.x * potential.stretches + stretch]
    total = warp.sum_f64(total, warp.LANES)
    if warp.lane() == 0:
        totals[cuda.blockIdx.x] = total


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


class Draws(NamedTuple):
    """Each array is (problems, size)."""

    fractions: Pointer[np.float64]
    rows: Pointer[np.int64]  # those found at the fractions of the problem's total
    costs: Pointer[np.float64]
    size: Int32


@kernel(threads=THREADS)
def draw(every: Selection, potential: Potential, totals: Pointer[np.float64], draws: Draws) -> None:
    """A warp takes a fraction."""
    span = own_span(every)
    of_stretches = pointer_to(potential.of_stretches, span.problem * potential.stretches)
    own_warp, lane, warps = own_team(warp.LANE_BITS)
    for number in strided_i64(own_warp, draws.size, warps):
        place = span.problem * draws.size + number
        target = draws.fractions[place] * totals[span.problem]
        stretch, rest = _find(of_stretches, potential.stretches, target)
        start = stretch * potential.stretch_rows
        of_rows = pointer_to(potential.of_rows, span.first + start)
        offset, _ = _find(of_rows, min(potential.stretch_rows, span.size - start), rest)
        if lane == 0:
            row = span.first + start + offset
            draws.rows[place], draws.costs[place] = row, potential.costs[row]
