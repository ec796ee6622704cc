"""Move centres between a tree's parents, from where they gain least to where they gain most.

The first shares follow from a model, which is poor for clear clusters: a parent that holds two far
groups has much inertia, but needs only two centres. So the costliest clusters are split, and the
cheapest pairs of siblings are merged, for as long as a split gains more than a merge loses.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans._core.groups import Groups
from gpukmeans._core.protocols import Dataset
from gpukmeans._core.steps import as_valid_centers
from ..group_fits import GroupFits
from ..solve import Config
from ..starts.moves import WeightedCenters, nearest_merges

# A split is tried on clusters with this many times the mean inertia.
COSTLY = 2
SPLITTING_ROUNDS = 3
# The parents that change are fitted again, which is not worth it for less of the level's inertia.
LEAST_GAIN = 0.01


class Siblings(NamedTuple):
    """A level's clusters. Weights and inertias are in the unit of `safe_weights`."""

    centers: np.ndarray  # (k, d)
    parents: np.ndarray  # (k,), rising
    weights: np.ndarray  # (k,)
    inertias: np.ndarray  # (k,)


def exchange(
    dataset: Dataset,
    level: Siblings,
    labels: np.ndarray,
    row_weights: np.ndarray,
    rng: np.random.Generator,
) -> dict[int, np.ndarray]:
    """New starting centres for the parents that change. With the others, there are as many."""
    # A parent with few distinct rows leaves centres empty. They are always worth moving.
    empty = np.count_nonzero((level.weights == 0) & (np.bincount(level.parents)[level.parents] > 1))
    enough = 0.0 if empty else LEAST_GAIN * level.inertias.sum()
    count = max(empty, np.count_nonzero(level.inertias > COSTLY * level.inertias.mean()))
    costly = np.argsort(-level.inertias, kind="stable")[:count]
    costly = costly[level.inertias[costly] > 0]
    if level.inertias[costly].sum() <= enough:
        return {}
    halves, gains = _splits(dataset, level, costly, labels, row_weights, rng)
    if gains.sum() <= enough:
        return {}
    best_first = np.argsort(-gains, kind="stable")
    merges = _cheapest_merges(dataset, level, costly, gains[best_first], rng)
    taken = best_first[: len(merges)]
    if gains[taken].sum() - sum(loss for *_, loss in merges) <= enough:
        return {}

    centers, parents = level.centers.astype(np.float64), level.parents.copy()
    for at, (gone, heir, _) in zip(taken.tolist(), merges, strict=True):
        share = level.weights[gone] / (level.weights[gone] + level.weights[heir])
        centers[heir] += share * (centers[gone] - centers[heir])
        centers[[costly[at], gone]], parents[gone] = halves[at], parents[costly[at]]
    changed = np.unique(level.parents[[*costly[taken], *(gone for gone, *_ in merges)]])
    centers = as_valid_centers(centers, dataset.problems)[np.argsort(parents, kind="stable")]
    by_parent = np.split(centers, np.bincount(parents).cumsum()[:-1])
    return {parent: by_parent[parent] for parent in changed.tolist()}


def _splits(
    dataset: Dataset,
    level: Siblings,
    clusters: np.ndarray,
    labels: np.ndarray,
    row_weights: np.ndarray,
    rng: np.random.Generator,
) -> tuple[list[np.ndarray], np.ndarray]:
    """Two centres for each of these clusters, and the inertia that they save."""
    ks = np.zeros(len(level.centers), np.int64)
    ks[clusters] = 2
    groups, fits = Groups.by_label(labels, ks), GroupFits(dataset, len(ks))
    fits.solve(groups, Config(2, SPLITTING_ROUNDS, rng=rng), lambda _, __, own: (own, "k-means++"))
    costs = dataset.problems.metric.costs_at(fits.distances[groups.rows])
    left = np.bincount(labels[groups.rows], row_weights[groups.rows] * costs, len(ks))
    return [fits.centers[at] for at in clusters], (level.inertias - left)[clusters]


def _cheapest_merges(
    dataset: Dataset,
    level: Siblings,
    spared: np.ndarray,
    gains: np.ndarray,
    rng: np.random.Generator,
) -> list[tuple[int, int, float]]:
    """A merge for each of the falling `gains` that it costs less than: which cluster goes, which
    takes its rows, and the loss. No cluster with rows is in two merges, or among the `spared`.
    """
    heirs, losses = np.arange(len(level.centers)), np.full(len(level.centers), np.inf)
    counts = np.bincount(level.parents)[level.parents]
    for k in np.unique(counts[counts > 1]).tolist():
        own = np.flatnonzero(counts == k).reshape(-1, k)
        weighted = WeightedCenters(level.centers[own], level.weights[own])
        others, losses[own] = nearest_merges(weighted, dataset.problems.metric, rng)
        heirs[own] = own.ravel()[others]

    merges: list[tuple[int, int, float]] = []
    used = set(spared.tolist())
    for gone in np.argsort(losses, kind="stable").tolist():
        if len(merges) == len(gains) or losses[gone] >= gains[len(merges)]:
            break
        heir = int(heirs[gone])
        pair = {gone, heir} if level.weights[gone] else set()
        if heir != gone and level.weights[heir] and not pair & used:
            merges.append((gone, heir, losses[gone]))
            used |= pair
    return merges
