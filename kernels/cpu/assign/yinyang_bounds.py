"""The Yinyang screen's quantised centres, and the bounds on true distances that scores give.

With h = score + |q|² // 2, in the terms of `quantize`, two halves have been floored, so 2h <= |q -
c|² <= 2h + 2. If e is the sum of the row's and the centre's residuals, the true scaled distance t
therefore has √(2h) - e <= t <= √(2h + 2) + e. Bounds are kept as uint16.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.simd import convert, lane, maximum, minimum, splat, sqrt
from ..runtime.vectors import F32x4, I32x4
from ..runtime.worker_slots import Piece, parallel
from .distances import distance_to
from .panels import LINE
from .quantize import LARGEST_SCORE, RADIUS, drift_since, quantize_point

# The highest lower bound is below the upper bound that means "unknown".
HIGHEST_LOWER = 65000
UNKNOWN = 65535


class YinyangCenters(NamedTuple):
    """Centres by slot: each problem's are ordered so that neighbours share a group of panels."""

    lanes: tuple[int, ...]  # as long as a panel is wide
    centers: np.ndarray  # (slots,) int32: the centre in a slot, of all problems'; -1 for none
    slots: np.ndarray  # (problems * k,) int32: the reverse
    values: np.ndarray  # (slots, d padded to 16) int16
    panels: np.ndarray  # (slots / width, lines, 32) int16
    half_norms: np.ndarray  # (slots,) int32; LARGEST_SCORE for no centre
    residuals: np.ndarray  # (slots,) float32, infinite for a centre outside the ball
    max_residuals: np.ndarray  # (problems, groups) float32: the largest, projection aside
    previous: np.ndarray  # the float64 centres of the last call
    drifts: np.ndarray  # (slots,) uint16: how far each has moved since then
    group_drifts: np.ndarray  # (problems, groups) uint16: the largest in each group


@inline
def _quantized_distances(scores: Any, half_norms: Any, halves: int) -> Any:
    """√(2h + halves), with h kept from overflow."""
    half_squares = minimum(scores, splat(I32x4, LARGEST_SCORE) - half_norms) + half_norms
    return sqrt(convert(F32x4, maximum(half_squares, 0)) * 2 + halves)


@inline
def lower_bounds(scores: Any, half_norms: Any, residuals: Any) -> Any:
    """floor(√(2h) - e) <= t, for four pairs of a row and a centre."""
    distances = _quantized_distances(scores, half_norms, 0) - residuals
    return convert(I32x4, minimum(maximum(distances, 0), HIGHEST_LOWER))


@inline
def upper_bounds(scores: Any, half_norms: Any, residuals: Any) -> Any:
    """floor(√(2h + 2) + e + 2) >= t + 1, for four pairs.

    The 1 is far more than float64's error, so a centre with lower >= upper cannot even tie.
    """
    distances = _quantized_distances(scores, half_norms, 2) + residuals + 2
    return convert(I32x4, minimum(distances, UNKNOWN))


@inline
def lower_bound(score: int, half_norm: int, residuals: float) -> int:
    four = lower_bounds(splat(I32x4, score), splat(I32x4, half_norm), splat(F32x4, residuals))
    return lane(four, 0)


@inline
def upper_bound(score: int, half_norm: int, residuals: float) -> int:
    four = upper_bounds(splat(I32x4, score), splat(I32x4, half_norm), splat(F32x4, residuals))
    return lane(four, 0)


@inline
def highest_score_within(upper: int, half_norm: int, residuals: float) -> int:
    """The inverse of `lower_bounds`: a score above this one has lower >= `upper`."""
    if upper > HIGHEST_LOWER:
        return LARGEST_SCORE - 1
    threshold = upper + np.float64(residuals)
    return min(int(threshold * threshold / 2) - half_norm, LARGEST_SCORE - 1)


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
            # Rounded up, with 0.01 to spare for float64. A move whose square underflows counts as
            # 0: it is far too small to use up the 1 that `upper_bounds` adds.
            moved = drift_since(centers, center, quantized.previous) * scale
            quantized.drifts[slot] = drift = int(min(moved + 1.01, UNKNOWN)) if moved > 0 else 0

            # A centre outside the ball is projected onto it, by a smaller scale.
            shrunk = min(scale, RADIUS / distance_to(centers, center, origin))
            norm, residual = quantize_point(centers, center, origin, shrunk, quantized.values, slot)
            quantized.half_norms[slot] = int(norm) >> 1
            quantized.residuals[slot] = residual if shrunk == scale else np.inf
            max_residual, group_drift = max(max_residual, residual), max(group_drift, drift)
            values, panel = quantized.values[slot], quantized.panels[slot // width]
            place = np.uint64(slot % width * step)
            for line in range(np.uint64(len(panel))):
                for j in range(np.uint64(step)):
                    panel[line, place + j] = values[line * np.uint64(step) + j]
        quantized.max_residuals[problem, group] = max_residual
        quantized.group_drifts[problem, group] = group_drift
