"""The Yinyang screen (Ding et al., 2015), for large k·d: int16 scores, and bounds for groups.

Each row keeps an upper bound on the distance to its own centre, and for each group of centres a
lower bound on the distance to any other centre there. A round loosens them by how far the centres
drifted, and scores a row against a group only where the bound is violated: lower < upper. Rows go
through in blocks that fit the cache, and a block's bounds are (groups, rows) uint16, so that they
are handled 32 rows at a time. `yinyang_bounds` derives them. Where the principal axes pay, a
violated bound is first tightened from the `projection`s, in a third of the columns.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.lists import list_lanes
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.reductions import least
from ..runtime.rows import CACHE_LINE, PICK_BYTES, Source, prefetch_row
from ..runtime.simd import (
    add_saturating,
    lane,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    subtract_saturating,
)
from ..runtime.vectors import F32x4, I32x4, U16x32
from ..runtime.worker_slots import Piece, parallel
from .distances import RecheckScratch, nearest_candidate
from .pairs import four_pair_dots, gather
from .panels import least_scores, panel_scores
from .quantize import LARGEST_SCORE, QuantizedRows
from .yinyang_bounds import (
    UNKNOWN,
    YinyangCenters,
    highest_score_within,
    lower_bound,
    lower_bounds,
    upper_bound,
    upper_bounds,
)

BOUND_LANES = 32
ROWS_AHEAD = 8


class YinyangScratch(NamedTuple):
    """One thread's."""

    listed: np.ndarray  # (rows in a block + 8,) uint16
    least: np.ndarray  # the same, int32: each listed row's least score
    closest: np.ndarray  # (3, rows in a block) uint16: least bound, its group, and the next least
    scores: np.ndarray  # (slots of a problem,) int32
    visited: np.ndarray  # (groups + 1,) int32
    scored: np.ndarray  # int64: it counts pairs of a row and a group, as projections and in full


class Projected(NamedTuple):
    """Rows and centres on the principal axes. The rows' residuals include `Axes.error`."""

    in_use: np.ndarray  # (1,) bool
    rows: QuantizedRows
    centers: YinyangCenters


class BlockBounds(NamedTuple):
    problem: int
    first: int  # row
    length: int
    first_slot: int
    group_slots: int
    max_residual: float  # of any of the problem's centres
    lower: np.ndarray  # (groups, rows in a block) uint16
    upper: np.ndarray  # (rows in a block,) uint16; 0 for a row that is not to be screened
    own: np.ndarray  # (rows in a block,) int32: the slot of each row's centre; -1 before it has one


@inline
def _reset_bounds(block: BlockBounds, rows: QuantizedRows) -> None:
    """The bounds of a first round, which say nothing."""
    for r in range(len(block.upper)):
        screened = r < block.length and rows.residuals[block.first + r] < np.inf
        block.upper[r] = UNKNOWN if screened else 0
        block.own[r] = -1 if screened else 0
    for group in range(len(block.lower)):
        for r in range(0, len(block.upper), BOUND_LANES):
            store(block.lower, (group, r), splat(U16x32, 0))


@inline
def _loosen_lower_bounds(
    block: BlockBounds, quantized: YinyangCenters, closest: np.ndarray
) -> None:
    for r in range(0, block.length, BOUND_LANES):
        store(closest, (0, r), splat(U16x32, UNKNOWN))
    for group in range(len(block.lower)):
        drift = quantized.group_drifts[block.problem, group]
        for r in range(0, block.length, BOUND_LANES):
            lower = subtract_saturating(load(U16x32, block.lower, (group, r)), drift)
            store(block.lower, (group, r), lower)
            store(closest, (0, r), minimum(lower, load(U16x32, closest, (0, r))))


@inline
def _four_listed(listed: np.ndarray, at: int) -> tuple[Any, ...]:
    return (
        np.uint64(listed[np.uint64(at)]),
        np.uint64(listed[np.uint64(at + 1)]),
        np.uint64(listed[np.uint64(at + 2)]),
        np.uint64(listed[np.uint64(at + 3)]),
    )


@inline
def _scatter(array: np.ndarray, at: tuple[Any, ...], values: Any) -> None:
    array[at[0]], array[at[1]] = lane(values, 0), lane(values, 1)
    array[at[2]], array[at[3]] = lane(values, 2), lane(values, 3)


@inline
def _fill_out(listed: np.ndarray, count: int) -> None:
    """Rows are taken four at a time, and scoring the last one again does no harm."""
    listed[count] = listed[count + 1] = listed[count + 2] = listed[max(count - 1, 0)]


@inline
def _loosen_upper_bounds(
    block: BlockBounds, quantized: YinyangCenters, scratch: YinyangScratch
) -> None:
    for r in range(np.uint64(block.length)):
        scratch.listed[r] = quantized.drifts[np.uint64(block.own[r])]
    for r in range(0, block.length, BOUND_LANES):
        upper = load(U16x32, block.upper, r)
        loosened = add_saturating(upper, load(U16x32, scratch.listed, r))
        store(block.upper, r, where(upper == 0, 0, loosened))


@inline
def _tighten_upper_bounds(
    block: BlockBounds,
    rows: QuantizedRows,
    quantized: YinyangCenters,
    listed: np.ndarray,
    count: int,
) -> None:
    """Measure the listed rows' distances to their own centres."""
    own, first = block.own, np.uint64(block.first)
    values, pitch = rows.values, rows.values.strides[0]
    _fill_out(listed, count)
    for at in range(0, count, 4):
        for ahead in range(at + ROWS_AHEAD, min(at + ROWS_AHEAD + 4, count) if pitch > 32 else 0):
            start = np.int64(values.ctypes.data) + (block.first + listed[np.uint64(ahead)]) * pitch
            for offset in range(0, min(pitch, 4 * CACHE_LINE), CACHE_LINE):
                prefetch(start + offset)
        r = _four_listed(listed, at)
        x = (first + r[0], first + r[1], first + r[2], first + r[3])
        c = (np.uint64(own[r[0]]), np.uint64(own[r[1]]), np.uint64(own[r[2]]), np.uint64(own[r[3]]))
        scores = gather(I32x4, quantized.half_norms, c) - four_pair_dots(
            values, x, quantized.values, c
        )
        residuals = gather(F32x4, rows.residuals, x) + gather(F32x4, quantized.residuals, c)
        half_norms = gather(I32x4, rows.half_norms, x)
        _scatter(block.upper, r, upper_bounds(scores, half_norms, residuals))


@inline
def _list_violations(block: BlockBounds, lower: np.ndarray, listed: np.ndarray) -> int:
    count = 0
    for r in range(0, block.length, BOUND_LANES):
        violated = mask_bits(load(U16x32, lower, r) < load(U16x32, block.upper, r))
        count = list_lanes(violated, BOUND_LANES, r, listed, count)
    return count


@inline
def _tighten_lower_bounds(
    block: BlockBounds,
    rows: QuantizedRows,
    quantized: YinyangCenters,
    scratch: YinyangScratch,
    busy: bool,
) -> int:
    """Score each group against the rows for which its bound is violated. Returns how often.

    If this block is `busy`, the next will be too, and its rows are fetched meanwhile.
    """
    listed, width = scratch.listed, len(quantized.lanes)
    panels, center_norms = quantized.panels, quantized.half_norms
    span = slice(block.first, block.first + block.length)
    values = rows.values[block.first :]
    half_norms, residuals = rows.half_norms[span], rows.residuals[span]
    max_residual, group_panels = block.max_residual, block.group_slots // width
    ahead = np.int64(values.ctypes.data) + block.length * values.strides[0]
    end = ahead + block.length * values.strides[0] * busy
    burst = CACHE_LINE * min(1 + values.strides[0] // 32, 12)
    scored = 0
    for group in range(len(block.lower)):
        lower = block.lower[group]
        count = _list_violations(block, lower, listed)
        scored += count
        _fill_out(listed, count)
        first_panel = block.first_slot // width + group * group_panels
        for at in range(0, count, 4):
            r = _four_listed(listed, at)
            own, scores = gather(I32x4, block.own, r), splat(I32x4, LARGEST_SCORE)
            if ahead < end:
                for offset in range(0, burst, CACHE_LINE):
                    prefetch(ahead + offset)
                ahead += burst
            panel = first_panel
            while True:
                found = least_scores(values, r, panels, center_norms, panel, quantized.lanes, own)
                scores = minimum(scores, found)
                panel += 1
                if panel == first_panel + group_panels:
                    break
            store(scratch.least, at, scores)
        # In a loop of its own, the long wait for a square root holds up no multiply-adds.
        for at in range(0, count, 4):
            r = _four_listed(listed, at)
            scores = load(I32x4, scratch.least, at)
            error = gather(F32x4, residuals, r) + max_residual
            _scatter(lower, r, lower_bounds(scores, gather(I32x4, half_norms, r), error))
    return scored


@inline
def _find_closest_groups(block: BlockBounds, closest: np.ndarray) -> None:
    for r in range(0, block.length, BOUND_LANES):
        best = second = best_group = splat(U16x32, UNKNOWN)
        for group in range(len(block.lower)):
            lower = load(U16x32, block.lower, (group, r))
            best_group = where(lower < best, group, best_group)
            best, second = minimum(best, lower), minimum(second, maximum(best, lower))
        store(closest, (0, r), best)
        store(closest, (1, r), best_group)
        store(closest, (2, r), second)


@inline
def _least_in_group(scores: np.ndarray, group: int, group_slots: int) -> int:
    lowest = splat(I32x4, LARGEST_SCORE)
    for place in range(group * group_slots, (group + 1) * group_slots, 4):
        lowest = minimum(lowest, load(I32x4, scores, place))
    return least(lowest)


@inline
def _find(scores: np.ndarray, place: int, score: int) -> int:
    while True:
        found = mask_bits(load(I32x4, scores, place) == score)
        if found:
            return place + lowest_lane(found)
        place += 4


@inline
def _find_nearest(
    source: Source,
    block: BlockBounds,
    r: int,
    rows: QuantizedRows,
    quantized: YinyangCenters,
    centers: np.ndarray,
    scratch: YinyangScratch,
    recheck: RecheckScratch,
) -> int:
    """The nearest centre of a row whose tightened bounds are still violated."""
    row, size, width = block.first + r, block.group_slots, len(quantized.lanes)
    scores, visited = scratch.scores, scratch.visited
    panels, center_norms = quantized.panels, quantized.half_norms
    half_norm, residual = rows.half_norms[row], rows.residuals[row]
    error = residual + block.max_residual

    # Score the closest group, the row's own, and then any that the best score so far leaves open.
    closest = np.int64(scratch.closest[1, r])
    own = (block.own[r] - block.first_slot) // size if block.own[r] >= 0 else closest
    visited[0], visited[1], count = closest, own, 1 + (own != closest)
    upper, done, searched = np.int64(block.upper[r]), 0, False
    while done < count:
        group = visited[done]
        for place in range(group * size, (group + 1) * size, width):
            panel = (block.first_slot + place) // width
            one = panel_scores(rows.values, (row,), panels, center_norms, panel, quantized.lanes)
            store(scores, place, one)
        lowest = _least_in_group(scores, group, size)
        slot = block.first_slot + _find(scores, group * size, lowest)
        upper = min(upper, upper_bound(lowest, half_norm, residual + quantized.residuals[slot]))
        done += 1
        if done == count and not searched and scratch.closest[2, r] < upper:
            searched = True
            for other in range(len(block.lower)):
                if block.lower[other, r] < upper and other != closest and other != own:
                    visited[count] = other
                    count += 1

    highest, candidates = highest_score_within(upper, half_norm, error), 0
    for visit in range(count):
        group = visited[visit]
        for place in range(group * size, (group + 1) * size, 4):
            within = mask_bits(load(I32x4, scores, place) <= highest)
            while within:
                slot = block.first_slot + place + lowest_lane(within)
                recheck.candidates[candidates] = quantized.centers[slot]
                candidates += 1
                within &= within - 1
    nearest = int(recheck.candidates[0])
    if candidates > 1:
        nearest = nearest_candidate(source, row, centers, candidates, recheck)

    block.own[r] = slot = quantized.slots[nearest]
    place = slot - block.first_slot
    block.upper[r] = upper_bound(scores[place], half_norm, residual + quantized.residuals[slot])
    scores[place] = LARGEST_SCORE
    for visit in range(count):
        group = visited[visit]
        lowest = _least_in_group(scores, group, size)
        block.lower[group, r] = lower_bound(lowest, half_norm, error)
    return nearest


@parallel
def assign_yinyang(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    rows: QuantizedRows,
    quantized: YinyangCenters,
    projected: Projected,
    centers: np.ndarray,
    active: np.ndarray,
    fresh: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    own: np.ndarray,
    labels: np.ndarray,
    scratch: YinyangScratch,
    recheck: RecheckScratch,
) -> None:
    """Label the rows inside the ball. A `fresh` problem has no bounds yet."""
    k, slots = len(centers) // len(active), len(quantized.centers) // len(active)
    last_problem = -1
    max_residual: Any = np.float32(0)
    for b in range(piece[0], piece[1]):
        problem, kept = blocks[b, 0], blocks[b, 3]
        if not active[problem]:
            continue
        if problem != last_problem:
            last_problem, max_residual = problem, np.float32(0)
            for group in range(lower.shape[1]):
                max_residual = max(max_residual, quantized.max_residuals[problem, group])
        block = BlockBounds(
            problem,
            blocks[b, 1],
            blocks[b, 2],
            problem * slots,
            slots // lower.shape[1],
            max_residual,
            lower[kept],
            upper[kept],
            own[kept],
        )
        if fresh[problem]:
            _reset_bounds(block, rows)
            violated = block.length
        else:
            _loosen_lower_bounds(block, quantized, scratch.closest)
            _loosen_upper_bounds(block, quantized, scratch)
            violated = _list_violations(block, scratch.closest[0], scratch.listed)
            if violated == 0:
                continue
            _tighten_upper_bounds(block, rows, quantized, scratch.listed, violated)
        busy = 2 * violated > block.length
        for in_full in range(0 if projected.in_use[0] else 1, 2):
            own_rows = rows if in_full else projected.rows
            own_centers = quantized if in_full else projected.centers
            scored = _tighten_lower_bounds(block, own_rows, own_centers, scratch, busy)
            scratch.scored[in_full] += scored
            # Projections rule out nothing without upper bounds, which the closest group gives.
            if not (in_full or fresh[problem]):
                continue
            _find_closest_groups(block, scratch.closest)
            remaining = _list_violations(block, scratch.closest[0], scratch.listed)
            before = recheck.rechecks[0]
            for at in range(remaining):
                r = np.int64(scratch.listed[at])
                # If the rows so far have needed the exact recheck, the next probably will.
                if 4 * (recheck.rechecks[0] - before) > at:
                    ahead = scratch.listed[min(at + 2, remaining - 1)]
                    prefetch_row(source, block.first + ahead, PICK_BYTES)
                if not in_full:
                    scratch.closest[2, r] = UNKNOWN  # No other group is searched yet.
                found = _find_nearest(source, block, r, rows, quantized, centers, scratch, recheck)
                labels[block.first + r] = found - problem * k
