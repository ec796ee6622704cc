"""Starts that take account of fixed centres and of limits."""

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Dataset
from gpukmeans._core.steps import as_valid_centers
from ..starts.moves import WeightedCenters, merge
from ..starts.samples import Population, spread_fractions

ROWS_A_CENTER = 32
# Beside a fixed centre, all the rows together weigh this much, so a merge leaves it in place.
FREE_WEIGHT = 2.0**-40


def with_fixed(centers: Array, fixed: np.ndarray) -> np.ndarray:
    """The fixed centres take the place of the first of (problems, k, d) given ones."""
    centers = to_host(centers).copy()
    centers[:, : len(fixed)] = fixed
    return centers


def merged_with_fixed(
    dataset: Dataset, centers: Array, fixed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Add the fixed centres to a start's, and merge away as many others as costs least."""
    (count, k, d), m = centers.shape, len(fixed)
    both = np.concatenate([np.broadcast_to(fixed, (count, m, d)), to_host(centers)], axis=1)
    population = Population.of(dataset)
    fractions = spread_fractions(rng, count, ROWS_A_CENTER * (k + m))
    sample = population.drawn(fractions, k + m, passes=1).dataset
    sample.assigner.label(as_valid_centers(both, dataset.problems))
    weights = to_host(sample.assigner.summary().sizes) * (FREE_WEIGHT / fractions.shape[1])
    weights[:, :m] = 1
    merged, _ = merge(WeightedCenters(both, weights), k, dataset.problems.metric, rng)
    heaviest_first = np.argsort(-merged.weights, axis=1, kind="stable")[..., None]
    ordered = np.take_along_axis(merged.centers, heaviest_first, axis=1)
    return with_fixed(as_valid_centers(ordered, dataset.problems), fixed)
