"""New rows against finished centres."""

from typing import Any, NamedTuple

import numpy as np

from . import _checks
from ._checks import allowing_underflow
from ._data import Data
from .backends.dispatch import Request, open_engine
from .backends.engine import Engine, Problems


class Query(NamedTuple):
    data: Data
    weights: np.ndarray | None
    centers: np.ndarray  # (k, d), checked
    metric: str
    request: Request

    def labels(self) -> Any:
        if self.data.rows.shape[0] == 0:
            return self.data.home.give_back(np.empty(0, np.int32))
        return self.data.home.give_back(self.labelled().labels())

    @allowing_underflow
    def labelled(self) -> Engine:
        engine = self._open()
        if not engine.label_if_within(self.centers[None], _checks.LARGEST_VALUE):
            _checks.check_values(engine, self.data.columns)
        return engine

    def _open(self) -> Engine:
        rows, centers = self.data.rows, self.centers
        edges = np.array([0, rows.shape[0]])
        problems = Problems(rows, self.weights, edges, len(centers), centers.dtype, self.metric)
        return open_engine(problems, self.request, passes=1)
