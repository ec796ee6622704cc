"""Reductions and scans across the lanes of a warp. Every lane must call, and gets the result."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import ptx
from .compiler import cuda, device_function, i32
from .intrinsics import unrolled

LANES = 32
LANE_BITS = 5


def _reduction(shuffle_xor: Callable[..., Any], combine: Callable[..., Any]) -> Callable[..., Any]:
    @device_function
    def reduce(value: Any, lanes: int) -> Any:
        """Over each aligned run of `lanes` lanes, a constant power of two, in a fixed order."""
        for bit in unrolled(LANE_BITS):
            if 1 << bit < lanes:
                value = combine(value, shuffle_xor(value, 1 << bit))
        return value

    return reduce


sum_f32 = _reduction(ptx.shuffle_xor_f32, operator.add)
sum_f64 = _reduction(ptx.shuffle_xor_f64, operator.add)
sum_i32 = _reduction(ptx.shuffle_xor_i32, operator.add)
sum_i64 = _reduction(ptx.shuffle_xor_i64, operator.add)
min_f32 = _reduction(ptx.shuffle_xor_f32, ptx.min_f32)
max_f32 = _reduction(ptx.shuffle_xor_f32, ptx.max_f32)
min_i32 = _reduction(ptx.shuffle_xor_i32, ptx.min_i32)
max_i32 = _reduction(ptx.shuffle_xor_i32, ptx.max_i32)
min_i64 = _reduction(ptx.shuffle_xor_i64, min)
max_i64 = _reduction(ptx.shuffle_xor_i64, max)


def _scan(shuffle: Callable[..., Any]) -> Callable[..., Any]:
    @device_function
    def running_sum(value: Any) -> Any:
        """The sum over the lanes up to and including this one."""
        for bit in unrolled(LANE_BITS):
            earlier = shuffle(value, lane() - (1 << bit))
            if lane() >= 1 << bit:
                value += earlier
        return value

    return running_sum


running_sum_i64 = _scan(ptx.shuffle_i64)
running_sum_f64 = _scan(ptx.shuffle_f64)


@device_function
def lane() -> int:
    return i32(cuda.threadIdx.x & (LANES - 1))


@device_function
def index() -> int:
    """Of this warp in its block."""
    return i32(cuda.threadIdx.x >> LANE_BITS)


@device_function
def count() -> int:
    """Of the warps in the block."""
    return i32(cuda.blockDim.x >> LANE_BITS)


@device_function
def sum_before_in_block(own: int) -> tuple[int, int]:
    """The sum over the threads before this one, and over the whole block. The whole block calls."""
    of_warps, running = cuda.shared.array(LANES, np.int64), running_sum_i64(own)
    if lane() == LANES - 1:
        of_warps[index()] = running
    cuda.syncthreads()
    of_warp = of_warps[lane()] if lane() < count() else 0
    before = sum_i64(of_warp if lane() < index() else 0, LANES)
    return before + running - own, sum_i64(of_warp, LANES)


@device_function
def lowest_bit(bits: int) -> int:
    return ptx.highest_bit(bits & -bits)
