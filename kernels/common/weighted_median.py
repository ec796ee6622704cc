"""The search for a weighted median, as scalar code that the CPU and the GPU both compile.

Nothing is sorted. A *probe* passes over a cluster's values in one column, and finds the balance of
weight about a pivot (that at or below it, less that above) and the two values next to the pivot.
The search starts from the old median, and steers by the secant, so it takes a handful of probes.

A probe adds up 30 bits of each weight, as integers. The top 30 nearly always settle the balance's
sign. If not, the same pivot is probed for the next 30, so the sign is exact for any weights.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from .exact import LIMB_BITS, LIMB_MASK, decompose

# After this many secant steps, every second pivot bisects the floats that are left, which bounds
# the number of probes.
TRUSTED_STEPS = 8
MAGNITUDE_BITS = (1 << 63) - 1


class MedianSearch(NamedTuple):
    """It has ended once low == high, which is then the median."""

    low: float  # the median is in [low, high]; each is a value or infinite
    high: float
    pivot: float
    bit: int  # the next probe adds up the weights' bits from this one on
    carry: int  # the balance of the bits above those
    steps: int
    last_place: float  # where the pivot before lay, and the balance there
    last_balance: float


@register_jitable
def weight_digit(weight: float, bit: int) -> int:
    """floor(weight / 2**bit) mod 2**30."""
    mantissa, exponent = decompose(weight)
    shift = exponent - bit
    if shift >= 0:
        return (mantissa << min(shift, LIMB_BITS)) & LIMB_MASK
    return (mantissa >> min(-shift, 63)) & LIMB_MASK


@register_jitable
def _ordinal(bits: int) -> int:
    """From a float's bits to its place among all floats. Both zeros have place 0."""
    return -(bits & MAGNITUDE_BITS) if bits < 0 else bits


@register_jitable
def _float_at(ordinal: int) -> float:
    magnitude = np.int64(abs(ordinal)).view(np.float64)
    return -magnitude if ordinal < 0 else magnitude


@register_jitable
def begin(guess: float, first_bit: int) -> MedianSearch:
    """Every weight is below 2**(first_bit + 30)."""
    return MedianSearch(-math.inf, math.inf, guess, first_bit, 0, 0, math.nan, 0.0)


@register_jitable
def advance(
    search: MedianSearch, probe: tuple[int, float, float], count: int, bits: tuple[int, int]
) -> MedianSearch:
    """Take in a probe of `count` values: (balance, the greatest at or below, the least above).

    `bits` is the first bit, and one that every weight is a multiple of.
    """
    low, high, pivot, bit, carry, steps, last_place, last_balance = search
    (digits, under, over), (first_bit, lowest_bit) = probe, bits
    balance = (carry << LIMB_BITS) + digits
    # The unread bits of each weight are worth under one unit of this balance, so they can change
    # its sign only if |balance| < count.
    if bit > lowest_bit and abs(balance) < count:
        return MedianSearch(
            low, high, pivot, bit - LIMB_BITS, balance, steps, last_place, last_balance
        )

    middle = (under + over) / 2
    if balance == 0:
        low = high = middle
    elif balance > 0:
        high = under
    else:
        low = over

    place = middle if math.isfinite(middle) else (high if balance > 0 else low)
    secant_balance = float(balance) if bit == first_bit else 0.0
    pivot = place - secant_balance * (place - last_place) / (secant_balance - last_balance)
    first = _ordinal(np.float64(low).view(np.int64))
    last = _ordinal(np.float64(high).view(np.int64)) - 1
    if steps >= TRUSTED_STEPS and steps & 1 == 0:
        pivot = _float_at((first >> 1) + (last >> 1))
    elif not math.isfinite(pivot):
        pivot = place
    # A pivot in [low, high) rules out at least one value.
    pivot = low if pivot < low else (pivot if pivot < high else _float_at(last))
    return MedianSearch(low, high, pivot, first_bit, 0, steps + 1, place, secant_balance)


@register_jitable
def rounded(median: float, single: bool) -> float:
    """A sum of two float32s may pass through float64 and still be rounded as if once."""
    return (np.float64(np.float32(median)) if single else median) + 0.0
