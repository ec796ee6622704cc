"""Work out a `Description` from rows and their labels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans._algorithms.scores.profile import (
    Moments,
    cluster_moments,
    least_of_each,
    sparse_moments,
)
from gpukmeans._algorithms.scores.silhouette import silhouettes
from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import Metric
from gpukmeans._core.problem import allowing_underflow
from gpukmeans._io.arrays import Data
from gpukmeans._io.conversion import on_host
from gpukmeans._io.preparation.blocks import blocks_of, rows_at
from gpukmeans._io.preparation.prepared import Prepared
from gpukmeans._io.preparation.raw import table_sources
from gpukmeans._io.preparation.record import one_hot_spans, position_names
from gpukmeans._io.sparse import is_sparse
from gpukmeans._io.values import check_spread, check_values
from .description import Description
from .predictor import Predictor

TYPICAL_ROWS = 3
# Silhouettes are estimated on a sample past this many rows, or this many terms in all their pairs.
MOST_SILHOUETTE_ROWS, MOST_SILHOUETTE_TERMS = 8192, 1 << 34
# With fewer sampled rows in each cluster, chance would pick the nearest one.
FEWEST_SAMPLED_ROWS = 8


@allowing_underflow
def row_silhouettes(data: Data, labels: np.ndarray, metric: Metric, request: Request) -> np.ndarray:
    """For labels from 0, of which all are used and there are at least two."""
    # Each value meets every row, or under cosine every cluster, as a fit's meets every centre.
    passes = int(labels.max()) + 1 if metric.unit_length else len(labels) // 2
    dataset = open_dataset(data.problems(None, 1, metric), request, passes)
    check_values(dataset, data.columns)
    check_spread(dataset)
    return silhouettes(dataset, labels)


@allowing_underflow
def labels_under_limits(
    prepared: Prepared, predictor: Predictor, fit_labels: Any, fit_distances: Any
) -> np.ndarray:
    """The prepared rows' labels, on the host, after a fit with size limits."""
    data = prepared.data
    kept = slice(None) if prepared.kept is None else prepared.kept
    n = data.rows.shape[0] if prepared.kept is None else len(prepared.kept)
    # Size limits can part rows that prices cannot. So if X is what was fitted, as its distances
    # show, it keeps the fit's labels.
    if fit_labels is not None and len(fit_labels) == n:
        labels = on_host(fit_labels, "labels")[kept]
        if len(labels) and labels.min() >= 0:
            distances = predictor.distances_from(data, labels)
            fitted = on_host(fit_distances, "distances")[kept]
            if np.allclose(distances, fitted, rtol=1e-6, atol=0):
                return labels
    return on_host(predictor.labels(data), "labels")


@allowing_underflow
def describe(
    X: Any,
    prepared: Prepared,
    predictor: Predictor,
    labels: np.ndarray,
    distances: np.ndarray,
    id_column: str | None = None,
) -> Description:
    """`labels` and `distances` are those of the prepared rows."""
    k, d = predictor.centers.shape
    sizes, (columns, _, _, _, categories) = np.bincount(labels, minlength=k), prepared.preparation
    moments = _moments(prepared, labels, (k, d))
    deviations = np.sqrt(moments.variances)
    for span in one_hot_spans(categories, d).values():
        deviations[span] = math.sqrt(moments.variances[span].sum())
    scores, sampled = _cluster_silhouettes(prepared.data, labels, sizes, predictor)

    typical = least_of_each(labels, distances.__getitem__, k, TYPICAL_ROWS)
    edges = np.minimum(sizes, TYPICAL_ROWS).cumsum()[:-1]
    rows = typical if prepared.kept is None else np.flatnonzero(prepared.kept)[typical]
    id_column, ids = _ids(X, prepared, rows, id_column)
    return Description(
        columns=columns or position_names(range(d)),
        categories=categories,
        sizes=sizes,
        means=moments.means,
        overall_means=moments.overall,
        differences=(moments.means - moments.overall) / np.where(deviations > 0, deviations, 1),
        silhouettes=scores,
        silhouette_rows=sampled,
        typical_rows=[own.tolist() for own in np.split(rows, edges)],
        id_column=id_column,
        typical_ids=[own.tolist() for own in np.split(np.fromiter(ids, object), edges)],
    )


def _moments(prepared: Prepared, labels: np.ndarray, shape: tuple[int, int]) -> Moments:
    rows, weights = prepared.raw.data.rows, prepared.weights
    weights = None if weights is None else weights / weights.max()
    if is_sparse(rows):
        return sparse_moments(rows, labels, weights, shape[0])
    encode: Callable[[np.ndarray], np.ndarray] = prepared.encoder()
    blocks = ((span, encode(block)) for span, block in blocks_of(rows, shape[1]))
    return cluster_moments(blocks, labels, weights, shape)


def _cluster_silhouettes(
    data: Data, labels: np.ndarray, sizes: np.ndarray, predictor: Predictor
) -> tuple[np.ndarray, int]:
    """Each cluster's mean, or NaN; and how many rows they were measured on."""
    (n, d), k, occupied = data.rows.shape, len(sizes), np.flatnonzero(sizes)
    most = min(MOST_SILHOUETTE_ROWS, math.isqrt(MOST_SILHOUETTE_TERMS // d))
    scores, each = np.full(k, np.nan), most // len(occupied)
    if len(occupied) < 2 or (n > most and each < FEWEST_SAMPLED_ROWS):
        return scores, 0
    chosen, rng = np.arange(min(n, most)), np.random.default_rng(0)
    if n > most:
        chosen = np.sort(least_of_each(labels, lambda at: rng.random(at.stop - at.start), k, each))
    sample = Data(rows_at(data.rows, chosen), data.home, data.columns)
    own = occupied.searchsorted(labels[chosen])
    request = predictor.request._replace(memory_limit=None)
    by_row = row_silhouettes(sample, own, predictor.metric, request)
    scores[occupied] = np.bincount(own, by_row) / np.bincount(own)
    return scores, len(chosen)


def _ids(
    X: Any, prepared: Prepared, rows: np.ndarray, id_column: str | None
) -> tuple[str | None, list[Any]]:
    """The column that identifies these rows of X, and their values in it; or None and `rows`."""
    features = prepared.raw.features
    if not (sources := features.tables if features else table_sources(X)):
        if id_column is not None:
            raise ValueError("id_column names a column of a data frame or a file, and X is neither")
        return None, rows.tolist()
    from gpukmeans._io.preparation.identifiers import identify

    return identify(X, sources, prepared.preparation, rows, id_column)
