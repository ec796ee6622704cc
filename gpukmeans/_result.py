"""What a fit hands back."""

from dataclasses import dataclass

import numpy as np

from . import _checks
from .backends.dispatch import Request, open_engine
from .backends.engine import Array, Problems
from .backends.placement import beside


@dataclass(frozen=True, eq=False)
class Step:
    """One round, as `callback` sees it.

    Attributes:
        number: The round, counted from 1 in each of the `n_init` runs.
        centers: (k, d). A copy of the centres after the round.
        moved: How many rows of positive weight changed cluster. In round 1, all of them.
    """

    number: int
    centers: Array
    moved: int


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """A finished fit. Its arrays are in X's library, on X's device, and belong to `centers`.

    Attributes:
        centers: (k, d) float32 or float64.
        labels: (n,) int32. Each row's nearest centre, ties to the lowest.
        distances: (n,) float64. From each row to that centre; not squared.
        sizes: (k,) int64. How many rows have each label, whatever their weight.
        inertia: E, the weighted sum of squared distances.
        n_iter: The rounds run, counting a last one that changed nothing.
        converged: False if `max_iter` or the callback ended the fit first.
        backend: What ran: "numpy", "cpu", or a GPU such as "cuda:0".
    """

    centers: Array
    labels: Array
    distances: Array
    sizes: Array
    inertia: float
    n_iter: int
    converged: bool
    backend: str
    _request: Request

    def predict(self, X: object) -> Array:
        """The nearest centre of each row of X, as (n,) int32 in X's library, on X's device.

        It runs under the `backend` and `n_threads` that the fit was given.
        """
        k, d = self.centers.shape
        rows = _checks.as_rows(X, columns=d)
        if len(rows) == 0:
            return beside(rows, np.empty(0, np.int32))
        centers = _checks.as_centers(self.centers, "centers", (k, d), self.centers.dtype)
        problems = Problems(rows, None, np.array([0, len(rows)]), k, centers.dtype)
        engine = open_engine(problems, self._request, passes=1)
        with np.errstate(under="ignore"):
            if not engine.label_if_within(centers[None], _checks.LARGEST_VALUE):
                _checks.check_values(engine)
        return beside(rows, engine.labels())

    def __repr__(self) -> str:
        k, d = self.centers.shape
        return (
            f"Clustering(n={len(self.labels)}, d={d}, k={k}, inertia={self.inertia:.6g}, "
            f"n_iter={self.n_iter}, converged={self.converged}, backend={self.backend!r})"
        )
