"""Approximate float32 rounds on a small problem: Lloyd's, and Hartigan's.

Lloyd's round moves a row to its nearest centre. Hartigan's moves it wherever that lowers the
inertia, counting the shift of both centres: a row of weight w adds w |x - c|² W / (W + w) to a
cluster of weight W, and takes w |x - c|² W / (W - w) from its own. So it goes on where Lloyd's
rounds stall, as they do soon with few rows a centre or many columns.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel, routine
from ..runtime.masks import lowest_lane, mask_bits, where
from ..runtime.reductions import greatest, total
from ..runtime.rows import Source, read_picks
from ..runtime.simd import (
    absolute,
    convert,
    lane,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
)
from ..runtime.vectors import F32x8, F32x16, F64x8, I32x16

TILE_ROWS, LANES, CENTERS_AT_ONCE = 16, 8, 4
# Every row weighs at least 1, so this is well clear of both a row and a sum's rounding errors.
EMPTY = 0.5
# Values are at most 2, so no row is nearest to a centre with this one.
FAR_AWAY = 1e18
SMALLEST_UNIT = 1e-200


class SmallProblem(NamedTuple):
    rows: np.ndarray  # (n, padded d + 1) float32. Column d is 1, so that a sum's is its weight.
    tiles: np.ndarray  # (tiles, d, TILE_ROWS) float32: the same rows, filled out with zeros
    weights: np.ndarray  # (n,) float64
    mean_weight: float
    squares: float  # the sum of weight times squared length


class SmallPartition(NamedTuple):
    labels: np.ndarray  # (tiles * TILE_ROWS,) int32
    costs: np.ndarray  # the same shape, float32: from the centre that each row chose, at that time
    sums: np.ndarray  # (most centres, padded d + 1) float64, of weight times row


class SmallMeans(NamedTuple):
    """What follows from a partition's sums."""

    centers: np.ndarray  # float32, shaped like the sums
    joining: np.ndarray  # (most centres,) float32: W / (W + w), for a row of the mean weight
    leaving: np.ndarray  # W / (W - w) likewise


@kernel
def lay_out(
    source: Source,
    picks: np.ndarray,
    problem: SmallProblem,
    batch: np.ndarray,
    origin: np.ndarray,
    sums: np.ndarray,
) -> tuple[float, float]:
    """Fill the rows and tiles with (X[picks] - origin) / unit, and sums[0] with their total.

    `origin` becomes their mean. Returns the unit and `squares`.
    """
    rows, tiles, weights, mean_weight, _ = problem
    read_picks(source, picks, 1, batch)
    for j in range(len(origin)):
        origin[j] = batch[0, j]
    reach = splat(F64x8, SMALLEST_UNIT)
    for first in range(0, len(picks), len(batch)):
        count = min(len(batch), len(picks) - first)
        read_picks(source, picks[first:], count, batch)
        for r in range(count):
            for j in range(0, len(origin), LANES):
                offset = load(F64x8, batch, (r, j)) - load(F64x8, origin, j)
                reach = maximum(reach, absolute(offset))
                store(sums, (1, j), load(F64x8, sums, (1, j)) + offset * weights[first + r])
    for j in range(len(origin)):
        origin[j] += sums[1, j] / (mean_weight * len(picks))

    unit, squares = greatest(reach), splat(F64x8, 0)
    origin[source.columns] = -unit  # so that column d becomes 1
    for first in range(0, len(picks), len(batch)):
        count = min(len(batch), len(picks) - first)
        read_picks(source, picks[first:], count, batch)
        for row in range(first, first + count):
            for j in range(0, len(origin), LANES):
                offset = load(F64x8, batch, (row - first, j)) - load(F64x8, origin, j)
                values = convert(F32x8, offset * (1 / unit))
                store(rows, (row, j), values)
                weighted = convert(F64x8, values) * weights[row]
                store(sums, (0, j), load(F64x8, sums, (0, j)) + weighted)
                squares = multiply_add(weighted, convert(F64x8, values), squares)
            for j in range(source.columns):
                tiles[row // TILE_ROWS, j, row % TILE_ROWS] = rows[row, j]
    return unit, total(squares)


@inline
def squared_distance(points: np.ndarray, at: int, others: np.ndarray, other: int) -> float:
    squares = splat(F32x8, 0)
    for j in range(0, points.shape[1], LANES):
        offset = load(F32x8, points, (at, j)) - load(F32x8, others, (other, j))
        squares = multiply_add(offset, offset, squares)
    return total(squares)


@routine
def take_mean(problem: SmallProblem, sums: np.ndarray, cluster: int, means: SmallMeans) -> None:
    """An empty cluster's centre stays where it is."""
    weight, usual = sums[cluster, problem.tiles.shape[1]], problem.mean_weight
    means.joining[cluster] = weight / (weight + usual)
    means.leaving[cluster] = weight / max(weight - usual, weight / 4 + EMPTY / 4)
    if weight > EMPTY:
        for j in range(0, sums.shape[1], LANES):
            mean = load(F64x8, sums, (cluster, j)) * (1 / weight)
            store(means.centers, (cluster, j), convert(F32x8, mean))


@routine
def take_means(problem: SmallProblem, sums: np.ndarray, count: int, means: SmallMeans) -> float:
    """Returns the inertia."""
    inertia = problem.squares
    for cluster in range(count):
        take_mean(problem, sums, cluster, means)
        weight, squares = sums[cluster, problem.tiles.shape[1]], splat(F64x8, 0)
        for j in range(0, sums.shape[1], LANES):
            part = load(F64x8, sums, (cluster, j))
            squares = multiply_add(part, part, squares)
        inertia -= total(squares) / weight if weight > EMPTY else 0.0
    return inertia


@inline
def _lowers_inertia(
    problem: SmallProblem, row: int, old: int, new: int, sums: np.ndarray, centers: np.ndarray
) -> bool:
    weight, d = problem.weights[row], problem.tiles.shape[1]
    left, joined = sums[old, d] - weight, sums[new, d] + weight
    saved = squared_distance(problem.rows, row, centers, old) * sums[old, d] * joined
    added = squared_distance(problem.rows, row, centers, new) * sums[new, d] * left
    return left > EMPTY and added < saved


@inline
def _choose_centers(
    tiles: np.ndarray, tile: int, labels: Any, count: int, means: SmallMeans, hartigan: bool
) -> tuple:
    """For each row of a tile, its cheapest cluster and that cost."""
    centers = means.centers
    least, chosen = splat(F32x16, np.inf), labels
    for first in range(0, count, CENTERS_AT_ONCE):
        a = b = c = d = splat(F32x16, 0)
        for j in range(tiles.shape[1]):
            column = load(F32x16, tiles, (tile, j, 0))
            a = _add_square(a, column - centers[first, j])
            b = _add_square(b, column - centers[first + 1, j])
            c = _add_square(c, column - centers[first + 2, j])
            d = _add_square(d, column - centers[first + 3, j])
        least, chosen = _cheaper(least, chosen, a, first, labels, means, hartigan)
        least, chosen = _cheaper(least, chosen, b, first + 1, labels, means, hartigan)
        least, chosen = _cheaper(least, chosen, c, first + 2, labels, means, hartigan)
        least, chosen = _cheaper(least, chosen, d, first + 3, labels, means, hartigan)
    return least, chosen


@inline
def _add_square(squares: Any, offset: Any) -> Any:
    return multiply_add(offset, offset, squares)


@inline
def _cheaper(
    least: Any, chosen: Any, cost: Any, cluster: int, labels: Any, means: SmallMeans, hartigan: bool
) -> tuple:
    if hartigan:
        joining = splat(F32x16, means.joining[cluster])
        cost *= where(labels == cluster, means.leaving[cluster], joining)
    return minimum(cost, least), where(cost < least, cluster, chosen)


@routine
def run_round(
    problem: SmallProblem, partition: SmallPartition, count: int, means: SmallMeans, hartigan: bool
) -> float:
    """With `count` centres. Returns the inertia about the new means."""
    labels, costs, sums = partition
    for spare in range(count, count + CENTERS_AT_ONCE - 1):
        means.centers[spare, 0] = FAR_AWAY
        means.joining[spare] = 1
    for tile in range(len(problem.tiles)):
        first = tile * TILE_ROWS
        before = load(I32x16, labels, first)
        least, chosen = _choose_centers(problem.tiles, tile, before, count, means, hartigan)
        store(costs, first, least)
        real_rows = (1 << min(len(problem.rows) - first, TILE_ROWS)) - 1
        movers = real_rows & ~mask_bits(chosen == before)
        while movers:
            place = lowest_lane(movers)
            movers &= movers - 1
            row, new = first + place, np.int64(lane(chosen, place))
            old = np.int64(labels[row])
            if hartigan and not _lowers_inertia(problem, row, old, new, sums, means.centers):
                continue
            labels[row] = new
            for j in range(0, sums.shape[1], LANES):
                part = convert(F64x8, load(F32x8, problem.rows, (row, j))) * problem.weights[row]
                store(sums, (old, j), load(F64x8, sums, (old, j)) - part)
                store(sums, (new, j), load(F64x8, sums, (new, j)) + part)
            if hartigan:
                take_mean(problem, sums, old, means)
                take_mean(problem, sums, new, means)
    return take_means(problem, sums, count, means)
