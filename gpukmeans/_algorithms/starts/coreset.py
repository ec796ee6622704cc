"""A weighted sample whose inertia is close to that of all the rows, even if a few rows dominate.

This is sensitivity sampling: a row's odds rise with its cost from rough centres, and with the
smallness of its cluster. Its weight is divided by its odds.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.row_values import RowValues
from .samples import TINY, Population

# The shares of the sample that are drawn by cost, evenly from each cluster, and by weight alone.
BY_COST, BY_CLUSTER, BY_WEIGHT = 0.45, 0.25, 0.3
# Odds are scaled again if capping them at 1 left less than this share of the rows wanted.
FILLED, MOST_SCALINGS = 0.9, 6
POOL_ROWS = 1 << 15
# What is left of a float64 cost is its exponent and five bits more.
COST_SHIFT = 47


class Coreset(NamedTuple):
    rows: np.ndarray  # (problems, m) of the dataset's rows
    weights: np.ndarray  # (problems, m); 0 where a problem needs fewer rows than the others
    estimated: np.ndarray  # each problem's inertia in the rows that might have been left out


def draw_coreset(
    population: Population, centers: np.ndarray, size: int, rng: np.random.Generator
) -> Coreset:
    """Up to `size` different rows of each problem. This takes one pass over all the rows."""
    (count, k, _), weights = centers.shape, population.weights
    weighted_costs = population.costs_from(centers)
    weighted_costs.multiply(weights)
    uneven = weights if isinstance(weights, np.ndarray) else None
    held = weighted_costs.cluster_weights(k, uneven)
    rates = BY_CLUSTER / k / np.maximum(held, TINY) + BY_WEIGHT / held.sum(axis=1, keepdims=True)
    odds = weighted_costs.copy()
    _cap(odds, BY_COST * size)
    odds.add_by_cluster(rates, size if uneven is None else uneven * size)
    _cap(odds, size)

    # Evenly spaced draws from sorted rows give each kind of row just its share. Sorting all the
    # rows would be slow, so the sample is drawn from a pool.
    least_odds, boosted = min(1, size / POOL_ROWS), odds.copy()
    boosted.divide_and_cap(np.full(count, least_odds))
    pool, real = boosted.draw(rng.random((count, 1)))
    costs = weighted_costs.at(pool) / np.maximum(population.weights_at(pool), TINY)
    rough_costs = (costs.view(np.uint64) >> COST_SHIFT).astype(np.uint16)
    order = np.lexsort((rough_costs, odds.labels_at(pool).astype(np.min_scalar_type(k))))
    pool, real = (np.take_along_axis(part, order, axis=1).ravel() for part in (pool, real))
    pool_odds, edges = odds.at(pool), np.arange(count + 1) * order.shape[1]
    in_pool = RowValues(real * np.maximum(pool_odds, least_odds), edges)
    drawn, real = in_pool.draw(rng.random((count, 1)))
    places = pool[drawn]
    weights = real * population.weights_at(places) / np.maximum(pool_odds[drawn], TINY)
    weighted_costs.clear_where_certain(odds)
    return Coreset(population.rows(places), weights, weighted_costs.sums())


def _cap(odds: RowValues, size: float) -> None:
    """Scale the odds, so that each problem's add up to nearly `size` with none above 1.

    A row that holds most of the inertia then takes just one place in the sample.
    """
    sums = odds.sums()
    for _ in range(MOST_SCALINGS):
        odds.divide_and_cap(np.maximum(sums / size, TINY))
        sums = odds.sums()
        if (sums >= FILLED * size).all():
            break
