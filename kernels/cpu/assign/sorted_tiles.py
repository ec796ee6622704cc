"""Int16 tiles of 16 rows that lie near each other, for the Elkan screen.

A few of a region's rows serve as pivots. The region is sorted by each row's nearest pivot, then by
its second nearest, and then by how far the nearest is. The order decides only how many centres a
tile can rule out, never a label.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.masks import where
from ..runtime.rows import Source
from ..runtime.simd import convert, load, maximum, minimum, splat, store, view
from ..runtime.vectors import F32x16, I32x16
from ..runtime.worker_slots import Piece, parallel
from .direct import CENTERS_AT_ONCE, TILE_ROWS
from .hamerly import four_listed_dots
from .pairs import transpose_rows
from .quantize import LARGEST_SCORE, QuantizedRows, quantize_block

# A sort key has 16 bits: 6 for each of two pivots, and 4 for the exponent of a squared distance.
MOST_PIVOTS, EXPONENTS = 64, 16
# As a float32 has it. Half a squared distance is under 2**31.
LEAST_EXPONENT = 127 + 31 - EXPONENTS
DIGITS = 256
# Rows are numbered within their region as uint16.
MOST_REGION_ROWS = 1 << 16


class SortedTiles(NamedTuple):
    """A last tile of a region is filled out with copies of one row."""

    values: np.ndarray  # (tiles, pairs of columns + 1, 16) int32; the last line has |q|² // 2
    rows: np.ndarray  # (tiles, 16) int32: the row in each lane
    residuals: np.ndarray  # (tiles,) float32: the largest of its rows'; infinite if it has no rows
    outside: np.ndarray  # (n,) bool: the rows outside the ball, which are in no tile


class SortScratch(NamedTuple):
    """One thread's."""

    batch: np.ndarray  # (some rows, padded d) float64
    rows: QuantizedRows  # of a region
    keys: np.ndarray  # (rows in a region + 16,) int32
    orders: np.ndarray  # (2, rows in a region + 16) uint16
    counts: np.ndarray  # (DIGITS,) int32
    tile: np.ndarray  # (padded d / 2, 16) int32


@inline
def _sort_keys(scratch: SortScratch, at: int, length: int, pivots: int, pairs: int) -> Any:
    """For the tile of rows from `at` on."""
    values, half_norms = scratch.rows.values, scratch.rows.half_norms
    best = second = splat(I32x16, LARGEST_SCORE)
    step = length // pivots
    for pivot in range(0, pivots, CENTERS_AT_ONCE):
        row = pivot * step
        four = row, row + step, row + 2 * step, row + 3 * step
        dots = four_listed_dots(scratch.tile, pairs, values, four, 0, 0)
        for i in range(CENTERS_AT_ONCE):
            score = splat(I32x16, half_norms[np.uint64(four[i])]) - dots[i]
            key = score & -MOST_PIVOTS | pivot + i
            best, second = minimum(best, key), minimum(second, maximum(best, key))
    half_square = convert(F32x16, best + load(I32x16, half_norms, at))
    exponent = convert(I32x16, convert(F32x16, view(I32x16, half_square)) * 2.0**-23)
    exponent = where(exponent < LEAST_EXPONENT, 0, exponent - LEAST_EXPONENT)
    two_pivots = (best & MOST_PIVOTS - 1) * MOST_PIVOTS + (second & MOST_PIVOTS - 1)
    return two_pivots * EXPONENTS + minimum(exponent, EXPONENTS - 1)


@inline
def _sort_by_digit(scratch: SortScratch, count: int, digit: int) -> None:
    """One pass of a radix sort, from one of the two orders into the other."""
    keys, counts = scratch.keys, scratch.counts
    given, result = scratch.orders[digit], scratch.orders[1 - digit]
    for value in range(DIGITS):
        counts[value] = 0
    for at in range(np.uint64(count)):
        counts[np.uint8(keys[given[at]] >> 8 * digit)] += 1
    start = 0
    for value in range(DIGITS):
        counts[value], start = start, start + counts[value]
    for at in range(np.uint64(count)):
        own = np.uint8(keys[given[at]] >> 8 * digit)
        result[np.uint64(counts[own])] = given[at]
        counts[own] += 1


@parallel
def sort_into_tiles(
    piece: Piece,
    source: Source,
    regions: np.ndarray,
    origins: np.ndarray,
    scales: np.ndarray,
    pivots: int,
    tiles: SortedTiles,
    scratch: SortScratch,
) -> None:
    """`regions` has lines of (problem, first row, row count, first tile)."""
    rows, order, pairs = scratch.rows, scratch.orders[0], tiles.values.shape[1] - 1
    for region in range(piece[0], piece[1]):
        problem, first, length = regions[region, 0], regions[region, 1], regions[region, 2]
        origin, scale = origins[problem], scales[problem]
        quantize_block(source, (first, length), origin, scale, rows, 0, scratch.batch)
        for r in range(np.uint64(length + TILE_ROWS)):
            order[r] = min(np.int64(r), length - 1)
        for at in range(0, length, TILE_ROWS):
            transpose_rows(rows.values, order, at, scratch.tile)
            store(scratch.keys, at, _sort_keys(scratch, at, length, pivots, pairs))
        inside = 0
        for r in range(np.uint64(length)):
            order[np.uint64(inside)] = r
            tiles.outside[np.uint64(first) + r] = rows.residuals[r] == np.inf
            inside += rows.residuals[r] < np.inf
        for digit in range(2):
            _sort_by_digit(scratch, inside, digit)
        for at in range(inside, inside + TILE_ROWS):
            order[at] = order[max(inside - 1, 0)]

        for at in range(0, inside, TILE_ROWS):
            tile = np.uint64(regions[region, 3] + at // TILE_ROWS)
            values, residual = tiles.values[tile], np.float32(0)
            transpose_rows(rows.values, order, at, scratch.tile)
            for j in range(pairs):
                store(values, (j, 0), load(I32x16, scratch.tile, (j, 0)))
            for lane in range(TILE_ROWS):
                r = order[np.uint64(at + lane)]
                values[np.uint64(pairs), lane] = rows.half_norms[r]
                tiles.rows[tile, lane] = first + r
                residual = max(residual, rows.residuals[r])
            tiles.residuals[tile] = residual
