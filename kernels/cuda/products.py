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
from .compiler import cuda, device_function, i32, i64
from .halves import HalfCenters, HalfRows
from .intrinsics import global_address, shared_address, unrolled
from .selection import Span, row_at
from .signature import Int32

THREADS = 256
SLAB_BITS = 6
SLAB_COLUMNS = 1 << SLAB_BITS
ROW_BYTES = 2 * SLAB_COLUMNS
STEPS = SLAB_COLUMNS // 16
STRIP_ROWS = 16
# The block copies this many rows of a slab with one instruction a thread.
COPY_ROWS = THREADS * 16 // ROW_BYTES


class Tile(NamedTuple):
    """What a block multiplies at once."""

    instruction: str  # "mma" or "wgmma"
    rows: int
    centers: int
    blocks_per_sm: int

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


class Cursor(NamedTuple):
    """A step of the sweep, and the place in the ring that it uses."""

    center: int
    column: int
    place: int


@device_function
def _swizzled(slab: int, row: int, piece: int) -> int:
    return i32(slab + row * ROW_BYTES + 16 * (piece ^ (row & 7)))


@device_function
def tile_row(strips: int, lane_row: int) -> int:
    """Which row of the tile is this lane's `lane_row`, of two a strip."""
    return warp.index() * strips * STRIP_ROWS + 8 * lane_row + (warp.lane() >> 2)


def _mma_multiplier(tile: Tile) -> tuple[Callable[..., None], Callable[..., None]]:
    strips, width = tile.strips, tile.centers
    fragment_count = 4 * strips

    @device_function
    def multiply(scores: Any, row_slab: int, center_slab: int) -> None:
        a, lane = cuda.local.array(fragment_count, np.int32), warp.lane()
        a_row = warp.index() * strips * STRIP_ROWS + (lane & 15)
        b_row = (lane & 7) + 8 * (lane >> 4)
        for step in unrolled(STEPS):
            a_address = _swizzled(row_slab, a_row, 2 * step + (lane >> 4))
            b_address = _swizzled(center_slab, b_row, 2 * step + (lane >> 3 & 1))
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
    def wait(scores: Any, in_flight: int) -> None:
        """`mma.sync` leaves nothing in flight."""

    return multiply, wait


@device_function
def _descriptor(address: int) -> int:
    """Rows of 128 swizzled bytes, in groups of 8 that lie 1024 bytes apart. Units are 16 bytes."""
    return i64((address & 0x3FFFF) >> 4) | 1 << 16 | (8 * ROW_BYTES >> 4) << 32 | 1 << 62


def _wgmma_multiplier(tile: Tile) -> tuple[Callable[..., None], Callable[..., None]]:
    fence, product, wait = ptx.wgmma(tile.centers)

    @device_function
    def multiply(scores: Any, row_slab: int, center_slab: int) -> None:
        # The shuffle tells the assembler that the warp agrees, as descriptors must.
        warpgroup = ptx.shuffle_i32(warp.index() >> 2, 0)
        a = _descriptor(row_slab + warpgroup * 4 * STRIP_ROWS * ROW_BYTES)
        b = _descriptor(center_slab)
        fence(scores)
        for step in unrolled(STEPS):
            product(scores, a + 2 * step, b + 2 * step)
        ptx.wgmma_commit()

    return multiply, wait


def product_sweep(tile: Tile, take: Callable[[Any, int, Any], None]) -> Callable[..., None]:
    """A device function that calls take(scores, first centre, state) for each tile of centres.

    A strip's scores follow the last one's. Among them, 4i + 2h + e is from the lane's row h to
    centre 8i + 2q + e.
    """
    by_warpgroup = tile.instruction == "wgmma"
    multiply, wait = (_wgmma_multiplier if by_warpgroup else _mma_multiplier)(tile)
    height, width, strips, lag = tile.rows, tile.centers, tile.strips, tile.lag
    row_copies, lane_rows, score_count = height // COPY_ROWS, 2 * strips, strips * width // 2

    @device_function
    def slabs_at(cursor: Cursor, ring: Ring, resident: bool) -> tuple[int, int]:
        start = shared_address(cuda.shared.array(0, np.uint8, alignment=1024), 0)
        row_place = cursor.column >> SLAB_BITS if resident else cursor.place
        center_offset = ring.row_slabs * height + cursor.place * width
        return i32(start + row_place * height * ROW_BYTES), i32(start + center_offset * ROW_BYTES)

    @device_function
    def advance(cursor: Cursor, ring: Ring, pitch: int, center_step: int) -> Cursor:
        column, place = i32(cursor.column + SLAB_COLUMNS), i32(cursor.place + 1)
        return Cursor(
            i32(cursor.center + center_step) if column == pitch else cursor.center,
            i32(0) if column == pitch else column,
            i32(0) if place == ring.center_slabs else place,
        )

    @device_function
    def copy_slabs(
        rows: HalfRows,
        own_rows: Any,
        with_rows: bool,
        centers: HalfCenters,
        cursor: Cursor,
        slabs: tuple[int, int],
    ) -> None:
        """A row's last slab may run on into the next row. There the centres are zero."""
        if cursor.center < centers.padded:
            line, piece = cuda.threadIdx.x >> 3, cuda.threadIdx.x & 7
            offset, byte = _swizzled(0, line, piece), i32(2 * cursor.column + 16 * piece)
            if with_rows:
                source = global_address(rows.pairs, 0) + byte
                for i in unrolled(row_copies):
                    target = slabs[0] + offset + i * COPY_ROWS * ROW_BYTES
                    ptx.cp_async(target, source + own_rows[i] * i32(2 * rows.pitch))
            center = i32(cuda.blockIdx.x * centers.padded + cursor.center + line)
            source = global_address(centers.pairs, 0) + byte
            for i in unrolled(width // COPY_ROWS):
                target = slabs[1] + offset + i * COPY_ROWS * ROW_BYTES
                ptx.cp_async(target, source + i32(center + i * COPY_ROWS) * i32(2 * centers.pitch))
        ptx.cp_async_commit()

    @device_function
    def start_scores(scores: Any, row_norms: Any, centers: HalfCenters, first: int) -> None:
        own = cuda.blockIdx.x * centers.padded + first + 2 * (warp.lane() & 3)
        address = global_address(centers.norms, own)
        for i in unrolled(width // 8):
            even, odd = ptx.load_f32x2(address + 32 * i)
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
        part: tuple[int, int],
        state: Any,
    ) -> None:
        """The rows from position `start`, against slice part[0] of part[1] of the centres."""
        scores = cuda.local.array(score_count, np.float32)
        own_rows = cuda.local.array(row_copies, np.int32)
        row_norms = cuda.local.array(lane_rows, np.float32)
        for i in unrolled(row_copies):
            own_rows[i] = row_at(span, start + i * COPY_ROWS + (cuda.threadIdx.x >> 3))
        first, step, pitch = i32(part[0] * width), i32(part[1] * width), centers.pitch
        resident = pitch <= i32(ring.row_slabs * SLAB_COLUMNS)
        two_ahead = ring.center_slabs - lag > 2

        cuda.syncthreads()  # The ring may still be in use for the tile before.
        using = loading = Cursor(first, i32(0), i32(0))
        for ahead in unrolled(2):
            if ahead == 0 or two_ahead:
                with_rows = not resident or loading.center == first
                slabs = slabs_at(loading, ring, resident)
                copy_slabs(rows, own_rows, with_rows, centers, loading, slabs)
                loading = advance(loading, ring, pitch, step)
        for i in unrolled(lane_rows):
            row_norms[i] = rows.norms[row_at(span, start + tile_row(strips, i))]

        while using.center < centers.padded:
            center = using.center
            start_scores(scores, row_norms, centers, center)
            while True:
                if not two_ahead:
                    ptx.cp_async_wait(0)
                ptx.cp_async_wait(1)
                if by_warpgroup:
                    ptx.fence_proxy_async()
                cuda.syncthreads()
                # Copies go out behind a product that runs by itself, and ahead of one that blocks.
                if by_warpgroup:
                    multiply(scores, *slabs_at(using, ring, resident))
                with_rows = not resident or loading.center == first
                slabs = slabs_at(loading, ring, resident)
                copy_slabs(rows, own_rows, with_rows, centers, loading, slabs)
                loading = advance(loading, ring, pitch, step)
                if not by_warpgroup:
                    multiply(scores, *slabs_at(using, ring, resident))
                wait(scores, lag)
                using = advance(using, ring, pitch, step)
                if using.column == 0:
                    break
            if lag:
                wait(scores, 0)
            take(scores, center, state)

    return sweep
