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
    ROW_LANES,
    SEQUENTIAL_PREFETCH,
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
from ..runtime.worker_slots import Piece, parallel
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


class QuantizedRows(NamedTuple):
    values: np.ndarray  # (n and a few to spare, padded d) int16
    half_norms: np.ndarray  # (n,) int32: |q|² // 2
    residuals: np.ndarray  # (n,) float32, infinite for a row outside the ball


class YinyangCenters(NamedTuple):
    """Centres by slot: each problem's are ordered so that neighbours share a group of panels."""

    lanes: tuple[int, ...]  # as long as a panel is wide
    centers: np.ndarray  # (slots,) int32: the centre in a slot, of all problems'; -1 for none
    slots: np.ndarray  # (problems * k,) int32: the reverse
    values: np.ndarray  # (slots, d padded to 16) int16
    panels: np.ndarray  # (slots / width, lines, 32) int16
    half_norms: np.ndarray  # (slots,) int32; LARGEST_SCORE for no centre
    residuals: np.ndarray  # (slots,) float32, infinite for a centre outside the ball
    max_residuals: (
        np.ndarray
    )  # (problems, groups) float32: the largest residual from rounding alone
    previous: np.ndarray  # the float64 centres that all this was made from
    drifts: np.ndarray  # (slots,) uint16: how far each has moved since the call before
    group_drifts: np.ndarray  # (problems, groups) uint16: the largest in each group


@inline
def _quantized_distances(scores: Any, half_norms: Any, halves: int) -> Any:
    """Two norms were halved and floored, so adding 0 or 2 `halves` brackets the square."""
    half_squares = minimum(scores, splat(I32x4, LARGEST_SCORE) - half_norms) + half_norms
    return sqrt(convert(F32x4, maximum(half_squares, 0)) * 2 + halves)


@inline
def lower_bounds(scores: Any, half_norms: Any, residuals: Any) -> Any:
    """Whole numbers that four true distances are not below."""
    distances = _quantized_distances(scores, half_norms, 0) - residuals
    return convert(I32x4, minimum(maximum(distances, 0), HIGHEST_LOWER))


@inline
def upper_bounds(scores: Any, half_norms: Any, residuals: Any) -> Any:
    """Whole numbers that four true distances are at least 1 below.

    That 1 is far more than float64's error, so a lower bound that reaches one rules a centre out.
    """
    distances = _quantized_distances(scores, half_norms, 2) + residuals + 2
    return convert(I32x4, minimum(distances, UNKNOWN))


@inline
def highest_score_within(upper: int, half_norm: int, residuals: float) -> int:
    """A score above this has a lower bound that reaches `upper`."""
    if upper > HIGHEST_LOWER:
        return LARGEST_SCORE - 1
    threshold = upper + np.float64(residuals)
    return min(int(threshold * threshold / 2) - half_norm, LARGEST_SCORE - 1)


@inline
def quantize_point(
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
    quantized: QuantizedRows,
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
            prefetch_row(source, first + start + len(batch) + r, SEQUENTIAL_PREFETCH)
            place = np.uint64(to + start + r)
            norm, residual = quantize_point(
                batch, r, origin, scale, quantized.values, to + start + r
            )
            inside = norm <= highest_norm
            quantized.half_norms[place] = int(norm) >> 1 if inside else 0
            quantized.residuals[place] = residual + ROUNDING if inside else np.inf
            for j in range(0 if inside else source.columns):
                largest = max(largest, abs(batch[r, j])) if np.isfinite(batch[r, j]) else np.inf
    return largest


@parallel
def quantize_rows(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    quantized: QuantizedRows,
    batch: np.ndarray,
) -> None:
    for b in range(piece[0], piece[1]):
        problem, first, count = blocks[b, 0], blocks[b, 1], blocks[b, 2]
        quantize_block(
            source, (first, count), origins[problem], scales[problem], quantized, first, batch
        )


@inline
def distance_to(points: np.ndarray, at: int, other: np.ndarray) -> float:
    squares = splat(Doubles, 0)
    for j in range(0, points.shape[1], ROW_LANES):
        difference = load(Doubles, points, (at, j)) - load(Doubles, other, j)
        squares = multiply_add(difference, difference, squares)
    return np.sqrt(total(squares))


@inline
def drift_since(centers: np.ndarray, center: int, previous: np.ndarray) -> float:
    """How far a centre is from where it was last seen, which is now where it is."""
    moved = distance_to(centers, center, previous[center])
    for j in range(0, centers.shape[1], ROW_LANES):
        store(previous, (center, j), load(Doubles, centers, (center, j)))
    return moved


@parallel
def quantize_yinyang_centers(
    piece: Piece,
    centers: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    active: np.ndarray,
    quantized: YinyangCenters,
) -> None:
    """Bring a range of groups, counted through all the problems, up to date with the centres."""
    width, groups = len(quantized.lanes), quantized.group_drifts.shape[1]
    step, size = LINE // width, len(quantized.centers) // quantized.group_drifts.size
    for at in range(piece[0], piece[1]):
        problem, group = at // groups, at % groups
        if not active[problem]:
            continue
        origin, scale, max_residual, group_drift = origins[problem], scales[problem], 0.0, 0
        for slot in range(at * size, (at + 1) * size):
            center = quantized.centers[slot]
            if center < 0:
                continue
            # Rounded up, with a hundredth to spare. A move whose square underflows is too small
            # to use up the margin in `upper_bounds`.
            moved = drift_since(centers, center, quantized.previous) * scale
            quantized.drifts[slot] = drift = int(min(moved + 1.01, UNKNOWN)) if moved > 0 else 0

            pulled_in = min(scale, RADIUS / distance_to(centers, center, origin))
            norm, residual = quantize_point(
                centers, center, origin, pulled_in, quantized.values, slot
            )
            quantized.half_norms[slot] = int(norm) >> 1
            quantized.residuals[slot] = residual if pulled_in == scale else np.inf
            max_residual, group_drift = max(max_residual, residual), max(group_drift, drift)
            values, panel = quantized.values[slot], quantized.panels[slot // width]
            place = np.uint64(slot % width * step)
            for line in range(np.uint64(len(panel))):
                for j in range(np.uint64(step)):
                    panel[line, place + j] = values[line * np.uint64(step) + j]
        quantized.max_residuals[problem, group], quantized.group_drifts[problem, group] = (
            max_residual,
            group_drift,
        )
