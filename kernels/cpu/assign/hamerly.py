"""The Hamerly screen, for few centres or a single pass: int16 scores against all the centres.

Sixteen rows, quantised as in `quantize`, are transposed into a tile with one vector for each pair
of columns. Each row keeps its least and second least key: a score, with the centre's index in its
low bits. From those two follows a margin, a lower bound on how much nearer the best centre is than
any other. The label holds until the centres have drifted by that margin (Hamerly, 2010). One
cumulative drift serves a whole problem, so a row keeps only the drift at which its bound is
violated, and a round writes nothing for the rows that it skips.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, processor_has
from ..runtime.lists import list_lanes
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.rows import CACHE_LINE, PICK_BYTES, Source, prefetch_row
from ..runtime.simd import convert, load, maximum, minimum, prefetch, splat, sqrt, store, view
from ..runtime.vectors import F32x16, I16x2, I16x32, I32x16, U16x32
from ..runtime.worker_slots import Piece, parallel
from .direct import CENTERS_AT_ONCE, TILE_ROWS
from .distances import RecheckScratch, distance_to, nearest_candidate
from .pairs import add_pair_products, transpose_rows
from .quantize import (
    LARGEST_SCORE,
    RADIUS,
    QuantizedRows,
    drift_since,
    quantize_block,
    quantize_point,
)

MARK_LANES = 32
# To gather a row's state and scatter it back takes as long as this many products.
GATHERING_WORK = 400
# Where a tile's sums are one register, four of them would wait for each other's multiply-adds.
TWO_CHAINS = processor_has("avx512bw")
# A key's low 8 bits hold the centre's index within a run of 128, and a flag for a centre that lies
# outside the ball.
RUN = 128
OUTSIDE = RUN
KEY_BITS = 2 * RUN - 1
# Two keys are each within 256 of their score, and float32 loses under 512 of their difference.
KEY_ERROR = 4.0 * (KEY_BITS + 1)
# Centres that all lie near the origin, as in high dimensions, are scaled up by as much as this
# before they are quantised, which shrinks their residuals.
LARGEST_CENTER_SCALE = 1024.0
# No margin is this large, so a larger drift in one round can be cut to it.
LARGEST_DRIFT = 4 * RADIUS
# The columns of `HamerlyCenters.state`, which `required_margin` explains.
CENTER_SCALE, MAX_RESIDUAL, DIAMETER, DRIFT = range(4)


class HamerlyCenters(NamedTuple):
    values: np.ndarray  # (problems, k padded to 4, padded d) int16: p, a centre times its scale s
    half_norms: np.ndarray  # (problems, k padded to 4) int32: |p|² / 2s
    indices: np.ndarray  # the same: the low bits of each centre's keys
    state: np.ndarray  # (problems, 4) float32
    previous: np.ndarray  # the float64 centres of the last call, from which drifts are measured


class RowState(NamedTuple):
    """What the screen reads and writes for each row of a block, or for each listed row."""

    half_norms: np.ndarray  # int32, as in `QuantizedRows`
    residuals: np.ndarray  # float32, likewise
    labels: np.ndarray  # int32
    drift_limits: np.ndarray  # float32: the cumulative drift at which the row's bound is violated


class HamerlyScratch(NamedTuple):
    """One thread's."""

    listed: np.ndarray  # (rows in a block + 32,) uint16: the rows whose bounds are violated
    gathered: RowState  # of the listed rows, unless they are the whole block
    tile: np.ndarray  # (padded d / 2, 16) int32
    keys: np.ndarray  # (k padded to 4, 16) int32
    marks: np.ndarray  # (k padded to 32,) uint16: a bit for each row that has it as candidate


class SinglePass(NamedTuple):
    """If `batch` has any rows, each block is quantised as it comes, and then forgotten.

    The int16 rows and the drift limits then hold one block only.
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
    """Quantise the active problems' centres, and add their moves to the cumulative drift."""
    k = len(centers) // len(active)
    for problem in range(piece[0], piece[1]):
        if not active[problem]:
            continue
        origin, scale = origins[problem], scales[problem]
        farthest = largest_move = next_move = max_residual = 0.0
        for center in range(problem * k, (problem + 1) * k):
            farthest = max(farthest, distance_to(centers, center, origin) * scale)
            move = drift_since(centers, center, quantized.previous) * scale
            next_move = max(next_move, min(largest_move, move))
            largest_move = max(largest_move, move)
        center_scale = float(np.float32(min(max(RADIUS / farthest, 1.0), LARGEST_CENTER_SCALE)))
        for c in range(k):
            center, out = problem * k + c, quantized.values[problem]
            # A centre outside the ball is projected onto it, by a smaller scale.
            shrunk = min(scale, RADIUS / distance_to(centers, center, origin))
            norm, residual = quantize_point(centers, center, origin, shrunk * center_scale, out, c)
            quantized.half_norms[problem, c] = int(norm / (2 * center_scale))
            quantized.indices[problem, c] = c % RUN + (0 if shrunk == scale else OUTSIDE)
            max_residual = max(max_residual, residual / center_scale)
        state = quantized.state[problem]
        state[CENTER_SCALE], state[MAX_RESIDUAL] = center_scale, max_residual
        state[DIAMETER] = 2 * (min(farthest, RADIUS) + max_residual)
        # A margin shrinks by at most the move of the row's own centre plus that of one other.
        # The extra covers the float32 roundings, of 2**-24 each, of the drift and the limits.
        drift = state[DRIFT] + min(largest_move + next_move, LARGEST_DRIFT)
        state[DRIFT] = drift + (drift + LARGEST_DRIFT) * 2.0**-22


@inline
def _add_pair(sums: Any, tile: np.ndarray, values: np.ndarray, c: Any, j: int) -> tuple[Any, ...]:
    rows = view(I16x32, load(I32x16, tile, (j, 0)))
    return (
        add_pair_products(sums[0], rows, load(I16x2, values, (c[0], 2 * j))),
        add_pair_products(sums[1], rows, load(I16x2, values, (c[1], 2 * j))),
        add_pair_products(sums[2], rows, load(I16x2, values, (c[2], 2 * j))),
        add_pair_products(sums[3], rows, load(I16x2, values, (c[3], 2 * j))),
    )


@inline
def four_listed_dots(
    tile: np.ndarray, pairs: int, values: np.ndarray, c: tuple[Any, ...], ahead: int, step: int
) -> tuple[Any, ...]:
    """A tile's dot products with four centres. An odd last pair must be followed by zeros.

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
def four_dots(
    tile: np.ndarray, pairs: int, values: np.ndarray, c: int, ahead: int, step: int
) -> tuple[Any, ...]:
    """The same for centres c to c + 3."""
    return four_listed_dots(tile, pairs, values, (c, c + 1, c + 2, c + 3), ahead, step)


@inline
def _push(
    best: Any,
    second: Any,
    dots: Any,
    quantized: HamerlyCenters,
    at: tuple[Any, Any],
    keys: np.ndarray,
) -> tuple[Any, Any]:
    """Store a centre's keys, and take them into the running least and second least."""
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
    """The difference of keys that rules a centre out, and the distance that each key more is worth.

    Let q be the quantised row and e its residual. Let r₁ and r₂ be its distances to the best and to
    another quantised centre, s the centres' scale, and b their largest residual.

    1. The two keys differ by g = s (r₂² - r₁²) / 2, give or take KEY_ERROR.
    2. Going from q to the true row, whose distances are t₁ and t₂, changes (r₂² - r₁²) / 2 by at
       most e m. Here m bounds the distance between the centres: min(diameter, span).
    3. With span >= t₁ + t₂, that gives t₂ - t₁ >= 2 (g / s - e m) / span.
    4. Going to the true centres takes off at most 2b.

    So the true margin is at least (g - required) * 2 / (s span), with required = s (e m + b span).
    `span` is r₁ + r₂ + 4 (e + b) or more, for the second best centre. A centre too far for step 3
    lies over 2e + 4b beyond the second best, so by the triangle inequality its margin is larger.
    """
    center_scale, max_residual = state[CENTER_SCALE], state[MAX_RESIDUAL]
    # r₁² + r₂², plus more than the keys and float32 have lost. r₁ + r₂ <= √(2 squares).
    squares = (best + second) * (2 / center_scale) + convert(F32x16, half_norms) * 4 + 8192
    span = sqrt(squares * 2) + (residuals + max_residual) * 4
    error = residuals * minimum(span, state[DIAMETER]) + span * max_residual
    required = error * (center_scale * (1 + 2.0**-16))  # the factor covers float32's roundings
    return required + KEY_ERROR, splat(F32x16, 2 / center_scale) / span


@inline
def _mark_candidates(
    source: Source, first: int, at: int, ambiguous: int, highest: Any, scratch: HamerlyScratch
) -> None:
    """Mark the keys up to `highest`, while the rows that need the recheck are prefetched."""
    while ambiguous:
        prefetch_row(source, first + scratch.listed[at + lowest_lane(ambiguous)], PICK_BYTES)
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
    per_row: RowState,
    quantized: HamerlyCenters,
    centers: np.ndarray,
    scratch: HamerlyScratch,
    recheck: RecheckScratch,
) -> None:
    """Write the labels and drift limits of the listed rows. `place` is (problem, first, count)."""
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
        # A row outside the ball, whose keys may overflow, or a best centre outside has no bound.
        unbounded = (best_key & OUTSIDE == OUTSIDE) | (own_residuals == np.inf)
        required = where(unbounded, np.inf, required)
        margin = second - best - required
        store(labels, at, run | best_key & (RUN - 1))
        store(drift_limits, at, where(margin <= 0, 0, margin * per_key + state[DRIFT]))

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
            nearest = nearest_candidate(source, row, centers, candidates, recheck)
            labels[at + r] = nearest - problem * k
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
    """`drift_limits` is (blocks, rows in a block) float32, and zero before the first round."""
    listed, gathered = scratch.listed, scratch.gathered
    largest, row_work = 0.0, (len(scratch.keys) + 4) * (source.columns + 6)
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
        drift, count = quantized.state[problem, DRIFT], 0
        for r in range(0, length, TILE_ROWS):
            violated = mask_bits(load(F32x16, own_limits, r) <= drift)
            violated &= (1 << min(length - r, TILE_ROWS)) - 1
            count = list_lanes(violated, 16, r, listed, count)

        # Where most bounds are violated, gathering those rows costs more than taking them all.
        most = min(0.75, row_work / (row_work + GATHERING_WORK)) * length
        whole = count > most and length % TILE_ROWS == 0
        own = RowState(rows.half_norms[kept:], rows.residuals[kept:], labels[first:], own_limits)
        if whole:
            count = 0
            for r in range(0, length, TILE_ROWS):
                count = list_lanes(0xFFFF, 16, r, listed, count)
        else:
            for at in range(np.uint64(count)):
                gathered.half_norms[at] = own.half_norms[listed[at]]
                gathered.residuals[at] = own.residuals[listed[at]]
            for at in range(count, count + TILE_ROWS):
                listed[at] = 0
        place, values = (problem, first, count), rows.values[kept:]
        per_row = own if whole else gathered
        _screen_rows(source, place, whole, values, per_row, quantized, centers, scratch, recheck)
        for at in range(np.uint64(0 if whole else count)):
            own.labels[listed[at]] = gathered.labels[at]
            own.drift_limits[listed[at]] = gathered.drift_limits[at]
    stream.largest[0] = max(stream.largest[0], largest)
