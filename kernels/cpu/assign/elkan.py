"""The Elkan screen (2003), with each bound shared by a tile of 16 neighbouring rows.

Each row has an upper bound u on the true scaled distance to its own centre. For each centre, the
tile has a margin m. If m > 0, every row of the tile is at least u + m from that centre. A round
takes the centre's drift from m, and while m stays above the drift of the rows' own centres, the
centre cannot even tie. Only the others are scored, for all 16 rows at once, so no row is gathered.

The centres with m = 0 are the tile's *near* ones, and include the rows' own. One more margin, as in
the Hamerly screen, says how far they may drift before a row could change among them.

With very many centres, a group of them shares each margin. `quantize` defines the scores and the
residuals, and `_margins` derives the margins.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.lists import SET_BITS, list_lanes
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.reductions import greatest, least, least_of_each
from ..runtime.rows import PICK_BYTES, Source, prefetch_row
from ..runtime.simd import convert, lane, load, maximum, minimum, splat, sqrt, store, subtract_saturating
from ..runtime.vectors import F32x4, F32x8, F32x16, I32x8, I32x16, U16x8, U16x16, U16x32
from ..runtime.worker_slots import Piece, parallel
from .direct import CENTERS_AT_ONCE, TILE_ROWS
from .distances import RecheckScratch, nearest_candidate
from .hamerly import four_listed_dots
from .quantize import LARGEST_SCORE
from .sorted_tiles import SortedTiles
from .yinyang_bounds import UNKNOWN, YinyangCenters

MARGIN_LANES = 32
ALL_LANES = (1 << TILE_ROWS) - 1
# The columns of `TileBounds.state`, as of the last round that scored the tile: the margin among its
# near centres, and how much the upper bounds grew, which the other margins have yet to lose. Then
# how far the near centres have drifted since.
NEAR_MARGIN, GROWTH, NEAR_DRIFT = range(3)


class TileBounds(NamedTuple):
    margins: np.ndarray  # (tiles, groups padded to 32) uint16; 0 at first
    state: np.ndarray  # (tiles, 3) uint16; 0 at first
    upper: np.ndarray  # (tiles, 16) float32; infinite at first
    own: np.ndarray  # (tiles, 16) int32: the slot of each row's centre; -1 at first


class ElkanScratch(NamedTuple):
    """One thread's."""

    lists: np.ndarray  # (tiles in a block * groups + 8,) uint16: each tile's groups to score
    ends: np.ndarray  # (tiles in a block,) int64: where each tile's end
    slots: np.ndarray  # (k + 8,) int32: one tile's centres
    scores: np.ndarray  # (k + 4, 16) int32: theirs
    margins: np.ndarray  # (k + 8,) int32: likewise
    near: np.ndarray  # (k + 8,) uint16: the places of those with no margin


class Centers(NamedTuple):
    """One problem's, by slot."""

    values: np.ndarray
    half_norms: np.ndarray
    residuals: np.ndarray
    numbers: np.ndarray  # `YinyangCenters.centers`
    max_residual: float


@inline
def _loosen(bounds: TileBounds, tile: int, drifts: np.ndarray) -> bool:
    """Take the groups' drifts into a tile's bounds. Returns whether any margin is used up."""
    growth, near_drifts, lowest = bounds.state[tile, GROWTH], splat(U16x16, 0), splat(U16x16, UNKNOWN)
    for group in range(0, len(drifts), 16):
        before, drift = load(U16x16, bounds.margins, (tile, group)), load(U16x16, drifts, group)
        after = subtract_saturating(subtract_saturating(before, growth), drift)
        store(bounds.margins, (tile, group), after)
        near_drifts = maximum(near_drifts, where(before > 0, 0, drift))
        lowest = minimum(lowest, where(before == 0, UNKNOWN, after))
    near_drift = min(np.int64(bounds.state[tile, NEAR_DRIFT]) + np.int64(greatest(near_drifts)), UNKNOWN)
    bounds.state[tile, GROWTH], bounds.state[tile, NEAR_DRIFT] = 0, near_drift
    near_used_up = np.int64(bounds.state[tile, NEAR_MARGIN]) <= 2 * near_drift
    return near_used_up | (mask_bits(lowest <= near_drift) != 0)


@inline
def _list_used_up(bounds: TileBounds, tile: int, groups: int, lists: np.ndarray, count: int) -> int:
    near_drift = bounds.state[tile, NEAR_DRIFT]
    for group in range(0, groups, MARGIN_LANES):
        used_up = mask_bits(load(U16x32, bounds.margins, (tile, group)) <= near_drift)
        used_up &= (1 << min(groups - group, MARGIN_LANES)) - 1
        count = list_lanes(used_up, MARGIN_LANES, group, lists, count)
    return count


@inline
def _list_slots(groups: np.ndarray, count: int, size: int, k: int, slots: np.ndarray) -> int:
    """Those of the listed groups. They are filled out to a multiple of four with the last one."""
    last = min((np.int64(groups[np.uint64(count - 1)]) + 1) * size, k) - 1
    if size == 1:
        for at in range(0, count, 8):
            store(slots, at, convert(I32x8, load(U16x8, groups, at)))
    else:
        for at in range(count):
            first = np.int64(groups[np.uint64(at)]) * size
            for place in range(0, size, 8):
                store(slots, at * size + place, convert(I32x8, load(U16x8, SET_BITS, (255, 0))) + (first + place))
        count = count * size - (size - 1 - last % size)
    store(slots, count, splat(I32x8, last))
    return count


@inline
def _score(values: np.ndarray, centers: Centers, count: int, scratch: ElkanScratch) -> Any:
    """Store the listed centres' scores for a tile. Returns each row's least."""
    best, slots = splat(I32x16, LARGEST_SCORE), scratch.slots
    pairs, step = len(values) - 1, values.strides[0]
    next_tile = np.int64(values.ctypes.data) + len(values) * step
    for at in range(0, count, CENTERS_AT_ONCE):
        a, b = np.uint32(slots[np.uint64(at)]), np.uint32(slots[np.uint64(at + 1)])
        c, d = np.uint32(slots[np.uint64(at + 2)]), np.uint32(slots[np.uint64(at + 3)])
        dots = four_listed_dots(values, pairs, centers.values, (a, b, c, d), next_tile, step)
        for i, slot in enumerate((a, b, c, d)):
            score = splat(I32x16, centers.half_norms[slot]) - dots[i]
            store(scratch.scores, (at + i, 0), score)
            best = minimum(best, score)
    return best


@inline
def _margins(gaps: Any, distances: Any, error: float) -> Any:
    """For centres whose scores are at least `gaps` above the rows' best.

    Let h be a row's best score plus its half norm. Two halves were floored in it, so the quantised
    distance to the best centre is at most r = √(2h + 2), and that to a centre whose score is higher
    by g is at least √(r² + 2g - 2). Their difference falls as r grows, so `distances` may be r or
    more. `error` has the residuals that lie between both quantised distances and the true ones.
    """
    return maximum(sqrt(maximum(gaps - 1, 0) * 2 + distances * distances) - distances - error, 0)


@inline
def _renew_margins(scratch: ElkanScratch, count: int, best: Any, farthest: float, error: float) -> int:
    """Of the listed centres. Those with none go into `scratch.near`; returns how many."""
    scores, near = scratch.scores, 0
    for at in range(0, count, CENTERS_AT_ONCE):
        a, b = load(I32x16, scores, (at, 0)) - best, load(I32x16, scores, (at + 1, 0)) - best
        c, d = load(I32x16, scores, (at + 2, 0)) - best, load(I32x16, scores, (at + 3, 0)) - best
        store(scratch.margins, at, least_of_each((a, b, c, d)))
    for at in range(0, count, 8):
        gaps = convert(F32x8, load(I32x8, scratch.margins, at))
        margins = _margins(gaps, splat(F32x8, farthest), error)
        store(scratch.margins, at, convert(I32x8, margins))
        none = mask_bits(margins < 1) & (1 << min(count - at, 8)) - 1
        near = list_lanes(none, 8, at, scratch.near, near)
    return near


@inline
def _two_nearest(scratch: ElkanScratch, near: int, best: Any, centers: Centers) -> tuple[Any, Any, bool]:
    """Each row's best slot, and the gap to its second best near centre.

    The last result says whether some row's best centre is outside the ball.
    """
    lowest = second = splat(I32x16, LARGEST_SCORE)
    nearest, outside = splat(I32x16, 0), False
    for place in range(np.uint64(near)):
        at = scratch.near[place]
        gaps, slot = load(I32x16, scratch.scores, (at, 0)) - best, scratch.slots[at]
        nearest = where(gaps == 0, slot, nearest)
        lowest, second = minimum(lowest, gaps), minimum(second, maximum(lowest, gaps))
        if centers.residuals[np.uint32(slot)] == np.inf:
            outside |= mask_bits(gaps == 0) != 0
    return nearest, second, outside


@inline
def _store_margins(
    margins: np.ndarray, groups: np.ndarray, count: int, size: int, growth: int, scratch: ElkanScratch
) -> int:
    """Give each listed group its centres' least margin. It will lose `growth`, as the others will.

    A near group may hold centres that are not near. Returns a margin that covers those.
    """
    if size == 1:
        for at in range(np.uint64(count)):
            margin = scratch.margins[at]
            margins[groups[at]] = min(margin + growth, UNKNOWN) if margin else 0
        return UNKNOWN
    least_margin = UNKNOWN
    for group in range((count + size - 1) // size):
        margin = UNKNOWN
        for at in range(np.uint64(group * size), np.uint64(min(group * size + size, count))):
            margin = min(margin, scratch.margins[at])
            least_margin = min(least_margin, scratch.margins[at] if scratch.margins[at] else UNKNOWN)
        margins[groups[np.uint64(group)]] = min(margin + growth, UNKNOWN) if margin else 0
    return least_margin


@inline
def _whole_units(distances: Any) -> Any:
    """Rounded down into the range of uint16. NaN becomes 0."""
    return convert(I32x16, minimum(maximum(distances, 0), UNKNOWN))


@parallel
def assign_elkan(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    tiles: SortedTiles,
    quantized: YinyangCenters,
    exact: np.ndarray,
    active: np.ndarray,
    bounds: TileBounds,
    labels: np.ndarray,
    scratch: ElkanScratch,
    recheck: RecheckScratch,
) -> None:
    """These `blocks` count tiles, not rows."""
    k, pairs = len(exact) // len(active), tiles.values.shape[1] - 1
    size = len(quantized.centers) // quantized.group_drifts.size
    groups = (k + size - 1) // size
    for b in range(piece[0], piece[1]):
        problem, first_tile, length = blocks[b, 0], np.uint64(blocks[b, 1]), np.uint64(blocks[b, 2])
        if not active[problem]:
            continue
        first, max_residual = problem * bounds.margins.shape[1] * size, np.float32(0)
        for group in range(np.uint64(groups)):
            max_residual = max(max_residual, quantized.max_residuals[problem, group])
        centers = Centers(
            quantized.values[first:],
            quantized.half_norms[first:],
            quantized.residuals[first:],
            quantized.centers[first:],
            max_residual,
        )
        end, drifts = 0, quantized.group_drifts[problem]
        for at in range(length):
            tile = first_tile + at
            if _loosen(bounds, tile, drifts) & (tiles.residuals[tile] < np.inf):
                end = _list_used_up(bounds, tile, groups, scratch.lists, end)
            scratch.ends[at] = end
        end = 0
        for at in range(length):
            tile, start, end = first_tile + at, end, scratch.ends[at]
            if start == end:
                continue
            listed, rows = scratch.lists[start:], tiles.rows[tile]
            count = _list_slots(listed, end - start, size, k, scratch.slots)
            best = _score(tiles.values[tile], centers, count, scratch)
            half_norms = load(I32x16, tiles.values, (tile, pairs, 0))
            distances = sqrt(convert(F32x16, best + half_norms + 1) * 2)
            residuals = tiles.residuals[tile] + max_residual
            while True:
                error = residuals + residuals
                near = _renew_margins(scratch, count, best, greatest(distances), error)
                nearest, second, outside = _two_nearest(scratch, near, best, centers)
                if not outside or residuals == np.inf:
                    break
                residuals = np.float32(np.inf)  # Such a centre gives no upper bound.
            near_margins = _whole_units(_margins(convert(F32x16, second), distances, error))
            close_calls = mask_bits(near_margins == 0)

            upper = distances + residuals
            growth = greatest(_whole_units(upper - load(F32x16, bounds.upper, (tile, 0)) + 1.01))
            near_margin = _store_margins(bounds.margins[tile], listed, count, size, growth, scratch)
            store(bounds.upper, (tile, 0), upper)
            bounds.state[tile, NEAR_MARGIN] = min(near_margin, least(near_margins))
            bounds.state[tile, GROWTH], bounds.state[tile, NEAR_DRIFT] = growth, 0

            moved = ALL_LANES ^ mask_bits(load(I32x16, bounds.own, (tile, 0)) == nearest)
            store(bounds.own, (tile, 0), nearest)
            while moved:
                r = np.uint64(lowest_lane(moved))
                labels[np.uint32(rows[r])] = centers.numbers[np.uint32(bounds.own[tile, r])] - problem * k
                moved &= moved - 1
            while close_calls:
                r, candidates = np.uint64(lowest_lane(close_calls)), 0
                for place in range(np.uint64(near)):
                    listed_at = scratch.near[place]
                    gap = splat(F32x4, scratch.scores[listed_at, r] - lane(best, r))
                    recheck.candidates[candidates] = centers.numbers[scratch.slots[listed_at]]
                    candidates += lane(_margins(gap, splat(F32x4, lane(distances, r)), error), 0) < 1
                center = nearest_candidate(source, np.int64(rows[r]), exact, candidates, recheck)
                labels[rows[r]], bounds.own[tile, r] = center - problem * k, quantized.slots[center] - first
                close_calls &= close_calls - 1
