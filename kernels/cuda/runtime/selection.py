"""Which rows a launch works on, and how its blocks share them.

Every grid is (problems, blocks). A problem's blocks stride over its rows, so any number of them
is right, and a list whose length only the device knows needs no read-back.
"""

from typing import NamedTuple

import numpy as np

from . import ptx, warp
from .compiler import cuda, device_function, i32, types
from .intrinsics import global_address
from .signature import Int32, Pointer


class Selection(NamedTuple):
    """Problem p has counts[p] rows here: those from edges[p] on, or those listed from there on."""

    edges: Pointer[np.int32]
    counts: Pointer[np.int32]
    rows: Pointer[np.int32]
    listed: Int32


class Span(NamedTuple):
    """The part of a selection that belongs to this block's problem."""

    problem: int
    first: int
    size: int
    rows: Pointer[np.int32]
    listed: int


@device_function
def own_span(selection: Selection) -> Span:
    problem = cuda.blockIdx.x
    first, size = selection.edges[problem], selection.counts[problem]
    return Span(problem, first, size, selection.rows, selection.listed)


@device_function
def own_unlisted_span(selection: Selection) -> Span:
    """For a kernel that is never given a list, and has no registers to spare for one."""
    span = own_span(selection)
    return Span(span.problem, span.first, span.size, span.rows, i32(0))


@device_function
def row_at(span: Span, position: int) -> int:
    """A position past the end gives the last row, so that loads need no guard."""
    place = i32(span.first + ptx.min_u32(position, span.size - 1))
    return span.rows[place] if span.listed else place


@device_function
def own_team(team_bits: int) -> tuple[int, int, int]:
    """With a problem's threads in teams of 2**team_bits: (team, rank in it, number of teams)."""
    thread = cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    teams = cuda.gridDim.y * cuda.blockDim.x >> team_bits
    return thread >> team_bits, thread & ((1 << team_bits) - 1), teams


@device_function
def tiles_of(span: Span, tile_rows: int) -> int:
    return i32(types.uint32(span.size + tile_rows - 1) // types.uint32(tile_rows))


@device_function
def slices_to_fill_grid(tiles: int, most: int) -> int:
    """Into how many slices the centres are cut, so that few tiles of rows still use every block.

    It is a power of two: the assembler cannot see that a warp agrees on a quotient.
    """
    spare_bits = ptx.highest_bit(cuda.gridDim.y) - ptx.highest_bit(tiles)
    return i32(1 << max(0, min(spare_bits, ptx.highest_bit(most))))


@device_function
def tile_and_slice(item: int, slices: int) -> tuple[int, int]:
    """Neighbouring blocks take the slices of one tile, and so find its rows in the L2 cache."""
    return i32(item >> ptx.highest_bit(slices)), i32(item & (slices - 1))


@device_function
def append(target: Selection, span: Span, position: int, step: int, wanted: int) -> None:
    """List the row at position + i * step for each bit i of `wanted`. The whole warp calls.

    One atomic serves the warp, since those on one counter take their turns. Its rows stay in order.
    """
    if ptx.ballot(wanted) == 0:
        return
    total, start = warp.sum_i32(ptx.count_bits(wanted), warp.LANES), i32(0)
    if warp.lane() == 0:
        start = ptx.atomic_add_i32(global_address(target.counts, span.problem), total)
    place, earlier = i32(span.first + ptx.shuffle_i32(start, 0)), i32((1 << warp.lane()) - 1)
    while ptx.ballot(wanted):
        lanes = ptx.ballot(wanted & 1)
        if wanted & 1:
            target.rows[place + ptx.count_bits(lanes & earlier)] = row_at(span, position)
        place, position, wanted = i32(place + ptx.count_bits(lanes)), position + step, wanted >> 1
