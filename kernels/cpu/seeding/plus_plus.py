"""The passes of greedy k-means++: what each candidate would gain, and the D² that seeds leave.

D² is a row's squared distance to its nearest seed (Arthur and Vassilvitskii, 2007). Both passes
estimate distances on tiles of 16 rows: the direct screen's float32 tiles, or for many columns int16
ones, which have a line for each pair of columns and one of half norms. The last line of either is
each row's slack. A distance under the slack is measured again in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from ..assign.direct import FARTHEST_ROW_SQUARED, TILE_ROWS, four_distances
from ..assign.distances import four_in_any_order
from ..assign.hamerly import CENTER_SCALE, OUTSIDE, HamerlyCenters, four_dots
from ..assign.pairs import transpose_rows
from ..assign.quantize import QuantizedRows, quantize_block
from ..runtime.jit import inline, kernel, routine
from ..runtime.lists import store_some
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.reductions import total
from ..runtime.rows import Source, read_range
from ..runtime.simd import (
    as_type,
    convert,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    view,
)
from ..runtime.vectors import F32x16, F64x16, I32x16
from ..runtime.worker_slots import Piece, parallel
from .hartigan import CENTERS_AT_ONCE

# Rounding to float32 moves a distance by a quarter of the slack. So one of at least this many times
# the slack is good to 1 / 128.
FLOAT32_TRUST = 2.0**5
# Float32 rounds an int16 squared distance by some hundreds, which is about 1% of 128².
INT16_SLACK = 128.0
# Rows whose D² is too small for int16 are common. The gains leave out those whose weighted D² is
# under this share of the mean.
NEGLIGIBLE = 1 / 32
SMALLEST_TOTAL = 1e-300
LANES = np.arange(TILE_ROWS, dtype=np.int32)
IN_ORDER = np.arange(TILE_ROWS, dtype=np.uint16)


class SeedPoints(NamedTuple):
    """Each problem's, filled out to a multiple of four. One of the last two has no columns."""

    exact: np.ndarray  # (problems, points, padded d) float64
    centered: np.ndarray  # (problems, points, d) float32
    quantized: HamerlyCenters


class SeedingState(NamedTuple):
    """The first three are float64 for each row, with 16 to spare."""

    d2: np.ndarray
    weights: np.ndarray
    weighted_d2: np.ndarray
    totals: np.ndarray  # (problems,): of weighted_d2
    counts: np.ndarray  # (problems,): of the rows with weight


@parallel
def make_int16_tiles(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    tiles: np.ndarray,
    rows: QuantizedRows,
    batch: np.ndarray,
) -> None:
    """`tiles` is (blocks, tiles in a block, pairs + 2, 16) int32. `rows` is scratch for 16."""
    pairs, slack = tiles.shape[2] - 2, INT16_SLACK + 2 * np.sqrt(source.columns)
    for b in range(piece[0], piece[1]):
        problem, first, count = blocks[b, 0], blocks[b, 1], blocks[b, 2]
        for at in range(0, count, TILE_ROWS):
            tile, span = tiles[b, at // TILE_ROWS], (first + at, min(TILE_ROWS, count - at))
            quantize_block(source, span, origins[problem], scales[problem], rows, 0, batch)
            transpose_rows(rows.values, IN_ORDER, 0, tile[:pairs])
            store(tile, (pairs, 0), load(I32x16, rows.half_norms, 0))
            store(tile, (pairs + 1, 0), view(I32x16, load(F32x16, rows.residuals, 0) + slack))


@inline
def _int16_square(dots: Any, half_norm: int, per_scale: float, row_norms: Any) -> Any:
    return (convert(F32x16, splat(I32x16, half_norm) - dots) * per_scale + row_norms) * 2


@inline
def _four_squares(tile: np.ndarray, points: SeedPoints, problem: int, c: int) -> tuple[Any, ...]:
    if points.centered.shape[2]:
        return four_distances(tile, points.centered[problem], (c, c + 1, c + 2, c + 3))
    quantized, pairs, lines = points.quantized, len(tile) - 2, as_type(tile, np.int32)
    dots = four_dots(lines, pairs, quantized.values[problem], c, 0, 0)
    own, norms = quantized.half_norms[problem, c:], convert(F32x16, load(I32x16, lines, (pairs, 0)))
    per_scale = 1 / quantized.state[problem, CENTER_SCALE]
    return (
        _int16_square(dots[0], own[0], per_scale, norms),
        _int16_square(dots[1], own[1], per_scale, norms),
        _int16_square(dots[2], own[2], per_scale, norms),
        _int16_square(dots[3], own[3], per_scale, norms),
    )


@inline
def _unresolved(squares: Any, tile: np.ndarray, points: SeedPoints) -> Any:
    """Where a squared distance is too small for the tile to resolve, or too large for float32."""
    trust = FLOAT32_TRUST if points.centered.shape[2] else 1.0
    slack = load(F32x16, tile, (len(tile) - 1, 0)) * trust
    return (squares <= slack * slack) | (squares > FARTHEST_ROW_SQUARED)


@routine
def _measure(source: Source, row: int, points: np.ndarray, scratch: tuple[Any, Any]) -> None:
    values, squares = scratch
    read_range(source, row, 1, values)
    for c in range(0, len(points), CENTERS_AT_ONCE):
        four = four_in_any_order(values, points, (c, c + 1, c + 2, c + 3))
        squares[c], squares[c + 1], squares[c + 2], squares[c + 3] = four


@parallel
def estimate_gains(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    tiles: np.ndarray,
    scales: np.ndarray,
    points: SeedPoints,
    state: SeedingState,
    scratch: tuple[np.ndarray, np.ndarray],
    sums: np.ndarray,
    gains: np.ndarray,
) -> None:
    """gains[block, c] = the sum over its rows of weighted D² * max(0, 1 - distance² / D²).

    A last column counts the rows that went to float64. Blocks are summed apart, so that threads
    cannot change the order of any addition. `scratch` is float64, for a row and for each point.
    `sums` is float32 scratch of shape (points, 16).
    """
    width, zero, one = len(sums), splat(F32x16, 0), splat(F32x16, 1)
    for b in range(piece[0], piece[1]):
        problem, first, count, own = blocks[b, 0], blocks[b, 1], blocks[b, 2], gains[b]
        scale, unit = scales[problem], max(state.totals[problem], SMALLEST_TOTAL)
        least = 0.0 if points.centered.shape[2] else NEGLIGIBLE / state.counts[problem]
        own[width] = 0
        for c in range(width):
            store(sums, (c, 0), zero)
            own[c] = 0

        for at in range(0, count, TILE_ROWS):
            tile = tiles[b, at // TILE_ROWS]
            current = convert(F32x16, load(F64x16, state.d2, first + at) * scale * scale)
            weighted = convert(F32x16, load(F64x16, state.weighted_d2, first + at) * (1 / unit))
            # Lanes past the last row hold anything.
            unused = load(I32x16, LANES, 0) > count - at - 1
            weighted = where(unused, 0, weighted)
            unresolved = _unresolved(current, tile, points) | unused
            left_out = mask_bits(unresolved & (weighted > least))
            while left_out:
                row = first + at + lowest_lane(left_out)
                _measure(source, row, points.exact[problem], scratch)
                for c in range(width):
                    own[c] += state.weighted_d2[row] * max(0.0, 1 - scratch[1][c] / state.d2[row])
                own[width] += 1
                left_out &= left_out - 1

            slope = where(unresolved, 0, splat(F32x16, -1) / current)
            weighted = where(unresolved, 0, weighted)
            for c in range(0, width, CENTERS_AT_ONCE):
                four = _four_squares(tile, points, problem, c)
                for i in range(CENTERS_AT_ONCE):
                    share = maximum(multiply_add(four[i], slope, one), zero)
                    so_far = load(F32x16, sums, (c + i, 0))
                    store(sums, (c + i, 0), multiply_add(share, weighted, so_far))

        for c in range(width):
            own[c] += total(load(F32x16, sums, (c, 0))) * unit


@parallel
def update_d2(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    tiles: np.ndarray,
    scales: np.ndarray,
    points: SeedPoints,
    state: SeedingState,
    scratch: tuple[np.ndarray, np.ndarray],
) -> None:
    """Lower D² to the nearest of the points, and weight it. A row on a point gets exactly 0."""
    width = points.exact.shape[1]
    for b in range(piece[0], piece[1]):
        problem, first, count = blocks[b, 0], blocks[b, 1], blocks[b, 2]
        scale, flags = scales[problem], points.quantized.indices[problem]
        for at in range(0, count, TILE_ROWS):
            tile, start, left = tiles[b, at // TILE_ROWS], first + at, count - at
            # A point that was projected onto the ball is farther than it seems.
            best = projected = splat(F32x16, np.inf)
            for c in range(0, width, CENTERS_AT_ONCE):
                four = _four_squares(tile, points, problem, c)
                for i in range(CENTERS_AT_ONCE):
                    if flags[np.uint64(c + i)] & OUTSIDE:
                        projected = minimum(four[i], projected)
                    else:
                        best = minimum(four[i], best)

            d2 = load(F64x16, state.d2, start)
            current = convert(F32x16, d2 * scale * scale)
            unsure = _unresolved(minimum(best, current), tile, points) | (projected < current)
            found = convert(F64x16, where(unsure, np.inf, best)) * (1 / scale) * (1 / scale)
            d2 = minimum(found, d2)
            store_some(state.d2, start, d2, left)
            store_some(state.weighted_d2, start, d2 * load(F64x16, state.weights, start), left)

            # Even where D² is too small to resolve, a clearly distant point cannot lower it.
            near = _unresolved(best, tile, points) | (projected < np.inf)
            left_out = mask_bits(unsure & near & (d2 > 0)) & (1 << min(left, TILE_ROWS)) - 1
            while left_out:
                row = start + lowest_lane(left_out)
                _measure(source, row, points.exact[problem], scratch)
                for c in range(width):
                    state.d2[row] = min(state.d2[row], scratch[1][c])
                state.weighted_d2[row] = state.d2[row] * state.weights[row]
                left_out &= left_out - 1


@kernel
def draw_rows(
    weighted_d2: np.ndarray,
    edges: np.ndarray,
    fractions: np.ndarray,
    running: np.ndarray,
    rows: np.ndarray,
) -> None:
    """D² sampling: the rows at (problems, m) `fractions` of the cumulative weighted D².

    A row with none is drawn only if all have none. `weighted_d2` has 16 values to spare, and
    `running` is scratch for each 16 rows, and one more.
    """
    for problem in range(len(fractions)):
        first, stop = edges[problem], edges[problem + 1]
        tiles = (stop - first + TILE_ROWS - 1) // TILE_ROWS
        running[0] = whole = 0.0
        for tile in range(tiles):
            start = first + tile * TILE_ROWS
            own = load(I32x16, LANES, 0) < stop - start
            whole += total(where(own, load(F64x16, weighted_d2, start), splat(F64x16, 0)))
            running[np.uint64(tile + 1)] = whole
        for at in range(fractions.shape[1]):
            target, low, length = fractions[problem, at] * whole, 0, tiles
            while length > 1:
                reached = running[np.uint64(low + length // 2)]
                low += length // 2 if reached <= target and reached < whole else 0
                length -= length // 2
            start, reached = first + low * TILE_ROWS, running[low]
            found = start
            for row in range(start, min(start + TILE_ROWS, stop)):
                found = row if reached <= target and weighted_d2[np.uint64(row)] > 0 else found
                reached += weighted_d2[np.uint64(row)]
            rows[problem, at] = found
