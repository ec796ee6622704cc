"""The passes of k-means++: what each candidate would gain, and the gaps that new seeds leave.

Both estimate distances on tiles of 16 rows: the direct screen's float32 tiles, or for many columns
int16 ones. Those have a line for each pair of columns, and one of half norms. The last line of
either is the rows' slack. Rows whose gap is lost in that slack are measured in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from ..assign.direct import FARTHEST_ROW_SQUARED, TILE_ROWS, four_distances
from ..assign.distances import four_in_any_order
from ..assign.hamerly import CENTERS_AT_ONCE, OUTSIDE, HamerlyCenters, four_dots
from ..assign.pairs import transpose_rows
from ..assign.quantize import QuantizedRows, quantize_block
from ..runtime.jit import inline, kernel, routine
from ..runtime.lists import store_some
from ..runtime.rows import Source, read_range
from ..runtime.simd import (
    F32x16,
    F64x16,
    I32x16,
    as_type,
    convert,
    load,
    lowest_lane,
    mask_bits,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    total,
    view,
    where,
)
from ..runtime.worker_slots import Piece, parallel

# A float32 distance is trusted from this many times the slack, and is then good to 1%.
FLOAT32_TRUST = 2.0**5
# Float32 takes some hundreds from a square on the grid: about 1% of this distance's.
INT16_SLACK = 128.0
# Gaps too small for the grid are common. Those under this share of the mean mass are left out.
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
    totals: np.ndarray  # (problems,): of the masses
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
    per_scale = 1 / quantized.state[problem, 0]
    return (
        _int16_square(dots[0], own[0], per_scale, norms),
        _int16_square(dots[1], own[1], per_scale, norms),
        _int16_square(dots[2], own[2], per_scale, norms),
        _int16_square(dots[3], own[3], per_scale, norms),
    )


@inline
def _unresolved(squares: Any, tile: np.ndarray, points: SeedPoints) -> Any:
    """Where a tile cannot see a gap: within a far group, or outside its range."""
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
    """gains[block, c] = the sum of mass * max(0, 1 - distance² / gap) over the block's rows.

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
            weighted, unresolved = (
                where(unused, 0, weighted),
                _unresolved(current, tile, points) | unused,
            )
            left_out = mask_bits(unresolved & (weighted > least))
            while left_out:
                row = first + at + lowest_lane(left_out)
                _measure(source, row, points.exact[problem], scratch)
                for c in range(width):
                    own[c] += state.weighted_d2[row] * max(0.0, 1 - scratch[1][c] / state.d2[row])
                own[width] += 1
                left_out &= left_out - 1

            slope, weighted = (
                where(unresolved, 0, splat(F32x16, -1) / current),
                where(unresolved, 0, weighted),
            )
            for c in range(0, width, CENTERS_AT_ONCE):
                four = _four_squares(tile, points, problem, c)
                for i in range(CENTERS_AT_ONCE):
                    share = maximum(multiply_add(four[i], slope, one), zero)
                    store(
                        sums,
                        (c + i, 0),
                        multiply_add(share, weighted, load(F32x16, sums, (c + i, 0))),
                    )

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
    """Bring the gaps and masses down to the nearest of the points. A row on one gets exactly 0."""
    width = points.exact.shape[1]
    for b in range(piece[0], piece[1]):
        problem, first, count = blocks[b, 0], blocks[b, 1], blocks[b, 2]
        scale, flags = scales[problem], points.quantized.indices[problem]
        for at in range(0, count, TILE_ROWS):
            tile, start, left = tiles[b, at // TILE_ROWS], first + at, count - at
            # A point that was pulled onto the grid's ball is farther than it seems.
            best = pulled_in = splat(F32x16, np.inf)
            for c in range(0, width, CENTERS_AT_ONCE):
                four = _four_squares(tile, points, problem, c)
                for i in range(CENTERS_AT_ONCE):
                    if flags[np.uint64(c + i)] & OUTSIDE:
                        pulled_in = minimum(four[i], pulled_in)
                    else:
                        best = minimum(four[i], best)

            d2 = load(F64x16, state.d2, start)
            current = convert(F32x16, d2 * scale * scale)
            unsure = _unresolved(minimum(best, current), tile, points) | (pulled_in < current)
            found = convert(F64x16, where(unsure, np.inf, best)) * (1 / scale) * (1 / scale)
            d2 = minimum(found, d2)
            store_some(state.d2, start, d2, left)
            store_some(state.weighted_d2, start, d2 * load(F64x16, state.weights, start), left)

            # A row whose gap is too small to see is still in no doubt about a distant point.
            near = _unresolved(best, tile, points) | (pulled_in < np.inf)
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
    """The rows at (problems, m) fractions of the running mass. None has no mass, unless all.

    `masses` has 16 to spare, and `running` is scratch for each 16 rows, and one more.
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
