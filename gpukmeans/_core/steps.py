"""The arithmetic of the starts' steps, in NumPy. A backend may do the same where its rows are."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .metric import Metric, unit_rows
from .problem import Problems

# Gains this close count as equal, so that rounding, which differs by device, does not choose.
GAIN_TOLERANCE = 1e-4


def as_valid_centers(points: np.ndarray, problems: Problems) -> np.ndarray:
    """Points that were worked out on the host, as a dataset takes them."""
    if not problems.metric.unit_length:
        return points.astype(problems.center_dtype, copy=False)
    units = unit_rows(points, problems.center_dtype)
    # Opposite directions cancel. Any will do for what is left, since a start need not be exact.
    units[np.isnan(units[..., 0])] = np.arange(points.shape[-1]) == 0
    return units


def evenly_at(fractions: np.ndarray, firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The places at (problems, m) fractions in [0, 1) of each problem's length."""
    firsts, lengths = firsts[:, None], lengths[:, None]
    return np.minimum(firsts + (fractions * lengths).astype(np.int64), firsts + lengths - 1)


def rotating_fractions(offsets: np.ndarray, step: float) -> Iterator[np.ndarray]:
    """One fraction in each of m equal slices of [0, 1), again and again.

    They lie at (problems, m) offsets into their slices, which move on by `step` and wrap at 1.
    """
    slices, offsets = np.arange(offsets.shape[1]), offsets.copy()
    while True:
        yield (slices + offsets) / len(slices)
        offsets += step
        offsets -= offsets >= 1


class Pull(NamedTuple):
    """A centre with m rows in a batch moves m / (m / reach + damping) of the way to their mean."""

    reach: float
    damping: float
    memory: float  # the share of a cluster's weight that is kept; the rest comes from this batch
    row_weights: np.ndarray  # (problems, rows) what each row stands for, the same within a problem

    def apply(
        self, centers: np.ndarray, weights: np.ndarray, means: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The new (problems, k, d) centres and (problems, k) weights."""
        count, k = weights.shape
        clusters = labels.reshape(count, -1) + k * np.arange(count)[:, None]
        won = np.bincount(clusters.ravel(), self.row_weights.ravel(), count * k).reshape(count, k)
        rows = won / self.row_weights[:, :1]
        rates = (rows / (rows / self.reach + self.damping)).astype(centers.dtype)
        # Near the end of the range of float32 a step can overflow, and the mean stands in for it.
        with np.errstate(over="ignore", invalid="ignore"):
            moved = means - centers
            moved *= rates[..., None]
            moved += centers
        np.copyto(moved, means, where=~np.isfinite(moved))
        return moved, self.memory * weights + (1 - self.memory) * won


def best_trials(gains: np.ndarray, trials: int) -> np.ndarray:
    """The flat place of the first of the best in each run of `trials` gains."""
    gains = gains.reshape(-1, trials)
    good = gains >= np.maximum.reduce(gains, axis=1, keepdims=True) * (1 - GAIN_TOLERANCE)
    return good.argmax(axis=1) + np.arange(0, gains.size, trials)


def accepted_among(proposals: np.ndarray, limits: np.ndarray, metric: Metric) -> np.ndarray:
    """Which of (problems, b, d) proposals cost more than their limit from all accepted before."""
    accepted = np.ones(limits.shape, bool)
    if limits.shape[1] > 1:
        earlier, later = np.nonzero(np.tri(limits.shape[1], k=-1, dtype=bool).T)
        too_near = metric.costs(proposals[:, earlier], proposals[:, later]) <= limits[:, later]
        for pair in too_near.any(axis=0).nonzero()[0].tolist():
            accepted[:, later[pair]] &= ~(too_near[:, pair] & accepted[:, earlier[pair]])
    return accepted
