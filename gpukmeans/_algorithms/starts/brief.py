"""A start for the many problems of a tree: the shortest search, on a sample if they are large."""

import numpy as np

from gpukmeans._core.protocols import Dataset
from gpukmeans._core.steps import as_valid_centers
from .auto import searched_centers
from .samples import Population, spread_fractions
from .small import search_if_small

FEWEST_ROWS, ROWS_A_CENTER = 1024, 32


def brief_search(dataset: Dataset, rng: np.random.Generator, k: int) -> np.ndarray:
    problems = dataset.problems
    if k == 1 or problems.has_exact_start:
        return searched_centers(dataset, rng, k)
    population, size = Population.of(dataset), max(FEWEST_ROWS, ROWS_A_CENTER * k)
    if (centers := search_if_small(_thinned(population, size, rng), k, rng, once=True)) is not None:
        return as_valid_centers(centers, problems)
    return searched_centers(dataset, rng, k, briefly=True)


def _thinned(population: Population, size: int, rng: np.random.Generator) -> Population:
    """At most `size` rows of each problem, drawn by weight. Each weighs as often as it is drawn."""
    if population.longest <= size:
        return population
    drawn = population.places_at(spread_fractions(rng, population.count, size))
    places, times = np.unique(drawn, return_counts=True)
    return Population(population.dataset, population.rows(places), times.astype(np.float64))
