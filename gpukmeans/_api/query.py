"""New rows against finished centres."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._backends.factory import Request, open_engine
from gpukmeans._backends.ranking import Ranking, open_ranking
from gpukmeans._core.metric import Metric
from gpukmeans._core.problem import LARGEST_VALUE, Array, allowing_underflow, center_dtype
from gpukmeans._core.protocols import Engine, Summary
from gpukmeans._io.arrays import Data, as_array
from gpukmeans._io.values import as_centers, check_values


def own_centers(centers: object, columns: int) -> np.ndarray:
    """A model's centres on the host. They are checked each time, since the caller can edit them."""
    given = as_array(centers, "centers").rows
    return as_centers(given, "centers", (len(given), columns), center_dtype(given))


class Query(NamedTuple):
    data: Data
    weights: np.ndarray | None
    centers: np.ndarray  # (k, d), checked
    metric: Metric
    request: Request

    def labels(self) -> Any:
        if self.data.rows.shape[0] == 0:
            return self.data.home.give_back(np.empty(0, np.int32))
        return self.data.home.give_back(self._labelled().labels())

    @allowing_underflow
    def nearest(self, count: int) -> tuple[Any, Any]:
        if self.data.rows.shape[0] == 0:
            indices, distances = np.empty((0, count), np.int32), np.empty((0, count))
        elif count == 1:
            indices, distances = (part.reshape(-1, 1) for part in self._labels_and_distances())
        else:
            indices, distances = self._ranking().nearest(count)
        return self.data.home.give_back(indices), self.data.home.give_back(distances)

    @allowing_underflow
    def all_distances(self, dtype: np.dtype) -> Any:
        return self.data.home.give_back(self._ranking().all_distances(dtype))

    @allowing_underflow
    def summary(self) -> Summary:
        return self._labelled().summary()

    @allowing_underflow
    def _labelled(self) -> Engine:
        engine = self.open()
        if not engine.label_if_within(self.centers[None], LARGEST_VALUE):
            check_values(engine, self.data.columns)
        return engine

    def _labels_and_distances(self) -> tuple[Array, Array]:
        """A summary's labels and distances. On the host, its exact E would take a fifth longer."""
        engine = self._labelled()
        if engine.in_parts or engine.name.startswith("cuda"):
            return engine.summary()[:2]
        return engine.labels(), self.metric.distances(engine.squared_distances())

    def _ranking(self) -> Ranking:
        engine = self.open()
        check = partial(check_values, engine, self.data.columns)
        return open_ranking(engine, self.centers, check)

    def open(self, passes: int = 1) -> Engine:
        centers = self.centers
        problems = self.data.problems(self.weights, len(centers), centers.dtype, self.metric)
        return open_engine(problems, self.request, passes)
