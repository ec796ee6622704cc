"""What the rows of each cluster have in common: their means, and which of them come first."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from gpukmeans._core.problem import Array

FIRST_BLOCK_ROWS, MOST_BLOCK_ROWS = 1 << 14, 1 << 20


class Moments(NamedTuple):
    """Of the values that are not missing. NaN where there are none."""

    means: np.ndarray  # (k, d)
    overall: np.ndarray  # (d,) means of all the rows
    variances: np.ndarray  # (d,) of all the rows


def cluster_moments(
    blocks: Iterable[tuple[slice, np.ndarray]],
    labels: np.ndarray,
    weights: np.ndarray | None,
    shape: tuple[int, int],
) -> Moments:
    """In one pass over dense rows, in which NaN is missing. `shape` is (k, d)."""
    k, d = shape
    sums, lacking, squares = np.zeros(k * d), np.zeros(k * d), np.zeros(d)
    origins, own = None, np.ones((1, 1))
    order: Literal["C", "F"] = "F" if d < 64 else "C"  # NumPy is slow along a short last axis.
    for span, block in blocks:
        values = block.astype(np.float64, order=order)
        if origins is None:
            # Measured from values of their own, the squares of far columns keep their digits.
            origins = np.nan_to_num(values[np.isnan(values).argmin(axis=0), np.arange(d)])
        values -= origins
        places = np.add(labels[span, None] * np.intp(d), np.arange(d), order=order).ravel(order)
        own = own if weights is None else weights[span, None]
        if np.isnan(values.max()):
            absent = np.isnan(values)
            np.add.at(lacking, places, (absent * own).ravel(order))
            values[absent] = 0
        weighted = values if weights is None else values * own
        np.add.at(sums, places, weighted.ravel(order))
        squares += np.einsum("rc,rc->c", weighted, values)
    totals = np.bincount(labels, weights, k)[:, None] - lacking.reshape(shape)
    return _moments(sums.reshape(shape), squares, totals, origins)


def sparse_moments(rows: Array, labels: np.ndarray, weights: np.ndarray | None, k: int) -> Moments:
    d, lengths = rows.shape[1], np.diff(rows.indptr)
    values = rows.data.astype(np.float64)
    weighted = values if weights is None else values * weights.repeat(lengths)
    places = labels.repeat(lengths) * np.intp(d) + rows.indices
    sums = np.bincount(places, weighted, k * d).reshape(k, d)
    squares = np.bincount(rows.indices, weighted * values, d)
    return _moments(sums, squares, np.bincount(labels, weights, k)[:, None], 0.0)


def _moments(sums: np.ndarray, squares: np.ndarray, totals: np.ndarray, origins: Array) -> Moments:
    totals = np.where(totals > 0, totals, np.nan)
    with np.errstate(invalid="ignore"):
        total = np.nansum(totals, axis=0)
        overall = sums.sum(axis=0) / total
        variances = np.maximum(squares / total - overall**2, 0)
    return Moments(origins + sums / totals, origins + overall, variances)


def least_of_each(
    labels: np.ndarray, keys: Callable[[slice], np.ndarray], k: int, count: int
) -> np.ndarray:
    """Up to `count` rows of each cluster: those with the least keys, ties to the lowest row.

    They come by cluster, and then by key. Only a row that beats its cluster's last is sorted.
    """
    rows, best, limits = np.empty(0, np.intp), np.empty(0), np.full(k, np.inf)
    start = 0
    while start < len(labels):
        stop = min(start + min(max(start, FIRST_BLOCK_ROWS), MOST_BLOCK_ROWS), len(labels))
        own = keys(slice(start, stop))
        better = np.flatnonzero(own < limits[labels[start:stop]])
        rows, best = np.r_[rows, start + better], np.r_[best, own[better]]
        order = np.lexsort((best, labels[rows]))
        clusters = labels[rows[order]]
        ranks = np.arange(len(order)) - clusters.searchsorted(clusters)
        limits[clusters[ranks == count - 1]] = best[order[ranks == count - 1]]
        rows, best, start = rows[order[ranks < count]], best[order[ranks < count]], stop
    return rows
