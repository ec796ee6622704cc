"""Give centres to the rare, far rows that mini-batches missed. This looks at every row."""

import numpy as np

from .._progress import tell
from .moves import Layout, cheapest_merges, merge
from .samples import TINY, Population, Sample, for_engine, spread_fractions

# A row is in the tail if it costs twice the mean, and far if it costs four times the mean.
TAIL, FAR = 2, 4
# A tail with less than this share of E is only worth a look for its far rows.
SMALL_SHARE = 0.005
# Far rows that have this share of E, and could claim this share of the centres, are not rare.
LARGE_SHARE, MANY_CENTERS = 0.02, 1 / 8
TAIL_ROWS, TAIL_ROWS_A_CENTER = 256, 4
# A tail with this share of E raises the mean enough to hide other rows, so another look follows.
HIDING_SHARE = 3 / 4
MOST_LOOKS = 8


def rescue_far_rows(
    population: Population, layout: Layout, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """The centres, with some moved to far rows if that pays, and whether that was enough.

    It is not enough if the far rows are so many that the other centres need a new search too.
    """
    problems, firsts, k = population.engine.problems, population.firsts, layout.weights.shape[1]
    tell("start: far rows")
    for _ in range(MOST_LOOKS):
        centers = for_engine(layout.centers, problems)
        costs = population.costs_from(centers)
        masses = costs * population.weights
        errors = np.add.reduceat(masses, firsts)
        means = errors / population.totals
        tail = costs > population.for_rows(TAIL * means)
        if not tail.any():
            return centers, True

        places = np.flatnonzero(tail)
        owners = firsts.searchsorted(places, "right") - 1
        far_masses = masses[places] * (costs[places] > FAR * means[owners])
        at_stake, far_stake = (
            np.bincount(owners, m, len(firsts)) for m in (masses[places], far_masses)
        )
        at_stake = np.where(at_stake > SMALL_SHARE * errors, at_stake, far_stake)
        if not at_stake.any():
            return centers, True
        price = cheapest_merges(layout, problems.metric, rng)
        if (at_stake <= price).all():
            return centers, True
        claims = np.bincount(owners, np.minimum(far_masses, price[owners]), len(firsts))
        if ((far_stake > LARGE_SHARE * errors) & (claims >= MANY_CENTERS * k * price)).any():
            return centers, False

        # Every problem must have a row to draw.
        rivals = _cluster_tail(population, np.union1d(places, firsts), masses, price, centers, rng)
        # The rivals come first, so that in a merge between equals it is they that go.
        layout, kept = merge(rivals.joined(layout), k, problems.metric, rng)
        if kept.min() >= rivals.weights.shape[1]:
            return centers, True
        if (at_stake < HIDING_SHARE * errors).all():
            break
    return for_engine(layout.centers, problems), True


def _cluster_tail(
    population: Population,
    places: np.ndarray,
    masses: np.ndarray,
    price: np.ndarray,
    centers: np.ndarray,
    rng: np.random.Generator,
) -> Layout:
    """New centres among the rows at `places`, and the weight that each wins from `centers`."""
    engine, k = population.engine, centers.shape[1]
    size, extra = max(TAIL_ROWS, TAIL_ROWS_A_CENTER * k), 2 + k // 2
    # A row that is worth a centre alone needs no better odds, which would crowd out the others.
    caps = np.where(price > 0, price, np.inf)[population.firsts.searchsorted(places, "right") - 1]
    odds = np.maximum(np.minimum(masses[places], caps), TINY)
    tail = Population(engine, population.rows(places), odds)
    drawn = tail.places_at(spread_fractions(rng, tail.count, size))
    weights = np.broadcast_to(population.weights, masses.shape)[places[drawn]]
    weights = weights * (tail.totals[:, None] / odds[drawn] / size)

    sample = Sample.weighted(engine, tail.rows(drawn), weights, k + extra, passes=1)
    clusters = sample.settle(np.concatenate([centers, tail.points(extra, rng)], axis=1), 1)
    return Layout(clusters.centers[:, k:], clusters.weights[:, k:])
