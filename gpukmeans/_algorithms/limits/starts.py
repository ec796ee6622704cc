"""Starts that take account of fixed centres and of limits."""

import numpy as np

from gpukmeans._core.limits import SizeLimits
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.progress import tell
from gpukmeans._core.protocols import Dataset
from gpukmeans._core.steps import as_valid_centers
from ..starts.moves import NUDGE, WeightedCenters, merge, nearest_merges
from ..starts.samples import Population, spread_fractions
from .units import Units

ROWS_A_CENTER = 32
# Loads are estimated on a sample, on which a few rounds follow each turn of moves.
LOAD_ROWS_A_CENTER, ROUNDS, MOST_TURNS = 64, 2, 12
# A centre moves if a cluster is outside its limits by this factor, and the cluster that it splits
# is this many times its own.
FAR_OUTSIDE, LEAST_RATIO = 1.3, 2.5
# The turns end once fewer than this share of the centres move.
FEW_MOVES = 0.02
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


def moved_to_suit_limits(
    dataset: Dataset, centers: Array, limits: SizeLimits, fixed: int, rng: np.random.Generator
) -> Array:
    """Move centres from where rows are few to where clusters overflow, except the first `fixed`.

    Without limits, a dense group deserves few centres. Lloyd's rounds would send its surplus rows
    to far centres, and could seldom bring enough of those over.
    """
    problems, (count, k, _) = dataset.problems, centers.shape
    dataset.assigner.label(centers)
    labels = to_host(dataset.assigner.labels())
    units = Units.of_each(problems, limits)
    binding = [at for at in range(count) if not units[at].allow(labels[problems.span(at)])]
    if not binding or fixed == k:
        return centers
    tell("start: making room")
    population, centers = Population.of(dataset), to_host(centers).copy()
    if population.longest > (size := LOAD_ROWS_A_CENTER * k):
        sample = population.drawn(spread_fractions(rng, count, size), k, MOST_TURNS * ROUNDS)
    else:
        sample = population.whole(k, MOST_TURNS * ROUNDS)
    for _ in range(MOST_TURNS):
        clusters = sample.run_lloyd(centers, ROUNDS)
        settled = with_fixed(clusters.centers, centers[0, :fixed])
        shares = clusters.weights / clusters.weights.sum(axis=1, keepdims=True)
        heirs, losses = nearest_merges(WeightedCenters(settled, shares), problems.metric, rng)
        # A cluster splits towards one of its rows.
        rows = np.zeros(count * k, np.int64)
        counted = np.flatnonzero(sample.weights.ravel())
        rows[clusters.labels.ravel()[counted]] = counted
        for at in binding.copy():
            total = units[at].loads(labels[problems.span(at)]).sum()
            least, most = units[at].least / total, units[at].most / total
            order = _matched_by_size(shares[at], least, most, fixed)
            loads = shares[at, order]
            spare = np.where(
                loads + shares[at, heirs[at, order] % k] <= most, losses[at, order], np.inf
            )
            givers, takers = _transfers(loads, least, most, spare, fixed)
            if len(givers) == 0:
                centers[at] = centers[at, order]
                binding.remove(at)
                continue
            centers[at] = own = settled[at, order]
            towards = sample.dataset.rows_at(rows[at * k + order[takers]])
            centers[at, givers] = own[takers] + NUDGE * (towards - own[takers])
            if len(givers) < FEW_MOVES * k:
                binding.remove(at)
        centers = with_fixed(as_valid_centers(centers, problems), centers[0, :fixed])
        if not binding:
            break
    return centers


def _matched_by_size(
    loads: np.ndarray, least: np.ndarray, most: np.ndarray, fixed: int
) -> np.ndarray:
    """An order of the centres in which the larger clusters have the larger limits."""
    order = np.arange(len(loads))
    places = fixed + np.lexsort((loads[fixed:], least[fixed:], most[fixed:]))
    order[places] = fixed + np.argsort(loads[fixed:], kind="stable")
    return order


def _transfers(
    loads: np.ndarray, least: np.ndarray, most: np.ndarray, losses: np.ndarray, fixed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which centres leave, and the clusters that they go to split.

    `losses` are those of merging each cluster away, or infinite if that would break a limit.
    """
    is_short, is_over = loads * FAR_OUTSIDE < least, loads > FAR_OUTSIDE * most
    givers = np.lexsort((np.where(is_short, loads, losses), ~is_short))
    givers = givers[(givers >= fixed) & (is_short | (losses < np.inf))[givers]]
    takers = np.lexsort((-loads, ~is_over))[: len(givers)]
    gains = (is_short[givers] | is_over[takers]) & (loads[takers] > LEAST_RATIO * loads[givers])
    gains &= (loads[takers] > FAR_OUTSIDE * least[takers]) & ~np.isin(takers, givers[gains])
    return givers[gains], takers[gains]
