"""The shared limb arithmetic, compiled for the CPU and held against Python's fractions."""

from fractions import Fraction

import numba
import numpy as np
import pytest

from gpukmeans._backends.common.host import range_of_values
from gpukmeans._backends.reference import exact_dot, round_once
from gpukmeans.kernels.common import exact


@numba.njit(boundscheck=True)
def add_up(values, weights, layout):
    limbs = np.zeros(layout.limbs, np.int64)
    for i in range(len(values)):
        first, digits = exact.product_digits(values[i], weights[i], layout.base)
        for j in range(5):
            if digits[j]:
                limbs[np.uint64(first + j)] += digits[j]
    return limbs


@numba.njit(boundscheck=True)
def divide(sums, weights, base, precision):
    weight_place = (0, 1, len(weights))
    weight = exact.approximate(weights, weight_place)
    place = (0, 1, len(sums))
    return exact.rounded_mean(sums, place, weights, weight_place, weight, base, precision)


def mean(values, weights, dtype):
    (largest, lowest), (heaviest, lightest) = range_of_values(values), range_of_values(weights)
    top, weight_top = int(np.frexp(largest)[1]), int(np.frexp(heaviest)[1])
    layout = exact.LimbLayout.covering(lowest + lightest, top + weight_top)
    weight_layout = exact.LimbLayout.covering(lightest, weight_top)
    sums = add_up(values, weights, layout)
    assert layout.value(sums.tolist()) == exact_dot(values, weights)
    total = add_up(np.ones(len(weights)), weights, weight_layout)
    return divide(sums, total, layout.base - weight_layout.base, np.finfo(dtype).nmant + 1)


def hard_numbers(rng, n, dtype, top):
    """Few or many bits, near or far apart in size, down into the subnormals."""
    info = np.finfo(dtype)
    bottom = info.minexp - info.nmant
    bits = rng.choice([1, 3, info.nmant + 1])
    middle = rng.choice([0, bottom, top, rng.integers(bottom, top)])
    exponents = middle + rng.integers(-1, 2, n) * rng.choice([0, 1, 40, 3000])
    mantissas = rng.integers(1, 2**bits, n)
    if rng.random() < 0.3:
        mantissas = 2**bits - mantissas % 3 % 2**bits
    return np.ldexp(mantissas.astype(float), np.clip(exponents, bottom, top - bits - 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_means_are_rounded_once(dtype):
    rng = np.random.default_rng(0)
    for _ in range(10_000):
        n = rng.choice([1, 2, 3, 4, 7])
        values = hard_numbers(rng, n, dtype, 128 if dtype == np.float32 else 498)
        values *= rng.choice([-1, 1], rng.choice([1, n]))
        weights = hard_numbers(rng, n, np.float64, 1024) if rng.random() < 0.5 else np.ones(n)
        true = exact_dot(values, weights) / exact_dot(np.ones(n), weights)
        expected = float(round_once(true, np.dtype(dtype)))
        assert mean(values, weights, dtype).hex() == expected.hex(), (values, weights)


def test_the_reference_does_not_round_twice():
    just_above_a_tie = 1 + Fraction(1, 2**24) + Fraction(1, 2**80)
    assert np.float32(float(just_above_a_tie)) == 1
    assert round_once(just_above_a_tie, np.dtype(np.float32)) == np.float32(1 + 2**-23)
    assert round_once(1 + Fraction(1, 2**24), np.dtype(np.float32)) == 1


def test_the_reference_sums_exactly():
    a, b = np.array([1e150, 0.1, -1e150, 5e-324]), np.array([3.0, 0.7, 3.0, 1e308])
    assert exact_dot(a, b) == sum(Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True))


def test_limbs_hold_the_most_rows():
    rows = 2**31 - 1
    value = float(2**53 - 1)
    sums = add_up(np.array([value]), np.ones(1), exact.LimbLayout.covering(0, 53)) * rows
    assert divide(sums, np.array([rows]), 0, 53) == value


def test_limb_of_is_floor_division():
    assert all(exact.limb_of(bit) == bit // 30 for bit in range(-7679, 7680))
