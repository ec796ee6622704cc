"""Each row's nearest few centres, for 16 rows at once.

Keys are (k, 16) int32, one for each centre and row: the Hamerly screen's, or where that is off, the
bits of the true cost as a float32. The centres are dealt into a few groups, and the count-th least
of the groups' minima is an upper bound on the count-th least key. Only centres within the screen's
`required_margin` of that bound are measured and sorted.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel, routine
from ..runtime.masks import count_lanes, lowest_lane, mask_bits, where
from ..runtime.reductions import greatest, least
from ..runtime.rows import Source, read_range
from ..runtime.simd import convert, lane, load, maximum, minimum, splat, store, view
from ..runtime.vectors import F32x8, F32x16, F64x8, F64x16, I32x8, I32x16, I64x16
from .costs import (
    CENTER_SHIFT,
    PLACE_BITS,
    CostRule,
    CostScratch,
    is_in_range,
    pair_costs,
    tile_costs,
)
from .direct import TILE_ROWS
from .distances import as_distance
from .hamerly import OUTSIDE, HamerlyCenters, HamerlyScratch, required_margin, score_tile
from .pairs import transpose_rows
from .quantize import LARGEST_SCORE, QuantizedRows, quantize_block

# The bisection ends here: a key's last bits say nothing of the distance.
KEY_GRAIN = 256
# Up to this many candidates, a sort by counting ranks is faster than a merge sort.
RUN = 160


class RankingScreen(NamedTuple):
    """The Hamerly screen for one tile. A `scale` of 0 turns it off."""

    origin: np.ndarray
    scale: float
    centers: HamerlyCenters
    rows: QuantizedRows
    scratch: HamerlyScratch


class RankingLists(NamedTuple):
    """One thread's scratch."""

    minima: np.ndarray  # (groups, 16) int32, with at least as many groups as centres are wanted
    passed: np.ndarray  # (k + 1,) int64: a centre, and in the low 16 bits the rows that keep it
    lengths: np.ndarray  # (16,) int32: how many candidates each row has
    candidates: np.ndarray  # (k, 16) int32: each row's, in rising order
    pairs: np.ndarray  # (16 k + 8,) int64: all of them, as `pair_costs` takes them
    sorted_centers: np.ndarray  # (17, more than k) int32: each row's, and a line for merging
    sorted_costs: np.ndarray  # the same, float64


@inline
def _key_reached_by(count: int, keys: np.ndarray, k: int, flag: int, minima: np.ndarray) -> Any:
    """By bisection, a key that `count` centres with no `flag` are at or under, or the largest."""
    groups, low = len(minima), splat(I32x16, LARGEST_SCORE)
    high = splat(I32x16, -LARGEST_SCORE)
    for group in range(groups):
        lowest = splat(I32x16, LARGEST_SCORE)
        for c in range(group, k, groups):
            key = load(I32x16, keys, (c, 0))
            lowest = minimum(lowest, where(key & flag > 0, LARGEST_SCORE, key))
        store(minima, (group, 0), lowest)
        low, high = minimum(low, lowest), maximum(high, lowest)
    # The middle is taken in float64, since the sum of two keys can overflow int32.
    while True:
        middle = convert(I32x16, (convert(F64x16, low) + convert(F64x16, high)) * 0.5)
        reached = splat(I32x16, 0)
        for group in range(groups):
            reached = where(load(I32x16, minima, (group, 0)) > middle, reached, reached + 1)
        low, high = where(reached < count, middle, low), where(reached < count, high, middle)
        # Once exactly enough are under the middle, a lower key would let no fewer through.
        low = where(reached == count, middle, low)
        if not mask_bits(convert(F64x16, high) - convert(F64x16, low) > KEY_GRAIN):
            return high


@inline
def _pass_keys(keys: np.ndarray, k: int, highest: Any, rows: int, passed: np.ndarray) -> Any:
    """List the centres that some row keeps. Returns their number, and that of all the pairs."""
    kept, pairs = 0, 0
    for c in range(k):
        keepers = ~mask_bits(load(I32x16, keys, (c, 0)) > highest) & (1 << rows) - 1
        passed[np.uint64(kept)] = c << TILE_ROWS | keepers
        kept, pairs = kept + (keepers != 0), pairs + count_lanes(keepers)
    return kept, pairs


@routine
def _list_by_row(kept: int, lists: RankingLists) -> int:
    """Give each row its candidates. Returns the number of all the pairs."""
    store(lists.lengths, 0, splat(I32x16, 0))
    pairs = 0
    for at in range(np.uint64(kept)):
        center, keepers = lists.passed[at] >> TILE_ROWS, lists.passed[at] & 0xFFFF
        while keepers:
            r = lowest_lane(keepers)
            slot = lists.lengths[np.uint64(r)]
            lists.candidates[np.uint64(slot), np.uint64(r)] = center
            lists.pairs[np.uint64(pairs)] = center << CENTER_SHIFT | slot * TILE_ROWS + r
            lists.lengths[np.uint64(r)], pairs = slot + 1, pairs + 1
            keepers &= keepers - 1
    return pairs


@routine
def _screen(
    source: Source,
    span: tuple[int, int],
    count: int,
    k: int,
    screen: RankingScreen,
    batch: Any,
    lists: RankingLists,
) -> Any:
    """Rule out centres by their keys. One outside the ball can be ruled out, but rules out none."""
    rows, keys = screen.rows, screen.scratch.keys
    quantize_block(source, span, screen.origin, screen.scale, rows, 0, batch)
    transpose_rows(rows.values, screen.scratch.listed, 0, screen.scratch.tile)
    score_tile(screen.centers, 0, screen.scratch, (source.columns + 1) >> 1, 0, 0)
    reached = _key_reached_by(count, keys, k, OUTSIDE, lists.minima)
    key, residuals = convert(F32x16, reached), load(F32x16, rows.residuals, 0)
    norms = load(I32x16, rows.half_norms, 0)
    margin = required_margin(key, key, norms, residuals, screen.centers.state[0])[0]
    # A row outside the ball has an infinite or NaN margin, which `minimum` makes the largest key.
    highest = minimum(convert(F64x16, reached) + convert(F64x16, margin) + 1, LARGEST_SCORE)
    return _pass_keys(keys, k, convert(I32x16, highest), span[1], lists.passed)


@routine
def _keep_least_costs(
    costs: np.ndarray, rows: int, count: int, k: int, keys: np.ndarray, lists: RankingLists
) -> int:
    """Rounding to float32 keeps the costs' order, so these keys need no margin."""
    for at in range(0, k * TILE_ROWS, 8):
        store(keys, (0, at), view(I32x8, convert(F32x8, load(F64x8, costs, (0, at)))))
    highest = _key_reached_by(count, keys, k, 0, lists.minima)
    return _pass_keys(keys, k, highest, rows, lists.passed)[0]


@routine
def _sort_runs(costs: np.ndarray, lists: RankingLists) -> None:
    """Place each candidate by counting those before it in its run, for all the rows at once."""
    lengths = load(I32x16, lists.lengths, 0)
    longest = greatest(lengths)
    for slot in range(least(lengths), longest):
        store(costs, (slot, 0), where(lengths <= slot, np.inf, load(F64x16, costs, (slot, 0))))
    for start in range(0, longest, RUN):
        stop = min(start + RUN, longest)
        for slot in range(start, stop):
            own, places = load(F64x16, costs, (slot, 0)), splat(I64x16, start)
            for other in range(start, slot):
                places += where(load(F64x16, costs, (other, 0)) <= own, 1, splat(I64x16, 0))
            for other in range(slot + 1, stop):
                places += where(load(F64x16, costs, (other, 0)) < own, 1, splat(I64x16, 0))
            for r in range(TILE_ROWS):
                place = np.uint64(lane(places, r))
                lists.sorted_centers[r, place] = lists.candidates[np.uint64(slot), r]
                lists.sorted_costs[r, place] = costs[np.uint64(slot), r]


@inline
def _merge_runs(listed: np.ndarray, costs: np.ndarray, length: int, run: int, to: Any) -> None:
    for start in range(0, length, 2 * run):
        middle, stop = min(start + run, length), min(start + 2 * run, length)
        left, right = start, middle
        for at in range(np.uint64(start), np.uint64(stop)):
            nearer = costs[np.uint64(right)] < costs[np.uint64(left)]
            from_right = (left >= middle) | ((right < stop) & nearer)
            taken = np.uint64(right if from_right else left)
            to[0][at], to[1][at] = listed[taken], costs[taken]
            left, right = left + 1 - from_right, right + from_right


@routine
def _merge_all(r: int, lists: RankingLists) -> None:
    """Equal costs keep their order."""
    length, run = np.int64(lists.lengths[r]), RUN
    own = lists.sorted_centers[r], lists.sorted_costs[r]
    spare = lists.sorted_centers[-1], lists.sorted_costs[-1]
    while run < length:
        _merge_runs(own[0], own[1], length, run, spare)
        for at in range(np.uint64(length)):
            own[0][at], own[1][at] = spare[0][at], spare[1][at]
        run *= 2


@kernel
def rank_rows(
    source: Source,
    first: int,
    stop: int,
    centers: np.ndarray,
    metric: CostRule,
    screen: RankingScreen,
    scratch: CostScratch,
    lists: RankingLists,
    indices: np.ndarray,
    distances: np.ndarray,
) -> bool:
    """Fill a range of (n, count) `indices` and `distances`. Returns whether all `is_in_range`."""
    k, count, in_range = len(centers), indices.shape[1], True
    for start in range(first, stop, TILE_ROWS):
        rows, kept, screened = min(TILE_ROWS, stop - start), 0, screen.scale != 0
        if screened:
            kept, pairs = _screen(source, (start, rows), count, k, screen, scratch.rows, lists)
            # A listed pair costs about twice as much as one of a whole tile.
            screened = 2 * pairs < k * TILE_ROWS
        else:
            read_range(source, start, rows, scratch.rows)
        in_range &= is_in_range(scratch.rows)
        if not screened:
            tile_costs(scratch, centers, source.columns, metric.manhattan)
            kept = _keep_least_costs(scratch.costs, rows, count, k, screen.scratch.keys, lists)
        pairs, costs = _list_by_row(kept, lists), scratch.costs
        if screened:
            pair_costs(scratch, centers, lists.pairs, pairs)
        # A candidate's slot is never past its centre, so the costs can close up in place.
        for at in range(np.uint64(0 if screened else pairs)):
            place, center = lists.pairs[at] & PLACE_BITS, lists.pairs[at] >> CENTER_SHIFT
            costs.flat[place] = costs.flat[center * TILE_ROWS + place % TILE_ROWS]
        _sort_runs(costs, lists)
        for r in range(np.uint64(rows)):
            if lists.lengths[r] > RUN:
                _merge_all(np.int64(r), lists)
            row = np.uint64(start) + r
            for at in range(np.uint64(count)):
                indices[row, at] = lists.sorted_centers[r, at]
                distances[row, at] = as_distance(lists.sorted_costs[r, at], metric.factor)
    return in_range
