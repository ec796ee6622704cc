"""A mini-batch step: each centre moves to the mean of every row that it has been given so far."""

import dataclasses

import numpy as np

from gpukmeans._algorithms.empty_clusters import refill_empty_clusters
from gpukmeans._core.metric import unit_rows
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import allowing_underflow, as_float
from gpukmeans._core.protocols import Summary
from gpukmeans._io.values import check_values

from .query import Query
from .results import Clustering


def cluster_weights(summary: Summary, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return to_host(summary.sizes)[0].astype(np.float64)
    return np.bincount(to_host(summary.labels), weights, summary.sizes.shape[1])


@allowing_underflow
def take_step(model: Clustering, batch: Query, seen: np.ndarray) -> tuple[Clustering, np.ndarray]:
    """The model after a batch, and the weight that each cluster has then `seen`."""
    engine, every, before = batch.open(passes=2), np.ones(1, bool), batch.centers
    check_values(engine, batch.data.columns)
    engine.start(before[None])
    engine.assign(every)
    gained = np.bincount(to_host(engine.labels()), batch.weights, len(before))
    engine.update(every)
    total = seen + gained
    # A centre that has never had a row takes one, as an empty cluster does in a fit.
    if not total.all():
        refill_empty_clusters(engine, np.zeros(1, np.int64))
    shares = np.divide(gained, total, out=np.ones_like(total), where=total > 0)[:, None]
    centers = (before * (1 - shares) + to_host(engine.centers())[0] * shares).astype(before.dtype)
    if batch.metric.unit_length:
        units = unit_rows(centers, centers.dtype)
        centers = np.where(np.isnan(units), before, units)

    engine.label(centers[None])
    summary, home = engine.summary(), batch.data.home
    return dataclasses.replace(
        model,
        centers=home.give_back_exactly(centers),
        labels=home.give_back(summary.labels),
        distances=home.give_back(summary.distances),
        sizes=home.give_back(summary.sizes[0]),
        inertia=as_float(summary.inertia[0]),
        converged=False,
        backend=engine.name,
    ), total
