"""A weighted sample whose inertia is close to that of all the rows, even if a few rows dominate.

This is sensitivity sampling: a row's odds rise with its cost from rough centres, and with the
smallness of its cluster. Its weight is divided by its odds.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.placement import to_host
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
    (count, k, _), firsts, weights = centers.shape, population.firsts, population.weights
    weighted_costs = population.costs_from(centers)
    weighted_costs *= weights
    labels = population.own(to_host(population.dataset.assigner.labels()))
    labels += population.for_rows(k * np.arange(count, dtype=labels.dtype))
    uneven = isinstance(weights, np.ndarray)
    held = np.bincount(labels, weights if uneven else None, count * k).reshape(count, k)
    rates = BY_CLUSTER / k / np.maximum(held, TINY) + BY_WEIGHT / held.sum(axis=1, keepdims=True)
    odds = rates.take(labels)
    odds *= weights * size if uneven else size
    odds += _capped(weighted_costs.copy(), population, BY_COST * size)
    odds = _capped(odds, population, size)
    weights, boost = np.broadcast_to(weights, odds.shape), max(1, POOL_ROWS / size)

    # Evenly spaced draws from sorted rows give each kind of row just its share. Sorting all the
    # rows would be slow, so the sample is drawn from a pool.
    pool, real = _draw(np.minimum(odds * boost, 1), firsts + population.lengths - 1, rng)
    costs = weighted_costs[pool] / np.maximum(weights[pool], TINY)
    rough_costs = (costs.view(np.uint64) >> COST_SHIFT).astype(np.uint16)
    order = np.lexsort((rough_costs, (labels[pool] % k).astype(np.min_scalar_type(k))))
    pool, real = (np.take_along_axis(part, order, axis=1).ravel() for part in (pool, real))
    lasts = np.arange(1, count + 1) * order.shape[1] - 1
    drawn, real = _draw(real * np.maximum(odds[pool], 1 / boost), lasts, rng)
    places = pool[drawn]
    weights = real * weights[places] / np.maximum(odds[places], TINY)
    weighted_costs[odds == 1] = 0
    return Coreset(population.rows(places), weights, np.add.reduceat(weighted_costs, firsts))


def _draw(
    odds: np.ndarray, lasts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Systematic sampling, which takes each place with just its odds, and at most once.

    Returns (problems, m) places, and which of them were drawn and do not merely fill out a line.
    The odds are used up.
    """
    running = odds.cumsum(out=odds)
    ends = running[lasts, None]
    begins = np.vstack([0, ends[:-1]])
    targets = begins + rng.random(ends.shape) + np.arange(int((ends - begins).max()) + 1)
    return np.minimum(running.searchsorted(targets, "right"), lasts[:, None]), targets < ends


def _capped(odds: np.ndarray, population: Population, size: float) -> np.ndarray:
    """Scale the odds in place, so that each problem's add up to nearly `size` with none above 1.

    A row that holds most of the inertia then takes just one place in the sample.
    """
    sums = np.add.reduceat(odds, population.firsts)
    for _ in range(MOST_SCALINGS):
        odds /= population.for_rows(np.maximum(sums / size, TINY))
        np.minimum(odds, 1, out=odds)
        sums = np.add.reduceat(odds, population.firsts)
        if (sums >= FILLED * size).all():
            break
    return odds
