"""Float64 distances: the exact recheck that decides a label, and the source of `distances`.

Rows are (rows, padded d) and centres (centres, padded d), float64 with zeros as padding. "In order"
means the reference's arithmetic: squares added in column order, with no fused multiply-add.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, routine
from ..runtime.reductions import total
from ..runtime.rows import RANGE_BYTES, ROW_LANES, Doubles, Source, prefetch_row, read_range
from ..runtime.simd import lane, load, multiply_add, splat, store, transposed
from ..runtime.vectors import F64x4
from ..runtime.worker_slots import Piece, parallel

# d squares added in any order, fused or not, are within e = (d + 1) 2**-53 of their true sum, in
# relative terms. So an estimate is within 2e of the reference's value, and a centre whose estimate
# exceeds the least by 4e cannot be the nearest. The limit allows 8e = (d + 1) ORDER_ERROR.
# Underflow loses at most d 2**-1075 in each sum, which UNDERFLOW_ERROR covers.
ORDER_ERROR = 2.0**-50
UNDERFLOW_ERROR = 2.0**-1000


class RecheckScratch(NamedTuple):
    """One thread's scratch for `nearest_candidate`."""

    row: np.ndarray  # (1, padded d) float64 zeros
    candidates: np.ndarray  # (k + 16,) int32, which the caller fills
    estimates: np.ndarray  # (k + 16,) float64
    rechecks: np.ndarray  # int64: the first value counts the distances rechecked


@inline
def as_distance(cost: float, factor: float) -> float:
    """cost * factor, or the root of the cost if `factor` is 0."""
    return cost * factor if factor else np.sqrt(cost)


# Where each of four pairs has its row and its centre, counted in values from their arrays' start.
FourPairs = tuple[tuple[int, int], ...]


@inline
def _add_four_columns(
    sums: Any, rows: np.ndarray, centers: np.ndarray, four: FourPairs, j: int
) -> Any:
    """Squares are taken along the rows, and transposed so that each lane adds up one pair's."""
    a = load(F64x4, rows, (0, four[0][0] + j)) - load(F64x4, centers, (0, four[0][1] + j))
    b = load(F64x4, rows, (0, four[1][0] + j)) - load(F64x4, centers, (0, four[1][1] + j))
    c = load(F64x4, rows, (0, four[2][0] + j)) - load(F64x4, centers, (0, four[2][1] + j))
    d = load(F64x4, rows, (0, four[3][0] + j)) - load(F64x4, centers, (0, four[3][1] + j))
    first, second, third, fourth = transposed((a * a, b * b, c * c, d * d))
    return sums + first + second + third + fourth


@inline
def eight_in_order(
    rows: np.ndarray, centers: np.ndarray, first: FourPairs, second: FourPairs, columns: int
) -> tuple[Any, Any]:
    """The reference's squared distances of eight pairs. Two vectors hide each other's latency."""
    low = high = splat(F64x4, 0)
    for j in range(0, columns, 4):
        low = _add_four_columns(low, rows, centers, first, j)
        high = _add_four_columns(high, rows, centers, second, j)
    return low, high


@inline
def four_in_any_order(
    row: np.ndarray, centers: np.ndarray, c: tuple[int, ...]
) -> tuple[float, float, float, float]:
    s0 = s1 = s2 = s3 = splat(Doubles, 0)
    for j in range(0, row.shape[1], ROW_LANES):
        x = load(Doubles, row, (0, j))
        d0, d1 = x - load(Doubles, centers, (c[0], j)), x - load(Doubles, centers, (c[1], j))
        d2, d3 = x - load(Doubles, centers, (c[2], j)), x - load(Doubles, centers, (c[3], j))
        s0, s1 = multiply_add(d0, d0, s0), multiply_add(d1, d1, s1)
        s2, s3 = multiply_add(d2, d2, s2), multiply_add(d3, d3, s3)
    return total(s0), total(s1), total(s2), total(s3)


@inline
def _four_from(candidates: np.ndarray, at: int, count: int) -> tuple[int, ...]:
    last = count - 1
    return (
        candidates[at],
        candidates[min(at + 1, last)],
        candidates[min(at + 2, last)],
        candidates[min(at + 3, last)],
    )


@routine
def nearest_candidate(
    source: Source, row: int, centers: np.ndarray, count: int, recheck: RecheckScratch
) -> int:
    """The exact recheck: which of the first `count` candidates the reference would choose.

    Fast estimates come first, and only those within ORDER_ERROR of the least are added in order.
    """
    values, candidates, estimates, rechecks = recheck
    rechecks[0] += count
    read_range(source, row, 1, values)
    least_estimate = np.inf
    for at in range(0, count, 4):
        four = four_in_any_order(values, centers, _four_from(candidates, at, count))
        estimates[at], estimates[at + 1], estimates[at + 2], estimates[at + 3] = four
        least_estimate = min(least_estimate, four[0], four[1], four[2], four[3])

    columns = source.columns
    limit = least_estimate * (1 + (columns + 1) * ORDER_ERROR) + UNDERFLOW_ERROR
    kept = 0
    for at in range(count):
        candidates[kept] = candidates[at]
        kept += estimates[at] <= limit
    if kept == 1:
        return candidates[0]

    best, nearest = np.inf, candidates[0]
    for at in range(0, kept, 4):
        chosen, pitch = _four_from(candidates, at, kept), centers.shape[1]
        a, b, c, d = chosen
        four = (0, a * pitch), (0, b * pitch), (0, c * pitch), (0, d * pitch)
        squared = eight_in_order(values, centers, four, four, columns)[0]
        for i in range(4):
            if lane(squared, i) < best or (lane(squared, i) == best and chosen[i] < nearest):
                best, nearest = lane(squared, i), chosen[i]
    return nearest


@inline
def nearest_of_all(
    source: Source, row: int, centers: np.ndarray, problem: int, k: int, recheck: RecheckScratch
) -> int:
    """A row's label, with no screen. `centers` has every problem's k centres, end to end."""
    for center in range(k):
        recheck.candidates[center] = problem * k + center
    return nearest_candidate(source, row, centers, k, recheck) - problem * k


@parallel
def assign_row_by_row(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    centers: np.ndarray,
    active: np.ndarray,
    labels: np.ndarray,
    recheck: RecheckScratch,
) -> None:
    """For rows that are too few, or too scattered, to share a vector."""
    k = len(centers) // len(active)
    for block in range(piece[0], piece[1]):
        problem, first, count = blocks[block, 0], blocks[block, 1], blocks[block, 2]
        if active[problem]:
            for row in range(first, first + count):
                labels[row] = nearest_of_all(source, row, centers, problem, k, recheck)


@inline
def _own_pairs(labels: np.ndarray, at: int, last: int, pitch: int) -> FourPairs:
    a, b, c, d = min(at, last), min(at + 1, last), min(at + 2, last), min(at + 3, last)
    return (
        (a * pitch, labels[np.uint64(a)] * pitch),
        (b * pitch, labels[np.uint64(b)] * pitch),
        (c * pitch, labels[np.uint64(c)] * pitch),
        (d * pitch, labels[np.uint64(d)] * pitch),
    )


@parallel
def measure(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    centers: np.ndarray,
    k: int,
    labels: np.ndarray,
    squared: np.ndarray,
    batch: np.ndarray,
) -> None:
    """Each row's squared distance to its own centre. `batch` is scratch for some rows."""
    pitch = batch.shape[1]
    for block in range(piece[0], piece[1]):
        own, first = centers[blocks[block, 0] * k :], blocks[block, 1]
        stop = first + blocks[block, 2]
        for start in range(first, stop, len(batch)):
            count, theirs = min(len(batch), stop - start), labels[start:]
            read_range(source, start, count, batch)
            for at in range(0, count, 8):
                for r in range(8 if source.columns > 4 else 0):
                    prefetch_row(source, min(start + len(batch) + at + r, stop - 1), RANGE_BYTES)
                four = _own_pairs(theirs, at, count - 1, pitch)
                more = _own_pairs(theirs, at + 4, count - 1, pitch)
                low, high = eight_in_order(batch, own, four, more, source.columns)
                if at + 8 <= count:
                    store(squared, start + at, low)
                    store(squared, start + at + 4, high)
                else:
                    for r in range(count - at):
                        squared[start + at + r] = lane(low if r < 4 else high, r & 3)


@inline
def distance_to(points: np.ndarray, at: int, other: np.ndarray) -> float:
    squares = splat(Doubles, 0)
    for j in range(0, points.shape[1], ROW_LANES):
        difference = load(Doubles, points, (at, j)) - load(Doubles, other, j)
        squares = multiply_add(difference, difference, squares)
    return np.sqrt(total(squares))
