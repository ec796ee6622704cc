"""Scores on Hopper's `wgmma`. One warpgroup copies, and two take turns to multiply.

Shared memory has a ring of the rows' slabs (see `products.py`), one of the centres', and barriers.
Each place in a ring has two: its slab has ARRIVED, and every warp is DONE with it. So copies run
ahead, and one warpgroup reads its scores while the other keeps the tensor cores busy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, i32, types
from ..runtime.intrinsics import global_address, strided, strided_i64, unrolled
from ..runtime.selection import row_at
from .halves import SLAB_BITS, SLAB_COLUMNS, HalfCenters, HalfRows
from .pairs import Pairs, first_work, next_work, span_of
from .products import (
    BAND_BYTES,
    BAND_ROWS,
    MOST_PLACES,
    MULTIPLYING_WARPS,
    PAIR_BYTES,
    ROW_BYTES,
    STEPS,
    Ring,
    ScoreReader,
    Tile,
    first_slab,
    places_of,
    score_starters,
    shared_start,
    swizzled,
)

# Of the copying warps, these share the rows' places, and one more takes the centres'.
ROW_COPIERS = 3
COPY_ROWS = warp.LANES * 16 // ROW_BYTES
OWN_ROWS = BAND_ROWS // COPY_ROWS
# The two barriers of a pair.
ARRIVED, DONE = 0, 8
# A sound wait lasts microseconds. This many tries take a good part of a second at the least.
MOST_TRIES = 1 << 24


class Queue(NamedTuple):
    """A ring in shared memory, and a place in it."""

    slabs: int
    barriers: int
    size: int
    place: int
    lap: int  # its parity, which is that of the barriers' phase


@device_function
def _advanced(queue: Queue) -> Queue:
    place, last = i32(queue.place + 1), i32(queue.place + 1) == queue.size
    lap = i32(queue.lap ^ last)
    return Queue(queue.slabs, queue.barriers, queue.size, i32(0) if last else place, lap)


@device_function
def _pair(queue: Queue) -> int:
    return i32(queue.barriers + queue.place * PAIR_BYTES)


@device_function
def _wait(barrier: int, parity: int) -> None:
    """A new barrier counts as having ended a phase of parity 1.

    A deadlock ends the kernel with an error, since nothing else could stop a card that spins.
    """
    tries = i32(0)
    while not ptx.barrier_has_ended(barrier, parity):
        tries = i32(tries + 1)
        ptx.trap_if(tries == MOST_TRIES)


@device_function
def _start_barriers(turns: int, row_queue: Queue, center_queue: Queue) -> None:
    if cuda.threadIdx.x == 0:
        for pair in strided(0, MOST_PLACES * PAIR_BYTES, PAIR_BYTES):
            ptx.barrier_start(row_queue.barriers + pair + ARRIVED, 1)
            ptx.barrier_start(row_queue.barriers + pair + DONE, MULTIPLYING_WARPS)
            ptx.barrier_start(center_queue.barriers + pair + ARRIVED, 1)
            ptx.barrier_start(center_queue.barriers + pair + DONE, MULTIPLYING_WARPS)
        for group in unrolled(2):
            ptx.barrier_start(turns + 8 * group, MULTIPLYING_WARPS // 2)
        ptx.fence_proxy_async()
    cuda.syncthreads()


@device_function
def _descriptor(address: int, step: int) -> int:
    """Rows of 128 swizzled bytes, in groups of 8 that lie 1024 bytes apart. Units are 16 bytes."""
    low = ((address & 0x3FFFF) >> 4 | 1 << 16) + 2 * step
    return ptx.pack_words(low, 8 * ROW_BYTES >> 4 | 1 << 30)


@device_function
def _copy_rows(
    rows: HalfRows, centers: HalfCenters, streaming: int, pairs: Pairs, queue: Queue
) -> None:
    """A row's last slab may run on into the next row. There the centres are zero.

    Each place has its own copier, which therefore never waits a whole lap too early.
    """
    own_rows = cuda.local.array(OWN_ROWS, np.int32)
    line, piece, copier = warp.lane() >> 3, warp.lane() & 7, i32(warp.index() - MULTIPLYING_WARPS)
    work = first_work(pairs, BAND_ROWS)
    while work.group < pairs.groups:
        span, (first, stop) = span_of(pairs, work), places_of(centers, work)
        for i in unrolled(OWN_ROWS):
            own_rows[i] = row_at(span, work.start + line + i * COPY_ROWS)
        work = next_work(pairs, work, BAND_ROWS)
        for _ in strided(0, (stop - first) >> centers.tile_bits if streaming else 1, 1):
            for column in strided(0, centers.pitch, SLAB_COLUMNS):
                if i32(types.uint32(queue.place) % types.uint32(ROW_COPIERS)) == copier:
                    slab = queue.slabs + queue.place * BAND_BYTES
                    source = global_address(rows.pairs, i32((column >> 1) + 4 * piece))
                    _wait(_pair(queue) + DONE, queue.lap ^ 1)
                    for i in unrolled(OWN_ROWS):
                        target = swizzled(slab, line + (i & 1) * COPY_ROWS, piece)
                        own_source = ptx.multiply_add_wide(own_rows[i], 2 * rows.pitch, source)
                        ptx.cp_async(target + (i >> 1) * 8 * ROW_BYTES, own_source)
                    ptx.cp_async_commit()
                    ptx.cp_async_wait(0)
                    ptx.fence_proxy_async()
                    cuda.syncwarp()
                    ptx.barrier_arrive_if(_pair(queue) + ARRIVED, warp.lane() == 0)
                queue = _advanced(queue)


@device_function
def _copy_centers(centers: HalfCenters, pairs: Pairs, queue: Queue) -> None:
    """If the ring holds a group's slabs a whole number of times, they stay for its next rows."""
    size, work = i32(ROW_BYTES << centers.tile_bits), first_work(pairs, BAND_ROWS)
    group, filled = work.group, i32(0)  # `filled` places of the ring hold slabs of that group.
    while work.group < pairs.groups:
        first, stop = places_of(centers, work)
        slabs = i32(((stop - first) >> centers.tile_bits) * (centers.pitch >> SLAB_BITS))
        staying = i32(types.uint32(queue.size) % types.uint32(slabs)) == 0
        group, filled = work.group, filled if staying & (work.group == group) else i32(0)
        start = first_slab(centers, first)
        for source in strided_i64(start, start + slabs * size, size):
            _wait(_pair(queue) + DONE, queue.lap ^ 1)
            if staying & (filled == queue.size):
                ptx.barrier_arrive_if(_pair(queue) + ARRIVED, 1)
            else:
                ptx.barrier_arrive_expecting(_pair(queue) + ARRIVED, size)
                target = queue.slabs + queue.place * size
                ptx.cp_async_bulk(target, source, size, _pair(queue) + ARRIVED)
                filled = i32(filled + 1)
            queue = _advanced(queue)
        work = next_work(pairs, work, BAND_ROWS)


def _tile_multiplier(width: int) -> Callable[..., tuple[Queue, Queue]]:
    fence, product, wait = ptx.wgmma(width)

    @device_function
    def multiply_tile(
        scores: Any, queues: Any, columns: int, next_turn: int, last_use: bool
    ) -> tuple[Queue, Queue]:
        """The rows' queue stays where it was, unless this is the `last_use` of their slabs.

        Past the rows' `columns`, which are whole steps, the centres are zero and are left out.
        """
        row_queue, center_queue = queues
        row_pair, center_pair, first_lane = i32(0), i32(0), warp.lane() == 0
        for first in strided(0, columns, SLAB_COLUMNS):
            _wait(_pair(row_queue) + ARRIVED, row_queue.lap)
            _wait(_pair(center_queue) + ARRIVED, center_queue.lap)
            a = i32(row_queue.slabs + row_queue.place * BAND_BYTES)
            b = i32(center_queue.slabs + center_queue.place * width * ROW_BYTES)
            fence(scores)
            if first + SLAB_COLUMNS <= columns:
                for step in unrolled(STEPS):
                    product(scores, _descriptor(a, step), _descriptor(b, step))
                ptx.wgmma_commit()
            else:
                for step in strided(0, (columns - first) >> 4, 1):
                    product(scores, _descriptor(a, step), _descriptor(b, step))
                ptx.wgmma_commit()
            ptx.barrier_arrive_if(next_turn, first_lane & (first == 0))
            wait(scores, 1)
            ptx.barrier_arrive_if(center_pair + DONE, first_lane & (first > 0))
            ptx.barrier_arrive_if(row_pair + DONE, first_lane & (first > 0) & last_use)
            row_pair, center_pair = _pair(row_queue), _pair(center_queue)
            row_queue, center_queue = _advanced(row_queue), _advanced(center_queue)
        wait(scores, 0)
        ptx.barrier_arrive_if(center_pair + DONE, first_lane)
        ptx.barrier_arrive_if(row_pair + DONE, first_lane & last_use)
        return row_queue if last_use else queues[0], center_queue

    return multiply_tile


def sweep_by_warpgroups(tile: Tile, reader: ScoreReader) -> Callable[..., None]:
    """The tile is one band high: with three warpgroups, a thread has 168 registers."""
    (find_rows, load_norms, start_scores), (begin, take, end) = score_starters(tile), reader
    width, score_count = tile.centers, tile.centers // 2
    multiply_tile = _tile_multiplier(width)

    @device_function
    def sweep(rows: HalfRows, centers: HalfCenters, ring: Ring, pairs: Pairs, state: Any) -> None:
        work = first_work(pairs, BAND_ROWS)
        if work.group == pairs.groups:
            return
        # The shuffle tells the assembler that the warp agrees.
        group, zero = ptx.shuffle_i32(warp.index() >> 2, 0), i32(0)
        row_slabs = i32(shared_start() + (group & 1) * (BAND_BYTES // 2))
        center_slabs = i32(shared_start() + ring.row_slabs * BAND_BYTES)
        turns = i32(center_slabs + ring.center_slabs * width * ROW_BYTES)
        center_barriers = i32(turns + (1 + MOST_PLACES) * PAIR_BYTES)
        queues = (
            Queue(row_slabs, i32(turns + PAIR_BYTES), ring.row_slabs, zero, zero),
            Queue(center_slabs, center_barriers, ring.center_slabs, zero, zero),
        )
        _start_barriers(turns, *queues)
        if group == MULTIPLYING_WARPS // 4:
            if warp.index() < MULTIPLYING_WARPS + ROW_COPIERS:
                _copy_rows(rows, centers, ring.streaming, pairs, queues[0])
            elif warp.lane() == 0:
                _copy_centers(centers, pairs, queues[1])
            return

        scores = cuda.local.array(score_count, np.float32)
        own_rows, row_norms = cuda.local.array(2, np.int32), cuda.local.array(2, np.float32)
        parity = i32(group ^ 1)
        find_rows(own_rows, pairs, work)
        load_norms(row_norms, rows, own_rows)
        while work.group < pairs.groups:
            begin(pairs, work, state)
            following, (first, stop) = next_work(pairs, work, BAND_ROWS), places_of(centers, work)
            # The next rows' numbers arrive while the tensor cores work, and their norms after that.
            if following.group < pairs.groups:
                find_rows(own_rows, pairs, following)
            for place in strided(first, stop, width):
                start_scores(scores, row_norms, centers, place)
                last = i32(place + width) == stop
                _wait(turns + 8 * group, parity)
                next_turn, parity = i32(turns + 8 * (group ^ 1)), i32(parity ^ 1)
                last_use = last | (ring.streaming != 0)
                queues = multiply_tile(scores, queues, rows.pitch, next_turn, last_use)
                if last:
                    load_norms(row_norms, rows, own_rows)
                take(scores, place, state)
            end(pairs, work, state)
            work = following

    return sweep
