"""Give centres to the rare, far rows that a sample missed. This looks at every row."""

import numpy as np

from .._progress import tell
from ..backends.placement import to_host
from .moves import Layout, cheapest_merges, merge
from .samples import TINY, Population, Sample, for_engine, spread_fractions

# A row is far if it costs this many times the mean.
FAR = 4
TAIL_ROWS, TAIL_ROWS_A_CENTER = 256, 4
# Far rows with this share of E raise the mean enough to hide others, so another look follows.
HIDING_SHARE = 3 / 4
MOST_LOOKS = 8


def rescue_far_rows(population: Population, layout: Layout, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """The centres, with some moved to far rows if that pays. The engine is left started on them."""
    engine, firsts = population.engine, population.firsts
    problems, k = engine.problems, layout.weights.shape[1]
    tell("start: far rows")
    for _ in range(MOST_LOOKS):
        centers = for_engine(layout.centers, problems)
        costs = population.costs_from(centers)
        masses = costs * population.weights
        errors = np.add.reduceat(masses, firsts)
        far = costs > (errors / population.totals * FAR).repeat(population.lengths)
        if not far.any():
            return centers, True
        at_stake = np.add.reduceat(masses * far, firsts)
        price = cheapest_merges(layout, problems.metric, rng)
        if (at_stake <= price).all():
            return centers, True

        claims = np.add.reduceat(np.minimum(masses * far, population.for_rows(price)), firsts)
        if ((at_stake > 0.02 * errors) & (claims >= price * k / 8)).any():
            return centers, False

        far[firsts] = True  # every problem must have a row to draw
        rivals = _cluster_tail(population, np.flatnonzero(far), masses, price, centers, rng)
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
