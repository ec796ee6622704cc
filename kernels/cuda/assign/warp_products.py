"""Scores on `mma.sync`. Every warp copies and multiplies, with a barrier for each slab.

Shared memory holds the rows' slabs and then a ring of the centres', laid out as in `products.py`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, i32
from ..runtime.intrinsics import global_address, strided, unrolled
from ..runtime.selection import Span, row_at
from .halves import SLAB_BITS, SLAB_COLUMNS, HalfCenters, HalfRows
from .pairs import Pairs, Work, first_work, next_work, span_of
from .products import (
    BAND_BYTES,
    MULTIPLYING_WARPS,
    ROW_BYTES,
    STEPS,
    STRIP_ROWS,
    Ring,
    ScoreReader,
    Tile,
    first_slab,
    places_of,
    score_starters,
    shared_start,
    swizzled,
)

# A warp, and the block, copy this much with one instruction a thread.
WARP_BYTES = warp.LANES * 16
COPY_BYTES = MULTIPLYING_WARPS * WARP_BYTES
COPY_ROWS = COPY_BYTES // ROW_BYTES

# The rows that a thread copies: every COPY_ROWS-th of a span, from a position.
OwnRows = tuple[Span, int]


class Cursor(NamedTuple):
    """The next slab to copy."""

    source: int  # this thread's first piece of the centres' slab
    left: int  # how many slabs are still to come
    column: int
    place: int  # in the ring


@device_function
def _next_place(place: int, ring: Ring) -> int:
    return i32(0) if i32(place + 1) == ring.center_slabs else i32(place + 1)


def _multiplier(tile: Tile) -> Callable[..., None]:
    strips, width = tile.strips, tile.centers
    fragment_count = 4 * strips

    @device_function
    def multiply_step(scores: Any, a_address: int, b_address: int) -> None:
        a = cuda.local.array(fragment_count, np.int32)
        for strip in unrolled(strips):
            fragment = ptx.ldmatrix_x4(a_address + strip * BAND_BYTES)
            for i in unrolled(4):
                a[4 * strip + i] = fragment[i]
        for pair in unrolled(width // 16):
            b = ptx.ldmatrix_x4(b_address + pair * 16 * ROW_BYTES)
            for product in unrolled(2 * strips):
                i, j = 4 * (product >> 1), 2 * (product & 1)
                s = (product >> 1) * (width // 2) + 8 * pair + 2 * j
                old = scores[s], scores[s + 1], scores[s + 2], scores[s + 3]
                new = ptx.mma_m16n8k16(a[i], a[i + 1], a[i + 2], a[i + 3], b[j], b[j + 1], *old)
                scores[s], scores[s + 1], scores[s + 2], scores[s + 3] = new

    @device_function
    def multiply(scores: Any, row_slab: int, center_slab: int, columns: int) -> None:
        """A step is 32 bytes further on, which under the swizzle is an exclusive or.

        `columns` are the rows' from this slab on. Past them the centres are zero, and are left out.
        """
        lane = warp.lane()
        a = swizzled(row_slab, lane & 15, lane >> 4)
        b = swizzled(center_slab, (lane & 7) + 8 * (lane >> 4), lane >> 3 & 1)
        if columns >= SLAB_COLUMNS:
            for step in unrolled(STEPS):
                multiply_step(scores, i32(a ^ 32 * step), i32(b ^ 32 * step))
        else:
            for offset in strided(0, 2 * columns, 32):
                multiply_step(scores, i32(a ^ offset), i32(b ^ offset))

    return multiply


def _copiers(tile: Tile) -> tuple[Callable[..., None], Callable[..., Cursor]]:
    height, width = tile.rows, tile.centers

    @device_function
    def copy_rows(rows: HalfRows, own_rows: OwnRows, columns: tuple[int, int], place: int) -> None:
        """A row's last slab may run on into the next row. There the centres are zero."""
        (span, position), line, piece = own_rows, cuda.threadIdx.x >> 3, cuda.threadIdx.x & 7
        target = swizzled(shared_start() + place * height * ROW_BYTES, line, piece)
        for column in strided(columns[0], columns[1], SLAB_COLUMNS):
            source = global_address(rows.pairs, i32((column >> 1) + 4 * piece))
            for i in unrolled(height // COPY_ROWS):
                row = row_at(span, position + i * COPY_ROWS)
                own_source = ptx.multiply_add_wide(row, 2 * rows.pitch, source)
                ptx.cp_async(target + i * COPY_BYTES, own_source)
            target = i32(target + height * ROW_BYTES)

    @device_function
    def copy_next(
        rows: HalfRows, own_rows: OwnRows, pitch: int, ring: Ring, own_target: int, cursor: Cursor
    ) -> Cursor:
        source, left, column, place = cursor
        if left > 0:
            target = own_target + place * width * ROW_BYTES
            for i in unrolled(width // COPY_ROWS):
                ptx.cp_async(target + i * WARP_BYTES, source + i * WARP_BYTES)
            if ring.streaming:
                copy_rows(rows, own_rows, (column, i32(column + 1)), place)
                column = (
                    i32(0) if i32(column + SLAB_COLUMNS) == pitch else i32(column + SLAB_COLUMNS)
                )
        ptx.cp_async_commit()
        return Cursor(source + width * ROW_BYTES, i32(left - 1), column, _next_place(place, ring))

    return copy_rows, copy_next


def sweep_by_warps(tile: Tile, reader: ScoreReader) -> Callable[..., None]:
    """The ring holds a slab of centres in use, and one or two on their way."""
    (copy_rows, copy_next), multiply = _copiers(tile), _multiplier(tile)
    (find_rows, load_norms, start_scores), (begin, take, end) = score_starters(tile), reader
    height, width = tile.rows, tile.centers
    lane_rows, score_count = 2 * tile.strips, tile.strips * width // 2

    @device_function
    def do_work(
        rows: HalfRows, centers: HalfCenters, ring: Ring, pairs: Pairs, work: Work, state: Any
    ) -> None:
        scores = cuda.local.array(score_count, np.float32)
        row_norms = cuda.local.array(lane_rows, np.float32)
        first, stop = places_of(centers, work)
        own_rows = span_of(pairs, work), i32(work.start + (cuda.threadIdx.x >> 3))
        pitch, two_ahead = centers.pitch, ring.center_slabs > 2
        # Shuffles tell the assembler that the warp agrees on these, and stop it from working them
        # out anew for each slab.
        row_start = ptx.shuffle_i32(shared_start() + warp.index() * STRIP_ROWS * ROW_BYTES, 0)
        center_start = ptx.shuffle_i32(shared_start() + ring.row_slabs * height * ROW_BYTES, 0)
        own_byte = i32(warp.index() * (width // COPY_ROWS) * WARP_BYTES + 16 * warp.lane())
        source, target = first_slab(centers, first) + own_byte, i32(center_start + own_byte)
        slabs = i32(((stop - first) >> centers.tile_bits) * (pitch >> SLAB_BITS))

        cuda.syncthreads()  # The ring may still be in use for the rows before.
        copy_rows(rows, own_rows, (i32(0), i32(0) if ring.streaming else pitch), 0)
        cursor = Cursor(source, slabs, i32(0), i32(0))
        for _ in strided(0, 1 + two_ahead, 1):
            cursor = copy_next(rows, own_rows, pitch, ring, target, cursor)
        scored_rows = cuda.local.array(lane_rows, np.int32)
        find_rows(scored_rows, pairs, work)
        load_norms(row_norms, rows, scored_rows)

        place = i32(0)
        for center in strided(first, stop, width):
            start_scores(scores, row_norms, centers, center)
            for slab in strided(0, pitch >> SLAB_BITS, 1):
                a = row_start + (place if ring.streaming else slab) * height * ROW_BYTES
                b = center_start + place * width * ROW_BYTES
                if not two_ahead:
                    ptx.cp_async_wait(0)
                ptx.cp_async_wait(1)
                cuda.syncthreads()
                cursor = copy_next(rows, own_rows, pitch, ring, target, cursor)
                multiply(scores, i32(a), i32(b), i32(rows.pitch - slab * SLAB_COLUMNS))
                place = _next_place(place, ring)
            take(scores, center, state)

    @device_function
    def sweep(rows: HalfRows, centers: HalfCenters, ring: Ring, pairs: Pairs, state: Any) -> None:
        work = first_work(pairs, height)
        while work.group < pairs.groups:
            begin(pairs, work, state)
            do_work(rows, centers, ring, pairs, work, state)
            end(pairs, work, state)
            work = next_work(pairs, work, height)

    return sweep
