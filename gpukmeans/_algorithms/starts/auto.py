"""`init="auto"`: choose the search that suits the data, and run it."""

from typing import cast

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.progress import tell
from gpukmeans._core.protocols import Dataset, SparseDataset
from gpukmeans._core.steps import as_valid_centers
from ..lloyd import lloyd
from .annealing import anneal, is_diffuse, polish
from .breathing import breathe
from .breathing_plan import plan_breaths
from .graph import search_if_large
from .hashing import HASHED_COLUMNS, hashed, unhashed_centers
from .plain import kmeans_plus_plus
from .remote_coreset import remote_coreset
from .rescue import rescue_far_rows
from .samples import Population
from .small import search_if_small

# Mini-batches leave the centres noisy, so this many full Lloyd rounds follow.
FINAL_ROUNDS = 8
# A brief search runs this many copies of the problem side by side, and plans one breath.
BRIEF_COPIES = 2


def searched_centers(
    dataset: Dataset, rng: np.random.Generator, k: int | None = None, *, briefly: bool = False
) -> np.ndarray:
    """`briefly` is for centres that only have to show what this k is worth."""
    problems = dataset.problems
    k = k or problems.k
    if k == 1:
        return kmeans_plus_plus(dataset, rng, k)

    if problems.has_exact_start:
        tell("start: the optimum of one column")
        if (centers := dataset.optimal_centers(k)) is not None:
            return centers
        return searched_centers(remote_coreset(Population.of(dataset), k, rng), rng, k)

    tell("start: sampling")
    if problems.sparse and problems.rows.shape[1] > HASHED_COLUMNS:
        wide = cast(SparseDataset, dataset)
        narrow = hashed(wide, rng)
        return unhashed_centers(wide, narrow, searched_centers(narrow, rng, k, briefly=briefly))
    population = Population.of(dataset)
    if dataset.remote:
        return searched_centers(remote_coreset(population, k, rng), rng, k, briefly=briefly)

    if (centers := search_if_small(population, k, rng)) is not None:
        return as_valid_centers(centers, problems)

    rough = None
    if found := search_if_large(population, k, rng):
        rough, enough = found
        if enough:
            return rough
    elif is_diffuse(population, k, rng):
        rough, enough = rescue_far_rows(population, anneal(population, k, rng), rng)
        if enough:
            return _after_final_rounds(dataset, rough)
    plan = plan_breaths(population, k)
    if briefly:
        plan = plan._replace(copies=min(plan.copies, BRIEF_COPIES), depths=plan.depths[:1])
    weighted, clear = breathe(population, k, plan, rng, rough)
    if clear or not plan.polish:
        return as_valid_centers(weighted.centers, problems)
    return _after_final_rounds(
        dataset, as_valid_centers(polish(population, weighted, rng).centers, problems)
    )


def _after_final_rounds(dataset: Dataset, centers: np.ndarray) -> np.ndarray:
    tell("start: settling")
    lloyd(dataset, centers, FINAL_ROUNDS)
    return to_host(dataset.assigner.centers())
