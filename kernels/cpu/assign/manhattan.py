"""Sums of absolute differences, for a tile of rows at once: a vector for each of its columns.

Rows and centres that float32 holds are compared in float32, and near ties are rechecked in float64.
Others are compared in float64, in the reference's own order, which needs no recheck.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.rows import Source, read_range
from ..runtime.simd import absolute, lane, load, maximum, minimum, splat, store
from ..runtime.vectors import F32x16, F64x8, I32x8, I32x16
from ..runtime.worker_slots import Piece, parallel

CENTERS_AT_ONCE = 4


class ManhattanScratch(NamedTuple):
    """One thread's. A tile has 16 rows of float32, or 8 of float64."""

    batch: np.ndarray  # (rows in some tiles, d or more) float64
    tile: np.ndarray  # (d, rows in a tile)
    costs: np.ndarray  # (k padded to 4, rows in a tile)


@inline
def _cost(row: np.ndarray, center: np.ndarray, columns: int) -> float:
    cost = 0.0
    for j in range(np.uint64(columns)):
        cost += abs(row[j] - center[j])
    return cost


@parallel
def measure(
    piece: Piece,
    source: Source,
    blocks: np.ndarray,
    centers: np.ndarray,
    k: int,
    labels: np.ndarray,
    costs: np.ndarray,
    batch: np.ndarray,
) -> None:
    """From each row to its own centre, to the last bit."""
    for block in range(piece[0], piece[1]):
        own, first = centers[blocks[block, 0] * k :], blocks[block, 1]
        stop = first + blocks[block, 2]
        for start in range(first, stop, len(batch)):
            count = min(len(batch), stop - start)
            read_range(source, start, count, batch)
            for r in range(count):
                costs[start + r] = _cost(batch[r], own[labels[start + r]], source.columns)


@inline
def _fill_costs(
    kind: Any, lanes: int, rows: np.ndarray, points: np.ndarray, scratch: ManhattanScratch
) -> None:
    """From a tile of the first `rows` to each of `points`, of which there is a multiple of four."""
    _, tile, costs = scratch
    for j in range(np.uint64(len(tile))):
        for r in range(np.uint64(lanes)):
            tile[j, r] = rows[r, j]
    for c in range(0, len(points), CENTERS_AT_ONCE):
        c0, c1, c2, c3 = np.uint64(c), np.uint64(c + 1), np.uint64(c + 2), np.uint64(c + 3)
        s0 = s1 = s2 = s3 = splat(kind, 0)
        for j in range(np.uint64(len(tile))):
            x = load(kind, tile, (j, 0))
            s0, s1 = s0 + absolute(x - points[c0, j]), s1 + absolute(x - points[c1, j])
            s2, s3 = s2 + absolute(x - points[c2, j]), s3 + absolute(x - points[c3, j])
        store(costs, (c0, 0), s0)
        store(costs, (c1, 0), s1)
        store(costs, (c2, 0), s2)
        store(costs, (c3, 0), s3)


@inline
def _recheck(
    row: np.ndarray, centers: np.ndarray, scratch: ManhattanScratch, r: int, threshold: float
) -> int:
    """The reference's choice among the centres whose cost for row r is up to `threshold`."""
    best, nearest = np.inf, 0
    for c in range(len(centers)):
        if scratch.costs[c, r] <= threshold:
            cost = _cost(row, centers[c], len(scratch.tile))
            if cost < best:
                best, nearest = cost, c
    return nearest


@functools.cache
def assigner(single: bool) -> Any:
    kind, index_kind = (F32x16, I32x16) if single else (F64x8, I32x8)
    lanes = kind.lanes

    @parallel
    def assign_manhattan(
        piece: Piece,
        source: Source,
        blocks: np.ndarray,
        points: np.ndarray,
        centers: np.ndarray,
        bound: tuple[float, float],
        active: np.ndarray,
        labels: np.ndarray,
        scratch: ManhattanScratch,
    ) -> None:
        """`points` is `centers` in the tile's type, filled out. `bound` is a `RoundingBound`."""
        batch, (factor, exact_below) = scratch.batch, bound
        for b in range(piece[0], piece[1]):
            problem, first = blocks[b, 0], blocks[b, 1]
            stop = first + blocks[b, 2] * active[problem]
            for start in range(first, stop, len(batch)):
                count = min(len(batch), stop - start)
                read_range(source, start, count, batch)
                for at in range(0, count, lanes):
                    _fill_costs(kind, lanes, batch[at:], points[problem], scratch)
                    best = second = splat(kind, np.inf)
                    nearest = splat(index_kind, 0)
                    for c in range(centers.shape[1]):
                        cost = load(kind, scratch.costs, (c, 0))
                        second = minimum(second, maximum(best, cost))
                        best, nearest = minimum(cost, best), where(cost < best, c, nearest)
                    rows, threshold = min(lanes, count - at), best * factor
                    for r in range(rows):
                        labels[np.uint64(start + at + r)] = lane(nearest, r)
                    ambiguous = mask_bits(second <= threshold) & ~mask_bits(best < exact_below)
                    ambiguous &= (1 << rows) - 1
                    while ambiguous:
                        r = lowest_lane(ambiguous)
                        row, limit = batch[at + r], lane(threshold, r)
                        labels[start + at + r] = _recheck(row, centers[problem], scratch, r, limit)
                        ambiguous &= ambiguous - 1

    return assign_manhattan


@functools.cache
def gain_estimator(single: bool) -> Any:
    kind = F32x16 if single else F64x8
    lanes = kind.lanes

    @parallel
    def estimate_manhattan_gains(
        piece: Piece,
        source: Source,
        blocks: np.ndarray,
        points: np.ndarray,
        least_costs: np.ndarray,
        weights: np.ndarray,
        gains: np.ndarray,
        scratch: ManhattanScratch,
    ) -> None:
        """gains[block, c] += the sum over its rows of weight * max(0, current cost - cost to c)."""
        batch = scratch.batch
        for b in range(piece[0], piece[1]):
            problem, first, block = blocks[b, 0], blocks[b, 1], blocks[b, 3]
            stop = first + blocks[b, 2]
            for start in range(first, stop, len(batch)):
                count = min(len(batch), stop - start)
                read_range(source, start, count, batch)
                for at in range(0, count, lanes):
                    _fill_costs(kind, lanes, batch[at:], points[problem], scratch)
                    for r in range(min(lanes, count - at)):
                        current, weight = least_costs[start + at + r], weights[start + at + r]
                        for c in range(np.uint64(points.shape[1])):
                            gains[block, c] += weight * max(0.0, current - scratch.costs[c, r])

    return estimate_manhattan_gains
