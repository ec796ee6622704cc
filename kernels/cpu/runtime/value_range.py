"""The range of the rows' values, in one pass."""

import numpy as np

from .reductions import greatest, least, total
from .rows import Source, read_range
from .simd import absolute, load, maximum, minimum, prefetch, splat, view
from .vectors import F64x8, I64x8
from .worker_slots import Piece, parallel

LANES = 8


@parallel
def find_range(piece: Piece, source: Source, block: np.ndarray, found: np.ndarray) -> None:
    """Raise found[0] to the largest magnitude, and lower found[1] to the least lowest set bit.

    A value that is not finite counts as infinite. `block` is zeroed scratch of shape
    (a multiple of 8, d), with no padding between its rows.
    """
    largest, nans = splat(F64x8, 0), splat(F64x8, 0)
    # `lowest` holds bit patterns less one. A zero then reads as NaN, which `minimum` passes over.
    lowest = view(F64x8, view(I64x8, splat(F64x8, np.inf)) - 1)
    step = source.row_stride // source.columns
    for start in range(piece[0], piece[1], len(block)):
        count = min(len(block), piece[1] - start)
        read_range(source, start, count, block)
        ahead = source.address + (start + count) * source.row_stride
        for at in range(0, count * source.columns, LANES):
            prefetch(ahead + at * step)
            value = absolute(load(F64x8, block, (0, at)))
            largest = maximum(value, largest)
            nans += value - value  # 0 unless the value is infinite or NaN
            # Clearing the lowest set bit takes off exactly its value. For a power of two it clears
            # a bit of the exponent, and takes off at least half. A result too low is safe.
            bits = view(I64x8, value)
            low_bit = absolute(value - view(F64x8, bits & (bits - 1)))
            lowest = minimum(view(F64x8, view(I64x8, low_bit) - 1), lowest)
    found[0] = max(found[0], greatest(largest) if total(nans) == 0 else np.inf)
    found[1] = min(found[1], least(view(F64x8, view(I64x8, lowest) + 1)))
