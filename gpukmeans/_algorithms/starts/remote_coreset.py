"""A coreset of rows that are costly to fetch, on which a start can search. It takes one pass."""

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.protocols import Dataset
from .plain import kmeans_plus_plus
from .samples import Population, Sample, spread_fractions

FEWEST_ROWS, MOST_VALUES = 1 << 15, 1 << 28
FEWEST_ROWS_A_CENTER, MOST_ROWS_A_CENTER = 32, 256


def remote_coreset(population: Population, k: int, rng: np.random.Generator) -> Dataset:
    """Half is drawn by weight. Half is drawn by cost from rough centres, to find rare, far rows."""
    dataset, d = population.dataset, population.dataset.problems.rows.shape[1]
    size = min(max(FEWEST_ROWS, MOST_ROWS_A_CENTER * k), MOST_VALUES // d)
    size = max(size, FEWEST_ROWS_A_CENTER * k)
    if population.longest <= size:
        return population.whole(k, passes=1).dataset

    rows = population.rows(population.places_at(spread_fractions(rng, 1, size // 2)))
    usual = dataset.subset(rows, None, k=k)
    rough, seeding = kmeans_plus_plus(usual, rng), dataset.seeding()
    if (mean_d2 := seeding.add_seeds(rough)[0] / population.totals[0]) == 0:
        return usual
    usual.assigner.label(rough)
    far, d2 = seeding.draw(spread_fractions(rng, 1, size // 2))
    d2 = np.append(to_host(usual.assigner.costs()), d2)
    # Each row's odds were its weight times 1 + D² / mean D².
    weights = mean_d2 / (mean_d2 + d2)
    return Sample.weighted(dataset, np.append(rows, far)[None], weights[None], k, passes=1).dataset
