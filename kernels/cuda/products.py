"""Scores from a tile of rows to the centres, on tensor cores.

Operands reach shared memory in slabs of 64 columns, through a ring of asynchronous copies. A row
of a slab is 128 bytes, and its 16-byte pieces are swizzled by the row's lowest three bits, which
both `ldmatrix` and `wgmma` read without bank conflicts. The rows' slabs stay resident if there is
room for all of them.

Each warp owns strips of 16 rows. With either instruction, lane 4g + q holds the scores of rows g
and g + 8 of a strip, for centres 2q and 2q + 1 of every 8.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import ptx, warp
from .compiler import cuda, device_function, i32
from .halves import SLAB_BITS, SLAB_COLUMNS, HalfCenters, HalfRows
from .intrinsics import global_address, shared_address, strided, unrolled
from .selection import Span, row_at
from .signature import Int32

THREADS = 256
ROW_BYTES = 2 * SLAB_COLUMNS
STEPS = SLAB_COLUMNS // 16
STRIP_ROWS = 16
# The block, and a warp, copy this much with one instruction a thread.
COPY_BYTES, WARP_BYTES = THREADS * 16, warp.LANES * 16
COPY_ROWS = COPY_BYTES // ROW_BYTES


class Tile(NamedTuple):
    """What a block multiplies at once."""

    instruction: str  # "mma" or "wgmma"
    rows: int
    centers: int
    blocks_per_sm: int

    def __str__(self) -> str:
        return f"{self.instruction} {self.rows}x{self.centers}"

    @property
    def strips(self) -> int:
        """Of each warp."""
        return self.rows // (THREADS // warp.LANES * STRIP_ROWS)

    @property
    def lag(self) -> int:
        """Products still in flight at a barrier. A block with no neighbour to fill in needs one."""
        return int(self.instruction == "wgmma" and self.blocks_per_sm == 1)


class Ring(NamedTuple):
    """How many slabs shared memory holds."""

    row_slabs: Int32
    center_slabs: Int32  # the lag, one in use, and one or two on their way

    def shared_bytes(self, tile: Tile) -> int:
        return (self.row_slabs * tile.rows + self.center_slabs * tile.centers) * ROW_BYTES


# The rows that a thread copies: every COPY_ROWS-th of a span, from a position.
OwnRows = tuple[Span, int]


class Cursor(NamedTuple):
    """The next slab to copy."""

    source: int  # this thread's first piece of the centres' slab; the slabs lie end to end
    left: int  # how many slabs are still to come
    column: int
    place: int  # in the ring


@device_function
def _shared_start() -> int:
    """The swizzle repeats every 1024 bytes, and `wgmma` takes it from the address."""
    return shared_address(cuda.shared.array(0, np.uint8, alignment=1024), 0)


@device_function
def slice_extent(centers: HalfCenters, part: int, slices: int) -> tuple[int, int]:
    """The centres of one slice. With no more slices than tiles, none is empty."""
    tiles, bits = centers.padded >> centers.tile_bits, ptx.highest_bit(slices)
    first, stop = part * tiles >> bits, (part + 1) * tiles >> bits
    return i32(first << centers.tile_bits), i32(stop << centers.tile_bits)


@device_function
def _next_place(place: int, ring: Ring) -> int:
    return i32(0) if i32(place + 1) == ring.center_slabs else i32(place + 1)


@device_function
def _swizzled(slab: int, row: int, piece: int) -> int:
    return i32(slab + row * ROW_BYTES + 16 * (piece ^ (row & 7)))


@device_function
def tile_row(strips: int, lane_row: int) -> int:
    """Which row of the tile is this lane's `lane_row`, of two a strip."""
    return i32(warp.index() * strips * STRIP_ROWS + 8 * lane_row + (warp.lane() >> 2))


def _mma_multiplier(tile: Tile) -> tuple[Callable[..., None], Callable[..., None]]:
    strips, width = tile.strips, tile.centers
    fragment_count = 4 * strips

    @device_function
    def multiply_step(scores: Any, a_address: int, b_address: int) -> None:
        a = cuda.local.array(fragment_count, np.int32)
        for strip in unrolled(strips):
            fragment = ptx.ldmatrix_x4(a_address + strip * STRIP_ROWS * ROW_BYTES)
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
    def multiply(scores: Any, row_slab: int, center_slab: int) -> None:
        """A step is 32 bytes further on, which under the swizzle is an exclusive or."""
        lane = warp.lane()
        a = _swizzled(row_slab, lane & 15, lane >> 4)
        b = _swizzled(center_slab, (lane & 7) + 8 * (lane >> 4), lane >> 3 & 1)
        for step in unrolled(STEPS):
            multiply_step(scores, i32(a ^ 32 * step), i32(b ^ 32 * step))

    @device_function
    def wait(scores: Any, in_flight: int) -> None:
        """`mma.sync` leaves nothing in flight."""

    return multiply, wait


@device_function
def _descriptor(address: int, step: int) -> int:
    """Rows of 128 swizzled bytes, in groups of 8 that lie 1024 bytes apart. Units are 16 bytes."""
    low = ((address & 0x3FFFF) >> 4 | 1 << 16) + 2 * step
    return ptx.pack_words(low, 8 * ROW_BYTES >> 4 | 1 << 30)


def _wgmma_multiplier(tile: Tile) -> tuple[Callable[..., None], Callable[..., None]]:
    fence, product, wait = ptx.wgmma(tile.centers)

    @device_function
    def multiply(scores: Any, row_slab: int, center_slab: int) -> None:
        fence(scores)
        for step in unrolled(STEPS):
            product(scores, _descriptor(row_slab, step), _descriptor(center_slab, step))
        ptx.wgmma_commit()

    return multiply, wait


def _copiers(tile: Tile) -> tuple[Callable[..., None], Callable[..., Cursor]]:
    height, width = tile.rows, tile.centers

    @device_function
    def copy_rows(rows: HalfRows, own_rows: OwnRows, columns: tuple[int, int], place: int) -> None:
        """A row's last slab may run on into the next row. There the centres are zero."""
        (span, position), line, piece = own_rows, cuda.threadIdx.x >> 3, cuda.threadIdx.x & 7
        target = _swizzled(_shared_start() + place * height * ROW_BYTES, line, piece)
        for column in strided(columns[0], columns[1], SLAB_COLUMNS):
            source = global_address(rows.pairs, i32((column >> 1) + 4 * piece))
            for i in unrolled(height // COPY_ROWS):
                row = row_at(span, position + i * COPY_ROWS)
                own_source = ptx.multiply_add_wide(row, 2 * rows.pitch, source)
                ptx.cp_async(target + i * COPY_BYTES, own_source)
            target = i32(target + height * ROW_BYTES)

    @device_function
    def copy_next(
        rows: HalfRows,
        own_rows: OwnRows,
        pitch: int,
        streaming: bool,
        ring: Ring,
        own_target: int,
        cursor: Cursor,
    ) -> Cursor:
        source, left, column, place = cursor
        if left > 0:
            target = own_target + place * width * ROW_BYTES
            for i in unrolled(width // COPY_ROWS):
                ptx.cp_async(target + i * WARP_BYTES, source + i * WARP_BYTES)
            if streaming:
                copy_rows(rows, own_rows, (column, i32(column + 1)), place)
                column = (
                    i32(0) if i32(column + SLAB_COLUMNS) == pitch else i32(column + SLAB_COLUMNS)
                )
        ptx.cp_async_commit()
        return Cursor(source + width * ROW_BYTES, i32(left - 1), column, _next_place(place, ring))

    return copy_rows, copy_next


def product_sweep(tile: Tile, take: Callable[[Any, int, Any], None]) -> Callable[..., None]:
    """A device function that calls take(scores, first centre, state) for each tile of centres.

    A strip's scores follow the last one's. Among them, 4i + 2h + e is from the lane's row h to
    centre 8i + 2q + e.
    """
    by_warpgroup = tile.instruction == "wgmma"
    multiply, wait = (_wgmma_multiplier if by_warpgroup else _mma_multiplier)(tile)
    copy_rows, copy_next = _copiers(tile)
    height, width, strips, lag = tile.rows, tile.centers, tile.strips, tile.lag
    lane_rows, score_count = 2 * strips, strips * width // 2
    # The warps that one instruction takes: it is given the first row of the first of them.
    warps_at_once = 4 if by_warpgroup else 1

    @device_function
    def start_scores(scores: Any, row_norms: Any, center_norms: int) -> None:
        for i in unrolled(width // 8):
            even, odd = ptx.load_f32x2(center_norms + 32 * i)
            for row in unrolled(lane_rows):
                s = (row >> 1) * (width // 2) + 4 * i + 2 * (row & 1)
                scores[s], scores[s + 1] = row_norms[row] + even, row_norms[row] + odd

    @device_function
    def sweep(
        rows: HalfRows,
        centers: HalfCenters,
        ring: Ring,
        span: Span,
        start: int,
        extent: tuple[int, int],
        state: Any,
    ) -> None:
        """The rows from position `start`, against centres extent[0] to extent[1]."""
        scores = cuda.local.array(score_count, np.float32)
        row_norms = cuda.local.array(lane_rows, np.float32)
        own_rows = span, i32(start + (cuda.threadIdx.x >> 3))
        (first, stop), pitch, own = extent, centers.pitch, span.problem * centers.padded
        streaming = pitch > i32(ring.row_slabs * SLAB_COLUMNS)
        two_ahead = ring.center_slabs > lag + 2
        # Shuffles tell the assembler that the warp agrees on these, and stop it from working them
        # out anew for each slab.
        first_row = (warp.index() & -warps_at_once) * strips * STRIP_ROWS
        row_start = ptx.shuffle_i32(_shared_start() + first_row * ROW_BYTES, 0)
        center_start = _shared_start() + ring.row_slabs * height * ROW_BYTES
        center_start = ptx.shuffle_i32(center_start, 0)
        own_byte = i32(warp.index() * (width // COPY_ROWS) * WARP_BYTES + 16 * warp.lane())
        source = global_address(centers.pairs, i32(own + first) * i32(pitch >> 1)) + own_byte
        target = i32(center_start + own_byte)
        slabs = i32(((stop - first) >> centers.tile_bits) * (pitch >> SLAB_BITS))

        cuda.syncthreads()  # The ring may still be in use for the rows before.
        copy_rows(rows, own_rows, (i32(0), i32(0) if streaming else pitch), 0)
        cursor = Cursor(source, slabs, i32(0), i32(0))
        for _ in strided(0, 1 + two_ahead, 1):
            cursor = copy_next(rows, own_rows, pitch, streaming, ring, target, cursor)
        for i in unrolled(lane_rows):
            row, norms = row_at(span, start + tile_row(strips, i)), global_address(rows.norms, 0)
            row_norms[i] = ptx.load_f32(ptx.multiply_add_wide(row, 4, norms))

        own_norm, place = i32(own + 2 * (warp.lane() & 3)), i32(0)
        for center in strided(first, stop, width):
            start_scores(scores, row_norms, global_address(centers.norms, i32(own_norm + center)))
            for slab in strided(0, pitch >> SLAB_BITS, 1):
                a = row_start + (place if streaming else slab) * height * ROW_BYTES
                b = center_start + place * width * ROW_BYTES
                if not two_ahead:
                    ptx.cp_async_wait(0)
                ptx.cp_async_wait(1)
                if by_warpgroup:
                    ptx.fence_proxy_async()
                cuda.syncthreads()
                # Copies go out behind a product that runs by itself, and ahead of one that blocks.
                if by_warpgroup:
                    multiply(scores, i32(a), i32(b))
                cursor = copy_next(rows, own_rows, pitch, streaming, ring, target, cursor)
                if not by_warpgroup:
                    multiply(scores, i32(a), i32(b))
                wait(scores, lag)
                place = _next_place(place, ring)
            if lag:
                wait(scores, 0)
            take(scores, center, state)

    return sweep
