"""The optimal centres of many problems of one column. A warp takes one problem at a time.

Its lanes sort the values together. The search is serial, so one lane runs it, and the card's speed
comes from the thousands of warps that it holds at once.
"""

from typing import Any, NamedTuple

import numpy as np

from ...common.optimal_1d import (
    REAL_ROWS,
    WHOLE_ROWS,
    Workspace,
    find_optimal_centers,
    workspace,
)
from ..runtime import warp
from ..runtime.compiler import cuda, device_function, i64
from ..runtime.intrinsics import pointer_to, strided_i64
from ..runtime.kernel import kernel
from ..runtime.selection import Selection
from ..runtime.signature import Int32, Int64, Pointer


class ColumnValues(NamedTuple):
    values: Pointer[np.float64]  # (n,) of all the problems
    weights: Pointer[np.float64]
    weighted: Int32
    problems: Int32


class ColumnScratch(NamedTuple):
    reals: Pointer[np.float64]  # (REAL_ROWS, blocks, room)
    wholes: Pointer[np.int32]  # (WHOLE_ROWS, blocks, room)
    room: Int64  # above the length of any problem


@device_function
def _own_rows(array: Any, room: int) -> tuple[Any, ...]:
    """Pointers to this block's part of the first nine rows. Those past the last go unused."""
    own, row = pointer_to(array, cuda.blockIdx.x * room), cuda.gridDim.x * room
    first = own, pointer_to(own, row), pointer_to(own, 2 * row)
    middle = pointer_to(own, 3 * row), pointer_to(own, 4 * row), pointer_to(own, 5 * row)
    last = pointer_to(own, 6 * row), pointer_to(own, 7 * row), pointer_to(own, 8 * row)
    return first + middle + last


assert max(REAL_ROWS, WHOLE_ROWS) <= 9


@device_function
def _order_pairs(work: Workspace, n: int, mask: int) -> None:
    """Put each value in order with the one at its own index xor `mask`."""
    values, weights = work.values, work.weights
    for low in strided_i64(warp.lane(), n, warp.LANES):
        high = low ^ mask
        if low < high < n and values[high] < values[low]:
            values[low], values[high] = values[high], values[low]
            weights[low], weights[high] = weights[high], weights[low]
    cuda.syncthreads()


@device_function
def _sort(work: Workspace, n: int) -> None:
    """A bitonic sort whose comparisons all face one way, so that any n will do."""
    half = 1
    while half < n:
        _order_pairs(work, n, 2 * half - 1)
        apart = half >> 1
        while apart:
            _order_pairs(work, n, apart)
            apart >>= 1
        half *= 2


@kernel(threads=warp.LANES)
def solve_columns(
    every: Selection,
    columns: ColumnValues,
    scratch: ColumnScratch,
    k: Int64,
    centers: Pointer[np.float64],
) -> None:
    """`centers` is (problems, k)."""
    room = scratch.room
    work = workspace(_own_rows(scratch.reals, room), _own_rows(scratch.wholes, room))
    for problem in strided_i64(cuda.blockIdx.x, columns.problems, cuda.gridDim.x):
        first, n = every.edges[problem], i64(every.counts[problem])
        for at in strided_i64(warp.lane(), n, warp.LANES):
            work.values[at] = columns.values[first + at]
            work.weights[at] = columns.weights[first + at] if columns.weighted else 1.0
        cuda.syncthreads()
        _sort(work, n)
        if warp.lane() == 0:
            find_optimal_centers(work, n, k, pointer_to(centers, problem * k))
        cuda.syncthreads()
