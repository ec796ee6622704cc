"""Give centres to the rare, far rows that mini-batches missed. This looks at every row."""

import numpy as np

from gpukmeans._core.progress import tell
from gpukmeans._core.row_values import RowValues
from gpukmeans._core.steps import as_valid_centers
from .moves import WeightedCenters, cheapest_merges, merge
from .samples import TINY, Population, Sample, spread_fractions

# A row is in the tail if it costs twice the mean, and far if it costs four times the mean.
TAIL, FAR = 2, 4
# A tail with less than this share of the inertia is only worth a look for its far rows.
SMALL_SHARE = 0.005
# An outlier costs this many times the mean. Ordinary rows reach over ten times in embeddings with
# many near-duplicates, whose mean is low, and there a new search gains too little for its time.
OUTLYING = 16
# Outliers with this share of the inertia have misled the splits, and may hide other far rows.
LARGE_SHARE = 0.02
TAIL_ROWS, TAIL_ROWS_A_CENTER = 256, 4


def rescue_far_rows(
    population: Population, weighted: WeightedCenters, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """The centres, with some moved to far rows if that pays, and whether that is enough.

    It is not if outliers hold much of the inertia. Then all the centres need a new search.
    """
    problems, firsts, k = population.dataset.problems, population.firsts, weighted.weights.shape[1]
    tell("start: far rows")
    centers = as_valid_centers(weighted.centers, problems)
    costs = population.costs_from(centers)
    inertias = _weighted_sums(costs, population)
    means = inertias / population.totals
    places = costs.above(TAIL * means)
    owners, tail_costs = firsts.searchsorted(places, "right") - 1, costs.at(places)
    weighted_costs = tail_costs * population.weights_at(places)
    tail_inertias, far_inertias, outlier_inertias = (
        np.bincount(owners, weighted_costs * (tail_costs > times * means[owners]), len(means))
        for times in (TAIL, FAR, OUTLYING)
    )
    if (outlier_inertias > LARGE_SHARE * inertias).any():
        return centers, False

    at_stake = np.where(tail_inertias > SMALL_SHARE * inertias, tail_inertias, far_inertias)
    if not at_stake.any():
        return centers, True
    price = cheapest_merges(weighted, problems.metric, rng)
    if (at_stake <= price).all():
        return centers, True
    # Every problem must have a row to draw.
    rivals = _cluster_tail(population, np.union1d(places, firsts), costs, price, centers, rng)
    # The rivals come first, so that in a merge between equals it is they that go.
    weighted, kept = merge(rivals.joined(weighted), k, problems.metric, rng)
    if kept.min() >= rivals.weights.shape[1]:
        return centers, True
    return as_valid_centers(weighted.centers, problems), True


def _weighted_sums(costs: RowValues, population: Population) -> np.ndarray:
    weighted_costs = costs.copy()
    weighted_costs.multiply(population.weights)
    return weighted_costs.sums()


def _cluster_tail(
    population: Population,
    places: np.ndarray,
    costs: RowValues,
    price: np.ndarray,
    centers: np.ndarray,
    rng: np.random.Generator,
) -> WeightedCenters:
    """New centres among the rows at `places`, and the weight that each wins from `centers`."""
    dataset, k = population.dataset, centers.shape[1]
    size, extra = max(TAIL_ROWS, TAIL_ROWS_A_CENTER * k), 2 + k // 2
    # A row that is worth a centre alone needs no better odds, which would crowd out the others.
    caps = np.where(price > 0, price, np.inf)[population.firsts.searchsorted(places, "right") - 1]
    odds = np.maximum(np.minimum(costs.at(places) * population.weights_at(places), caps), TINY)
    tail = Population(dataset, population.rows(places), odds)
    drawn = tail.places_at(spread_fractions(rng, tail.count, size))
    weights = population.weights_at(places[drawn]) * (tail.totals[:, None] / odds[drawn] / size)

    sample = Sample.weighted(dataset, tail.rows(drawn), weights, k + extra, passes=1)
    clusters = sample.run_lloyd(np.concatenate([centers, tail.points(extra, rng)], axis=1), 1)
    return WeightedCenters(clusters.centers[:, k:], clusters.weights[:, k:])
