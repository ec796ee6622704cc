"""Rows and centres on an int16 grid, and what the grid says of their true distances.

A point x becomes the nearest grid point q to (x - origin) * scale. Within the ball of RADIUS,
norms and dot products are exact in int32, so the distance between two grid points is exact, and
by the triangle inequality the true distance is within their two rounding residuals of it.

A row outside the ball is not screened. A centre outside is pulled onto the ball first. That
brings it no farther from any row inside, so lower bounds hold; it has no upper bound.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.rows import (
    IN_TURN,
    ROW_LANES,
    Doubles,
    Longs,
    Shorts,
    Source,
    prefetch_row,
    read_range,
)
from ..runtime.simd import (
    F32x4,
    I32x4,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    store,
    total,
    view,
)
from ..runtime.worker_slots import Piece, shared
from .panels import LINE

# Rounding adds at most √d / 2 = 512 for d = 2**20, and (2 * 32512)² / 2 is under 2**31.
RADIUS = 32000.0
LARGEST_SCORE = 2**31 - 1
# Bounds are uint16. The highest lower bound is below the upper bound that means "unknown".
HIGHEST_LOWER = 65000
UNKNOWN = 65535
# Covers the float32 arithmetic on distances up to 2**16, and the float64 on the way in.
ROUNDING = 1 / 16
# Adding this to a float64 rounds it to a whole number, which its low bits then hold.
TO_INTEGER = 1.5 * 2.0**52


class GridRows(NamedTuple):
    values: np.ndarray  # (n and a few to spare, padded d) int16
    half_norms: np.ndarray  # (n,) int32: |q|² // 2
    residuals: np.ndarray  # (n,) float32, infinite for a row outside the ball


class GridCenters(NamedTuple):
    """Centres by slot: each problem's are ordered so that neighbours share a group of panels."""

    lanes: tuple[int, ...]  # as long as a panel is wide
    centers: np.ndarray  # (slots,) int32: the centre in a slot, of all problems'; -1 for none
    slots: np.ndarray  # (problems * k,) int32: the reverse
    values: np.ndarray  # (slots, d padded to 16) int16
    panels: np.ndarray  # (slots / width, lines, 32) int16
    half_norms: np.ndarray  # (slots,) int32; LARGEST_SCORE for no centre
    residuals: np.ndarray  # (slots,) float32, infinite for a centre outside the ball
    blurs: np.ndarray  # (problems, groups) float32: the largest residual from rounding alone
    seen: np.ndarray  # the float64 centres that all this was made from
    drifts: np.ndarray  # (slots,) uint16: how far each has moved since the call before
    group_drifts: np.ndarray  # (problems, groups) uint16: the largest in each group


@inline
def _grid_distances(scores: Any, half_norms: Any, halves: int) -> Any:
    """Two norms were halved and floored, so adding 0 or 2 `halves` brackets the square."""
    half_squares = minimum(scores, splat(I32x4, LARGEST_SCORE) - half_norms) + half_norms
    return sqrt(convert(F32x4, maximum(half_squares, 0)) * 2 + halves)


@inline
def lower_bounds(scores: Any, half_norms: Any, residuals: Any) -> Any:
    """Whole numbers that four true distances are not below."""
    distances = _grid_distances(scores, half_norms, 0) - residuals
    return convert(I32x4, minimum(maximum(distances, 0), HIGHEST_LOWER))


@inline
def upper_bounds(scores: Any, half_norms: Any, residuals: Any) -> Any:
    """Whole numbers that four true distances are at least 1 below.

    That 1 is far more than float64's error, so a lower bound that reaches one rules a centre out.
    """
    distances = _grid_distances(scores, half_norms, 2) + residuals + 2
    return convert(I32x4, minimum(distances, UNKNOWN))


@inline
def highest_score_within(upper: int, half_norm: int, residuals: float) -> int:
    """A score above this has a lower bound that reaches `upper`."""
    if upper > HIGHEST_LOWER:
        return LARGEST_SCORE - 1
    reach = upper + np.float64(residuals)
    return min(int(reach * reach / 2) - half_norm, LARGEST_SCORE - 1)


@inline
def round_to_grid(
    points: np.ndarray, at: int, origin: np.ndarray, scale: float, out: np.ndarray, to: int
) -> tuple[float, float]:
    """Put points[at] on the grid as out[to]. Returns |q|² and the residual."""
    norm = residual = splat(Doubles, 0)
    for j in range(0, points.shape[1], ROW_LANES):
        scaled = (load(Doubles, points, (at, j)) - load(Doubles, origin, j)) * scale
        shifted = scaled + TO_INTEGER
        whole = shifted - TO_INTEGER
        store(out, (to, j), convert(Shorts, view(Longs, shifted)))
        norm = multiply_add(whole, whole, norm)
        residual = multiply_add(scaled - whole, scaled - whole, residual)
    return total(norm), np.sqrt(np.float32(total(residual)))


@inline
def quantize_block(
    source: Source,
    span: tuple[int, int],
    origin: np.ndarray,
    scale: float,
    grid: GridRows,
    to: int,
    batch: np.ndarray,
) -> float:
    """Put the (first, count) rows on the grid, from place `to` on.

    Returns the largest magnitude in the rows outside the ball, or infinity if one is not finite.
    """
    first, length = span
    # Rounding moves a row by at most √d / 2, so one with a norm within this was in the ball.
    largest, highest_norm = 0.0, (RADIUS - np.sqrt(source.columns) / 2) ** 2
    for start in range(0, length, len(batch)):
        count = min(len(batch), length - start)
        read_range(source, first + start, count, batch)
        for r in range(count):
            prefetch_row(source, first + start + len(batch) + r, IN_TURN)
            place = np.uint64(to + start + r)
            norm, residual = round_to_grid(batch, r, origin, scale, grid.values, to + start + r)
            inside = norm <= highest_norm
            grid.half_norms[place] = int(norm) >> 1 if inside else 0
            grid.residuals[place] = residual + ROUNDING if inside else np.inf
            for j in range(0 if inside else source.columns):
                largest = max(largest, abs(batch[r, j])) if np.isfinite(batch[r, j]) else np.inf
    return largest


@shared
def quantize_rows(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    grid: GridRows,
    batch: np.ndarray,
) -> None:
    for b in range(piece[0], piece[1]):
        problem, first, count = blocks[b, 0], blocks[b, 1], blocks[b, 2]
        quantize_block(
            source, (first, count), origins[problem], scales[problem], grid, first, batch
        )


@inline
def distance_to(points: np.ndarray, at: int, other: np.ndarray) -> float:
    squares = splat(Doubles, 0)
    for j in range(0, points.shape[1], ROW_LANES):
        difference = load(Doubles, points, (at, j)) - load(Doubles, other, j)
        squares = multiply_add(difference, difference, squares)
    return np.sqrt(total(squares))


@inline
def move_since(centers: np.ndarray, center: int, seen: np.ndarray) -> float:
    """How far a centre is from where it was last seen, which is now where it is."""
    moved = distance_to(centers, center, seen[center])
    for j in range(0, centers.shape[1], ROW_LANES):
        store(seen, (center, j), load(Doubles, centers, (center, j)))
    return moved


@shared
def quantize_centers(
    piece: Piece,
    centers: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    active: np.ndarray,
    grid: GridCenters,
) -> None:
    """Bring a range of groups, counted through all the problems, up to date with the centres."""
    width, groups = len(grid.lanes), grid.group_drifts.shape[1]
    step, size = LINE // width, len(grid.centers) // grid.group_drifts.size
    for at in range(piece[0], piece[1]):
        problem, group = at // groups, at % groups
        if not active[problem]:
            continue
        origin, scale, blur, group_drift = origins[problem], scales[problem], 0.0, 0
        for slot in range(at * size, (at + 1) * size):
            center = grid.centers[slot]
            if center < 0:
                continue
            # Rounded up, with a hundredth to spare. A move whose square underflows is too small
            # to use up the margin in `upper_bounds`.
            moved = move_since(centers, center, grid.seen) * scale
            grid.drifts[slot] = drift = int(min(moved + 1.01, UNKNOWN)) if moved > 0 else 0

            pulled_in = min(scale, RADIUS / distance_to(centers, center, origin))
            norm, residual = round_to_grid(centers, center, origin, pulled_in, grid.values, slot)
            grid.half_norms[slot] = int(norm) >> 1
            grid.residuals[slot] = residual if pulled_in == scale else np.inf
            blur, group_drift = max(blur, residual), max(group_drift, drift)
            values, panel = grid.values[slot], grid.panels[slot // width]
            place = np.uint64(slot % width * step)
            for line in range(np.uint64(len(panel))):
                for j in range(np.uint64(step)):
                    panel[line, place + j] = values[line * np.uint64(step) + j]
        grid.blurs[problem, group], grid.group_drifts[problem, group] = blur, group_drift
