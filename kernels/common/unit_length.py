"""The scale that brings a row to unit length, as scalar code that the CPU and the GPU compile.

`_core/metric.py` states the same rule in NumPy.
"""

import math

from numba.extending import register_jitable

SHORTEST_SQUARED, LONGEST_SQUARED = 1e-300, 1e300


@register_jitable
def scale_of(squared_length: float, tolerance: float) -> float:
    """NaN for a row with no direction, and 1 for one that is of unit length already."""
    if not SHORTEST_SQUARED <= squared_length <= LONGEST_SQUARED:
        return math.nan
    return 1.0 if abs(squared_length - 1) <= tolerance else 1 / math.sqrt(squared_length)
