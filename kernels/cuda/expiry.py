"""Spare the rows whose label cannot have changed.

A row's margin is how much nearer its own centre is than any other, at least. A centre's clock adds
up how far it has moved, and its problem's clock the farthest move of each round. By the triangle
inequality, the label stands until those two together have advanced by the margin. All are in the
units of the float16 frame.
"""

from typing import NamedTuple

import numpy as np

from . import ptx, warp
from .compiler import cuda, device_function, f32, i32
from .halves import RADIUS
from .intrinsics import global_address, strided, strided_i64, unrolled
from .kernel import kernel
from .selection import Selection, append, own_span, own_team, tiles_of
from .signature import Int32, Pointer

THREADS = 256
# A move this long outlasts every margin. Counting no more of it keeps the clocks precise.
LONGEST_MOVE = 8 * RADIUS
# Covers the roundings of a sum of two or three float32s.
PADDING = 2.0**-21
COLUMNS_IN_FLIGHT = 4
LANE_ROWS = 8
WARP_ROWS = LANE_ROWS * warp.LANES


class Clocks(NamedTuple):
    """Everything starts as zeros."""

    expiries: Pointer[np.float32]  # (n,) the sum of a row's two clocks at which it is due
    of_centers: Pointer[np.float32]  # (problems, k)
    of_problems: Pointer[np.int32]  # (problems, 2) float32 bits: now, and as of the last round
    k: Int32  # or 0, if no clocks are kept


@device_function
def _time(clocks: Clocks, center: int) -> float:
    own = global_address(clocks.of_centers, cuda.blockIdx.x * clocks.k + center)
    return ptx.load_f32(own) + ptx.f32_from_bits(clocks.of_problems[2 * cuda.blockIdx.x])


@device_function
def set_expiry(clocks: Clocks, row: int, center: int, margin: float) -> None:
    """A margin that is not positive leaves the row due, whatever its label becomes."""
    expiry = (_time(clocks, center) + ptx.min_f32(margin, f32(LONGEST_MOVE))) * f32(1 - PADDING)
    clocks.expiries[row] = expiry if margin > f32(0) else f32(0)


@kernel(threads=THREADS)
def advance_clocks(
    clocks: Clocks,
    columns: Int32,
    frames: Pointer[np.float64],
    centers: Pointer[np.float64],
    seen: Pointer[np.float64],
) -> None:
    """A warp measures how far a centre is from where it was last `seen`, and notes where it is."""
    problem, (own_warp, lane, warps) = cuda.blockIdx.x, own_team(warp.LANE_BITS)
    scale, longest = frames[problem * (columns + 1) + columns], f32(0)
    now = cuda.local.array(COLUMNS_IN_FLIGHT, np.float64)
    before = cuda.local.array(COLUMNS_IN_FLIGHT, np.float64)
    for center in strided_i64(problem * clocks.k + own_warp, (problem + 1) * clocks.k, warps):
        squared = 0.0
        for first in strided(lane, columns, COLUMNS_IN_FLIGHT * warp.LANES):
            for i in unrolled(COLUMNS_IN_FLIGHT):
                at = center * columns + min(first + i * warp.LANES, columns - 1)
                now[i] = centers[at]
                before[i] = seen[at] if first + i * warp.LANES < columns else centers[at]
            for i in unrolled(COLUMNS_IN_FLIGHT):
                if now[i] != before[i]:
                    step = (now[i] - before[i]) * scale
                    squared += step * step + 2.0**-100
                    seen[center * columns + first + i * warp.LANES] = now[i]
        # The small term above keeps a move from vanishing in float32.
        root = ptx.sqrt_f32(f32(warp.sum_f64(squared, warp.LANES)))
        move = ptx.min_f32(root, f32(LONGEST_MOVE))
        if move > f32(0) and lane == 0:
            clocks.of_centers[center] = (clocks.of_centers[center] + move) * f32(1 + PADDING)
        longest = ptx.max_f32(longest, move)
    if longest > f32(0) and lane == 0:
        time = (ptx.f32_from_bits(clocks.of_problems[2 * problem + 1]) + longest) * f32(1 + PADDING)
        ptx.atomic_max_i32(global_address(clocks.of_problems, 2 * problem), ptx.f32_bits(time))


@kernel(threads=THREADS)
def list_due(running: Selection, clocks: Clocks, labels: Pointer[np.int32], due: Selection) -> None:
    """Follows every `advance_clocks`, even for a problem that is not running."""
    span, (own_warp, lane, warps) = own_span(running), own_team(warp.LANE_BITS)
    if own_warp == 0 and lane == 0:
        clocks.of_problems[2 * span.problem + 1] = clocks.of_problems[2 * span.problem]
    own_labels = cuda.local.array(LANE_ROWS, np.int32)
    expiries = cuda.local.array(LANE_ROWS, np.float32)
    for number in strided(own_warp, tiles_of(span, WARP_ROWS), warps):
        start, wanted = number * WARP_ROWS + lane, i32(0)
        for i in unrolled(LANE_ROWS):
            row = span.first + min(start + i * warp.LANES, span.size - 1)
            own_labels[i], expiries[i] = labels[row], clocks.expiries[row]
        for i in unrolled(LANE_ROWS):
            # Before the first round, a label is any bits.
            time = _time(clocks, ptx.min_u32(own_labels[i], clocks.k - 1))
            is_due = (start + i * warp.LANES < span.size) & (expiries[i] <= time)
            wanted = i32(wanted | is_due << i)
        append(due, span, start, warp.LANES, wanted)
