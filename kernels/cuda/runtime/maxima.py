"""The largest value of each stretch of an array."""

import numpy as np

from . import ptx, warp
from .intrinsics import strided_i64
from .kernel import kernel
from .selection import own_team
from .signature import Int32, Pointer


@kernel(threads=256)
def take_maxima(
    values: Pointer[np.float64], stretches: Int32, width: Int32, maxima: Pointer[np.float64]
) -> None:
    """A warp takes a stretch. The values are not negative, so their bits order as they do."""
    own_warp, lane, warps = own_team(warp.LANE_BITS)
    for stretch in strided_i64(own_warp, stretches, warps):
        largest = 0
        for at in strided_i64(stretch * width + lane, (stretch + 1) * width, warp.LANES):
            largest = max(largest, ptx.f64_bits(values[at]))
        largest = warp.max_i64(largest, warp.LANES)
        if lane == 0:
            maxima[stretch] = ptx.f64_from_bits(largest)
