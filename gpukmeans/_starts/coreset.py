"""A weighted sample whose inertia is close to that of all the rows, even if a few rows dominate.

This is sensitivity sampling: a row's odds rise with its cost from rough centres, and with the
smallness of its cluster. Its weight is divided by its odds.
"""

import os
import numpy as np

from ..backends.placement import to_host
from .samples import TINY, Population, Sample, for_engine

# The shares of the sample that are drawn by cost, evenly from each cluster, and by weight alone.
BY_COST, BY_CLUSTER, BY_WEIGHT = 0.45, 0.25, 0.3
RESCALINGS = 4
SORT = int(os.environ.get("SORT", 1))


def coreset(
    population: Population,
    centers: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    engine, (count, k, _) = population.engine, centers.shape
    firsts, lengths = population.firsts, population.lengths
    engine.start(for_engine(centers, engine.problems))
    engine.assign(np.ones(count, bool))
    costs = population.own(to_host(engine.squared_distances()))
    labels = population.own(to_host(engine.labels())) + (k * np.arange(count)).repeat(lengths)
    weights = np.broadcast_to(population.weights, costs.shape)
    held = np.bincount(labels, weights, count * k).reshape(count, k)
    masses = costs * weights
    by_cost = _capped(masses, population, BY_COST * size)
    rates = BY_CLUSTER / k / np.maximum(held, TINY) + BY_WEIGHT / population.totals[:, None]
    odds = _capped(by_cost + size * (weights * rates.ravel()[labels]), population, size)
    unsure = np.add.reduceat(masses * (odds < 1), firsts)

    order = np.lexsort((costs, labels)) if SORT == 2 else labels.argsort(kind="stable") if SORT else np.arange(len(odds))
    running = odds[order].cumsum()
    ends = running[firsts + lengths - 1]
    targets = np.r_[0, ends[:-1]][:, None] + rng.random((count, 1)) + np.arange(size)
    places = order[np.minimum(running.searchsorted(targets, "right"), (firsts + lengths - 1)[:, None])]
    drawn = weights[places] / np.maximum(odds[places], TINY) * (targets < ends[:, None])
    return population.rows(places), drawn, unsure


def _capped(odds: np.ndarray, population: Population, size: float) -> np.ndarray:
    """The odds, scaled until each problem's add up to nearly `size` with none above 1."""
    firsts, lengths = population.firsts, population.lengths
    sure = np.zeros(len(odds), bool)
    for _ in range(RESCALINGS):
        rest = np.add.reduceat(np.where(sure, 0, odds), firsts)
        room = size - np.add.reduceat(sure, firsts, dtype=np.int64)
        with np.errstate(over="ignore"):
            scaled = np.where(sure, 1, odds / np.maximum(rest, TINY).repeat(lengths) * room.repeat(lengths))
        if scaled.max() <= 1:
            break
        sure = scaled >= 1
    return np.minimum(scaled, 1)
