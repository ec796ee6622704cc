"""The reference's costs, bit for bit, from rows to many centres at once.

Lanes hold different pairs of a row and a centre, so each pair's terms are added in column order.
"""

from typing import Any, NamedTuple

import numpy as np

from .flat import TILE_ROWS
from .jit import apart, inline, kernel
from .rows import ROW_LANES, Source, read_range
from .simd import F64x4, F64x8, absolute, lane, load, pack, splat, sqrt, store

PAIRS_AT_ONCE = 8


class Metric(NamedTuple):
    manhattan: bool
    factor: float  # a distance is its cost times this; 0 means the cost's root


class CostScratch(NamedTuple):
    """One thread's."""

    rows: np.ndarray  # (16, padded d) float64 zeros
    columns: np.ndarray  # (d, 16) float64
    costs: np.ndarray  # (k + 1, 16) float64


@inline
def as_distance(cost: float, metric: Metric) -> float:
    return cost * metric.factor if metric.factor else np.sqrt(cost)


@inline
def _term(difference: Any, manhattan: bool) -> Any:
    return absolute(difference) if manhattan else difference * difference


@inline
def _add_up_tile(scratch: CostScratch, centers: np.ndarray, manhattan: bool) -> None:
    columns, costs, k = scratch.columns, scratch.costs, len(centers)
    for c in range(0, k, 2):
        c0, c1 = np.uint64(c), np.uint64(min(c + 1, k - 1))
        low0 = high0 = low1 = high1 = splat(F64x8, 0)
        for j in range(np.uint64(len(columns))):
            low, high = load(F64x8, columns, (j, 0)), load(F64x8, columns, (j, 8))
            low0 += _term(low - centers[c0, j], manhattan)
            high0 += _term(high - centers[c0, j], manhattan)
            low1 += _term(low - centers[c1, j], manhattan)
            high1 += _term(high - centers[c1, j], manhattan)
        store(costs, (c, 0), low0)
        store(costs, (c, 8), high0)
        store(costs, (c + 1, 0), low1)
        store(costs, (c + 1, 8), high1)


@apart
def tile_costs(scratch: CostScratch, centers: np.ndarray, manhattan: bool) -> None:
    """scratch.costs[c, r] = the cost from scratch.rows[r] to centre c."""
    for j in range(np.uint64(len(scratch.columns))):
        for r in range(TILE_ROWS):
            scratch.columns[j, r] = scratch.rows[r, j]
    if manhattan:
        _add_up_tile(scratch, centers, True)
    else:
        _add_up_tile(scratch, centers, False)


@inline
def _add_four_columns(sums: Any, x: Any, centers: np.ndarray, four: np.ndarray, j: int) -> Any:
    """Squares are taken along the rows, and turned so that each lane adds up one centre's."""
    a, b = x - load(F64x4, centers, (four[0], j)), x - load(F64x4, centers, (four[1], j))
    c, d = x - load(F64x4, centers, (four[2], j)), x - load(F64x4, centers, (four[3], j))
    a, b, c, d = a * a, b * b, c * c, d * d
    for i in range(ROW_LANES):
        sums += pack(F64x4, (lane(a, i), lane(b, i), lane(c, i), lane(d, i)))
    return sums


@apart
def listed_costs(
    row: np.ndarray, centers: np.ndarray, listed: np.ndarray, count: int, costs: np.ndarray
) -> None:
    """Squared distances to the first `count` listed centres. Both lists have 8 places to spare."""
    for at in range(count, count + PAIRS_AT_ONCE):
        listed[at] = listed[0]
    for at in range(0, count, PAIRS_AT_ONCE):
        first, second = listed[at:], listed[at + 4 :]
        low = high = splat(F64x4, 0)
        for j in range(0, len(row), ROW_LANES):
            x = load(F64x4, row, j)
            low = _add_four_columns(low, x, centers, first, j)
            high = _add_four_columns(high, x, centers, second, j)
        store(costs, at, low)
        store(costs, at + 4, high)


@kernel
def all_distances(
    source: Source,
    first: int,
    stop: int,
    centers: np.ndarray,
    metric: Metric,
    scratch: CostScratch,
    distances: np.ndarray,
) -> None:
    """Fill a range of the rows of (n, k) `distances`."""
    costs, k = scratch.costs, len(centers)
    for start in range(first, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - start)
        read_range(source, start, count, scratch.rows)
        tile_costs(scratch, centers, metric.manhattan)
        for at in range(0, k * TILE_ROWS, 8):
            eight = load(F64x8, costs, (0, at))
            store(costs, (0, at), eight * metric.factor if metric.factor else sqrt(eight))
        for r in range(np.uint64(count)):
            line = distances[np.uint64(start) + r]
            for c in range(np.uint64(k)):
                line[c] = costs[c, r]
