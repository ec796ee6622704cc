"""Hand a large problem to a backend's search on a graph of neighbouring centres."""

import numpy as np

from gpukmeans._core.steps import as_valid_centers
from .moves import WeightedCenters
from .rescue import rescue_far_rows
from .samples import Population, spread_fractions

# The search takes dozens of cheap rounds. From these many columns, they beat a few exact passes
# from this k.
LARGE_K = {5: 1500, 24: 600, 200: 128}
# With many columns they also win where the rows are too few for mini-batches.
MANY_COLUMNS, FEWEST_CENTERS, FEW_ROWS_A_CENTER = 24, 8, 300
# The search sees all the rows, or this many for each centre.
MOST_ROWS_A_CENTER = 768


def _suits(n: int, d: int, k: int) -> bool:
    if d >= MANY_COLUMNS and k >= FEWEST_CENTERS and n <= FEW_ROWS_A_CENTER * k:
        return True
    return any(d >= columns and k >= centers for columns, centers in LARGE_K.items())


def search_if_large(
    population: Population, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, bool] | None:
    """As `rescue_far_rows` answers, or None if the dataset has no search that suits the problem."""
    dataset, n = population.dataset, population.longest
    if population.count > 1 or isinstance(population.weights, np.ndarray):
        return None
    if not _suits(n, dataset.problems.rows.shape[1], k):
        return None
    size = n if n <= 1.25 * MOST_ROWS_A_CENTER * k else MOST_ROWS_A_CENTER * k

    def draw_rows() -> np.ndarray:
        if size == n:
            return population.rows(np.arange(n))
        return population.rows(population.places_at(spread_fractions(rng, 1, size))[0])

    if (found := dataset.search_graph(draw_rows, k, rng)) is None:
        return None
    centers, sizes = found
    if sizes.sum() == n:
        return as_valid_centers(centers[None], dataset.problems), True
    weights = sizes * (population.totals / size)
    return rescue_far_rows(population, WeightedCenters(centers[None], weights[None]), rng)
