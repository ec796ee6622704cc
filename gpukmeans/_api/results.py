"""What a fit hands back."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import MetricName, as_metric
from gpukmeans._core.notices import warn
from gpukmeans._core.placement import selecting
from gpukmeans._core.problem import Array
from gpukmeans._io.arrays import as_array
from gpukmeans._io.conversion import on_host
from gpukmeans._io.dask_arrays import off_the_workers
from gpukmeans._io.levels_file import holds_levels, read_levels
from gpukmeans._io.model_file import read_model, write_model
from gpukmeans._io.preparation.prepared import Prepared, prepare_like
from gpukmeans._io.preparation.record import Categories, Missing, Preparation
from gpukmeans._io.scaling import Scaling
from .describing import describe, labels_under_limits
from .description import Description
from .levels import Levels
from .options import as_nearest_count, as_request
from .predictor import Predictor, own_centers, own_prices
from .prepared_predictor import PreparedPredictor
from .repeated_calls import quickened
from .types import ArrayT, Backend, Input, QueryT

LABELS_ARE_GONE = "the labels and distances were on Dask workers, and their client is closed"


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
class Clustering(Generic[ArrayT]):
    """A finished fit. Its arrays are in X's library, on X's device, and belong to `centers`.

    Attributes:
        centers: (k, d) float32 or float64.
        labels: (n,) int32. Each row's nearest centre, ties to the lowest, unless size limits
            forbid it; -1 if the row was skipped.
        distances: (n,) float64. From each row to that centre: not squared, and for "cosine"
            1 - cos. NaN if the row was skipped.
        sizes: (k,) int64. How many rows have each label, whatever their weight.
        inertia: The weighted sum of the distances; for "euclidean", of their squares.
        n_iter: The rounds run, counting a last one that changed nothing.
        converged: False if `max_iter` or the callback ended the fit first.
        backend: What ran: "numpy", "cpu", "dask", or GPUs such as "cuda:0" or "cuda:0,cuda:1".
        metric: "euclidean", "cosine" or "manhattan".
        columns: The names of the columns, as text, if X was a table that had them. Those of
            numbers come first, and then one such as `plan=gold` for each category.
        scaling: What new rows go through first, if the fit was made on scaled rows.
        missing: What becomes of a row that lacks a value, as for `fit`.
        imputed: (d,) float64, under missing="mean": what stands in for a missing value.
        categories: For each text column, the values that have a column, commonest first.
        prices: (k,) float64, or None without size limits. What `predict` adds to a row's part of
            the inertia in each cluster.
    """

    centers: ArrayT
    labels: ArrayT
    distances: ArrayT
    sizes: ArrayT
    inertia: float
    n_iter: int
    converged: bool
    backend: str
    metric: MetricName
    columns: tuple[str, ...] | None
    _request: Request
    scaling: Scaling | None = None
    missing: Missing = "error"
    imputed: np.ndarray | None = None
    categories: Categories | None = None
    prices: ArrayT | None = None

    def __post_init__(self) -> None:
        Preparation.of(self).check(self.centers.shape[1])

    def predict(self, X: Input[QueryT]) -> QueryT:
        """The nearest centre of each row of X, as (n,) int32 in X's library, on X's device.

        After a fit with limits, it is the centre that is cheapest once `prices` are added.
        A table's columns are matched by name, if the fit's had names. It runs under the `backend`,
        `n_threads` and `memory_limit` that the fit was given. X may be all that `fit` takes, and
        is prepared as the fit's was.
        """
        predictor, prepared = self._query(X)
        return prepared.spread(predictor.labels(prepared.data), -1)

    def nearest(self, X: Input[QueryT], n: int = 1) -> tuple[QueryT, QueryT]:
        """The n nearest centres of each row of X, nearest first and ties to the lowest.

        Returns:
            Their (rows, n) int32 indices and float64 distances, in X's library and on its device.
        """
        n = as_nearest_count(n, len(self.centers))
        predictor, prepared = self._query(X)
        indices, distances = predictor.nearest(prepared.data, n)
        return prepared.spread(indices, -1), prepared.spread(distances, np.nan)

    def predictor(self) -> PreparedPredictor:
        """A snapshot with `predict` and `nearest`, whose first call is as quick as its others."""
        return PreparedPredictor(self._as_predictor(), Preparation.of(self))

    def describe(
        self, X: object, *, id_column: str | None = None, sample_weight: object = None
    ) -> Description:
        """What each cluster is: its size, means, distinctive columns, typical rows and silhouette.

        Args:
            X: The rows of the fit, which keep its labels; or others, which get those of `predict`.
            id_column: The column that names the rows. By default, it is one with a name such as
                `customer_id`, or else pandas' index, or else text that differs from row to row.
            sample_weight: For the means. Sizes and silhouettes count rows.
        """
        predictor, prepared = self._query(X, sample_weight)
        if prepared.data.rows.shape[0] == 0:
            raise ValueError("X has no rows to describe")
        if self.prices is None:
            found = predictor.labels_and_distances(prepared.data)
            labels, distances = on_host(found[0], "labels"), on_host(found[1], "distances")
        else:
            labels = self._labels_of(prepared, predictor)
            distances = predictor.distances_from(prepared.data, labels)
        return describe(X, prepared, predictor, labels, distances, id_column)

    def members(self, cluster: int) -> ArrayT:
        """The rows of a cluster, nearest to its centre first and ties to the lowest, as int64."""
        k = len(self.centers)
        if isinstance(cluster, bool) or not hasattr(cluster, "__index__") or not 0 <= cluster < k:
            raise ValueError(f"cluster must be a whole number from 0 to {k - 1}, not {cluster!r}")
        if self.labels is None:
            raise ValueError(
                "this model has no members: it was saved with labels=False, or got other centres"
            )
        here = self._fetched("call predict on the rows")
        labels, home, *_ = as_array(here.labels, "labels")
        distances = as_array(here.distances, "distances").rows
        with selecting(labels):
            rows = np.flatnonzero(labels == int(cluster))
            return home.give_back(rows[np.argsort(distances[rows], kind="stable")])

    def save(self, path: str | os.PathLike[str], *, labels: bool = True) -> None:
        """Write one safetensors file for `gpukmeans.load`. It replaces `path` whole or not at all.

        Args:
            path: The file's name, as it is.
            labels: False leaves out `labels` and `distances`, which take 12 bytes a row.
        """
        model = self._fetched("save with labels=False") if labels else self
        write_model(path, vars(model) | Preparation.of(model)._asdict(), labels)

    def _fetched(self, cure: str) -> "Clustering":
        """The same, with nothing left on Dask workers."""
        labels, distances = map(off_the_workers, (self.labels, self.distances))
        if labels is None and self.labels is not None:
            raise ValueError(f"{LABELS_ARE_GONE}; the centres are whole, so {cure}")
        return dataclasses.replace(self, labels=labels, distances=distances)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle must outlast the Dask workers."""
        labels, distances = map(off_the_workers, (self.labels, self.distances))
        if labels is None and self.labels is not None:
            warn(f"{LABELS_ARE_GONE}, so the copy has None for them")
        return {**vars(self), "labels": labels, "distances": distances}

    def _as_predictor(self) -> Predictor:
        centers = own_centers(self.centers, self.centers.shape[1])
        prices = own_prices(self.prices, len(centers))
        return Predictor(centers, as_metric(self.metric), self._request, prices)

    def _labels_of(self, prepared: Prepared, predictor: Predictor) -> np.ndarray:
        """On the host. They are those of `predict`, but the rows of the fit keep its labels."""
        if self.prices is None:
            return on_host(predictor.labels(prepared.data), "labels")
        return labels_under_limits(prepared, predictor, self.labels, self.distances)

    def _query(self, X: object, sample_weight: object = None) -> tuple[Predictor, Prepared]:
        own = self._as_predictor()
        prepared = prepare_like(X, Preparation.of(self), own.metric, own.centers, sample_weight)
        return quickened(self, own, prepared.data), prepared

    def __repr__(self) -> str:
        k, d = self.centers.shape
        n = on_host(self.sizes, "sizes").sum() if self.labels is None else len(self.labels)
        metric = "" if self.metric == "euclidean" else f", metric={self.metric!r}"
        return (
            f"Clustering(n={n}, d={d}, k={k}{metric}{', scaled' * (self.scaling is not None)}, "
            f"inertia={self.inertia:.6g}, n_iter={self.n_iter}, converged={self.converged}, "
            f"backend={self.backend!r})"
        )


def load(
    path: str | os.PathLike[str],
    *,
    backend: Backend = "auto",
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
) -> Clustering[np.ndarray] | Levels[np.ndarray]:
    """Read a file that `save` wrote. Its arrays come back in NumPy; no GPU is needed.

    Args:
        path: The file.
        backend: Where `predict` and `nearest` will run, as for `fit`.
        n_threads: The most CPU threads that they will use.
        memory_limit: The most bytes of rows that they will hold.

    Raises:
        ValueError: The file is damaged, holds something else, or has a newer format.
        OSError: It cannot be read.
    """
    request = as_request(backend, n_threads, memory_limit)
    try:
        if holds_levels(path):
            return Levels(**read_levels(path), _request=request)
        return Clustering(**read_model(path), _request=request)
    except ValueError as cause:
        raise ValueError(f"cannot load {os.fspath(path)!r}: {cause}") from None
