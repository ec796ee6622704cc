"""A single pass against many centres, most of which the principal axes rule out.

A tile's projections are scored against all the centres'. Each row's best centre by that score is
then scored in full, which bounds the distance to the nearest. Only the pairs whose projections lie
within that bound are scored in full too. `projection` and `yinyang_bounds` derive the bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.rows import Source
from ..runtime.simd import convert, lane, load, minimum, splat, store
from ..runtime.vectors import F32x4, F32x16, F64x16, I32x4, I32x16, U16x16
from ..runtime.worker_slots import Piece, parallel
from .direct import CENTERS_AT_ONCE, TILE_ROWS
from .distances import RecheckScratch, nearest_candidate, nearest_of_all
from .hamerly import SinglePass, four_dots
from .pairs import four_pair_dots, gather, transpose_rows
from .projection import Axes, project_tile
from .quantize import LARGEST_SCORE, QuantizedRows, quantize_block
from .yinyang_bounds import UNKNOWN, lower_bounds, upper_bounds

# A thread judges the axes once it has seen this many rows.
PROBE_ROWS = 128


class ProjectedCenters(NamedTuple):
    """In the centres' own order, with k padded to 4."""

    axes: Axes
    full: QuantizedRows
    projected: QuantizedRows
    max_residual: float  # as in `YinyangCenters`
    most_pairs: float  # for each row: if more are left to score in full, the axes do not pay


class PassScratch(NamedTuple):
    """One thread's."""

    rows: QuantizedRows  # of one tile, as wide as the centres
    listed: np.ndarray  # (16,) uint16: 0 to 15
    tile: np.ndarray  # (padded d / 2, 16) int32
    projected: np.ndarray  # the same, for the projections
    scores: np.ndarray  # (k padded to 4, 16) int32: of the projections
    passed: np.ndarray  # (k + 1,) int64: a centre, and in the low 16 bits the rows that keep it
    pairs: np.ndarray  # (16 k,) int32: 16 times a centre, plus a row; may lie over `scores`
    lower: np.ndarray  # (16 k + 3,) uint16: their lower bounds
    guesses: np.ndarray  # (16,) int32: as `pairs`, for each row and its best projected centre
    upper: np.ndarray  # (16,) int32: each row's least upper bound so far
    nearest: np.ndarray  # (16,) int32: the centre that gave it
    seen: np.ndarray  # (2,) int64: the rows so far, and the pairs that they left


@inline
def _score_projections(centers: QuantizedRows, scratch: PassScratch) -> Any:
    """Returns each row's best centre."""
    best, nearest = splat(I32x16, LARGEST_SCORE), splat(I32x16, 0)
    for c in range(0, len(scratch.scores), CENTERS_AT_ONCE):
        dots = four_dots(scratch.projected, len(scratch.projected), centers.values, c, 0, 0)
        for i in range(CENTERS_AT_ONCE):
            score = splat(I32x16, centers.half_norms[np.uint64(c + i)]) - dots[i]
            store(scratch.scores, (c + i, 0), score)
            best, nearest = minimum(best, score), where(score < best, c + i, nearest)
    return nearest


@inline
def _score_pairs(
    pairs: np.ndarray, count: int, centers: ProjectedCenters, scratch: PassScratch
) -> None:
    """In full. This fills `scratch.lower`, and brings each row's `upper` and `nearest` down."""
    rows, full = scratch.rows, centers.full
    for at in range(0, count, 4):
        last = count - 1
        a, b = pairs[np.uint64(at)], pairs[np.uint64(min(at + 1, last))]
        e, f = pairs[np.uint64(min(at + 2, last))], pairs[np.uint64(min(at + 3, last))]
        r = np.uint64(a & 15), np.uint64(b & 15), np.uint64(e & 15), np.uint64(f & 15)
        c = np.uint64(a >> 4), np.uint64(b >> 4), np.uint64(e >> 4), np.uint64(f >> 4)
        dots = four_pair_dots(rows.values, r, full.values, c)
        scores = gather(I32x4, full.half_norms, c) - dots
        half_norms, residuals = gather(I32x4, rows.half_norms, r), gather(F32x4, rows.residuals, r)
        upper = upper_bounds(scores, half_norms, residuals + gather(F32x4, full.residuals, c))
        lower = lower_bounds(scores, half_norms, residuals + centers.max_residual)
        for i in range(4):
            scratch.lower[np.uint64(at + i)] = lane(lower, i)
            if lane(upper, i) < scratch.upper[r[i]]:
                scratch.upper[r[i]], scratch.nearest[r[i]] = lane(upper, i), c[i]


@inline
def _list_pairs(highest: Any, rows: int, k: int, scratch: PassScratch) -> int:
    """Those whose projections score up to `highest`, for the `rows` that have a bit."""
    kept, count = 0, 0
    for c in range(k):
        keepers = mask_bits(load(I32x16, scratch.scores, (c, 0)) <= highest) & rows
        scratch.passed[np.uint64(kept)] = c << TILE_ROWS | keepers
        kept += keepers != 0
    for at in range(np.uint64(kept)):
        center, keepers = scratch.passed[at] >> TILE_ROWS, scratch.passed[at] & 0xFFFF
        while keepers:
            scratch.pairs[np.uint64(count)] = center * TILE_ROWS + lowest_lane(keepers)
            count, keepers = count + 1, keepers & keepers - 1
    return count


@inline
def _screen_tile(centers: ProjectedCenters, inside: int, k: int, scratch: PassScratch) -> int:
    """Leaves the candidates in `scratch.pairs`, and returns how many there are."""
    rows = scratch.rows
    transpose_rows(rows.values, scratch.listed, 0, scratch.tile)
    half_norms = load(I32x16, rows.half_norms, 0)
    half_norms = project_tile(scratch.tile, half_norms, centers.axes, scratch.projected)
    guesses = _score_projections(centers.projected, scratch)
    store(scratch.nearest, 0, guesses)
    store(scratch.upper, 0, splat(I32x16, UNKNOWN))
    store(
        scratch.guesses, 0, guesses * TILE_ROWS + convert(I32x16, load(U16x16, scratch.listed, 0))
    )
    _score_pairs(scratch.guesses, TILE_ROWS, centers, scratch)

    # As in `highest_score_within`. The reach of an unknown upper bound is the whole ball.
    errors = load(F32x16, rows.residuals, 0) + (centers.max_residual + centers.axes.error)
    reach = convert(F64x16, load(I32x16, scratch.upper, 0)) + convert(F64x16, errors)
    highest = minimum(reach * reach * 0.5 - convert(F64x16, half_norms), LARGEST_SCORE)
    count = _list_pairs(convert(I32x16, highest), inside, k, scratch)
    _score_pairs(scratch.pairs, count, centers, scratch)
    scratch.seen[0] += TILE_ROWS
    scratch.seen[1] += count
    kept = 0
    for at in range(np.uint64(count)):
        pair = scratch.pairs[np.uint64(kept)] = scratch.pairs[at]
        kept += scratch.lower[at] < scratch.upper[np.uint64(pair & 15)]
    return kept


@parallel
def assign_projected(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    quantized: ProjectedCenters,
    centers: np.ndarray,
    labels: np.ndarray,
    scratch: PassScratch,
    recheck: RecheckScratch,
    stream: SinglePass,
) -> None:
    """For one problem. Once the axes do not pay, a thread leaves its other blocks waiting."""
    k, seen, origin, scale = len(centers), scratch.seen, stream.origins[0], stream.scales[0]
    for b in range(piece[0], piece[1]):
        if seen[1] > max(seen[0], PROBE_ROWS) * quantized.most_pairs:
            return
        stream.waiting[b], stop = False, blocks[b, 1] + blocks[b, 2]
        for first in range(blocks[b, 1], stop, TILE_ROWS):
            span = first, min(TILE_ROWS, stop - first)
            largest = quantize_block(source, span, origin, scale, scratch.rows, 0, stream.batch)
            stream.largest[0] = max(stream.largest[0], largest)
            inside = (
                mask_bits(load(F32x16, scratch.rows.residuals, 0) < np.inf) & (1 << span[1]) - 1
            )
            count, close_calls = _screen_tile(quantized, inside, k, scratch), 0
            for pair in scratch.pairs[:count]:
                close_calls |= (pair >> 4 != scratch.nearest[np.uint64(pair & 15)]) << (pair & 15)
            for r in range(span[1]):
                label, candidates = scratch.nearest[r], 0
                if not inside >> r & 1:
                    label = nearest_of_all(source, first + r, centers, 0, k, recheck)
                elif close_calls >> r & 1:
                    for pair in scratch.pairs[:count]:
                        recheck.candidates[candidates] = pair >> 4
                        candidates += pair & 15 == r
                    label = nearest_candidate(source, first + r, centers, candidates, recheck)
                labels[first + r] = label
