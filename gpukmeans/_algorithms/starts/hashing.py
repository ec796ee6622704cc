"""Feature hashing of wide sparse rows, which keeps the dense centres of a search small."""

import numpy as np

from gpukmeans._backends.common.host import safe_weights
from gpukmeans._core.placement import to_host
from gpukmeans._core.protocols import Dataset, SparseDataset
from gpukmeans._core.steps import as_valid_centers
from .samples import TINY

# Half of these go to the columns with the largest sums of squares, and the rest share the others.
HASHED_COLUMNS = 2048


def hashed(dataset: SparseDataset, rng: np.random.Generator) -> Dataset:
    """A dataset over the same rows in `HASHED_COLUMNS`, with about the same distances, scaled."""
    problems, own = dataset.problems, HASHED_COLUMNS // 2
    rows, (n, d) = problems.rows, problems.rows.shape
    # Values of at most 1 cannot overflow when they are squared or added.
    values = dataset.stored_values() / np.float64(max(dataset.value_range().largest, TINY))
    squares = np.square(values)
    if problems.weights is not None:
        squares *= safe_weights(problems, dataset.value_range()).repeat(np.diff(rows.indptr))
    ranks = np.empty(d, np.int64)
    ranks[np.argsort(-np.bincount(rows.indices, squares, d), kind="stable")] = np.arange(d)
    places = np.where(ranks < own, ranks, own + ranks % (HASHED_COLUMNS - own)).astype(np.int32)
    # With random signs, columns that share a place add nothing to a dot product on average.
    values *= rng.choice([-1.0, 1.0], d)[rows.indices]
    parts = values.astype(problems.center_dtype), places[rows.indices], rows.indptr.copy()
    narrow = type(rows)(parts, (n, HASHED_COLUMNS))
    narrow.sum_duplicates()
    if problems.metric.unit_length:
        # A row whose values have cancelled needs some direction.
        lost = np.flatnonzero(narrow.power(2).sum(axis=1) < np.finfo(np.float32).eps)
        narrow.data[narrow.indptr[lost]] = 1
    return dataset.with_rows(narrow)


def unhashed_centers(dataset: SparseDataset, narrow: Dataset, centers: np.ndarray) -> np.ndarray:
    """The means of the dataset's rows, in the clusters that the centres make of the narrow rows."""
    problems, k = dataset.problems, centers.shape[1]
    rows, n = problems.rows, problems.rows.shape[0]
    narrow.assigner.label(centers)
    labels, weights = (
        to_host(narrow.assigner.labels()),
        safe_weights(problems, dataset.value_range()),
    )
    shares = weights / np.maximum(np.bincount(labels, weights, k), TINY)[labels]
    members = type(rows)((shares, (labels, np.arange(n))), (k, n))
    means = members @ type(rows)((dataset.stored_values(), rows.indices, rows.indptr), rows.shape)
    return as_valid_centers(means.toarray()[None], problems)
