"""The search's two moves: split where the inertia is large, and merge where that costs least."""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.metric import Metric
from .neighbours import Search, block_size, find_neighbours
from .samples import TINY, Clusters

# A row this many times costlier than its cluster's mean gets a centre on itself. For any other,
# that centre would keep little else in high dimensions, so it goes only this share of the way.
FAR_ROW = 5
NUDGE = 0.04
# Among many centres a search may miss a neighbour, so this many rounds of a merge search them all.
FULL_SEARCHES = 2
# So do a few more, if a round's dearest merge costs this many times the last round's.
RECHECKS, SUSPECT_RISE = 4, 2
NO_NEIGHBOUR = np.finfo(float).max / 4  # the cost of a merge with nothing to merge into
VALUES_AT_ONCE = 1 << 14


class WeightedCenters(NamedTuple):
    """Centres, and the weight of their clusters."""

    centers: np.ndarray  # (problems, k, d)
    weights: np.ndarray  # (problems, k)

    def joined(self, other: "WeightedCenters") -> "WeightedCenters":
        return WeightedCenters(
            *(np.concatenate(pair, axis=1) for pair in zip(self, other, strict=True))
        )


def far_costs(clusters: Clusters) -> np.ndarray:
    """For each cluster of all the problems, the cost from which a row is far from it."""
    return FAR_ROW * (clusters.inertias / np.maximum(clusters.weights, TINY)).ravel()


def split(clusters: Clusters, extra: int, rng: np.random.Generator) -> np.ndarray:
    """`extra` new centres for each problem, shared among the clusters by their inertias.

    Each lies on the way from a centre to one of its rows, drawn by weight times cost.
    """
    labels, costs, inertias = clusters.labels.ravel(), clusters.costs.ravel(), clusters.inertias
    (count, length), lines = clusters.labels.shape, np.arange(len(inertias))[:, None]
    weighted_costs = clusters.sample.weights.ravel() * costs
    # Evenly spaced draws from rows in cluster order give each cluster just its share.
    by_cluster = labels.astype(np.min_scalar_type(inertias.size)).argsort(kind="stable")
    running = weighted_costs[by_cluster].reshape(count, length).cumsum(axis=1)
    running = running / np.maximum(running[:, -1:], TINY) + lines
    targets = (np.arange(extra) + rng.random((count, 1))) / extra + lines
    places = running.ravel().searchsorted(targets, "right")
    rows = by_cluster[np.minimum(places, (lines + 1) * length - 1)]

    owners = labels[rows]
    far = costs[rows] >= far_costs(clusters)[owners]
    points = clusters.sample.dataset.rows_at(rows)
    parents = clusters.centers.reshape(inertias.size, -1)[owners]
    points = np.where(far[..., None], points, parents + NUDGE * (points - parents))
    return points.astype(clusters.centers.dtype)


def _ward(apart: np.ndarray, weights: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The rise in inertia when two clusters merge: w₁·w₂ / (w₁ + w₂) times their centres' cost."""
    return apart * weights * (others / np.maximum(weights + others, TINY))


def cheapest_merges(
    weighted: WeightedCenters, metric: Metric, rng: np.random.Generator
) -> np.ndarray:
    """For each problem, about the least that the inertia rises with one centre fewer."""
    return nearest_merges(weighted, metric, rng)[1].min(axis=1)


def nearest_merges(
    weighted: WeightedCenters, metric: Metric, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each centre a near one, counted through all the problems, and what their merge costs."""
    centers, weights = weighted
    points = centers.reshape(weights.size, -1).astype(np.float64)
    everyone = np.arange(weights.size).reshape(weights.shape)
    others = find_neighbours(points, weights.ravel(), everyone, rng)
    apart = metric.costs(centers, points[others])
    return others, _ward(apart, weights, weights.ravel()[others])


def merge(
    weighted: WeightedCenters,
    k: int,
    metric: Metric,
    rng: np.random.Generator,
    search: Search = find_neighbours,
) -> tuple[WeightedCenters, np.ndarray]:
    """Merge clusters until each problem has k, cheapest first, as Ward's linkage does.

    Each round merges all the cheap pairs that do not depend on each other, about half.
    With the result come the places that its centres had before, in rising order.
    """
    count, have, d = weighted.centers.shape
    points = weighted.centers.reshape(-1, d).astype(np.float64, order="C")
    weights = weighted.weights.flatten()
    lines, numbers = np.arange(count)[:, None], np.arange(count * have)
    everyone = pool = numbers.reshape(count, have)
    # A centre that has gone has no weight, and an infinite cost.
    neighbours, costs, left = numbers.copy(), np.zeros(len(numbers)), np.full((count, 1), have - k)
    block = block_size(have, d)
    searches, rechecks, dearest = FULL_SEARCHES, RECHECKS, np.full((count, 1), np.inf)
    while most := left.max():
        if searches <= 0 and have > (size := max(block, 4 * most)):
            pool = everyone[lines, costs[everyone].argsort(axis=1, kind="stable")[:, :size]]
        found = search(points, weights, pool, rng)
        apart = _costs_between(points, pool, found, metric)
        if have > block:
            found, apart = _nearer(points, weights, pool, found, apart, neighbours[pool], metric)
        neighbours[pool], searches = found, searches - 1
        now = _ward(apart, weights[pool], weights[found])
        now[(weights[pool] > 0) & ((found == pool) | (weights[found] == 0))] = NO_NEIGHBOUR
        costs[pool] = now = np.where(costs[pool] < np.inf, now, np.inf)

        order = pool[lines, now.argsort(axis=1, kind="stable")[:, :most]]
        targets, places = neighbours[order], np.arange(most)
        if have > block:
            prices = np.where(left > 0, costs[order[lines, left - 1]], 0)
            if rechecks and (prices > SUSPECT_RISE * dearest).any():
                pool, searches, rechecks = everyone, 1, rechecks - 1
                continue
            dearest = np.where(prices > 0, prices, np.inf)
        # A merge waits if a cheaper one changes its own cluster, or removes the one that it joins.
        first_removed, first_joined = np.full((2, len(numbers)), have)
        first_removed[order] = places
        np.minimum.at(first_joined, targets, np.where(weights[order] > 0, places, have))
        ready = ((first_joined[order] >= places) & (first_removed[targets] >= places)) | (
            weights[order] == 0
        )
        ready &= places < left
        left -= ready.sum(axis=1, keepdims=True)

        gone, targets = order[ready], targets[ready]
        moved_weights = weights[gone]
        np.add.at(weights, targets, moved_weights)
        shares = moved_weights / np.maximum(weights[targets], TINY)
        steps = shares[:, None] * (points[gone] - points[targets])
        # NumPy has a fast loop only for flat arrays.
        np.add.at(points.reshape(-1), (d * targets[:, None] + np.arange(d)).ravel(), steps.ravel())
        weights[gone], costs[gone] = 0, np.inf
    kept = numbers[costs < np.inf].reshape(count, k)
    return WeightedCenters(points[kept], weights[kept]), kept - lines * have


def _costs_between(
    points: np.ndarray, these: np.ndarray, those: np.ndarray, metric: Metric
) -> np.ndarray:
    """For pairs of indices, so few at a time that the copies of their points stay in the cache."""
    costs, step = np.empty(these.size), max(1, VALUES_AT_ONCE // points.shape[1])
    for first in range(0, these.size, step):
        pairs = (points[side.ravel()[first : first + step]] for side in (these, those))
        costs[first : first + step] = metric.costs(*pairs)
    return costs.reshape(these.shape)


def _nearer(
    points: np.ndarray,
    weights: np.ndarray,
    pool: np.ndarray,
    found: np.ndarray,
    apart: np.ndarray,
    known: np.ndarray,
    metric: Metric,
) -> tuple[np.ndarray, np.ndarray]:
    """The nearer of the neighbour just found and the one known, and how far that is."""
    rival, before = (known != pool) & (known != found) & (weights[known] > 0), apart.copy()
    before[rival] = _costs_between(points, pool[rival], known[rival], metric)
    better = rival & ((before < apart) | (found == pool) | (weights[found] == 0))
    return np.where(better, known, found), np.where(better, before, apart)
