"""Spare the products that cannot change a label, by the bounds of Yinyang k-means (Ding, 2015).

Each row keeps an upper bound u on the distance to its own centre a, and for each group of centres
a lower bound l on the distance to any but a. When the centres drift, the triangle inequality gives

    u <- u + drift(a)        l <- l - (the longest drift in the group)

A group with l > u holds no centre as near as a, and is skipped. Otherwise its bound is violated:
the row is scored against the group, and both bounds are renewed from the scores. With one group
these are Hamerly's bounds. Distances are in the scaled units of the float16 copies.
"""

from typing import NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, i32
from ..runtime.intrinsics import global_address, pointer_to, strided, unrolled
from ..runtime.kernel import kernel
from ..runtime.selection import Selection, own_span, own_team, tiles_of
from ..runtime.signature import Int32, Pointer
from .halves import NORM_FLOOR, HalfCenters, ProductBound, RowErrors, group_of
from .pairs import LANE_ROWS, WARP_ROWS, Pairs, append_pairs

THREADS = 256
# Each result is rounded at most three times by 2**-24, and is then pushed outwards by this share.
PADDING = 2.0**-21
COLUMNS_IN_FLIGHT = 4


class Bounds(NamedTuple):
    """A lower bound of 0, as at the start, spares nothing."""

    upper: Pointer[np.float32]  # (n,)
    lower: Pointer[np.float32]  # (groups, n)
    violated: Pointer[np.int32]  # (n,) a bit for each group that the row is scored against
    kept: Int32  # or 0, and then every row is compared with every group


class Drifts(NamedTuple):
    """How far the centres have moved since the last assignment, rounded up."""

    of_centers: Pointer[np.float32]  # (problems, k)
    # (problems, groups) float32 bits, which order as int32. They start each round as zeros.
    of_groups: Pointer[np.int32]


@kernel(threads=THREADS)
def measure_drifts(
    running: Selection,
    halves: HalfCenters,
    columns: Int32,
    centerings: Pointer[np.float64],
    centers: Pointer[np.float64],
    seen: Pointer[np.float64],
    drifts: Drifts,
) -> None:
    """A warp measures how far a centre is from where it was last `seen`, and notes where it is."""
    span, (own_warp, lane, warps) = own_span(running), own_team(warp.LANE_BITS)
    scale = centerings[span.problem * (columns + 1) + columns]
    now = cuda.local.array(COLUMNS_IN_FLIGHT, np.float64)
    before = cuda.local.array(COLUMNS_IN_FLIGHT, np.float64)
    # A paused problem's bounds are not updated, so its drifts must wait for it.
    for own in strided(own_warp, halves.k if span.size else 0, warps):
        center, squared = span.problem * halves.k + own, 0.0
        group = span.problem * halves.groups + group_of(halves, own)
        for first in strided(lane, columns, COLUMNS_IN_FLIGHT * warp.LANES):
            for i in unrolled(COLUMNS_IN_FLIGHT):
                at = center * columns + min(first + i * warp.LANES, columns - 1)
                now[i] = centers[at]
                before[i] = seen[at] if first + i * warp.LANES < columns else centers[at]
            for i in unrolled(COLUMNS_IN_FLIGHT):
                if now[i] != before[i]:
                    step = (now[i] - before[i]) * scale
                    # The small term keeps a move from vanishing in float32.
                    squared += step * step + 2.0**-100
                    seen[center * columns + first + i * warp.LANES] = now[i]
        drift = ptx.sqrt_f32(f32(warp.sum_f64(squared, warp.LANES))) * f32(1 + PADDING)
        if lane == 0:
            drifts.of_centers[center] = drift
            ptx.atomic_max_i32(global_address(drifts.of_groups, group), ptx.f32_bits(drift))


@device_function
def groups_scored(bounds: Bounds, row: int, groups: int) -> int:
    """A bit for each group that the row was scored against in this assignment."""
    return bounds.violated[row] if bounds.kept else i32((1 << groups) - 1)


@device_function
def renew_upper(bounds: Bounds, row: int, distance: float) -> None:
    bounds.upper[row] = distance


@device_function
def renew_lower(
    bounds: Bounds, at: int, errors: RowErrors, score: float, bound: ProductBound
) -> None:
    """Store a lower bound on the true distance to every centre that scores `score` or more.

    Let t = |x - c| for the float16 row x and centre c, and ε = `accumulation`. As |c| <= |x| + t,
    score <= t² + 3ε (|x|² + t²), and so t² >= (score - 3ε |x|²) (1 - 3ε). A far centre has no
    score, but has t >= reach - |x|. The true distance is at least t less the row's residual e
    and the centre's, ratio * (|x| + t + NORM_FLOOR). One more factor 1 - ε covers the rounding.
    """
    (x_squared, x, e, ratio), one, eps = errors, f32(1), bound.accumulation
    spread = f32(3) * eps
    t = ptx.sqrt_f32(ptx.max_f32(score - spread * x_squared, f32(0)) * (one - spread))
    t = ptx.min_f32(t, bound.reach - x * (one + eps))
    bounds.lower[at] = t * (one - eps) - e - ratio * (x + t + f32(NORM_FLOOR))


@device_function
def _raised(bound: float, drift: float) -> float:
    return (bound + drift) * f32(1 + PADDING) if drift > f32(0) else bound


@device_function
def _lowered(bound: float, drift: float) -> float:
    return (bound - drift) * f32(1 - PADDING) if drift > f32(0) else bound


@kernel(threads=THREADS)
def list_violations(
    running: Selection,
    halves: HalfCenters,
    drifts: Drifts,
    labels: Pointer[np.int32],
    bounds: Bounds,
    violated: Pairs,
) -> None:
    """Update the bounds, and pair each row with the groups that they do not rule out."""
    span, (own_warp, lane, warps) = own_span(running), own_team(warp.LANE_BITS)
    rows, own = cuda.local.array(LANE_ROWS, np.int32), cuda.local.array(LANE_ROWS, np.int32)
    upper, lower = cuda.local.array(LANE_ROWS, np.float32), cuda.local.array(LANE_ROWS, np.float32)
    masks = cuda.local.array(LANE_ROWS, np.int32)
    center_drifts = pointer_to(drifts.of_centers, span.problem * halves.k)
    for number in strided(own_warp, tiles_of(span, WARP_ROWS), warps):
        start = i32(number * WARP_ROWS + lane)
        for i in unrolled(LANE_ROWS):
            rows[i], masks[i] = span.first + ptx.min_i32(start + i * warp.LANES, span.size - 1), 0
            # Before the first round, a label is any bits.
            own[i], upper[i] = ptx.min_u32(labels[rows[i]], halves.k - 1), bounds.upper[rows[i]]
            lower[i] = bounds.lower[rows[i]]
        for i in unrolled(LANE_ROWS):
            upper[i], own[i] = _raised(upper[i], center_drifts[own[i]]), group_of(halves, own[i])

        for group in strided(0, violated.groups, 1):
            drift = ptx.f32_from_bits(drifts.of_groups[span.problem * violated.groups + group])
            line = pointer_to(bounds.lower, group * violated.n)
            for i in unrolled(LANE_ROWS):
                bound = _lowered(lower[i], drift)
                if group + 1 < violated.groups:
                    lower[i] = line[violated.n + rows[i]]
                if start + i * warp.LANES < span.size:
                    if bound > upper[i]:
                        line[rows[i]] = bound
                    else:
                        # The row's own group comes too, for the score that the others must beat.
                        masks[i] |= 1 << group | 1 << own[i]

        for i in unrolled(LANE_ROWS):
            if start + i * warp.LANES < span.size:
                bounds.violated[rows[i]] = masks[i]
                if not masks[i]:
                    bounds.upper[rows[i]] = upper[i]
        append_pairs(violated, span.first, start, masks)
