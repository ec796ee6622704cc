"""New rows against finished centres."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import _checks
from ._checks import allowing_underflow
from ._data import Data, as_array
from .backends.dispatch import Request, open_engine
from .backends.engine import Array, Engine, Summary, center_dtype
from .backends.metrics import distances_from
from .backends.ranking import Ranking, open_ranking


def own_centers(centers: object, columns: int) -> np.ndarray:
    """A model's centres on the host. They are checked each time, since the caller can edit them."""
    given = as_array(centers, "centers").rows
    return _checks.as_centers(given, "centers", (len(given), columns), center_dtype(given))


class Query(NamedTuple):
    data: Data
    weights: np.ndarray | None
    centers: np.ndarray  # (k, d), checked
    metric: str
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
        if not engine.label_if_within(self.centers[None], _checks.LARGEST_VALUE):
            _checks.check_values(engine, self.data.columns)
        return engine

    def _labels_and_distances(self) -> tuple[Array, Array]:
        """A summary's labels and distances. On the host, its exact E would take a fifth longer."""
        engine = self._labelled()
        if engine.in_parts or engine.name.startswith("cuda"):
            return engine.summary()[:2]
        return engine.labels(), distances_from(engine.squared_distances(), self.metric)

    def _ranking(self) -> Ranking:
        engine = self.open()
        check = partial(_checks.check_values, engine, self.data.columns)
        return open_ranking(engine, self.centers, check)

    def open(self, passes: int = 1) -> Engine:
        centers = self.centers
        problems = self.data.problems(self.weights, len(centers), centers.dtype, self.metric)
        return open_engine(problems, self.request, passes)
