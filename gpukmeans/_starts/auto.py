"""`init="auto"`: choose the search that suits the data, and run it."""

import numpy as np

from ..backends.engine import Engine
from .annealing import anneal, is_diffuse, polish
from .breathing import breathe, plan_breaths
from .plain import kmeans_plus_plus
from .rescue import rescue_far_rows
from .samples import Population, as_centers


def auto(engine: Engine, rng: np.random.Generator, k: int | None = None) -> np.ndarray:
    problems = engine.problems
    k = k or problems.k
    # The moves work on dense centres, which cost far more than a pass over sparse rows.
    if k == 1 or problems.sparse:
        return kmeans_plus_plus(engine, rng, k)
    population = Population.of(engine)
    if is_diffuse(population, k, rng):
        return rescue_far_rows(population, anneal(population, k, rng), rng)

    n = population.longest
    plan = plan_breaths(population.count, n, problems.rows.shape[1], k)
    layout, clear = breathe(population, k, plan, rng)
    if plan.polish and not clear:
        layout = polish(population, layout, rng)
    if plan.first_rows == n:
        return as_centers(layout.centers, problems)
    return rescue_far_rows(population, layout, rng)
