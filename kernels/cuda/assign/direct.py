"""The direct screen: label each row by float32 differences, and list those too close to call.

A block takes a tile of rows, laid out as in `differences.py`. With too few tiles to fill the card,
blocks take a slice of the centres each. A row is decided if its second best exceeds `score_limit`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, i32, i64
from ..runtime.intrinsics import global_address, pointer_to, strided, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.rows import Kind, Matrix
from ..runtime.selection import (
    Selection,
    append,
    own_span,
    row_at,
    slices_to_fill_grid,
    tile_and_slice,
    tiles_of,
)
from ..runtime.signature import Int32, Pointer
from . import minima
from .centers import CenterForms, Real, centering_of, score_limit
from .differences import LANE_ROWS, MOST_THREADS, TILE_ROWS, difference_sweep, shared_words
from .minima import CHUNK, MINIMA, TopTwo

LANE_MINIMA = LANE_ROWS * MINIMA
# Each warp leaves a `TopTwo` for every row in shared memory, where the tile was.
WARP_WORDS = 3 * TILE_ROWS


class SliceMerge(NamedTuple):
    """Where the slices of the centres merge each `TopTwo`. Between launches, every bit is set."""

    best: Pointer[np.int64]  # (n,) the score's bits, then the centre
    second: Pointer[np.int32]  # (n,)
    arrivals: Pointer[np.int32]  # (n,) how many slices have arrived, less one
    most_slices: Int32


@device_function
def _take(sums: Any, chunk: int, lane_minima: Any) -> None:
    for i in unrolled(LANE_ROWS):
        row_minima = pointer_to(lane_minima, i * MINIMA)
        minima.take_chunks(row_minima, pointer_to(sums, i * CHUNK), 2, chunk, 1)


@device_function
def _share_top_two(lane_minima: Any) -> None:
    cuda.syncthreads()
    for i in unrolled(LANE_ROWS):
        place = warp.index() * WARP_WORDS + i * warp.LANES + warp.lane()
        words = pointer_to(shared_words(), place)
        top_two = minima.top_two_of(pointer_to(lane_minima, i * MINIMA))
        words[0], words[TILE_ROWS], words[2 * TILE_ROWS] = top_two
    cuda.syncthreads()


@device_function
def _top_two_of_block(tile_row: int) -> TopTwo:
    return minima.merge_stored(pointer_to(shared_words(), tile_row), TILE_ROWS, warp.count())


@device_function
def _merge_slices(merge: SliceMerge, row: int, own: TopTwo, slices: int) -> tuple[bool, TopTwo]:
    """Whether this slice is the last to arrive, and if so the two best of them all."""
    best, second = global_address(merge.best, row), global_address(merge.second, row)
    arrivals = global_address(merge.arrivals, row)
    standing = ptx.atomic_min_u64(best, i64(own.best) << 32 | own.center) >> 32
    ptx.atomic_min_u32(second, max(standing & 0xFFFFFFFF, own.best & 0xFFFFFFFF))
    ptx.atomic_min_u32(second, own.second)
    ptx.fence_device()
    if ptx.atomic_add_i32(arrivals, 1) + 2 < slices:
        return False, own
    ptx.fence_device()
    ptx.atomic_swap_i32(arrivals, -1)
    winner = ptx.atomic_swap_i64(best, -1)
    return True, TopTwo(i32(winner >> 32), ptx.atomic_swap_i32(second, -1), i32(winner))


@functools.cache
def screen_directly(kind: Kind, few_columns: int = 0) -> Kernel:
    sweep = difference_sweep(kind, _take, few_columns)

    @kernel(threads=MOST_THREADS, blocks_per_sm=2, Real=kind.real)
    def screen_directly(
        rows: Matrix,
        selection: Selection,
        centerings: Pointer[Real],
        centers: CenterForms,
        team_bits: Int32,
        merge: SliceMerge,
        labels: Pointer[np.int32],
        close_calls: Selection,
    ) -> None:
        span, lane_minima = own_span(selection), cuda.local.array(LANE_MINIMA, np.int32)
        centering = centering_of(centerings, span.problem, rows.columns)
        tiles = tiles_of(span, TILE_ROWS)
        slices = slices_to_fill_grid(tiles, merge.most_slices)
        for item in strided(cuda.blockIdx.y, tiles * slices, cuda.gridDim.y):
            tile, part = tile_and_slice(item, slices)
            start = i32(tile * TILE_ROWS)
            for i in unrolled(LANE_ROWS):
                minima.clear(pointer_to(lane_minima, i * MINIMA))
            sweep(rows, centering, centers, span, start, (part, slices), team_bits, lane_minima)
            _share_top_two(lane_minima)

            bit, close, size = i32(1), i32(0), ptx.min_i32(TILE_ROWS, span.size - start)
            for tile_row in strided(cuda.threadIdx.x, size, cuda.blockDim.x):
                row, top_two = row_at(span, start + tile_row), _top_two_of_block(tile_row)
                complete = slices == 1
                if not complete:
                    complete, top_two = _merge_slices(merge, row, top_two, slices)
                if complete:
                    labels[row] = top_two.center
                    best = ptx.f32_from_bits(top_two.best)
                    limit = score_limit(centers, span.problem, top_two.center, best)
                    close = close if ptx.f32_from_bits(top_two.second) > limit else i32(close | bit)
                bit = i32(bit << 1)
            append(close_calls, span, start + cuda.threadIdx.x, cuda.blockDim.x, close)

    return screen_directly
