"""The Elkan screen (2003), with each bound shared by a tile of 16 neighbouring rows.

Each row has an upper bound u on the true scaled distance to its own centre. For each centre, the
tile has a margin m. If m > 0, every row of the tile is at least u + m from that centre. A round
takes the centre's drift from m, and while m stays above the drift of the rows' own centres, the
centre cannot even tie. Only the others are scored, for all 16 rows at once, so no row is gathered.

The centres with m = 0 are the tile's near ones, and include the rows' own. One more margin, as in
the Hamerly screen, says how far they may drift before a row could change among them.

`quantize` defines the scores and the residuals, and `_margins` derives the margins.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.lists import list_lanes
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.reductions import greatest, least, least_of_each
from ..runtime.rows import Source
from ..runtime.simd import (
    convert,
    lane,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    subtract_saturating,
)
from ..runtime.vectors import F32x4, F32x8, F32x16, I32x8, I32x16, U16x8, U16x16, U16x32
from ..runtime.worker_slots import Piece, parallel
from .direct import CENTERS_AT_ONCE, TILE_ROWS
from .distances import RecheckScratch, nearest_candidate
from .hamerly import four_listed_dots
from .quantize import LARGEST_SCORE
from .sorted_tiles import SortedTiles
from .yinyang_bounds import UNKNOWN, YinyangCenters

MARGIN_LANES = 32
ALL_ROWS = (1 << TILE_ROWS) - 1
# The columns of `TileBounds.state`. The first two are from the last round that scored the tile: the
# margin among its near centres, and how much the upper bounds grew, which the other margins have
# yet to lose. The third is how far the near centres have drifted since.
NEAR_MARGIN, GROWTH, NEAR_DRIFT = range(3)


class TileBounds(NamedTuple):
    margins: np.ndarray  # (tiles, k padded to 32) uint16; 0 at first
    state: np.ndarray  # (tiles, 3) uint16; 0 at first
    upper: np.ndarray  # (tiles, 16) float32; infinite at first
    labels: np.ndarray  # (tiles, 16) int32; -1 at first


class ElkanScratch(NamedTuple):
    """One thread's."""

    lists: np.ndarray  # (tiles in a block * (k + 3) + 8,) uint16: the centres to score, by tile
    counts: np.ndarray  # (tiles in a block,) int64: the lengths of those lists
    scores: np.ndarray  # (k + 3, 16) int32: of one tile's listed centres
    margins: np.ndarray  # (k + 8,) int32: likewise
    near: np.ndarray  # (k + 8,) uint16: the places in that list of those with no margin


@inline
def _loosen(bounds: TileBounds, tile: int, drifts: np.ndarray) -> bool:
    """Take the centres' drifts into a tile's bounds. Returns whether any margin is used up."""
    state, lowest, near_drifts = bounds.state[tile], splat(U16x16, UNKNOWN), splat(U16x16, 0)
    growth = state[GROWTH]
    for c in range(0, len(drifts), 16):
        before, drift = load(U16x16, bounds.margins, (tile, c)), load(U16x16, drifts, c)
        after = subtract_saturating(subtract_saturating(before, growth), drift)
        store(bounds.margins, (tile, c), after)
        near_drifts = maximum(near_drifts, where(before == 0, drift, splat(U16x16, 0)))
        lowest = minimum(lowest, where(before == 0, UNKNOWN, after))
    near_drift: Any = min(np.int64(state[NEAR_DRIFT]) + np.int64(greatest(near_drifts)), UNKNOWN)
    state[GROWTH], state[NEAR_DRIFT] = 0, near_drift
    return (np.int64(state[NEAR_MARGIN]) <= 2 * near_drift) | (mask_bits(lowest <= near_drift) != 0)


@inline
def _list_used_up(bounds: TileBounds, tile: int, k: int, listed: np.ndarray) -> int:
    """Centres are scored four at a time, so the list is filled out with its last one."""
    count, near_drift = 0, bounds.state[tile, NEAR_DRIFT]
    for c in range(0, k, MARGIN_LANES):
        used_up = mask_bits(load(U16x32, bounds.margins, (tile, c)) <= near_drift)
        used_up &= (1 << min(k - c, MARGIN_LANES)) - 1
        count = list_lanes(used_up, MARGIN_LANES, c, listed, count)
    store(listed, count, splat(U16x8, listed[np.uint64(count - 1)]))
    return count


@inline
def _score(
    tile: np.ndarray,
    values: np.ndarray,
    half_norms: np.ndarray,
    listed: np.ndarray,
    count: int,
    scores: np.ndarray,
) -> Any:
    """Store the listed centres' scores. Returns each row's least."""
    best, pairs, step = splat(I32x16, LARGEST_SCORE), len(tile) - 1, tile.strides[0]
    next_tile = np.int64(tile.ctypes.data) + len(tile) * step
    for at in range(0, count, CENTERS_AT_ONCE):
        a, b = listed[np.uint64(at)], listed[np.uint64(at + 1)]
        c, d = listed[np.uint64(at + 2)], listed[np.uint64(at + 3)]
        dots = four_listed_dots(tile, pairs, values, (a, b, c, d), next_tile, step)
        for i, center in enumerate((a, b, c, d)):
            score = splat(I32x16, half_norms[center]) - dots[i]
            store(scores, (at + i, 0), score)
            best = minimum(best, score)
    return best


@inline
def _margins(gaps: Any, distances: Any, residuals: float) -> Any:
    """For centres whose scores are at least `gaps` above the rows' best. Under 1 counts as none.

    Let h be a row's best score plus its half norm. Two halves were floored in it, so the quantised
    distance to the best centre is at most r = √(2h + 2), and that to a centre whose score is higher
    by g is at least √(r² + 2g - 2). Their difference falls as r grows, so `distances` may be r or
    more. Each of the two is within `residuals` of the true distance.
    """
    farther = sqrt(maximum(gaps - 1, 0) * 2 + distances * distances)
    return maximum(farther - distances - (residuals + residuals), 0)


@inline
def _find_margins(
    scratch: ElkanScratch, count: int, best: Any, farthest: float, residuals: float
) -> int:
    """Of the listed centres. Those with none go into `scratch.near`; returns how many."""
    scores, near = scratch.scores, 0
    for at in range(0, count, CENTERS_AT_ONCE):
        a, b = load(I32x16, scores, (at, 0)) - best, load(I32x16, scores, (at + 1, 0)) - best
        c, d = load(I32x16, scores, (at + 2, 0)) - best, load(I32x16, scores, (at + 3, 0)) - best
        store(scratch.margins, at, least_of_each((a, b, c, d)))
    for at in range(0, count, 8):
        gaps = convert(F32x8, load(I32x8, scratch.margins, at))
        margins = _margins(gaps, splat(F32x8, farthest), residuals)
        store(scratch.margins, at, convert(I32x8, margins))
        none = mask_bits(margins < 1) & (1 << min(count - at, 8)) - 1
        near = list_lanes(none, 8, at, scratch.near, near)
    return near


@inline
def _two_nearest(
    scratch: ElkanScratch, listed: np.ndarray, near: int, best: Any, residuals: np.ndarray
) -> tuple[Any, Any, bool]:
    """Each row's best centre, and the gap to its second best among the near ones.

    The last result says whether some row's best centre is outside the ball.
    """
    lowest = second = splat(I32x16, LARGEST_SCORE)
    nearest, outside = splat(I32x16, 0), False
    for place in range(np.uint64(near)):
        at = scratch.near[place]
        gaps = load(I32x16, scratch.scores, (at, 0)) - best
        nearest = where(gaps == 0, listed[at], nearest)
        lowest, second = minimum(lowest, gaps), minimum(second, maximum(lowest, gaps))
        if residuals[listed[at]] == np.inf:
            outside |= mask_bits(gaps == 0) != 0
    return nearest, second, outside


@inline
def _whole_units(distances: Any) -> Any:
    """Rounded down into the range of uint16. NaN becomes 0."""
    return convert(I32x16, minimum(maximum(distances, 0), UNKNOWN))


@inline
def _keep_bounds(
    bounds: TileBounds, tile: int, upper: Any, listed: np.ndarray, count: int, margins: np.ndarray
) -> None:
    """The growth is rounded up. The listed margins have no need to lose it, so it is added here."""
    growth = greatest(_whole_units(upper - load(F32x16, bounds.upper, (tile, 0)) + 1.01))
    store(bounds.upper, (tile, 0), upper)
    bounds.state[tile, GROWTH], bounds.state[tile, NEAR_DRIFT] = growth, 0
    for at in range(0, count, 8):
        found = load(I32x8, margins, at)
        store(margins, at, where(found == 0, 0, minimum(found + growth, UNKNOWN)))
    for at in range(np.uint64(count)):
        bounds.margins[tile, listed[at]] = margins[at]


@parallel
def assign_elkan(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    tiles: SortedTiles,
    quantized: YinyangCenters,
    centers: np.ndarray,
    active: np.ndarray,
    bounds: TileBounds,
    labels: np.ndarray,
    scratch: ElkanScratch,
    recheck: RecheckScratch,
) -> None:
    """These `blocks` count tiles, not rows. Each centre is a group of its own, in its own order."""
    k, pairs = len(centers) // len(active), tiles.values.shape[1] - 1
    for b in range(piece[0], piece[1]):
        problem, first, length = blocks[b, 0], np.uint64(blocks[b, 1]), np.uint64(blocks[b, 2])
        if not active[problem]:
            continue
        slot, max_residual = problem * bounds.margins.shape[1], np.float32(0)
        values, half_norms = quantized.values[slot:], quantized.half_norms[slot:]
        for c in range(np.uint64(k)):
            max_residual = max(max_residual, quantized.max_residuals[problem, c])

        # A list that was read back as soon as it was written would stall the processor.
        start = 0
        for at in range(length):
            tile, scratch.counts[at] = first + at, 0
            used_up = _loosen(bounds, tile, quantized.group_drifts[problem])
            if used_up & (tiles.residuals[tile] < np.inf):
                scratch.counts[at] = _list_used_up(bounds, tile, k, scratch.lists[start:])
                start += scratch.counts[at] + CENTERS_AT_ONCE - 1
        start = 0
        for at in range(length):
            tile, count, listed = first + at, scratch.counts[at], scratch.lists[start:]
            if count == 0:
                continue
            start += count + CENTERS_AT_ONCE - 1
            best = _score(tiles.values[tile], values, half_norms, listed, count, scratch.scores)
            half_squares = best + load(I32x16, tiles.values, (tile, pairs, 0)) + 1
            distances = sqrt(convert(F32x16, half_squares) * 2)
            residuals = tiles.residuals[tile] + max_residual
            while True:
                near = _find_margins(scratch, count, best, greatest(distances), residuals)
                two = _two_nearest(scratch, listed, near, best, quantized.residuals[slot:])
                nearest, second, outside = two
                if not outside or residuals == np.inf:
                    break
                residuals = np.float32(np.inf)  # Such a centre gives no upper bound.
            near_margins = _whole_units(_margins(convert(F32x16, second), distances, residuals))
            bounds.state[tile, NEAR_MARGIN] = least(near_margins)
            _keep_bounds(bounds, tile, distances + residuals, listed, count, scratch.margins)

            rows, own = tiles.rows[tile], bounds.labels[tile]
            close_calls = mask_bits(near_margins == 0)
            moved = ALL_ROWS ^ mask_bits(load(I32x16, own, 0) == nearest) | close_calls
            store(own, 0, nearest)
            while close_calls:
                r, candidates = lowest_lane(close_calls), 0
                distance = splat(F32x4, lane(distances, r))
                for place in scratch.near[:near]:
                    gap = splat(F32x4, scratch.scores[place, r] - lane(best, r))
                    recheck.candidates[candidates] = problem * k + listed[place]
                    candidates += lane(_margins(gap, distance, residuals), 0) < 1
                center = nearest_candidate(source, np.int64(rows[r]), centers, candidates, recheck)
                own[r] = center - problem * k
                close_calls &= close_calls - 1
            while moved:
                r = lowest_lane(moved)
                labels[np.uint32(rows[np.uint64(r)])] = own[np.uint64(r)]
                moved &= moved - 1
