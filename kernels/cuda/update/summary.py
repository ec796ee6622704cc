"""What a fit reports: distances, the clusters' sizes, and the inertia as an exact sum.

Sizes are (problems, k) and the inertia (problems, LIMBS). Each warp sums into limbs of its own.
"""

import math
from typing import Any

import numpy as np

from ...common.exact import ANY_PRODUCT, product_digits
from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function
from ..runtime.intrinsics import (
    global_address,
    pointer_to,
    shared_address,
    strided,
    strided_i64,
    unrolled,
)
from ..runtime.kernel import kernel
from ..runtime.selection import Selection, own_span, own_team
from ..runtime.signature import Float64, Int32, Pointer

THREADS = 256
WARPS = THREADS // warp.LANES
BASE, LIMBS = ANY_PRODUCT
DIGITS = 5
WARP_LIMBS = WARPS * LIMBS
# Clusters below this are counted in shared memory. With more of them, atomics seldom meet.
COUNTED_IN_BLOCK = 4096


@device_function
def _add_products(limbs: Any, value: float, weight: float) -> None:
    """Add every lane's product to the warp's limbs, one limb at a time."""
    first, digits = product_digits(value, weight, BASE)
    counts = value != 0 and weight != 0
    lowest = max(warp.min_i32(first if counts else LIMBS, warp.LANES), 0)
    stop = min(warp.max_i32(first + DIGITS if counts else 0, warp.LANES), LIMBS)
    for limb in strided(lowest, stop, 1):
        digit = 0
        for j in unrolled(DIGITS):
            digit = digits[j] if limb == first + j else digit
        total = warp.sum_i64(digit, warp.LANES)
        if warp.lane() == 0:
            limbs[limb] += total


@kernel(threads=THREADS)
def summarise(
    every: Selection,
    labels: Pointer[np.int32],
    weights: Pointer[np.float64],
    weighted: Int32,
    k: Int32,
    share: Float64,
    distances: Pointer[np.float64],
    sizes: Pointer[np.int64],
    inertia: Pointer[np.int64],
) -> None:
    """`distances` come in as costs, and leave as their `share`, or if that is 0 as their roots.

    `sizes` and the limbs of `inertia` start as zeros.
    """
    span, thread = own_span(every), cuda.threadIdx.x
    limbs = cuda.shared.array(WARP_LIMBS, np.int64)
    counts, counted = cuda.shared.array(COUNTED_IN_BLOCK, np.int32), min(k, COUNTED_IN_BLOCK)
    for i in strided(thread, WARP_LIMBS, THREADS):
        limbs[i] = 0
    for cluster in strided(thread, counted, THREADS):
        counts[cluster] = 0
    cuda.syncthreads()

    first, _, threads = own_team(0)
    for position in strided_i64(first, span.size + warp.lane(), threads):
        row, squared, weight = span.first + position, 0.0, 1.0
        if position < span.size:
            squared, weight = distances[row], weights[row] if weighted else 1.0
            distances[row] = squared * share if share else math.sqrt(squared)
            if labels[row] < counted:
                ptx.shared_atomic_add_i32(shared_address(counts, labels[row]), 1)
            else:
                ptx.atomic_add_i64(global_address(sizes, span.problem * k + labels[row]), 1)
        _add_products(pointer_to(limbs, warp.index() * LIMBS), squared, weight)

    cuda.syncthreads()
    for cluster in strided(thread, counted, THREADS):
        ptx.add_unless_zero(global_address(sizes, span.problem * k + cluster), counts[cluster])
    if thread < LIMBS:
        total = 0
        for other in unrolled(WARPS):
            total += limbs[other * LIMBS + thread]
        ptx.add_unless_zero(global_address(inertia, span.problem * LIMBS + thread), total)
