"""The k centres of least inertia for sorted values, as scalar code for the CPU and the GPU.

Most places between values are ruled out as boundaries before they are searched. A *bin* is a
stretch of values that may still hold a boundary of the optimum. Linear binning shares the weight
of its inner values between its two ends, so that their mean stays. The values from one bin to the
next then act as one point, and `penalty_search.py` clusters these few points.

For any centres, f(x) = min (x - c)² - x² is concave. So binning never raises the sum of f, which
is the inertia less a constant. Where two centres c < c' meet in a bin [L, R], it lowers the sum by
at most 2 (c' - c) Σ w (x - L)(R - x) / (R - L). Let `error` be the total of that for the points'
best clustering. Then the true optimum, as a path through the bins, costs at most `error` more. Bins
on no such path are dropped, and the others are split, until the best path has no error.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from .penalty_search import (
    BestPaths,
    CutSearch,
    LinePoints,
    Sides,
    cluster,
    find_best_cuts,
    find_best_paths,
)

# The rows of scratch that `workspace` takes, each with room for one item more than the values.
REAL_ROWS, WHOLE_ROWS = 9, 6
# Each step reads all the values, so it may as well search this share of them.
VALUES_A_BIN = 512
FIRST_BINS_A_CLUSTER, FEWEST_PARTS = 6, 4
# Far above the rounding of the costs, which are sums of positive terms.
TOLERANCE = 1e-9
# Weights are scaled so that weight times squared range is at most this, and no sum overflows.
LARGEST_COST = 1e280
LEAST_WEIGHT = 1e-307


class Workspace(NamedTuple):
    values: Any  # float64, rising
    weights: Any  # float64
    ends: Any  # int32, for each value: the last value of the bin that starts there; 0 if none does
    starts: Any  # int32, for each cut between points: the first value of its bin
    bounds: Any  # float64, for each cut: first its bin's Σ above, then the best path through it
    search: CutSearch


def allocate_scratch(most_values: int) -> tuple[np.ndarray, np.ndarray]:
    """For `workspace`, on the host. Most of it is never touched."""
    room = most_values + 1
    return np.empty((REAL_ROWS, room)), np.empty((WHOLE_ROWS, room), np.int32)


@register_jitable
def workspace(reals: Any, wholes: Any) -> Workspace:
    """From rows of float64 and of int32. The first two of `reals` are the values and weights."""
    points = LinePoints(reals[2], reals[3])
    paths = BestPaths(reals[4], wholes[0], wholes[1])
    search = CutSearch(points, paths, Sides(reals[5], reals[6], reals[7]), wholes[2], wholes[3])
    return Workspace(reals[0], reals[1], wholes[4], wholes[5], reals[8], search)


@register_jitable
def _keep_distinct(work: Workspace, n: int) -> int:
    """Join equal values, drop those of no weight, and scale the weights. Returns how many stay."""
    values, weights = work.values, work.weights
    heaviest = 0.0
    for at in range(n):
        heaviest = max(heaviest, weights[at])
    width = max(values[n - 1] - values[0], 1.0)
    unit = min(LARGEST_COST / width / width, 1.0)
    kept = 0
    for at in range(n):
        if weights[at] > 0:
            weight = max(weights[at] / heaviest * unit, LEAST_WEIGHT)
            if kept and values[at] == values[kept - 1]:
                weights[kept - 1] += weight
            else:
                values[kept], weights[kept], work.ends[kept] = values[at], weight, 0
                kept += 1
    return kept


@register_jitable
def _split_bin(work: Workspace, start: int, stop: int, parts: int) -> None:
    """Into bins with at most 1 / parts of its values, and of its width, which isolates far gaps."""
    values = work.values
    most, widest = max((stop - start) // parts, 1), (values[stop] - values[start]) / parts
    while start < stop:
        end = min(start + most, stop)
        while end > start + 1 and values[end] - values[start] > widest:
            end -= 1
        work.ends[start], start = end, end


@register_jitable
def _bin_values(work: Workspace, n: int) -> int:
    """Fill the points, `starts` and `bounds`. Returns the number of points."""
    values, weights, points = work.values, work.weights, work.search.points
    size = at = 0
    weight = from_last_mean = 0.0
    while True:
        origin, moment = values[at], 0.0
        weight += weights[at]
        while at < n - 1 and work.ends[at] == 0:
            at += 1
            weight += weights[at]
            moment += weights[at] * (values[at] - origin)

        end = max(work.ends[at], at)
        low, high = values[at], values[end]
        to_low = to_high = depth = 0.0
        for inner in range(at + 1, end):
            above, below = values[inner] - low, high - values[inner]
            to_low += weights[inner] * below
            to_high += weights[inner] * above
            depth += weights[inner] * above * below
        width = high - low if end > at else 1.0
        weight += to_low / width
        mean = (moment + to_low / width * (low - origin)) / weight

        points.weights[size] = weight
        points.steps[size] = from_last_mean + mean if size else 0.0
        size += 1
        work.starts[size], work.bounds[size] = at, depth / width
        if at == n - 1:
            points.steps[size] = 0.0
            return size
        at, weight, from_last_mean = end, to_high / width, high - origin - mean


@register_jitable
def _binning_error(work: Workspace, k: int) -> float:
    points, cuts = work.search.points, work.search.cuts
    error = from_last_center = 0.0
    for at in range(k):
        run = cluster(points, cuts[at], cuts[at + 1])
        if at:
            spacing = from_last_center + points.steps[cuts[at]] + run.from_start
            error += 2 * spacing * work.bounds[cuts[at]]
        from_last_center = run.from_end
    return error


@register_jitable
def _reverse(items: Any, size: int) -> None:
    for at in range(size // 2):
        items[at], items[size - 1 - at] = items[size - 1 - at], items[at]


@register_jitable
def _narrow_bins(work: Workspace, n: int, size: int, k: int, penalty: float, limit: float) -> None:
    """Drop the bins through which every path of k clusters costs over `limit`; split the others.

    A cut's best paths to both ends bound that cost, with a penalty for each cluster above k.
    """
    search, paths = work.search, work.search.paths
    for cut in range(1, size):
        work.bounds[cut] = paths.costs[cut]
        search.too_few[cut] = paths.counts[cut]
    _reverse(search.points.weights, size)
    _reverse(search.points.steps, size + 1)
    find_best_paths(search, size, penalty)
    for cut in range(1, size):
        extra = search.too_few[cut] + paths.counts[size - cut] - k
        work.bounds[cut] += paths.costs[size - cut] + penalty * extra
    for at in range(1, k):
        work.bounds[search.cuts[at]] = 0.0  # whatever the rounding, so that k points remain

    kept = 0
    for cut in range(1, size):
        kept += work.bounds[cut] <= limit
    parts = max(n // VALUES_A_BIN // kept, FEWEST_PARTS)
    for cut in range(1, size):
        start = work.starts[cut]
        if work.bounds[cut] <= limit:
            _split_bin(work, start, work.ends[start], parts)
        else:
            work.ends[start] = 0


@register_jitable
def find_optimal_centers(work: Workspace, n: int, k: int, centers: Any) -> None:
    """For k > 1. With too few distinct values, the last centre is repeated."""
    values, weights, cuts = work.values, work.weights, work.search.cuts
    n = _keep_distinct(work, n)
    if n <= k:
        for at in range(k):
            centers[at] = values[min(at, n - 1)]
        return

    _split_bin(work, 0, n - 1, max(n // VALUES_A_BIN, FIRST_BINS_A_CLUSTER * k))
    penalty = 0.0
    while True:
        size = _bin_values(work, n)
        cost, penalty = find_best_cuts(work.search, size, k, penalty)
        error = _binning_error(work, k)
        if error == 0:
            break
        _narrow_bins(work, n, size, k, penalty, (cost + error) * (1 + TOLERANCE))

    first = 0
    for at in range(k):
        last = work.starts[cuts[at + 1]]
        weight = moment = 0.0
        for inner in range(first, last + 1):
            weight += weights[inner]
            moment += weights[inner] * (values[inner] - values[first])
        centers[at] = min(values[first] + moment / weight, values[last])
        first = last + 1
