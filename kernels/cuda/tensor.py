"""The tensor-core screen, in three launches.

`rank` finds each row's two best scores. `decide` labels the rows whose second best is out of
reach, and lists the others. `collect` multiplies again for those alone, now knowing each one's
limit, and notes the centres that score within it.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from . import minima, ptx, warp
from .compiler import cuda, device_function, f32, i32
from .expiry import Clocks, set_expiry
from .group_products import sweep_by_warpgroups
from .halves import ABSENT, HalfCenters, HalfRows, ProductBound, weigh_leaders
from .intrinsics import global_address, pointer_to, strided, unrolled
from .kernel import Kernel, kernel
from .minima import CHUNK_BITS, MINIMA, Leaders
from .products import Reader, Ring, Tile, Work, tile_row
from .selection import (
    Selection,
    Span,
    append,
    own_span,
    own_team,
    row_at,
    slices_to_fill_grid,
    tiles_of,
)
from .signature import Int32, Pointer
from .verify import Candidates
from .warp_products import sweep_by_warps

SWEEPS = {"mma": sweep_by_warps, "wgmma": sweep_by_warpgroups}
# The four lanes that share a row each have a chunk of its scores in every 2**SPAN_BITS centres.
SPAN_BITS = CHUNK_BITS + 2
# A warp decides this many rows, and lists the undecided ones together.
WARP_ROWS = 128


class Ranking(NamedTuple):
    """Each row's leaders in each slice of the centres."""

    words: Pointer[np.int32]  # (slices, 3, n), by place in the selection
    n: Int32
    slices: Int32  # a power of two


@device_function
def _center_of(place: int) -> int:
    """The centre that has this place among the lane's scores for a row."""
    return i32(8 * (place >> 1) + 2 * (warp.lane() & 3) + (place & 1))


@device_function
def _leaders_of_quad(row_minima: Any) -> Leaders:
    best, second, place = minima.leaders_of(row_minima)
    own = Leaders(best, second, _center_of(place))
    for bit in unrolled(2):
        other = Leaders(
            ptx.shuffle_xor_i32(own.best, 1 << bit),
            ptx.shuffle_xor_i32(own.second, 1 << bit),
            ptx.shuffle_xor_i32(own.center, 1 << bit),
        )
        own = minima.merge(own, other)
    return own


@functools.cache
def rank(tile: Tile) -> Kernel:
    width, lane_rows, minima_count = tile.centers, 2 * tile.strips, 2 * tile.strips * MINIMA

    @device_function
    def begin(span: Span, work: Work, state: tuple[Any, Ranking]) -> None:
        for row in unrolled(lane_rows):
            minima.clear(pointer_to(state[0], row * MINIMA))

    @device_function
    def take(scores: Any, first: int, state: tuple[Any, Ranking]) -> None:
        for row in unrolled(lane_rows):
            row_minima = pointer_to(state[0], row * MINIMA)
            row_scores = pointer_to(scores, (row >> 1) * (width // 2) + 2 * (row & 1))
            minima.take_chunks(row_minima, row_scores, 4, first >> SPAN_BITS, width >> SPAN_BITS)

    @device_function
    def end(span: Span, work: Work, state: tuple[Any, Ranking]) -> None:
        """Three lanes of a row's four store a word each."""
        (lane_minima, ranking), field = state, warp.lane() & 3
        for row in unrolled(lane_rows):
            leaders = _leaders_of_quad(pointer_to(lane_minima, row * MINIMA))
            word = leaders.best if field == 0 else leaders.second if field == 1 else leaders.center
            line, position = i32(3 * work.part + field), i32(work.start + tile_row(row))
            if (field < 3) & (position < span.size):
                ranking.words[line * ranking.n + i32(span.first + position)] = word

    sweep = SWEEPS[tile.instruction](tile, Reader(begin, take, end))

    @kernel(threads=tile.threads, blocks_per_sm=tile.blocks_per_sm)
    def rank(
        rows: HalfRows, due: Selection, centers: HalfCenters, ring: Ring, ranking: Ranking
    ) -> None:
        state = cuda.local.array(minima_count, np.int32), ranking
        sweep(rows, centers, ring, own_span(due), ranking.slices, state)

    return rank


@device_function
def _leaders_of_slices(ranking: Ranking, place: int) -> Leaders:
    return minima.merge_stored(pointer_to(ranking.words, place), ranking.n, ranking.slices)


@kernel(threads=256, blocks_per_sm=4)
def decide(
    rows: HalfRows,
    due: Selection,
    centers: HalfCenters,
    ranking: Ranking,
    bound: ProductBound,
    labels: Pointer[np.int32],
    clocks: Clocks,
    candidates: Candidates,
    undecided: Selection,
) -> None:
    span = own_span(due)
    own_warp, lane, warps = own_team(warp.LANE_BITS)
    for number in strided(own_warp, tiles_of(span, WARP_ROWS), warps):
        start, close = number * WARP_ROWS + lane, i32(0)
        for i in strided(0, WARP_ROWS // warp.LANES, 1):
            position = start + i * warp.LANES
            if position < span.size:
                row = row_at(span, position)
                best_key, second_key, center = _leaders_of_slices(ranking, span.first + position)
                best, second = ptx.f32_from_bits(best_key), ptx.f32_from_bits(second_key)
                limit, margin = weigh_leaders(rows, row, centers, center, (best, second), bound)
                labels[row] = center
                if clocks.k:
                    own = ptx.min_i32(center, clocks.k - 1)
                    set_expiry(clocks, row, own, margin if second > limit else f32(0))
                if not second > limit:
                    close = i32(close | 1 << i)
                    # A row with no limit finds no candidates, and goes to the direct screen.
                    candidates.limits[row] = limit if limit < f32(ABSENT / 2) else f32(-np.inf)
                    candidates.counts[row] = 0
        append(undecided, span, start, warp.LANES, close)


@device_function
def _note(candidates: Candidates, row: int, first: int, places: int) -> None:
    """Add the centres at the set bits of `places`, counted from centre `first`."""
    start = ptx.atomic_add_i32(global_address(candidates.counts, row), ptx.count_bits(places))
    for slot in strided(start, min(start + ptx.count_bits(places), candidates.room), 1):
        center = first + _center_of(warp.lowest_bit(places))
        candidates.centers[row * candidates.room + slot] = center
        places = i32(places & (places - 1))


@device_function
def _nothing_to_end(span: Span, work: Work, state: Any) -> None:
    """Candidates are noted as they are found."""


@functools.cache
def collect(tile: Tile) -> Kernel:
    height, width = tile.rows, tile.centers
    lane_rows, mask_bits = 2 * tile.strips, min(width // 4, 32)

    @device_function
    def begin(span: Span, work: Work, state: tuple[Candidates, Any, Any]) -> None:
        candidates, own_rows, limits = state
        for row in unrolled(lane_rows):
            position = i32(work.start + tile_row(row))
            own_rows[row] = row_at(span, position)
            limit = candidates.limits[own_rows[row]]
            limits[row] = limit if position < span.size else f32(-np.inf)

    @device_function
    def take(scores: Any, first: int, state: tuple[Candidates, Any, Any]) -> None:
        candidates, own_rows, limits = state
        for row in unrolled(lane_rows):
            for mask in unrolled(width // 4 // mask_bits):
                start = (row >> 1) * (width // 2) + 2 * (row & 1) + 2 * mask * mask_bits
                within = i32(0)
                for place in unrolled(mask_bits):
                    if scores[start + 4 * (place >> 1) + (place & 1)] <= limits[row]:
                        within = i32(within | 1 << place)
                if within:
                    _note(candidates, own_rows[row], first + 4 * mask * mask_bits, within)

    sweep = SWEEPS[tile.instruction](tile, Reader(begin, take, _nothing_to_end))

    @kernel(threads=tile.threads, blocks_per_sm=tile.blocks_per_sm)
    def collect(
        rows: HalfRows,
        undecided: Selection,
        centers: HalfCenters,
        ring: Ring,
        candidates: Candidates,
    ) -> None:
        span, own_rows = own_span(undecided), cuda.local.array(lane_rows, np.int32)
        limits = cuda.local.array(lane_rows, np.float32)
        slices = slices_to_fill_grid(tiles_of(span, height), centers.padded >> centers.tile_bits)
        sweep(rows, centers, ring, span, slices, (candidates, own_rows, limits))

    return collect
