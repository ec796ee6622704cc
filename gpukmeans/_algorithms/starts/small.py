"""Hand small problems whole to a backend's compiled search, and say how hard it should try."""

import numpy as np

from gpukmeans._core.protocols import SmallSearch
from .samples import Population

# In nanoseconds. Where a round takes longer, searching a sample on several threads is faster.
LONGEST_ROUND = 500_000
# The search's merges compare all pairs of centres.
MOST_CENTERS = 256
# In nanoseconds: the time that is always spent, since a call takes a few times that anyway.
FREE_TIME, FREE_TIME_A_CENTER = 150_000, 15_000
# The rounds that may follow while the search gains.
MORE_ROUNDS, MORE_ROUNDS_A_CENTER = 30, 0.35
# From this many columns there are half as many: rounds cost more, and minima differ less.
MANY_COLUMNS = 100


def _round_time(n: int, d: int, k: int) -> float:
    """In nanoseconds, with the round's share of the merges."""
    return 300 + n * (2 + d / 8 + k * (d + 2) / 50) + k * k * (d + 16) / 30


def search_if_small(
    population: Population, k: int, rng: np.random.Generator, once: bool = False
) -> np.ndarray | None:
    """None if the problems are too large, or if the dataset has no search that suits them.

    With `once`, the search ends after its first clusters, so the problems may be larger.
    """
    d = population.dataset.problems.rows.shape[1]
    if k > MOST_CENTERS or (not once and _round_time(population.longest, d, k) > LONGEST_ROUND):
        return None
    more = int(MORE_ROUNDS + MORE_ROUNDS_A_CENTER * k) // (2 if d >= MANY_COLUMNS else 1)
    searches = []
    seed = int(rng.integers(1 << 63))
    for first, n in zip(population.firsts.tolist(), population.lengths.tolist(), strict=True):
        places, round_time = np.arange(first, first + n), _round_time(n, d, k)
        fewest = int((FREE_TIME + FREE_TIME_A_CENTER * k) / round_time) + 1
        most = fewest if once else fewest + more
        weights = population.weights_at(places)
        searches.append(
            SmallSearch(population.rows(places), weights, fewest, most, most * round_time, seed)
        )
    return population.dataset.search_small(searches, k)
