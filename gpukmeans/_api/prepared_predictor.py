"""What `Clustering.predictor()` returns."""

import copy
from typing import Any

import numpy as np

from gpukmeans._backends.factory import prepare_centers
from gpukmeans._io.arrays import as_data
from gpukmeans._io.preparation.prepared import Prepared, prepare_like
from gpukmeans._io.preparation.record import Preparation
from .options import as_nearest_count
from .predictor import Predictor
from .types import Input, QueryT

# A batch of this many products, within these rows, takes the kernels that larger ones take.
WARM_UP_PRODUCTS, WARM_UP_ROWS = 4e7, (64, 20_000)


class PreparedPredictor:
    """A model that is checked, converted and compiled once, for a server's many small requests.

    It gives the bits that the `Clustering` gave when this was made; later edits do not reach it.
    Any number of threads may call it at once.
    """

    def __init__(self, predictor: Predictor, preparation: Preparation) -> None:
        predictor, self._preparation = copy.deepcopy((predictor, preparation))
        prepared = prepare_centers(predictor.centers, predictor.metric, predictor.request)
        self._predictor = predictor._replace(prepared=prepared)
        self._warm_up()

    def _warm_up(self) -> None:
        """The kernels that a call takes depend on its type and on how many rows it has."""
        predictor, centers = self._predictor, self._predictor.centers
        if predictor.request.backend == "numpy":
            return
        most = int(np.clip(WARM_UP_PRODUCTS / centers.size, *WARM_UP_ROWS))
        rows = np.random.default_rng(0).random((most, centers.shape[1])) + 1
        for dtype in (np.float32, np.float64):
            for own in (predictor, predictor._replace(prepared=None)):
                for count in (1, 16, most):
                    data = as_data(rows[:count].astype(dtype))
                    own.labels(data)
                    own.nearest(data, 1)
                    own.nearest(data, min(2, len(centers)))

    def predict(self, X: Input[QueryT]) -> QueryT:
        """As `Clustering.predict`."""
        prepared = self._prepare(X)
        return prepared.spread(self._predictor.labels(prepared.data), -1)

    def nearest(self, X: Input[QueryT], n: int = 1) -> tuple[QueryT, QueryT]:
        """As `Clustering.nearest`."""
        n, prepared = as_nearest_count(n, len(self._predictor.centers)), self._prepare(X)
        indices, distances = self._predictor.nearest(prepared.data, n)
        return prepared.spread(indices, -1), prepared.spread(distances, np.nan)

    def _prepare(self, X: object) -> Prepared:
        return prepare_like(X, self._preparation, self._predictor.metric, self._predictor.centers)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is prepared and compiled where it is loaded."""
        return type(self), (self._predictor._replace(prepared=None), self._preparation)

    def __repr__(self) -> str:
        (k, d), metric = self._predictor.centers.shape, self._predictor.metric.name
        return f"PreparedPredictor(d={d}, k={k}, metric={metric!r})"
