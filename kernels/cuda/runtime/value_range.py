"""The range of the rows' values, in one pass and with integers alone."""

import functools

import numpy as np

from . import ptx, warp
from .compiler import device_function, i32
from .intrinsics import global_address, strided, strided_i64, unrolled
from .kernel import Kernel, kernel
from .rows import READERS, Kind, Matrix
from .selection import own_team
from .signature import Int32, Pointer

THREADS = 256
ROWS_IN_FLIGHT = 8
# A set bit of value 2**e has depth DEPTH_OF_ONE - e, so that 0 can stand for no bit at all.
DEPTH_OF_ONE = 2048


@device_function
def _measure_float32(value: float) -> tuple[int, int]:
    """The bits of the magnitude, which order as it does with NaN last; the lowest bit's depth."""
    bits = i32(ptx.f32_bits(value) & 0x7FFFFFFF)
    lowest = ptx.max_i32(bits >> 23, 1) - 150 + warp.lowest_bit(bits | 1 << 23)
    return bits, i32(DEPTH_OF_ONE - lowest if bits else 0)


@device_function
def _measure_float64(value: float) -> tuple[int, int]:
    bits = ptx.f64_bits(value) & 0x7FFFFFFFFFFFFFFF
    mantissa = bits | 1 << 52
    lowest = ptx.max_i32(bits >> 52, 1) - 1075 + ptx.highest_bit_i64(mantissa & -mantissa)
    return bits, i32(DEPTH_OF_ONE - lowest if bits else 0)


@functools.cache
def value_range(kind: Kind) -> Kernel:
    """`found` gets the bits of the largest magnitude, as `kind.real`, and the greatest depth."""
    read = READERS[kind]
    measure = _measure_float32 if kind.real is np.float32 else _measure_float64

    @kernel(threads=THREADS)
    def value_range(rows: Matrix, n: Int32, team_bits: Int32, found: Pointer[np.int64]) -> None:
        team, rank, teams = own_team(team_bits)
        largest, deepest = i32(0), i32(0)
        for row in strided_i64(team, n, ROWS_IN_FLIGHT * teams):
            for column in strided(rank, rows.columns, 1 << team_bits):
                for i in unrolled(ROWS_IN_FLIGHT):
                    bits, depth = measure(read(rows, min(row + i * teams, n - 1), column))
                    largest, deepest = max(largest, bits), max(deepest, depth)

        of_warp = warp.max_i64(largest, warp.LANES), warp.max_i32(deepest, warp.LANES)
        if warp.lane() == 0:
            ptx.atomic_max_i64(global_address(found, 0), of_warp[0])
            ptx.atomic_max_i64(global_address(found, 1), of_warp[1])

    return value_range
