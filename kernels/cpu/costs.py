"""The reference's costs, bit for bit, from rows to many centres at once.

Lanes hold different pairs of a row and a centre, so each pair's terms are added in column order.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from .flat import TILE_ROWS
from .jit import apart, inline, kernel
from .rows import ROW_LANES, Source, read_range
from .simd import F64x4, F64x8, absolute, lane, load, mask_bits, shuffle, splat, sqrt, store

ORDINARY = 1e100
PAIRS_AT_ONCE = 8
CENTER_SHIFT = 32
PLACE_BITS = (1 << CENTER_SHIFT) - 1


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
def is_ordinary(rows: np.ndarray) -> bool:
    """Whether every value is finite, and far from too large."""
    ordinary = 0xFF
    for at in range(0, rows.size, 8):
        ordinary &= mask_bits(absolute(load(F64x8, rows, (0, at))) < ORDINARY)
    return ordinary == 0xFF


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


@intrinsic
def _transposed(_: Any, lines: Any) -> Any:
    """Four vectors of four. Left to find the shuffles itself, LLVM takes twice as many."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = cgutils.unpack_tuple(builder, args[0])
        woven = [
            (shuffle(builder, a, b, order), shuffle(builder, c, d, order))
            for order in ((0, 4, 2, 6), (1, 5, 3, 7))
        ]
        halves = (0, 1, 4, 5), (2, 3, 6, 7)
        turned = [shuffle(builder, *two, half) for half in halves for two in woven]
        return context.make_tuple(builder, lines, turned)

    return lines(lines), codegen


@inline
def _add_four_columns(sums: Any, rows: np.ndarray, centers: np.ndarray, four: Any, j: int) -> Any:
    """Squares are taken along the rows, and turned so that each lane adds up one pair's."""
    a = load(F64x4, rows, (0, four[0][0] + j)) - load(F64x4, centers, (0, four[0][1] + j))
    b = load(F64x4, rows, (0, four[1][0] + j)) - load(F64x4, centers, (0, four[1][1] + j))
    c = load(F64x4, rows, (0, four[2][0] + j)) - load(F64x4, centers, (0, four[2][1] + j))
    d = load(F64x4, rows, (0, four[3][0] + j)) - load(F64x4, centers, (0, four[3][1] + j))
    first, second, third, fourth = _transposed((a * a, b * b, c * c, d * d))
    return sums + first + second + third + fourth


@inline
def _four_from(pairs: np.ndarray, at: int, pitch: int) -> Any:
    a, b, c, d = pairs[at], pairs[at + 1], pairs[at + 2], pairs[at + 3]
    return (
        (a % TILE_ROWS * pitch, (a >> CENTER_SHIFT) * pitch),
        (b % TILE_ROWS * pitch, (b >> CENTER_SHIFT) * pitch),
        (c % TILE_ROWS * pitch, (c >> CENTER_SHIFT) * pitch),
        (d % TILE_ROWS * pitch, (d >> CENTER_SHIFT) * pitch),
    )


@apart
def pair_costs(scratch: CostScratch, centers: np.ndarray, pairs: np.ndarray, count: int) -> None:
    """Squared distances for `count` pairs of a row and a centre. The list has 8 places to spare.

    A pair's high bits are its centre, and its low ones the flat place in scratch.costs to fill.
    """
    rows, pitch = scratch.rows, centers.shape[1]
    for at in range(count, count + PAIRS_AT_ONCE):
        pairs[at] = pairs[0]
    for at in range(0, count, PAIRS_AT_ONCE):
        first, second = _four_from(pairs, at, pitch), _four_from(pairs, at + 4, pitch)
        low = high = splat(F64x4, 0)
        for j in range(0, pitch, ROW_LANES):
            low = _add_four_columns(low, rows, centers, first, j)
            high = _add_four_columns(high, rows, centers, second, j)
        for i in range(4):
            scratch.costs.flat[pairs[at + i] & PLACE_BITS] = lane(low, i)
            scratch.costs.flat[pairs[at + 4 + i] & PLACE_BITS] = lane(high, i)


@kernel
def all_distances(
    source: Source,
    first: int,
    stop: int,
    centers: np.ndarray,
    metric: Metric,
    scratch: CostScratch,
    distances: np.ndarray,
) -> bool:
    """Fill a range of the rows of (n, k) `distances`. Returns whether all were ordinary."""
    costs, k, ordinary = scratch.costs, len(centers), True
    for start in range(first, stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - start)
        read_range(source, start, count, scratch.rows)
        ordinary &= is_ordinary(scratch.rows)
        tile_costs(scratch, centers, metric.manhattan)
        for at in range(0, k * TILE_ROWS, 8):
            eight = load(F64x8, costs, (0, at))
            store(costs, (0, at), eight * metric.factor if metric.factor else sqrt(eight))
        for r in range(np.uint64(count)):
            line = distances[np.uint64(start) + r]
            for c in range(np.uint64(k)):
                line[c] = costs[c, r]
    return ordinary
