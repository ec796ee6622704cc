"""A mini-batch step: each centre moves to the mean of every row that it has been given so far."""

import numpy as np

from gpukmeans._core.metric import unit_rows
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import allowing_underflow
from gpukmeans._core.protocols import Dataset, Summary
from .empty_clusters import refill_empty_clusters
from .lloyd import Run
from .solve import Solution


def cluster_weights(summary: Summary, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        return to_host(summary.sizes)[0].astype(np.float64)
    return np.bincount(to_host(summary.labels), weights, summary.sizes.shape[1])


@allowing_underflow
def take_step(batch: Dataset, before: np.ndarray, seen: np.ndarray) -> tuple[Solution, np.ndarray]:
    """From (k, d) centres that have `seen` this much weight each. Returns the new weights too."""
    assigner, every = batch.assigner, np.ones(1, bool)
    updater = assigner.start(before[None])
    assigner.assign(every)
    gained = np.bincount(to_host(assigner.labels()), batch.problems.weights, len(before))
    updater.update(every)
    total = seen + gained
    # A centre that has never had a row takes one, as an empty cluster does in a fit.
    if not total.all():
        refill_empty_clusters(batch, updater, np.zeros(1, np.int64))
    shares = np.divide(gained, total, out=np.ones_like(total), where=total > 0)[:, None]
    means = to_host(assigner.centers())[0]
    centers = (before * (1 - shares) + means * shares).astype(before.dtype)
    if batch.problems.metric.unit_length:
        units = unit_rows(centers, centers.dtype)
        centers = np.where(np.isnan(units), before, units)
    # The centres have moved little, so the bounds of the first assignment spare most of this one.
    assigner.move_centers(0, np.arange(len(centers)), centers)
    assigner.assign(every)
    return Solution.of(Run(np.ones(1, np.int64), ~every, ~every, False), assigner), total
