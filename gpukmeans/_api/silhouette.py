"""`silhouette`: check the call, leave out the rows with no cluster, and take the mean."""

import math
from typing import Any

import numpy as np

from gpukmeans._core.metric import MetricName, as_metric
from gpukmeans._core.placement import to_host
from gpukmeans._io.libraries import unwrap
from gpukmeans._io.preparation.blocks import only
from gpukmeans._io.sources import as_source
from .describing import row_silhouettes
from .options import as_request
from .results import Clustering
from .types import Backend


def silhouette(
    X: object,
    labels: "Clustering[Any] | object",
    *,
    metric: MetricName | None = None,
    backend: Backend = "auto",
    n_threads: int | None = None,
) -> float:
    """The mean silhouette of all the rows, from -1 to 1, with no sample and no n×n matrix.

    A row scores (b - a) / max(a, b), where a is its mean distance from the other rows of its
    cluster, and b the least such mean of another cluster. A row alone in its cluster scores 0.

    Args:
        X: As for `fit`.
        labels: (n,) whole numbers or text. Rows with the label -1 are left out. Or a fit, which
            then prepares X, labels it, and gives the metric.
        metric: As for `fit`. By default it is the fit's, or else "euclidean".
        backend: As for `fit`.
        n_threads: The most CPU threads to use. The result does not depend on it.

    Raises:
        ValueError: An argument has a bad value or shape, or there are fewer than two clusters.
        RuntimeError: A GPU was asked for and cannot be used.
    """
    request = as_request(backend, n_threads)
    if isinstance(labels, Clustering):
        predictor, prepared = labels._query(X)
        metric = labels.metric if metric is None else metric
        data, labels = prepared.data, labels._labels_of(prepared, predictor)
    else:
        data = as_source(X)
    names = _as_labels(labels, data.rows.shape[0])
    if names.dtype.kind in "if" and not (kept := names != -1).all():
        data, names = only(data, kept), names[kept]
    clusters, numbers = np.unique(names, return_inverse=True)
    if len(clusters) < 2:
        raise ValueError(f"a silhouette needs at least 2 clusters, but there are {len(clusters)}")
    chosen = as_metric("euclidean" if metric is None else metric)
    return math.fsum(row_silhouettes(data, numbers, chosen, request)) / len(numbers)


def _as_labels(labels: object, n: int) -> np.ndarray:
    names = np.asarray(to_host(unwrap(labels, "labels")[0]))
    if names.shape == ():
        raise ValueError(
            f"labels must be an array or a Clustering, not a {type(labels).__name__}; "
            "of Levels, pass one column of its labels"
        )
    if names.shape != (n,):
        raise ValueError(f"labels must have shape ({n},), but has shape {names.shape}")
    if names.dtype.kind == "O":
        kinds = {isinstance(name, str) for name in names}
        if len(kinds) > 1:
            raise ValueError("labels mixes text with other values; is one missing?")
        names = np.array(names.tolist())
    if names.dtype.kind not in "biuUST" and not (
        names.dtype.kind == "f" and np.array_equal(names, np.floor(names))
    ):
        raise ValueError("labels must be whole numbers or text; for a row with no cluster, give -1")
    return names
