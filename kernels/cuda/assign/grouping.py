"""Put neighbouring centres in the same group, so that a row lies far from most groups.

The centres' places are halved again and again, as in a principal-axis tree: each stretch is cut
across the direction in which its centres spread most. That direction comes from a few steps of
w <- Σ sign(w·c) c over the centred centres c (Kwak's L1-norm PCA, 2008). The order changes only how
many products the bounds spare, never a label, so it need not be the same on every run.
"""

from typing import Any

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, i32
from ..runtime.intrinsics import global_address, pointer_to, shared_address, strided, unrolled
from ..runtime.kernel import kernel
from ..runtime.signature import Int32, Pointer
from .centers import CenterForms
from .halves import HalfCenters

THREADS = 512
WARPS = THREADS // warp.LANES
STEPS = 5
# Of wider centres, only this many runs of 32 columns are looked at, evenly spaced.
RUNS = 8
COLUMNS = RUNS * warp.LANES
PARTIAL_SUMS = WARPS * COLUMNS


@device_function
def _load_center(values: Any, centers: CenterForms, center: int, columns: int) -> None:
    point = pointer_to(centers.centered, (cuda.blockIdx.x * centers.k + center) * columns)
    step = ptx.max_i32(warp.LANES, columns >> 3)
    for i in unrolled(RUNS):
        column = i32(i * step + warp.lane())
        value = ptx.load_f32(global_address(point, ptx.min_i32(column, columns - 1)))
        values[i] = value if column < columns else f32(0)


@device_function
def _average_over_block(sums: Any, partial_sums: Any, count: int) -> None:
    """Each warp brings its own sums of the columns, and all leave with the total over `count`."""
    cuda.syncthreads()
    for i in unrolled(RUNS):
        partial_sums[warp.index() * COLUMNS + i * warp.LANES + warp.lane()] = sums[i]
    cuda.syncthreads()
    if cuda.threadIdx.x < COLUMNS:
        total = f32(0)
        for other in unrolled(WARPS):
            total += partial_sums[other * COLUMNS + cuda.threadIdx.x]
        partial_sums[cuda.threadIdx.x] = ptx.divide_f32(total, f32(count))
    cuda.syncthreads()
    for i in unrolled(RUNS):
        sums[i] = partial_sums[i * warp.LANES + warp.lane()]


@device_function
def _project(centers: CenterForms, columns: int, order: Any, count: int, keys: Any) -> None:
    """Give each place the position of its centre along the axis, as an int32 that sorts alike."""
    partial_sums = pointer_to(cuda.shared.array(PARTIAL_SUMS, np.float32), 0)
    values, sums = cuda.local.array(RUNS, np.float32), cuda.local.array(RUNS, np.float32)
    mean, axis = cuda.local.array(RUNS, np.float32), cuda.local.array(RUNS, np.float32)
    for i in unrolled(RUNS):
        mean[i], axis[i] = 0, 0
    # With no axis every sign is positive, so step 0 finds the mean.
    for step in strided(0, STEPS + 1, 1):
        for i in unrolled(RUNS):
            sums[i] = 0
        for place in strided(warp.index(), count, WARPS):
            _load_center(values, centers, order[place], columns)
            along = f32(0)
            for i in unrolled(RUNS):
                values[i] -= mean[i]
                along = ptx.fma_f32(values[i], axis[i], along)
            bits = ptx.f32_bits(warp.sum_f32(along, warp.LANES))
            for i in unrolled(RUNS):
                sums[i] += -values[i] if bits < 0 else values[i]
            if warp.lane() == 0:
                keys[place] = bits ^ (bits >> 31 & 0x7FFFFFFF)
        _average_over_block(sums, partial_sums, count)
        _load_center(values, centers, order[0], columns)
        for i in unrolled(RUNS):
            if step == 0:
                mean[i], axis[i] = sums[i], values[i] - sums[i]
            else:
                axis[i] = sums[i]


@device_function
def _count_below(keys: Any, count: int, limit: int) -> int:
    own = i32(0)
    for place in strided(cuda.threadIdx.x, count, THREADS):
        own = i32(own + (keys[place] < limit))
    cuda.syncthreads()
    return i32(warp.sum_before_in_block(own)[1])


@kernel(threads=THREADS)
def halve_groups(
    centers: CenterForms,
    halves: HalfCenters,
    columns: Int32,
    half: Int32,
    scratch: Pointer[np.int32],
) -> None:
    """A block takes 2 × `half` places, and moves the lowest keys' centres to the first half.

    `scratch` is (problems, k).
    """
    first = i32(cuda.blockIdx.y * 2 * half)
    count, own = ptx.min_i32(2 * half, centers.k - first), cuda.blockIdx.x * centers.k
    if count <= half:
        return
    order, keys = pointer_to(halves.order, own + first), pointer_to(scratch, own + first)
    _project(centers, columns, order, count, keys)

    # Bisect for the highest key that has no more than `half` keys below it.
    median, below = -(1 << 31), i32(0)
    for bit in strided(0, 32, 1):
        tried = median + (1 << 31 - bit)
        found = _count_below(keys, count, tried)
        if found <= half:
            median, below = tried, found

    # The next free places for keys below, at and above the median. Those at it straddle the cut.
    free = cuda.shared.array(3, np.int32)
    not_above = _count_below(keys, count, median + 1)
    if cuda.threadIdx.x == 0:
        free[0], free[1], free[2] = 0, below, not_above
    cuda.syncthreads()
    for place in strided(cuda.threadIdx.x, count, THREADS):
        side = i32(keys[place] >= median) + i32(keys[place] > median)
        target = ptx.shared_atomic_add_i32(shared_address(free, side), 1)
        halves.places[own + order[place]], keys[place] = first + target, order[place]
    cuda.syncthreads()
    for place in strided(cuda.threadIdx.x, count, THREADS):
        halves.order[own + halves.places[own + keys[place]]] = keys[place]
