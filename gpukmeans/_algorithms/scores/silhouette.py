"""Rousseeuw's silhouette (1987) of every row, against all the others."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import allowing_underflow
from gpukmeans._core.protocols import Dataset, MeanDistances, SparseDataset

# How many distances are held at a time, and how many values of the points that they are from.
BATCH_VALUES = 1 << 22
# Parallel rows are rounded differently to unit length, which leaves up to this distance.
COSINE_NOISE = 2.0**-100


def coefficients(means: MeanDistances, own_sizes: np.ndarray) -> np.ndarray:
    """A row scores 0 if it is alone in its cluster, or if both of its mean distances are 0."""
    larger = np.maximum(*means)
    counts = (own_sizes > 1) & (larger > 0)
    return np.divide(means.nearest - means.own, larger, np.zeros(len(larger)), where=counts)


@allowing_underflow
def silhouettes(dataset: Dataset, labels: np.ndarray) -> np.ndarray:
    """For one problem whose values are checked. Its labels are 0 to k - 1, all used, and k >= 2."""
    order, sizes = labels.argsort(kind="stable"), np.bincount(labels)
    if dataset.problems.metric.unit_length:
        means = _from_cluster_means(dataset, order, sizes)
    else:
        means = dataset.mean_distances(order, sizes) or _from_all_pairs(dataset, order, sizes)
    scores = np.empty(len(labels))
    scores[order] = coefficients(means, sizes.repeat(sizes))
    return scores


def _from_cluster_means(dataset: Dataset, order: np.ndarray, sizes: np.ndarray) -> MeanDistances:
    """The cosine distance is half a squared distance, so no pair of rows need be compared.

    The mean of |x - y|² over a cluster's rows y, whose mean is m, is |x - m|² + mean(|y - m|²).
    """
    means, edges = _unmet(len(order)), np.r_[0, sizes.cumsum()]
    for batch in _batches(dataset, len(sizes)):
        members = [slice(edges[cluster], edges[cluster + 1]) for cluster in batch]
        centers = np.array([_mean_of(dataset, order[span]) for span in members])
        for span, distances in zip(members, _distances_from(dataset, centers, order), strict=True):
            distances[distances < COSINE_NOISE] = 0
            _meet_cluster(means, span, (distances + distances[span].mean()) * len(order[span]))
    return means


def _from_all_pairs(dataset: Dataset, order: np.ndarray, sizes: np.ndarray) -> MeanDistances:
    """For a backend with no kernel of its own: the rows serve as centres, a batch at a time."""
    lines = (
        distances
        for batch in _batches(dataset, len(order))
        for distances in _distances_from(dataset, dataset.rows_at(order[batch]), order)
    )
    means = _unmet(len(order))
    for size, stop in zip(sizes.tolist(), sizes.cumsum().tolist(), strict=True):
        sums = sum((next(lines) for _ in range(size)), np.zeros(len(order)))
        _meet_cluster(means, slice(stop - size, stop), sums)
    return means


def _unmet(n: int) -> MeanDistances:
    return MeanDistances(np.zeros(n), np.full(n, np.inf))


def _meet_cluster(means: MeanDistances, members: slice, sums: np.ndarray) -> None:
    """`sums` is each sorted row's summed distance from the cluster's rows. It is used up."""
    size = members.stop - members.start
    means.own[members] = sums[members] / max(size - 1, 1)
    sums[members] = np.inf
    np.minimum(means.nearest, sums / size, out=means.nearest)


def _batches(dataset: Dataset, count: int) -> Iterator[np.ndarray]:
    step = max(16, BATCH_VALUES // max(dataset.problems.rows.shape))
    return (np.arange(first, min(first + step, count)) for first in range(0, count, step))


def _distances_from(dataset: Dataset, points: np.ndarray, order: np.ndarray) -> np.ndarray:
    """(points, sorted rows)."""
    distances = dataset.ranking(points, lambda: None).all_distances(np.dtype(np.float64))
    return np.ascontiguousarray(to_host(distances)[order].T)


def _mean_of(dataset: Dataset, members: np.ndarray) -> np.ndarray:
    """It is measured from the first row, so that equal rows have exactly their value as mean."""
    problems, (first,) = dataset.problems, dataset.rows_at(members[:1])
    if problems.sparse:
        rows, values = problems.rows, cast(SparseDataset, dataset).stored_values()
        own = type(rows)((values, rows.indices, rows.indptr), rows.shape)[members]
        zeros = len(members) - np.bincount(own.indices, minlength=len(first))
        total = np.bincount(own.indices, own.data - first[own.indices], len(first)) - zeros * first
    else:
        total = np.zeros(len(first))
        for batch in problems.batches(slice(0, len(members))):
            total += (dataset.rows_at(members[batch]) - first).sum(axis=0)
    return first + total / len(members)
