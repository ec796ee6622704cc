"""Correctly rounded means from exact totals, laid out as `Totals` says.

A quotient in double-double arithmetic, with its error bound, decides nearly every rounding, a
vector of columns at a time. Ties, and totals of extreme range, go to the long division in `exact`.
"""

from typing import Any

import numpy as np

from ...common.exact import LIMB_BITS, LIMB_MASK, approximate, power_of_two, rounded_mean
from ..runtime.jit import inline
from ..runtime.masks import lowest_lane, mask_bits
from ..runtime.rows import ROW_LANES, Doubles, Longs, Singles
from ..runtime.simd import absolute, convert, fused_multiply_add, load, splat, store
from ..runtime.worker_slots import Piece, parallel
from .totals import Totals

# With this many limbs and a base this near 0, nothing below overflows or underflows.
MOST_QUICK_LIMBS = 8
LARGEST_QUICK_BASE = 400
# 8 limbs make 16 terms. Their compensated sum is within 16² 2**-106 M = 2**-98 M of the true one,
# where M is the sum of their magnitudes (Ogita, Rump and Oishi, 2005). The weight W and the
# division each lose about as much, so the mean is within QUICK_ERROR M / W.
QUICK_ERROR = 2.0**-92
# For float32 means, each end of that range is first rounded to float64, by 2**-53 of the mean.
# Widening the range by this share keeps that from carrying an end across a float32 tie.
DOUBLE_ROUNDING = 2.0**-50


@inline
def _add_limb(sums: tuple[Any, ...], limb: Any, unit: float) -> tuple[Any, ...]:
    """Add limb * unit to (high, low, sum of magnitudes) by Knuth's TwoSum, in two exact halves."""
    high, low, magnitude = sums
    for half in (limb & LIMB_MASK, limb & ~LIMB_MASK):
        term = convert(Doubles, half) * unit
        rounded = high + term
        taken = rounded - high
        low += (high - (rounded - taken)) + (term - taken)
        high, magnitude = rounded, magnitude + absolute(term)
    return high, low, magnitude


@inline
def _quick_means(
    totals: Totals, cluster: int, j: int, weight: tuple[Any, ...], precision: int
) -> tuple[Any, int]:
    """A vector of means, and a bit for each where both ends of its error range round alike."""
    zero = splat(Doubles, 0)
    sums = zero, zero, zero
    for limb in range(totals.sums.shape[2]):
        unit = power_of_two(totals.base - totals.weight_base + LIMB_BITS * limb)
        sums = _add_limb(sums, load(Longs, totals.sums, (0, cluster, limb, j)), unit)
    high, low, magnitude = sums
    per_weight = splat(Doubles, 1) / weight[0]
    quotient = (high + low) * per_weight
    rest = fused_multiply_add(quotient * -1, weight[0], high) + (low - quotient * weight[1])
    rest *= per_weight
    error = magnitude * per_weight * QUICK_ERROR
    if precision == 53:
        below, above = quotient + (rest - error), quotient + (rest + error)
    else:
        error += absolute(quotient) * DOUBLE_ROUNDING
        below = convert(Doubles, convert(Singles, quotient + (rest - error)))
        above = convert(Doubles, convert(Singles, quotient + (rest + error)))
    return below + 0.0, mask_bits(below == above)


@inline
def _gather_copies(totals: Totals, cluster: int) -> bool:
    """Empty the other copies of a cluster's totals into the first. Has it changed?"""
    touched = False
    for copy in range(len(totals.touched)):
        if totals.touched[copy, cluster] and copy > 0:
            for limb in range(totals.sums.shape[2]):
                for j in range(0, totals.sums.shape[3], ROW_LANES):
                    into, out_of = (0, cluster, limb, j), (copy, cluster, limb, j)
                    both = load(Longs, totals.sums, into) + load(Longs, totals.sums, out_of)
                    store(totals.sums, into, both)
                    store(totals.sums, out_of, splat(Longs, 0))
            for limb in range(totals.weights.shape[2]):
                totals.weights[0, cluster, limb] += totals.weights[copy, cluster, limb]
                totals.weights[copy, cluster, limb] = 0
        touched |= totals.touched[copy, cluster]
        totals.touched[copy, cluster] = False
    return touched


@parallel
def take_means(
    piece: Piece,
    totals: Totals,
    flat_sums: np.ndarray,
    flat_weights: np.ndarray,
    precision: int,
    centers: np.ndarray,
    before: np.ndarray,
    empty: np.ndarray,
) -> None:
    """Move a range of clusters' centres to their means, and keep where they were in `before`.

    The flat arrays are views of the first copy of the totals.
    """
    _, _, limbs, pitch = totals.sums.shape
    weight_limbs, base = totals.weights.shape[2], totals.base - totals.weight_base
    quick = max(limbs, weight_limbs) <= MOST_QUICK_LIMBS and abs(base) <= LARGEST_QUICK_BASE
    zero = splat(Doubles, 0)
    for cluster in range(piece[0], piece[1]):
        for j in range(0, pitch, ROW_LANES):
            store(before, (cluster, j), load(Doubles, centers, (cluster, j)))
        if not _gather_copies(totals, cluster):
            continue
        weight_place = (cluster * weight_limbs, 1, weight_limbs)
        weight = approximate(flat_weights, weight_place)
        empty[cluster] = weight[0] == 0
        if empty[cluster]:
            continue
        quick_weight = zero, zero, zero
        for limb in range(weight_limbs if quick else 0):
            digits = splat(Longs, totals.weights[0, cluster, limb])
            quick_weight = _add_limb(quick_weight, digits, power_of_two(LIMB_BITS * limb))

        for j in range(0, pitch, ROW_LANES):
            unsure = (1 << ROW_LANES) - 1
            if quick:
                means, sure = _quick_means(totals, cluster, j, quick_weight, precision)
                store(centers, (cluster, j), means)
                unsure &= ~sure
            while unsure:
                column = j + lowest_lane(unsure)
                place = (cluster * limbs * pitch + column, pitch, limbs)
                centers[cluster, column] = rounded_mean(
                    flat_sums, place, flat_weights, weight_place, weight, base, precision
                )
                unsure &= unsure - 1
