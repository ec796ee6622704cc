"""Each row's nearest few centres, for 16 rows at once.

Every centre gets an int32 key for each row: the flat screen's score, or where that does not serve,
the bits of the true cost as a float32. The least key in each of a few groups of centres shows a
key that enough centres reach. Only those within the screen's lead of it are measured and sorted.
"""

from typing import Any, NamedTuple

import numpy as np

from .costs import CostScratch, Metric, as_distance, listed_costs, tile_costs
from .flat import OUTSIDE, TILE_ROWS, FlatCenters, FlatScratch, needed_lead, score_tile
from .jit import inline, kernel, routine
from .pairs import transpose_rows
from .quantize import LARGEST_SCORE, GridRows, quantize_block
from .rows import Source, read_range
from .simd import (
    F32x16,
    F64x8,
    I32x8,
    I32x16,
    Vector,
    convert,
    count_lanes,
    load,
    lowest_lane,
    mask_bits,
    maximum,
    minimum,
    splat,
    store,
    types,
    view,
    where,
)

F32x8, F64x16 = Vector(types.float32, 8), Vector(types.float64, 16)
# The bisection ends here: a key's last bits say nothing of the distance.
KEY_GRAIN = 256
# Up to this many candidates, counting those that come before each beats merging.
MOST_COUNTED = 96


class Screen(NamedTuple):
    """The flat screen for one tile. A `scale` of 0 turns it off."""

    origin: np.ndarray
    scale: float
    centers: FlatCenters
    rows: GridRows
    scratch: FlatScratch


class Lists(NamedTuple):
    """One thread's scratch."""

    minima: np.ndarray  # (groups, 16) int32, with at least as many groups as centres are wanted
    passed: np.ndarray  # (k + 1,) int64: a centre, and in the low 16 bits the rows that keep it
    lengths: np.ndarray  # (16,) int32
    candidates: np.ndarray  # (17, k + 8 or more) int32: each row's, and a line for sorting
    costs: np.ndarray  # (2, k + 8 or more) float64


@inline
def _key_reached_by(count: int, keys: np.ndarray, k: int, flag: int, minima: np.ndarray) -> Any:
    """A key that `count` centres with no `flag` are at or under; the largest if there are fewer."""
    groups, low = len(minima), splat(I32x16, LARGEST_SCORE)
    high = splat(I32x16, -LARGEST_SCORE)
    for group in range(groups):
        least = splat(I32x16, LARGEST_SCORE)
        for c in range(group, k, groups):
            key = load(I32x16, keys, (c, 0))
            least = minimum(least, where(key & flag > 0, LARGEST_SCORE, key))
        store(minima, (group, 0), least)
        low, high = minimum(low, least), maximum(high, least)
    # Keys span more than int32 can hold, and this middle needs no more than to be between them.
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


@inline
def _deal_out(kept: int, lists: Lists) -> None:
    """Give each row its candidates, in rising order."""
    store(lists.lengths, 0, splat(I32x16, 0))
    for at in range(np.uint64(kept)):
        center, keepers = lists.passed[at] >> TILE_ROWS, lists.passed[at] & 0xFFFF
        while keepers:
            r = np.uint64(lowest_lane(keepers))
            lists.candidates[r, np.uint64(lists.lengths[r])] = center
            lists.lengths[r] += 1
            keepers &= keepers - 1


@routine
def _screen(
    source: Source,
    span: tuple[int, int],
    count: int,
    k: int,
    screen: Screen,
    batch: Any,
    lists: Lists,
) -> Any:
    """Rule out centres by their int16 scores. A pulled-in centre may be out, but rules out none."""
    rows, keys = screen.rows, screen.scratch.keys
    quantize_block(source, span, screen.origin, screen.scale, rows, 0, batch)
    transpose_rows(rows.values, screen.scratch.listed, 0, screen.scratch.tile)
    score_tile(screen.centers, 0, screen.scratch, (source.columns + 1) >> 1, 0, 0)
    reached = _key_reached_by(count, keys, k, OUTSIDE, lists.minima)
    key, residuals = convert(F32x16, reached), load(F32x16, rows.residuals, 0)
    norms = load(I32x16, rows.half_norms, 0)
    lead = needed_lead(key, key, norms, residuals, screen.centers.state[0])[0]
    # A row outside the ball has an infinite or NaN lead, which `minimum` turns into the largest.
    highest = minimum(convert(F64x16, reached) + convert(F64x16, lead) + 1, LARGEST_SCORE)
    return _pass_keys(keys, k, convert(I32x16, highest), span[1], lists.passed)


@routine
def _keep_least_costs(
    costs: np.ndarray, rows: int, count: int, k: int, keys: np.ndarray, lists: Lists
) -> int:
    """Rounding keeps the costs' order, so the keys need no lead."""
    for at in range(0, k * TILE_ROWS, 8):
        store(keys, (0, at), view(I32x8, convert(F32x8, load(F64x8, costs, (0, at)))))
    highest = _key_reached_by(count, keys, k, 0, lists.minima)
    return _pass_keys(keys, k, highest, rows, lists.passed)[0]


@inline
def _sort_by_counting(listed: np.ndarray, costs: np.ndarray, length: int, to: Any) -> None:
    store(costs, length, splat(F64x8, np.inf))
    for at in range(length):
        cost, place, own = costs[np.uint64(at)], 0, at & -8
        for earlier in range(0, own, 8):
            place += count_lanes(mask_bits(load(F64x8, costs, earlier) <= cost))
        equals = mask_bits(load(F64x8, costs, own) == cost)
        place += count_lanes(equals & (1 << at - own) - 1)
        for later in range(own, length, 8):
            place += count_lanes(mask_bits(load(F64x8, costs, later) < cost))
        to[0][np.uint64(place)], to[1][np.uint64(place)] = listed[np.uint64(at)], cost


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
def _write_nearest(
    r: int, metric: Metric, lists: Lists, indices: np.ndarray, distances: np.ndarray
) -> None:
    """Sort row r's candidates by lists.costs[0]. Equal ones keep their order."""
    length = np.int64(lists.lengths[r])
    now, other = (lists.candidates[r], lists.costs[0]), (lists.candidates[-1], lists.costs[1])
    # Last run first: each is sorted with infinities after it, in the place of the one just done.
    for start in range((length - 1) // MOST_COUNTED * MOST_COUNTED, -1, -MOST_COUNTED):
        size, to = min(MOST_COUNTED, length - start), (other[0][start:], other[1][start:])
        _sort_by_counting(now[0][start:], now[1][start:], size, to)
    now, other, run = other, now, MOST_COUNTED
    while run < length:
        _merge_runs(now[0], now[1], length, run, other)
        now, other, run = other, now, 2 * run
    for at in range(np.uint64(len(indices))):
        indices[at], distances[at] = now[0][at], as_distance(now[1][at], metric)


@kernel
def rank_rows(
    source: Source,
    first: int,
    stop: int,
    centers: np.ndarray,
    metric: Metric,
    screen: Screen,
    scratch: CostScratch,
    lists: Lists,
    indices: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Fill a range of the rows of (n, count) `indices` and `distances`."""
    k, count = len(centers), indices.shape[1]
    for start in range(first, stop, TILE_ROWS):
        rows, kept, screened = min(TILE_ROWS, stop - start), 0, screen.scale != 0
        if screened:
            kept, pairs = _screen(source, (start, rows), count, k, screen, scratch.rows, lists)
            # A listed pair costs about twice as much as one of a whole tile.
            screened = 2 * pairs < k * TILE_ROWS
        else:
            read_range(source, start, rows, scratch.rows)
        if not screened:
            tile_costs(scratch, centers, metric.manhattan)
            kept = _keep_least_costs(scratch.costs, rows, count, k, screen.scratch.keys, lists)
        _deal_out(kept, lists)
        for r in range(rows):
            listed, length = lists.candidates[r], lists.lengths[r]
            if screened:
                listed_costs(scratch.rows[r], centers, listed, length, lists.costs[0])
            for at in range(np.uint64(0 if screened else length)):
                lists.costs[0, at] = scratch.costs[np.uint64(listed[at]), np.uint64(r)]
            _write_nearest(r, metric, lists, indices[start + r], distances[start + r])
