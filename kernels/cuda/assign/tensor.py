"""The tensor-core screen, in three launches. `halves.py` has its operands and its error bound.

`rank` finds each row's two best scores. `decide` turns the best into a limit that the nearest
centre cannot exceed, labels the rows whose second best is above it, and lists the others. `collect`
multiplies again for those alone, and notes the centres that score within each one's limit.

For a row's nearest few centres, `limit_nearest` takes the place of `decide`.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..runtime import ptx, warp
from ..runtime.compiler import cuda, device_function, f32, i32
from ..runtime.intrinsics import global_address, pointer_to, strided, strided_i64, unrolled
from ..runtime.kernel import Kernel, kernel
from ..runtime.selection import Selection, append, own_span, own_team, row_at, tiles_of
from ..runtime.signature import Int32, Pointer
from . import minima
from .bounds import Bounds, groups_scored, renew_lower, renew_upper
from .group_products import sweep_by_warpgroups
from .halves import (
    ABSENT,
    HalfCenters,
    HalfRows,
    ProductBound,
    center_at,
    errors_of,
    limit_and_upper,
)
from .minima import CHUNK_BITS, MINIMA, TopTwo
from .pairs import LANE_ROWS, MOST_GROUPS, WARP_ROWS, Pairs, Work, append_pairs, span_of
from .products import Ring, ScoreReader, Tile, tile_row
from .verify import Candidates
from .warp_products import sweep_by_warps

SWEEPS = {"mma": sweep_by_warps, "wgmma": sweep_by_warpgroups}
# The four lanes that share a row each have a chunk of its scores in every 2**SPAN_BITS centres.
SPAN_BITS = CHUNK_BITS + 2
# Every byte of `BestScores.best` and `.second` between rounds. It loses to any real score.
UNRANKED = 0x7F
UNRANKED_WORD = UNRANKED * 0x01010101


class BestScores(NamedTuple):
    """What `rank` leaves for each row. Scores are float32 bits, and are compared as integers."""

    best: Pointer[np.int64]  # (n,) the best score, and in the low word its centre's place
    second: Pointer[np.int32]  # (n,) the least of the groups' second best scores
    # (groups, n) each group's best, if there are several. `decide` turns them into bounds.
    of_groups: Pointer[np.float32]


@device_function
def _place_of(score: int) -> int:
    """The place of the centre that has this number among the lane's scores for a row."""
    return i32(8 * (score >> 1) + 2 * (warp.lane() & 3) + (score & 1))


@device_function
def _top_two_of_quad(row_minima: Any) -> TopTwo:
    best, second, number = minima.top_two_of(row_minima)
    own = TopTwo(best, second, _place_of(number))
    for bit in unrolled(2):
        other = TopTwo(
            ptx.shuffle_xor_i32(own.best, 1 << bit),
            ptx.shuffle_xor_i32(own.second, 1 << bit),
            ptx.shuffle_xor_i32(own.center, 1 << bit),
        )
        own = minima.merge(own, other)
    return own


@device_function
def _store_top_two(ranked: BestScores, pairs: Pairs, group: int, row: int, top_two: TopTwo) -> None:
    best = ptx.pack_words(top_two.center, top_two.best)
    if pairs.groups == 1:
        ranked.best[row], ranked.second[row] = best, top_two.second
    else:
        ranked.of_groups[group * pairs.n + row] = ptx.f32_from_bits(top_two.best)
        ptx.atomic_min_i64(global_address(ranked.best, row), best)
        ptx.atomic_min_i32(global_address(ranked.second, row), top_two.second)


@functools.cache
def rank(tile: Tile) -> Kernel:
    """Four lanes share up to four rows, and each of them stores the two best scores of one."""
    width, lane_rows, minima_count = tile.centers, 2 * tile.strips, 2 * tile.strips * MINIMA

    # Other blocks hide the wait for a row's number, if there are any. Then it needs no register.
    found_early = tile.blocks_per_sm == 1

    @device_function
    def row_to_store(pairs: Pairs, work: Work) -> int:
        span, position = span_of(pairs, work), i32(work.start + tile_row(warp.lane() & 3))
        storing = (warp.lane() & 3 < lane_rows) & (position < span.size)
        return row_at(span, position) if storing else i32(-1)

    @device_function
    def begin(pairs: Pairs, work: Work, state: tuple[Any, Any, BestScores]) -> None:
        for row in unrolled(lane_rows):
            minima.clear(pointer_to(state[0], row * MINIMA))
        if found_early:
            state[1][0] = row_to_store(pairs, work)

    @device_function
    def take(scores: Any, first: int, state: tuple[Any, Any, BestScores]) -> None:
        for row in unrolled(lane_rows):
            row_minima = pointer_to(state[0], row * MINIMA)
            row_scores = pointer_to(scores, (row >> 1) * (width // 2) + 2 * (row & 1))
            minima.take_chunks(row_minima, row_scores, 4, first >> SPAN_BITS, width >> SPAN_BITS)

    @device_function
    def end(pairs: Pairs, work: Work, state: tuple[Any, Any, BestScores]) -> None:
        lane_minima, stored_row, ranked = state
        own = TopTwo(i32(0), i32(0), i32(0))
        if not found_early:
            stored_row[0] = row_to_store(pairs, work)
        for row in unrolled(lane_rows):
            top_two = _top_two_of_quad(pointer_to(lane_minima, row * MINIMA))
            own = top_two if warp.lane() & 3 == row else own
        if stored_row[0] >= 0:
            _store_top_two(ranked, pairs, work.group, stored_row[0], own)

    sweep = SWEEPS[tile.instruction](tile, ScoreReader(begin, take, end))

    @kernel(threads=tile.threads, blocks_per_sm=tile.blocks_per_sm)
    def rank(
        rows: HalfRows, violated: Pairs, centers: HalfCenters, ring: Ring, ranked: BestScores
    ) -> None:
        state = cuda.local.array(minima_count, np.int32), cuda.local.array(1, np.int32), ranked
        sweep(rows, centers, ring, violated, state)

    return rank


class Undecided(NamedTuple):
    """The rows that `decide` passes on."""

    rows: Selection
    pairs: Pairs  # each with the groups that score within its limit
    candidates: Candidates


@device_function
def _await_candidates(candidates: Candidates, row: int, limit: float) -> None:
    """A row with no limit finds no candidates, and goes on to float32 differences."""
    candidates.limits[row] = limit if limit < f32(ABSENT / 2) else f32(-np.inf)
    candidates.counts[row] = 0


@device_function
def _decide_row(
    rows: HalfRows,
    row: int,
    groups: int,
    centers: HalfCenters,
    ranked: BestScores,
    bound: ProductBound,
    labels: Pointer[np.int32],
    bounds: Bounds,
    undecided: Undecided,
) -> int:
    """`groups` are those that were ranked. Returns the ones to multiply again, or 0 if decided."""
    packed, runner_up = ranked.best[row], ptx.f32_from_bits(ranked.second[row])
    errors, n = errors_of(rows, row, centers, bound), undecided.pairs.n
    best, place = ptx.f32_from_bits(packed >> 32), i32(packed)
    best_group, second = i32(place >> centers.group_bits), runner_up
    rest = i32(groups & ~(1 << best_group))
    while rest:
        group, rest = warp.lowest_bit(rest), i32(rest & (rest - 1))
        second = ptx.min_f32(second, ranked.of_groups[group * n + row])
    if centers.groups > 1:
        ranked.best[row], ranked.second[row] = UNRANKED_WORD * 0x100000001, UNRANKED_WORD

    limit, upper = limit_and_upper(errors, centers, place, (best, second), bound)
    labels[row], decided = center_at(centers, place), second > limit
    if bounds.kept:
        renew_upper(bounds, row, upper)
    elif decided:
        return i32(0)

    close, rest = i32(0), groups
    while rest:
        group, rest = warp.lowest_bit(rest), i32(rest & (rest - 1))
        score = best if group == best_group else ranked.of_groups[group * n + row]
        close = close if score > limit else i32(close | 1 << group)
        if bounds.kept:
            # A bound leaves out the row's own centre, but only if it is known which that is.
            others = runner_up if decided & (group == best_group) else score
            renew_lower(bounds, group * n + row, errors, others, bound)
    if decided:
        return i32(0)
    _await_candidates(undecided.candidates, row, limit)
    return i32(close | 1 << best_group)


@kernel(threads=256, blocks_per_sm=4)
def decide(
    rows: HalfRows,
    running: Selection,
    centers: HalfCenters,
    ranked: BestScores,
    bound: ProductBound,
    labels: Pointer[np.int32],
    bounds: Bounds,
    undecided: Undecided,
) -> None:
    span, (own_warp, lane, warps) = own_span(running), own_team(warp.LANE_BITS)
    masks = cuda.local.array(LANE_ROWS, np.int32)
    for number in strided(own_warp, tiles_of(span, WARP_ROWS), warps):
        start, passed_on = i32(number * WARP_ROWS + lane), i32(0)
        for i in unrolled(LANE_ROWS):
            masks[i], position = 0, start + i * warp.LANES
            if position < span.size:
                masks[i] = groups_scored(bounds, span.first + position, centers.groups)
        for i in unrolled(LANE_ROWS):
            if masks[i]:
                row = i32(span.first + start + i * warp.LANES)
                masks[i] = _decide_row(
                    rows, row, masks[i], centers, ranked, bound, labels, bounds, undecided
                )
                passed_on = i32(passed_on | (masks[i] != 0) << i)
        append(undecided.rows, span, start, warp.LANES, passed_on)
        append_pairs(undecided.pairs, span.first, start, masks)


@kernel(threads=256)
def limit_nearest(
    rows: HalfRows,
    n: Int32,
    centers: HalfCenters,
    of_groups: Pointer[np.float32],
    bound: ProductBound,
    wanted: Int32,
    candidates: Candidates,
) -> None:
    """For one problem: a limit on the scores of each row's `wanted` nearest centres.

    Let s be the wanted-th least of the groups' best scores. That many different centres score at
    most s, and each of the wanted ones is as near as the farthest of those, A. The limit of
    `limit_and_upper` holds for any A that scores at most s, if it is not told which that is.
    """
    thread, _, threads = own_team(0)
    scores = cuda.local.array(MOST_GROUPS, np.float32)
    for row in strided_i64(thread, n, threads):
        for group in unrolled(MOST_GROUPS):
            scores[group] = of_groups[group * n + row] if group < centers.groups else f32(np.inf)
        least = f32(ABSENT)
        for group in strided(0, centers.groups, 1):
            score, reached = of_groups[group * n + row], i32(0)
            for other in unrolled(MOST_GROUPS):
                reached = i32(reached + (scores[other] <= score))
            least = ptx.min_f32(least, score) if reached >= wanted else least
        errors = errors_of(rows, row, centers, bound)
        limit, _ = limit_and_upper(errors, centers, i32(0), (least, least), bound)
        _await_candidates(candidates, row, limit)


@device_function
def _note(candidates: Candidates, centers: HalfCenters, row: int, first: int, within: int) -> None:
    """Add the centres of the lane's scores that have a bit in `within`, from place `first` on."""
    start = ptx.atomic_add_i32(global_address(candidates.counts, row), ptx.count_bits(within))
    for slot in strided(start, min(start + ptx.count_bits(within), candidates.room), 1):
        center = center_at(centers, first + _place_of(warp.lowest_bit(within)))
        candidates.centers[row * candidates.room + slot] = center
        within = i32(within & (within - 1))


@device_function
def _nothing_to_end(pairs: Pairs, work: Work, state: Any) -> None:
    """Candidates are noted as they are found."""


@functools.cache
def collect(tile: Tile) -> Kernel:
    width, lane_rows, mask_bits = tile.centers, 2 * tile.strips, min(tile.centers // 4, 32)

    @device_function
    def begin(pairs: Pairs, work: Work, state: tuple[Candidates, HalfCenters, Any, Any]) -> None:
        (candidates, _, own_rows, limits), span = state, span_of(pairs, work)
        for row in unrolled(lane_rows):
            position = i32(work.start + tile_row(row))
            own_rows[row] = row_at(span, position)
            limit = candidates.limits[own_rows[row]]
            limits[row] = limit if position < span.size else f32(-np.inf)

    @device_function
    def take(scores: Any, first: int, state: tuple[Candidates, HalfCenters, Any, Any]) -> None:
        candidates, centers, own_rows, limits = state
        for row in unrolled(lane_rows):
            for mask in unrolled(width // 4 // mask_bits):
                start = (row >> 1) * (width // 2) + 2 * (row & 1) + 2 * mask * mask_bits
                within = i32(0)
                for bit in unrolled(mask_bits):
                    if scores[start + 4 * (bit >> 1) + (bit & 1)] <= limits[row]:
                        within = i32(within | 1 << bit)
                if within:
                    _note(candidates, centers, own_rows[row], first + 4 * mask * mask_bits, within)

    sweep = SWEEPS[tile.instruction](tile, ScoreReader(begin, take, _nothing_to_end))

    @kernel(threads=tile.threads, blocks_per_sm=tile.blocks_per_sm)
    def collect(
        rows: HalfRows, undecided: Pairs, centers: HalfCenters, ring: Ring, candidates: Candidates
    ) -> None:
        own_rows = cuda.local.array(lane_rows, np.int32)
        limits = cuda.local.array(lane_rows, np.float32)
        sweep(rows, centers, ring, undecided, (candidates, centers, own_rows, limits))

    return collect
