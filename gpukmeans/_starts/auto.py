"""`init="auto"`: choose the search that suits the data, and run it."""

import numpy as np

from .._lloyd import lloyd
from .._progress import tell
from ..backends.engine import Engine
from ..backends.placement import to_host
from .afar import stand_in
from .annealing import anneal, is_diffuse, polish
from .breathing import breathe, plan_breaths
from .plain import kmeans_plus_plus
from .rescue import rescue_far_rows
from .samples import Population, for_engine

# Mini-batches leave the centres jittering. Rounds that move so little cost a fraction of a pass.
CALMING_ROUNDS = 8


def searched_centers(engine: Engine, rng: np.random.Generator, k: int | None = None) -> np.ndarray:
    problems = engine.problems
    k = k or problems.k
    # The moves work on dense centres, which cost far more than a pass over sparse rows.
    if k == 1:
        return kmeans_plus_plus(engine, rng, k)

    tell("start: sampling")
    population = Population.of(engine)
    if engine.remote:
        return searched_centers(stand_in(population, k, rng), rng, k)
    centers, done = None, False
    if not problems.sparse and is_diffuse(population, k, rng):
        centers, done = rescue_far_rows(population, anneal(population, k, rng), rng)
        if __import__("os").environ.get("V"): print("diffuse", done)
    if not done:
        plan = plan_breaths(population.count, population.longest, problems.rows.shape[1], k)
        layout, clear = breathe(population, k, plan, rng, centers)
        if clear or not plan.polish or problems.sparse:
            return for_engine(layout.centers, problems)
        centers = for_engine(polish(population, layout, rng).centers, problems)
    tell("start: settling")
    lloyd(engine, centers, CALMING_ROUNDS)
    return to_host(engine.centers())
