"""How many limbs the exact totals of a set of rows need."""

import math
from typing import NamedTuple

from ..kernels.exact import Layout
from .engine import Engine
from .host import survey_values


class TotalsLayout(NamedTuple):
    sums: Layout  # of weight times value
    weights: Layout
    precision: int  # the bits in a centre's mantissa


def totals_layout(engine: Engine) -> TotalsLayout:
    problems, values = engine.problems, engine.survey()
    weight_lowest, weight_top = 0, 0
    if problems.weights is not None:
        heaviest, weight_lowest = survey_values(problems.weights)
        weight_top = math.frexp(heaviest)[1]
    top = math.frexp(values.largest)[1] + weight_top
    return TotalsLayout(
        sums=Layout.covering(values.lowest_bit + weight_lowest, top),
        weights=Layout.covering(weight_lowest, weight_top),
        precision=24 if problems.center_dtype.itemsize == 4 else 53,
    )
