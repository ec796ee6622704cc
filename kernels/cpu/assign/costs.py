"""The reference's costs, bit for bit, from rows to many centres at once.

A cost is a squared or a Manhattan distance. Each lane holds another pair of a row and a centre, so
a pair's terms are added in column order. `CostScratch` gives the layout.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel, noinline
from ..runtime.masks import mask_bits
from ..runtime.rows import Source, read_range
from ..runtime.simd import absolute, lane, load, splat, sqrt, store, transposed
from ..runtime.vectors import F64x4, F64x8
from .direct import TILE_ROWS
from .distances import eight_in_order

SAFE_MAGNITUDE = 1e100
PAIRS_AT_ONCE = 8
CENTER_SHIFT = 32
PLACE_BITS = (1 << CENTER_SHIFT) - 1


class CostRule(NamedTuple):
    manhattan: bool
    factor: float  # as `as_distance` takes it


class CostScratch(NamedTuple):
    """One thread's."""

    rows: np.ndarray  # (a multiple of 16, padded d) float64, with zeros as padding
    columns: np.ndarray  # (d padded to 4, 16) float64: a tile of those rows, transposed
    costs: np.ndarray  # (k + 1, 16) float64: from the tile to each centre


@inline
def is_in_range(rows: np.ndarray) -> bool:
    """Whether every value is finite, and far from too large."""
    in_range = 0xFF
    for at in range(0, rows.size, 8):
        in_range &= mask_bits(absolute(load(F64x8, rows, (0, at))) < SAFE_MAGNITUDE)
    return in_range == 0xFF


@inline
def _term(difference: Any, manhattan: bool) -> Any:
    return absolute(difference) if manhattan else difference * difference


@inline
def transpose_tile(scratch: CostScratch, first: int) -> None:
    """scratch.columns[j, r] = scratch.rows[first + r, j]."""
    rows, columns = scratch.rows, scratch.columns
    for j in range(0, len(columns), 4):
        for r in range(0, TILE_ROWS, 4):
            at = first + r
            a, b = load(F64x4, rows, (at, j)), load(F64x4, rows, (at + 1, j))
            c, d = load(F64x4, rows, (at + 2, j)), load(F64x4, rows, (at + 3, j))
            lines = transposed((a, b, c, d))
            for i in range(4):
                store(columns, (j + i, r), lines[i])


@inline
def add_up_tile(scratch: CostScratch, centers: np.ndarray, d: int, manhattan: bool) -> None:
    """scratch.costs[c, r] = the cost from row r of the transposed tile to centre c."""
    columns, costs, k = scratch.columns, scratch.costs, len(centers)
    for c in range(0, k, 2):
        c0, c1 = np.uint64(c), np.uint64(min(c + 1, k - 1))
        low0 = high0 = low1 = high1 = splat(F64x8, 0)
        for j in range(np.uint64(d)):
            low, high = load(F64x8, columns, (j, 0)), load(F64x8, columns, (j, 8))
            low0 += _term(low - centers[c0, j], manhattan)
            high0 += _term(high - centers[c0, j], manhattan)
            low1 += _term(low - centers[c1, j], manhattan)
            high1 += _term(high - centers[c1, j], manhattan)
        store(costs, (c, 0), low0)
        store(costs, (c, 8), high0)
        store(costs, (c + 1, 0), low1)
        store(costs, (c + 1, 8), high1)


@noinline
def tile_costs(scratch: CostScratch, centers: np.ndarray, d: int, manhattan: bool) -> None:
    transpose_tile(scratch, 0)
    if manhattan:
        add_up_tile(scratch, centers, d, True)
    else:
        add_up_tile(scratch, centers, d, False)


@inline
def _four_from(pairs: np.ndarray, at: int, pitch: int) -> Any:
    a, b, c, d = pairs[at], pairs[at + 1], pairs[at + 2], pairs[at + 3]
    return (
        (a % TILE_ROWS * pitch, (a >> CENTER_SHIFT) * pitch),
        (b % TILE_ROWS * pitch, (b >> CENTER_SHIFT) * pitch),
        (c % TILE_ROWS * pitch, (c >> CENTER_SHIFT) * pitch),
        (d % TILE_ROWS * pitch, (d >> CENTER_SHIFT) * pitch),
    )


@noinline
def pair_costs(scratch: CostScratch, centers: np.ndarray, pairs: np.ndarray, count: int) -> None:
    """Squared distances for `count` pairs of a row and a centre. The list has 8 places to spare.

    A pair's high bits are its centre, and its low ones the flat place in scratch.costs to fill.
    """
    rows, pitch = scratch.rows, centers.shape[1]
    for at in range(count, count + PAIRS_AT_ONCE):
        pairs[at] = pairs[0]
    for at in range(0, count, PAIRS_AT_ONCE):
        first, second = _four_from(pairs, at, pitch), _four_from(pairs, at + 4, pitch)
        low, high = eight_in_order(rows, centers, first, second, len(scratch.columns))
        for i in range(4):
            scratch.costs.flat[pairs[at + i] & PLACE_BITS] = lane(low, i)
            scratch.costs.flat[pairs[at + 4 + i] & PLACE_BITS] = lane(high, i)


@kernel
def all_distances(
    source: Source,
    first: int,
    stop: int,
    centers: np.ndarray,
    metric: CostRule,
    scratch: CostScratch,
    distances: np.ndarray,
) -> bool:
    """Fill a range of the rows of (n, k) `distances`. Returns whether all were `is_in_range`."""
    costs, k, in_range = scratch.costs, len(centers), True
    for start in range(first, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - start)
        read_range(source, start, count, scratch.rows)
        in_range &= is_in_range(scratch.rows)
        tile_costs(scratch, centers, source.columns, metric.manhattan)
        for at in range(0, k * TILE_ROWS, 8):
            eight = load(F64x8, costs, (0, at))
            store(costs, (0, at), eight * metric.factor if metric.factor else sqrt(eight))
        for r in range(np.uint64(count)):
            line = distances[np.uint64(start) + r]
            for c in range(np.uint64(k)):
                line[c] = costs[c, r]
    return in_range
