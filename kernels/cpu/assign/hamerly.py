"""The flat screen, for few centres or a single pass: int16 scores against all the centres.

Sixteen rows are turned into a tile, one vector for each pair of columns, and keep their best and
second best score as the direct screen does. The lead of the best is a margin, which the centres
must use up by moving before the row is looked at again (Hamerly, 2010). A clock adds up their
moves, so a row only has to keep the time at which its margin expires.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, processor_has
from ..runtime.lists import list_lanes
from ..runtime.rows import CACHE_LINE, SCATTERED_PREFETCH, Source, prefetch_row
from ..runtime.simd import (
    F32x16,
    I16x2,
    I16x32,
    I32x16,
    U16x32,
    convert,
    load,
    lowest_lane,
    mask_bits,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
    view,
    where,
)
from ..runtime.worker_slots import Piece, parallel
from .direct import CENTERS_AT_ONCE, TILE_ROWS
from .distances import RecheckScratch, nearest_candidate
from .pairs import add_pair_products, transpose_rows
from .quantize import (
    LARGEST_SCORE,
    RADIUS,
    QuantizedRows,
    distance_to,
    drift_since,
    quantize_block,
    quantize_point,
)

MARK_LANES = 32
# Where a tile's sums are one register, four of them would wait for each other's multiply-adds.
TWO_CHAINS = processor_has("avx512bw")
# A score's lowest bits are replaced by its centre's place in a run of this many centres, and a
# flag for one outside the ball.
RUN = 128
OUTSIDE = RUN
KEY_BITS = 2 * RUN - 1
# Each of two keys is within KEY_BITS of its score, and float32 loses less than that again.
KEY_ERROR = 4.0 * (KEY_BITS + 1)
# Centres that huddle near the origin, as in high dimensions, go on a finer grid than the rows.
LARGEST_CENTER_SCALE = 1024.0
# Moves that add up to this use up any margin.
LARGEST_DRIFT = 4 * RADIUS


class HamerlyCenters(NamedTuple):
    values: np.ndarray  # (problems, k padded to 4, padded d) int16
    half_norms: np.ndarray  # (problems, k padded to 4) int32
    indices: np.ndarray  # the same: each centre's place in its run, plus OUTSIDE if it is
    state: np.ndarray  # (problems, 4) float32: fineness, blur, diameter, clock
    previous: np.ndarray  # the float64 centres that all this was made from


class HamerlyScratch(NamedTuple):
    """One thread's. The middle four are for listed rows, where those are not a whole block."""

    listed: np.ndarray  # (rows in a block + 32,) uint16
    half_norms: np.ndarray
    residuals: np.ndarray
    labels: np.ndarray
    drift_limits: np.ndarray
    tile: np.ndarray  # (padded d / 2, 16) int32
    keys: np.ndarray  # (k padded to 4, 16) int32
    marks: np.ndarray  # (k padded to 32,) uint16: a bit for each row that the centre is open to


class SinglePass(NamedTuple):
    """If `batch` has any rows, each block is put on the grid as it comes, and then forgotten.

    The grid rows and the expiries then need room for one block only.
    """

    origins: np.ndarray
    scales: np.ndarray
    batch: np.ndarray
    largest: np.ndarray  # (1,) float64: raised to what `quantize_block` returns
    most_rechecks: np.ndarray  # (1,) float64: a thread that has made more leaves its other blocks
    waiting: np.ndarray  # (blocks,) bool: cleared for each block that is labelled


@parallel
def quantize_hamerly_centers(
    piece: Piece,
    centers: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    active: np.ndarray,
    quantized: HamerlyCenters,
) -> None:
    """Bring `flat` up to date with the active problems' centres, and advance their clocks."""
    k = len(centers) // len(active)
    for problem in range(piece[0], piece[1]):
        if not active[problem]:
            continue
        origin, scale = origins[problem], scales[problem]
        farthest = largest_move = next_move = max_residual = 0.0
        for center in range(problem * k, (problem + 1) * k):
            farthest = max(farthest, distance_to(centers, center, origin) * scale)
            move = drift_since(centers, center, quantized.previous) * scale
            largest_move, next_move = (
                max(largest_move, move),
                max(next_move, min(largest_move, move)),
            )
        center_scale = float(np.float32(min(max(RADIUS / farthest, 1.0), LARGEST_CENTER_SCALE)))
        for c in range(k):
            pulled_in = min(scale, RADIUS / distance_to(centers, problem * k + c, origin))
            norm, residual = quantize_point(
                centers,
                problem * k + c,
                origin,
                pulled_in * center_scale,
                quantized.values[problem],
                c,
            )
            quantized.half_norms[problem, c] = int(norm / (2 * center_scale))
            quantized.indices[problem, c] = c % RUN + (0 if pulled_in == scale else OUTSIDE)
            max_residual = max(max_residual, residual / center_scale)
        state = quantized.state[problem]
        state[0], state[1], state[2] = (
            center_scale,
            max_residual,
            2 * (min(farthest, RADIUS) + max_residual),
        )
        # The extra covers the float32 roundings of the clock, the margins and their sum.
        drift = state[3] + min(largest_move + next_move, LARGEST_DRIFT)
        state[3] = drift + (drift + LARGEST_DRIFT) * 2.0**-22


@inline
def _add_pair(sums: Any, tile: np.ndarray, values: np.ndarray, c: int, j: int) -> tuple[Any, ...]:
    rows = view(I16x32, load(I32x16, tile, (j, 0)))
    return (
        add_pair_products(sums[0], rows, load(I16x2, values, (c, 2 * j))),
        add_pair_products(sums[1], rows, load(I16x2, values, (c + 1, 2 * j))),
        add_pair_products(sums[2], rows, load(I16x2, values, (c + 2, 2 * j))),
        add_pair_products(sums[3], rows, load(I16x2, values, (c + 3, 2 * j))),
    )


@inline
def four_dots(
    tile: np.ndarray, pairs: int, values: np.ndarray, c: int, ahead: int, step: int
) -> tuple[Any, ...]:
    """A tile's dot products with centres c to c + 3. An odd last pair must be followed by zeros.

    Meanwhile, memory is fetched from the address `ahead` on, `step` bytes for each pair.
    """
    zero = splat(I32x16, 0)
    even = odd = (zero, zero, zero, zero)
    for j in range(0, pairs, 1 + TWO_CHAINS):
        even = _add_pair(even, tile, values, c, j)
        prefetch(ahead + j * step)
        if TWO_CHAINS:
            odd = _add_pair(odd, tile, values, c, j + 1)
            prefetch(ahead + (j + 1) * step)
    return even[0] + odd[0], even[1] + odd[1], even[2] + odd[2], even[3] + odd[3]


@inline
def _push(
    best: Any,
    second: Any,
    dots: Any,
    quantized: HamerlyCenters,
    at: tuple[Any, Any],
    keys: np.ndarray,
) -> tuple[Any, Any]:
    key = splat(I32x16, quantized.half_norms[at]) - dots & ~KEY_BITS | quantized.indices[at]
    store(keys, (at[1], 0), key)
    return minimum(best, key), minimum(second, maximum(best, key))


@inline
def score_tile(
    quantized: HamerlyCenters,
    problem: int,
    scratch: HamerlyScratch,
    pairs: int,
    ahead: int,
    step: int,
) -> tuple[Any, Any, Any]:
    """The best and second best keys, and where the best one's run starts.

    Meanwhile, memory is fetched from the address `ahead` on, `step` bytes at a time.
    """
    best = second = before_run = splat(I32x16, LARGEST_SCORE)
    best_run = splat(I32x16, 0)
    p, keys, values = np.uint64(problem), scratch.keys, quantized.values[problem]
    for c in range(0, len(keys), CENTERS_AT_ONCE):
        if c % RUN == 0:
            best_run, before_run = where(best < before_run, c - RUN, best_run), best
        c0, c1, c2, c3 = np.uint64(c), np.uint64(c + 1), np.uint64(c + 2), np.uint64(c + 3)
        s0, s1, s2, s3 = four_dots(scratch.tile, pairs, values, c, ahead, step)
        ahead += pairs * step
        best, second = _push(best, second, s0, quantized, (p, c0), keys)
        best, second = _push(best, second, s1, quantized, (p, c1), keys)
        best, second = _push(best, second, s2, quantized, (p, c2), keys)
        best, second = _push(best, second, s3, quantized, (p, c3), keys)
    return best, second, where(best < before_run, (len(keys) - 1) & -RUN, best_run)


@inline
def required_margin(
    best: Any, second: Any, half_norms: Any, residuals: Any, state: np.ndarray
) -> tuple[Any, Any]:
    """The lead in keys that rules a centre out, and the margin that each key beyond it is worth.

    Let grid row q lie r and r' from two grid centres; half of r'² - r² is the lead in scores over
    the fineness. Moving q by its residual e, to the true row, changes that half by at most e times
    the distance between the centres, which is within the diameter, and within r + r'. Dividing by
    half the sum of the distances gives their difference, from which the true centres take at most
    twice the blur. `span` is at least that sum, for the second best and for any centre that the
    triangle inequality leaves in doubt; one farther still only gains margin.
    """
    center_scale, max_residual, diameter = state[0], state[1], state[2]
    # The two squared distances, rounded up past what keys and float32 have lost.
    squares = (best + second) * (2 / center_scale) + convert(F32x16, half_norms) * 4 + 8192
    span = sqrt(squares * 2) + (residuals + max_residual) * 4
    required = (residuals * minimum(span, diameter) + span * max_residual) * (
        center_scale * (1 + 2.0**-16)
    )
    return required + KEY_ERROR, splat(F32x16, 2 / center_scale) / span


@inline
def _mark_candidates(
    source: Source, first: int, at: int, ambiguous: int, highest: Any, scratch: HamerlyScratch
) -> None:
    """Mark the keys up to `highest`, while the tile's close rows are fetched."""
    while ambiguous:
        prefetch_row(
            source, first + scratch.listed[at + lowest_lane(ambiguous)], SCATTERED_PREFETCH
        )
        ambiguous &= ambiguous - 1
    for c in range(np.uint64(len(scratch.keys))):
        above = convert(F32x16, load(I32x16, scratch.keys, (c, 0))) > highest
        scratch.marks[c] = ~mask_bits(above)


@inline
def _screen_rows(
    source: Source,
    place: tuple[int, int, int],
    whole: bool,
    values: np.ndarray,
    per_row: tuple[np.ndarray, ...],
    quantized: HamerlyCenters,
    centers: np.ndarray,
    scratch: HamerlyScratch,
    recheck: RecheckScratch,
) -> None:
    """Write the labels and expiries of the listed rows."""
    problem, first, count = place
    half_norms, residuals, labels, drift_limits = per_row
    listed, state, pitch = scratch.listed, quantized.state[problem], values.strides[0]
    pairs, k = (source.columns + 1) >> 1, len(centers) // len(quantized.state)
    start = np.int64(values.ctypes.data)
    step = 1 + TILE_ROWS * pitch * CENTERS_AT_ONCE // (pairs * len(scratch.keys)) if whole else 0
    for at in range(0, count, TILE_ROWS):
        transpose_rows(values, listed, at, scratch.tile)
        if not whole:
            for r in range(at + TILE_ROWS, min(at + 2 * TILE_ROWS, count)):
                for offset in range(0, min(pitch, 4 * CACHE_LINE), CACHE_LINE):
                    prefetch(start + listed[np.uint64(r)] * pitch + offset)
        ahead = start + (at + TILE_ROWS) * pitch
        best_key, second_key, run = score_tile(quantized, problem, scratch, pairs, ahead, step)

        best, second = convert(F32x16, best_key), convert(F32x16, second_key)
        norms, own_residuals = load(I32x16, half_norms, at), load(F32x16, residuals, at)
        required, per_key = required_margin(best, second, norms, own_residuals, state)
        # A row or a best centre outside the ball has no bound. The row's keys may even be wild.
        unbounded = (best_key & OUTSIDE == OUTSIDE) | (own_residuals == np.inf)
        required = where(unbounded, np.inf, required)
        margin = second - best - required
        store(labels, at, run | best_key & (RUN - 1))
        store(drift_limits, at, where(margin <= 0, 0, margin * per_key + state[3]))

        ambiguous = mask_bits(margin <= 0) & (1 << min(count - at, TILE_ROWS)) - 1
        if ambiguous:
            _mark_candidates(source, first, at, ambiguous, best + required, scratch)
        while ambiguous:
            r, candidates = lowest_lane(ambiguous), 0
            for c in range(0, k, MARK_LANES):
                marked = mask_bits(load(U16x32, scratch.marks, c) & (1 << r) > 0)
                while marked and c + lowest_lane(marked) < k:
                    recheck.candidates[candidates] = problem * k + c + lowest_lane(marked)
                    candidates, marked = candidates + 1, marked & (marked - 1)
            row = first + listed[at + r]
            labels[at + r] = (
                nearest_candidate(source, row, centers, candidates, recheck) - problem * k
            )
            ambiguous &= ambiguous - 1


@parallel
def assign_hamerly(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    rows: QuantizedRows,
    quantized: HamerlyCenters,
    centers: np.ndarray,
    active: np.ndarray,
    drift_limits: np.ndarray,
    labels: np.ndarray,
    scratch: HamerlyScratch,
    recheck: RecheckScratch,
    stream: SinglePass,
) -> None:
    """`expiries` is (blocks, rows in a block) float32, and zero before the first round."""
    listed, largest = scratch.listed, 0.0
    for b in range(piece[0], piece[1]):
        problem, first, length = blocks[b, 0], blocks[b, 1], blocks[b, 2]
        if not active[problem]:
            continue
        kept, own_limits = first, drift_limits[0 if len(stream.batch) else blocks[b, 3]]
        if len(stream.batch):
            if recheck.rechecks[0] > stream.most_rechecks[0] or not stream.waiting[b]:
                continue
            stream.waiting[b] = False
            kept, origin, scale = 0, stream.origins[problem], stream.scales[problem]
            outside = quantize_block(source, (first, length), origin, scale, rows, 0, stream.batch)
            largest = max(largest, outside)
            for r in range(0, length, TILE_ROWS):
                store(own_limits, r, splat(F32x16, 0))
        drift, count = quantized.state[problem, 3], 0
        for r in range(0, length, TILE_ROWS):
            violated = mask_bits(load(F32x16, own_limits, r) <= drift)
            count = list_lanes(
                violated & (1 << min(length - r, TILE_ROWS)) - 1, 16, r, listed, count
            )

        # Where most rows have expired, gathering them costs more than taking them all.
        whole = 4 * count > 3 * length and length % TILE_ROWS == 0
        in_place = (rows.half_norms[kept:], rows.residuals[kept:], labels[first:], own_limits)
        gathered = (scratch.half_norms, scratch.residuals, scratch.labels, scratch.drift_limits)
        if whole:
            count = 0
            for r in range(0, length, TILE_ROWS):
                count = list_lanes(0xFFFF, 16, r, listed, count)
        else:
            for at in range(np.uint64(count)):
                gathered[0][at], gathered[1][at] = in_place[0][listed[at]], in_place[1][listed[at]]
            for at in range(count, count + TILE_ROWS):
                listed[at] = 0
        _screen_rows(
            source,
            (problem, first, count),
            whole,
            rows.values[kept:],
            in_place if whole else gathered,
            quantized,
            centers,
            scratch,
            recheck,
        )
        for at in range(np.uint64(0 if whole else count)):
            in_place[2][listed[at]], in_place[3][listed[at]] = gathered[2][at], gathered[3][at]
    stream.largest[0] = max(stream.largest[0], largest)
