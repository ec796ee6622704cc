"""Exact sums and correctly rounded means, as scalar code that the CPU and the GPU both compile.

A sum is a fixed-point integer, held as int64 limbs: limb j counts units of 2**(base + 30 j).
Each row adds less than 2**30 to a limb and no carry is passed on, so the sum of 2**31 rows is
exact, does not depend on their order, and comes back to where it was when a row is taken out.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

LIMB_BITS = 30
LIMB_MASK = (1 << LIMB_BITS) - 1
HALF_LIMB = 1 << (LIMB_BITS - 1)
LIMB_FRACTION = 2.0**-LIMB_BITS

# A quotient of two `approximate` values is within 2**-50 of the true one; this leaves a margin.
QUOTIENT_ERROR = 2.0**-45


class LimbLayout(NamedTuple):
    """The limbs of a sum."""

    base: int
    limbs: int

    @classmethod
    def covering(cls, lowest_bit: int, top_bit: int) -> "LimbLayout":
        """Limbs for terms that are multiples of 2**lowest_bit and smaller than 2**top_bit."""
        return cls(lowest_bit, max(0, top_bit - lowest_bit) // LIMB_BITS + 1)

    def value(self, limbs: Sequence[int]) -> Fraction:
        used = list(compress(range(len(limbs)), limbs)) or [0]
        total = sum(limbs[j] << (LIMB_BITS * (j - used[0])) for j in used)
        unit = self.base + LIMB_BITS * used[0]
        return Fraction(total << max(0, unit), 1 << max(0, -unit))


ANY_PRODUCT = LimbLayout.covering(-2 * 1074, 2 * 1024)


@register_jitable
def power_of_two(exponent: int) -> float:
    """2**exponent, for exponents from -1022 to 1023."""
    return np.int64((exponent + 1023) << 52).view(np.float64)


@register_jitable
def exponent_of(value: float) -> int:
    """floor(log2(|value|)), or -1023 for zero and subnormals."""
    return int((np.float64(value).view(np.int64) >> 52) & 0x7FF) - 1023


@register_jitable
def limb_of(bit: int) -> int:
    """bit // 30 for |bit| < 7680. A GPU has no divider, so this multiplies by 2**20 / 30."""
    return (((bit + 256 * LIMB_BITS) * 34953) >> 20) - 256


@register_jitable
def decompose(value: float) -> tuple[int, int]:
    """Integers m and e with |value| = m * 2**e."""
    exponent = exponent_of(value)
    mantissa = int(np.float64(value).view(np.int64) & ((1 << 52) - 1))
    if exponent == -1023:
        return mantissa, -1074
    return mantissa | (1 << 52), exponent - 52


@register_jitable
def _shifted_digits(value: int, shift: int) -> tuple[int, int, int]:
    """The three digits of value * 2**shift, for 0 <= value < 2**60 and 0 <= shift < 30."""
    upper = value >> (LIMB_BITS - shift)
    return (value << shift) & LIMB_MASK, upper & LIMB_MASK, upper >> LIMB_BITS


@register_jitable
def product_digits(
    value: float, weight: float, base: int
) -> tuple[int, tuple[int, int, int, int, int]]:
    """The exact product as (first limb, five signed digits), for a weight that is not negative.

    Digits that fall outside a layout covering the product are zero, and must not be stored.
    """
    a, a_exponent = decompose(value)
    b, b_exponent = decompose(weight)
    bit = a_exponent + b_exponent - base
    first = limb_of(bit)
    a0, a1, a2 = _shifted_digits(a, bit - first * LIMB_BITS)
    b0, b1 = b & LIMB_MASK, b >> LIMB_BITS
    t0 = a0 * b0
    t1 = a0 * b1 + a1 * b0 + (t0 >> LIMB_BITS)
    t2 = a1 * b1 + a2 * b0 + (t1 >> LIMB_BITS)
    t3 = a2 * b1 + (t2 >> LIMB_BITS)
    sign = (int(np.float64(value).view(np.int64)) >> 63) | 1
    return first, (
        sign * (t0 & LIMB_MASK),
        sign * (t1 & LIMB_MASK),
        sign * (t2 & LIMB_MASK),
        sign * (t3 & LIMB_MASK),
        sign * (t3 >> LIMB_BITS),
    )


# Where one sum's limbs lie in a flat array: (first index, step, number of limbs).
Place = tuple[int, int, int]


@register_jitable
def _remainder(
    sums: Any, place: Place, weights: Any, weight_place: Place, factor: int, shift: int
) -> tuple[float, int]:
    """S - factor * 2**shift * W as (f, e), meaning f * 2**e, with S and W counted in their units.

    The subtraction is exact, and its digits are balanced about zero, so that they cannot cancel
    as they are gathered into a float. The sign is therefore exact, and f is good to 2**-51.
    """
    start, step, limbs = place
    weight_start, weight_step, weight_limbs = weight_place
    offset = limb_of(shift)
    f0, f1, f2 = _shifted_digits(abs(factor), shift - offset * LIMB_BITS)
    sign = 1 if factor > 0 else -1
    position, end = 0, limbs
    if factor != 0:
        # W's carries reach two limbs past its last, and the factor's digits two more.
        position, end = min(0, offset), max(limbs, offset + weight_limbs + 4)
    w0 = w1 = w2 = weight_carry = carry = top = 0
    gathered = fraction = 0.0
    while position < end or carry != 0:
        if 0 <= position < limbs:
            carry += sums[start + position * step]
        if factor != 0:
            if 0 <= position - offset < weight_limbs:
                weight_carry += weights[weight_start + (position - offset) * weight_step]
            w0, w1, w2 = weight_carry & LIMB_MASK, w0, w1
            weight_carry >>= LIMB_BITS
            carry -= sign * (f0 * w0 + f1 * w1 + f2 * w2)
        digit = ((carry + HALF_LIMB) & LIMB_MASK) - HALF_LIMB
        carry = (carry - digit) >> LIMB_BITS
        gathered = gathered * LIMB_FRACTION + digit
        if digit != 0:
            fraction, top = gathered, position
        position += 1
    return fraction, top * LIMB_BITS


@register_jitable
def approximate(sums: Any, place: Place) -> tuple[float, int]:
    """A sum, in its own units, as (f, e), meaning f * 2**e. f is 0 only if the sum is."""
    return _remainder(sums, place, sums, place, 0, 0)


@register_jitable
def _round_to_even(quotient: int, inexact: bool, unit: int, precision: int) -> float:
    """Round quotient * 2**unit, plus a trace if `inexact`, to a float of `precision` bits.

    The quotient has two to four bits more than that.
    """
    smallest_unit = -149 if precision == 24 else -1074
    spare = 2 + min(quotient >> (precision + 2), 2)
    dropped = min(max(spare, smallest_unit - unit), 60)
    kept = quotient >> dropped
    rest, half = quotient - (kept << dropped), 1 << (dropped - 1)
    if rest > half or (rest == half and (inexact or (kept & 1) == 1)):
        kept += 1
    exponent = max(unit + dropped, smallest_unit)
    return kept * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1))


@register_jitable
def rounded_mean(
    sums: Any,
    place: Place,
    weights: Any,
    weight_place: Place,
    weight: tuple[float, int],
    base: int,
    precision: int,
) -> float:
    """S / W * 2**base, rounded once to `precision` bits: 24 for float32 or 53 for float64.

    `weight` is `approximate(weights, weight_place)`, and is positive. `base` is the base of the
    sums less that of the weights. A zero result is always +0.
    """
    fraction, exponent = approximate(sums, place)
    if fraction == 0.0:
        return 0.0
    sign = 1 if fraction > 0.0 else -1
    shift = exponent_of(fraction / weight[0]) + exponent - weight[1] - precision - 2

    # Long division for floor(|S| / (W * 2**shift)): estimate what is left in floats, and take
    # the exact remainder only if the estimate is too near a whole number to call.
    quotient = 0
    while fraction != 0.0:
        left = sign * fraction / weight[0] * power_of_two(max(exponent - weight[1] - shift, -900))
        whole = int(math.floor(left + 0.5))  # noqa: RUF046 (floor gives a float on the GPU)
        if abs(left - whole) > abs(left) * QUOTIENT_ERROR:
            quotient += whole - 1 if left < whole else whole
            break
        quotient += whole
        fraction, exponent = _remainder(sums, place, weights, weight_place, sign * quotient, shift)
    return sign * _round_to_even(quotient, fraction != 0.0, shift + base, precision) + 0.0
