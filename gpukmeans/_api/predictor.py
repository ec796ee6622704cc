"""New rows against finished centres."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import Metric
from gpukmeans._core.problem import LARGEST_VALUE, allowing_underflow, as_float, center_dtype
from gpukmeans._core.protocols import Assigner, Dataset, PreparedCenters, Ranking
from gpukmeans._io.arrays import Data, as_array
from gpukmeans._io.conversion import on_host
from gpukmeans._io.values import as_centers, check_values


def own_centers(centers: object, columns: int) -> np.ndarray:
    """A model's centres on the host. They are checked each time, since the caller can edit them."""
    given = as_array(centers, "centers").rows
    return as_centers(given, "centers", (len(given), columns), center_dtype(given))


def own_prices(prices: object, k: int) -> np.ndarray | None:
    """A model's prices on the host, or None if they would change no label."""
    if prices is None:
        return None
    given = on_host(prices, "prices").astype(np.float64)
    if given.shape != (k,) or not np.isfinite(given).all():
        raise ValueError(f"prices must be {k} finite numbers, but is {prices!r:.200}")
    return given if given.any() else None


class Predictor(NamedTuple):
    """Centres that are checked once, for any number of queries."""

    centers: np.ndarray  # (k, d)
    metric: Metric
    request: Request
    prices: np.ndarray | None = None  # (k,), in the unit of the inertia; only `labels` adds them
    prepared: PreparedCenters | None = None  # the same centres, ready for a few rows at a time

    def labels(self, data: Data) -> Any:
        if data.rows.shape[0] == 0:
            return data.home.give_back(np.empty(0, np.int32))
        if self.prices is not None:
            return data.home.give_back(self._priced_labels(data, self.prices))
        if self.prepared and (found := self.prepared.nearest(data.rows, 1)):
            return data.home.give_back(found[0].ravel())
        return data.home.give_back(self._labelled(data).labels())

    @allowing_underflow
    def labels_and_distances(self, data: Data) -> tuple[Any, Any]:
        """`labels`, and how far each row is from that centre."""
        if self.prices is None or data.rows.shape[0] == 0:
            indices, distances = self.nearest(data, 1)
            return indices[:, 0], distances[:, 0]
        labels = on_host(self.labels(data), "labels")
        return data.home.give_back(labels), data.home.give_back(self.distances_from(data, labels))

    @allowing_underflow
    def distances_from(self, data: Data, labels: np.ndarray) -> np.ndarray:
        """From each row to the centre that it is given, on the host."""
        costs = self.open(data).costs_at(np.arange(len(labels)), labels, self.centers)
        return self.metric.distances(costs)

    @allowing_underflow
    def _priced_labels(self, data: Data, prices: np.ndarray) -> Any:
        check_values(dataset := self.open(data), data.columns)
        return dataset.priced_labels(self.centers, prices / float(self.metric.inertia_share))

    def nearest(self, data: Data, count: int) -> tuple[Any, Any]:
        found = self.prepared and self.prepared.nearest(data.rows, count)
        indices, distances = found or self._nearest_in_dataset(data, count)
        return data.home.give_back(indices), data.home.give_back(distances)

    @allowing_underflow
    def _nearest_in_dataset(self, data: Data, count: int) -> tuple[Any, Any]:
        if data.rows.shape[0] == 0:
            return np.empty((0, count), np.int32), np.empty((0, count))
        if count > 1:
            return self._ranking(data).nearest(count)
        labels, distances = self._labelled(data).labels_and_distances()
        return labels.reshape(-1, 1), distances.reshape(-1, 1)

    @allowing_underflow
    def all_distances(self, data: Data, dtype: np.dtype) -> Any:
        return data.home.give_back(self._ranking(data).all_distances(dtype))

    @allowing_underflow
    def inertia(self, data: Data, weights: np.ndarray | None) -> float:
        return as_float(self._labelled(data, weights).summary().inertia[0])

    @allowing_underflow
    def _labelled(self, data: Data, weights: np.ndarray | None = None) -> Assigner:
        dataset = self.open(data, weights)
        if not dataset.assigner.label_if_within(self.centers[None], LARGEST_VALUE):
            check_values(dataset, data.columns)
        return dataset.assigner

    def _ranking(self, data: Data) -> Ranking:
        dataset = self.open(data)
        return dataset.ranking(self.centers, partial(check_values, dataset, data.columns))

    def open(self, data: Data, weights: np.ndarray | None = None, passes: int = 1) -> Dataset:
        problems = data.problems(weights, len(self.centers), self.metric)
        if problems.center_dtype != self.centers.dtype:
            problems = replace(problems, center_dtype=self.centers.dtype)
        return open_dataset(problems, self.request, passes, fitting=passes > 1)
