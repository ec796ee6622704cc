"""What the CPU's and the GPU's k-medians work out on the host."""

import math
from typing import NamedTuple

import numpy as np

from gpukmeans._core.problem import Problems, center_dtype
from gpukmeans._core.protocols import ValueRange
from gpukmeans.kernels.common.exact import LIMB_BITS
from .host import range_of_values

# The bound below leaves out terms of second order, which are small up to this many columns.
MOST_SINGLE_COLUMNS = 1 << 20


def in_float32(problems: Problems) -> bool:
    """Whether costs are first compared in float32, which must hold every row and centre."""
    holds = problems.center_dtype == center_dtype(problems.rows) == np.float32
    return holds and problems.rows.shape[1] <= MOST_SINGLE_COLUMNS


class RoundingBound(NamedTuple):
    """A row's best centre is its nearest, if second > best * factor or best < exact_below."""

    factor: float
    exact_below: float


def rounding_bound(problems: Problems, values: ValueRange, centers: np.ndarray) -> RoundingBound:
    """For a run from these centres.

    With u = 2**-24, a float32 cost is within d u t of the true cost t: each term is rounded at most
    d times, none is negative, and sums lose nothing to underflow. Two costs are compared, and
    doubling that again for the terms of second order gives factor = 1 + 4 (d + 1) u.

    Whole numbers, such as pixels, tie often. If all values are multiples of 2**b, a cost below
    2**(b + 24) is exact. Later centres are rows' values or their midpoints, which lowers b by one.
    """
    if not in_float32(problems):
        return RoundingBound(1.0, math.inf)
    given = range_of_values(centers.astype(np.float64)).lowest_bit
    lowest_bit = min(values.lowest_bit - 1, given)
    factor = 1 + 4 * (centers.shape[-1] + 1) * 2.0**-24
    return RoundingBound(factor, 2.0 ** min(lowest_bit + 24, 127))


def weight_bits(weights: np.ndarray | None) -> tuple[int, int]:
    """Where the search for a median starts to read the weights, and where it can stop."""
    if weights is None:
        return 0, 0
    heaviest, lowest_bit = range_of_values(weights)
    return math.frexp(heaviest)[1] - LIMB_BITS, lowest_bit


def shifts_between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Unlike `sum`, `cumsum` promises the reference's order."""
    return np.abs(before - after).cumsum(axis=-1)[..., -1]
