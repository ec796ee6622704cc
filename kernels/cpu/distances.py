"""Float64 distances: the last word on a label, and the source of `distances` and E.

Rows and centres are float64 here, padded with zeros to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from ..exact import ANY_PRODUCT, product_digits
from .jit import inline, routine
from .rows import ROW_LANES, Source, read_range
from .seats import Piece, shared
from .simd import F64x4, load, multiply_add, splat, total

PRODUCT_BASE = ANY_PRODUCT.base

# Any order of adding d squares, fused or not, is within (d + 1) 2**-53 of their true sum, and
# within d 2**-1075 where they underflow. Four such errors lie between two estimates and the two
# results that the reference compares; this allows eight.
ORDER_ERROR = 2.0**-50
UNDERFLOW_ERROR = 2.0**-1000


class Referee(NamedTuple):
    """One thread's scratch for `nearest_candidate`."""

    row: np.ndarray  # (1, padded d) float64 zeros
    candidates: np.ndarray  # (k + 16,) int32, which the caller fills
    estimates: np.ndarray  # (k + 16,) float64


@inline
def _four_in_order(
    rows: np.ndarray, r: tuple[int, ...], centers: np.ndarray, c: tuple[int, ...], columns: int
) -> tuple[float, float, float, float]:
    """The reference's squared distances for four pairs, whose additions hide each other's wait."""
    s0 = s1 = s2 = s3 = 0.0
    for j in range(np.uint64(columns)):
        d0 = rows[np.uint64(r[0]), j] - centers[np.uint64(c[0]), j]
        d1 = rows[np.uint64(r[1]), j] - centers[np.uint64(c[1]), j]
        d2 = rows[np.uint64(r[2]), j] - centers[np.uint64(c[2]), j]
        d3 = rows[np.uint64(r[3]), j] - centers[np.uint64(c[3]), j]
        s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
    return s0, s1, s2, s3


@inline
def four_in_any_order(
    row: np.ndarray, centers: np.ndarray, c: tuple[int, ...]
) -> tuple[float, float, float, float]:
    s0 = s1 = s2 = s3 = splat(F64x4, 0)
    for j in range(0, row.shape[1], ROW_LANES):
        x = load(F64x4, row, (0, j))
        d0, d1 = x - load(F64x4, centers, (c[0], j)), x - load(F64x4, centers, (c[1], j))
        d2, d3 = x - load(F64x4, centers, (c[2], j)), x - load(F64x4, centers, (c[3], j))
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
    source: Source, row: int, centers: np.ndarray, count: int, referee: Referee
) -> int:
    """Which of the first `count` candidates, in any order, the reference would choose."""
    values, candidates, estimates = referee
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
        chosen = _four_from(candidates, at, kept)
        four = _four_in_order(values, (0, 0, 0, 0), centers, chosen, columns)
        for i in range(4):
            if four[i] < best or (four[i] == best and chosen[i] < nearest):
                best, nearest = four[i], chosen[i]
    return nearest


@inline
def nearest_of_all(
    source: Source, row: int, centers: np.ndarray, problem: int, k: int, referee: Referee
) -> int:
    """A row's label, with no screen. `centers` has every problem's k centres, end to end."""
    for center in range(k):
        referee.candidates[center] = problem * k + center
    return nearest_candidate(source, row, centers, k, referee) - problem * k


@shared
def assign_row_by_row(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    centers: np.ndarray,
    active: np.ndarray,
    labels: np.ndarray,
    referee: Referee,
) -> None:
    """For rows that are too few, or too scattered, to share a vector."""
    k = len(centers) // len(active)
    for block in range(piece[0], piece[1]):
        problem, first, count = blocks[block, 0], blocks[block, 1], blocks[block, 2]
        if active[problem]:
            for row in range(first, first + count):
                labels[row] = nearest_of_all(source, row, centers, problem, k, referee)


@shared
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
    """Each row's squared distance to its own centre. `batch` is scratch for 4 or more rows."""
    for block in range(piece[0], piece[1]):
        offset, first = blocks[block, 0] * k, blocks[block, 1]
        stop = first + blocks[block, 2]
        for start in range(first, stop, len(batch)):
            count = min(len(batch), stop - start)
            read_range(source, start, count, batch)
            for at in range(0, count, 4):
                last = count - 1
                r = (at, min(at + 1, last), min(at + 2, last), min(at + 3, last))
                i0, i1 = np.uint64(start + r[0]), np.uint64(start + r[1])
                i2, i3 = np.uint64(start + r[2]), np.uint64(start + r[3])
                c = (labels[i0], labels[i1], labels[i2], labels[i3])
                c = (offset + c[0], offset + c[1], offset + c[2], offset + c[3])
                four = _four_in_order(batch, r, centers, c, source.columns)
                squared[i0], squared[i1], squared[i2], squared[i3] = four


@inline
def add_product(limbs: np.ndarray, at: int, value: float, weight: float, base: int) -> None:
    """limbs[at] += value * weight, exactly."""
    first, digits = product_digits(value, weight, base)
    for i in range(5):
        if digits[i] != 0:
            limbs[at, first + i] += digits[i]


@shared
def summarise(
    piece: Piece,
    blocks: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    roots: bool,
    distances: np.ndarray,
    sizes: np.ndarray,
    inertia: np.ndarray,
) -> None:
    """Add rows to their problem's sizes and E, and replace the costs by their roots if asked.

    `weights` is empty if all are one. `inertia` has the limbs of ANY_PRODUCT for each problem.
    """
    for block in range(piece[0], piece[1]):
        problem, first = np.uint64(blocks[block, 0]), np.uint64(blocks[block, 1])
        for row in range(first, first + np.uint64(blocks[block, 2])):
            squared = distances[row]
            if len(weights):
                add_product(inertia, problem, squared, weights[row], PRODUCT_BASE)
            else:
                add_product(inertia, problem, squared, 1.0, PRODUCT_BASE)
            sizes[problem, np.uint64(labels[row])] += 1
            distances[row] = np.sqrt(squared) if roots else squared
