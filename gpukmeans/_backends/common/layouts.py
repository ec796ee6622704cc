"""How many limbs the exact totals of a set of rows need."""

import math
from typing import NamedTuple

from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import ValueRange
from gpukmeans.kernels.common.exact import LimbLayout
from .host import range_of_values


class TotalsLayout(NamedTuple):
    sums: LimbLayout  # of weight times value
    weights: LimbLayout
    precision: int  # the bits in a centre's mantissa


def totals_layout(problems: Problems, values: ValueRange) -> TotalsLayout:
    weight_lowest, weight_top = 0, 0
    if problems.weights is not None:
        heaviest, weight_lowest = range_of_values(problems.weights)
        weight_top = math.frexp(heaviest)[1]
    top = math.frexp(values.largest)[1] + weight_top
    return TotalsLayout(
        sums=LimbLayout.covering(values.lowest_bit + weight_lowest, top),
        weights=LimbLayout.covering(weight_lowest, weight_top),
        precision=24 if problems.center_dtype.itemsize == 4 else 53,
    )
