"""`Levels`: what `fit_tree` and `fit_residual` hand back."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal

import numpy as np

from gpukmeans._algorithms.levels.codebook import Codebook
from gpukmeans._algorithms.levels.residual import residuals
from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import MetricName, as_metric
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import allowing_underflow
from gpukmeans._core.shards import LazyRows, Shards
from gpukmeans._io.arrays import Data, as_array
from gpukmeans._io.conversion import on_host
from gpukmeans._io.levels_file import write_levels
from gpukmeans._io.preparation.prepared import Prepared, prepare_like
from gpukmeans._io.preparation.record import Categories, Missing, Preparation
from gpukmeans._io.scaling import Scaling
from gpukmeans._io.sparse import is_sparse
from gpukmeans._io.values import check_values
from .predictor import Predictor, own_centers, own_prices
from .types import ArrayT, Input, QueryT

LevelsKind = Literal["tree", "residual"]


@dataclass(frozen=True, eq=False, repr=False)
class Levels(Generic[ArrayT]):
    """A tree of clusters, or residual codebooks. The lists have an array for each level.

    Attributes:
        kind: "tree" or "residual".
        centers: Each is (k, d), for that level's k.
        labels: (n, levels) int32: a row's centre in each level, which together are its code.
        sizes: Each is (k,) int64: how many rows have each label.
        inertia: (levels,) NumPy float64: what is left after each level.
        parents: In a tree, each is (k,) int32: a cluster's parent in the level above, or 0 in the
            first. Siblings are neighbours. None for residual codes.
        prices: Each is (k,) float64, as in `Clustering`. None without size limits.
        backend, metric, columns, scaling, missing, imputed, categories: As in `Clustering`.
    """

    kind: LevelsKind
    centers: list[ArrayT]
    labels: ArrayT
    sizes: list[ArrayT]
    inertia: np.ndarray
    parents: list[ArrayT] | None
    prices: list[ArrayT] | None
    backend: str
    metric: MetricName
    _request: Request
    columns: tuple[str, ...] | None = None
    scaling: Scaling | None = None
    missing: Missing = "error"
    imputed: np.ndarray | None = None
    categories: Categories | None = None

    def __post_init__(self) -> None:
        Preparation.of(self).check(self.centers[0].shape[1])

    @cached_property
    def collisions(self) -> int | None:
        """How many rows have the whole code of an earlier row. None without `labels`."""
        if self.labels is None:
            return None
        labels = on_host(self.labels, "labels")
        labels = labels[labels[:, 0] >= 0]
        # Each level's codes are numbered from 0, so that the next one's fit in 64 bits.
        codes = np.zeros(len(labels), np.int64)
        for column, centers in zip(labels.T, self.centers, strict=True):
            distinct, codes = np.unique(codes * len(centers) + column, return_inverse=True)
        return len(labels) - len(distinct)

    def predict(self, X: Input[QueryT]) -> QueryT:
        """The code of each row of X, as (n, levels) int32 in X's library, on X's device.

        In a tree, a row takes the nearest child of its cluster in the level above. Otherwise it
        takes the centre nearest to its residual. Any `prices` are added. X may be
        all that the fit takes.
        """
        prepared = self._prepared(X)
        data = prepared.data
        check_rows_suit(self.kind, data)
        codes = np.empty((data.rows.shape[0], len(self.centers)), np.int32)
        if len(codes):
            self._encode(data, codes)
        return prepared.spread(data.home.give_back(codes), -1)

    def _prepared(self, X: object) -> Prepared:
        first = self._codebooks[0].centers
        return prepare_like(X, Preparation.of(self), as_metric(self.metric), first)

    @allowing_underflow
    def _encode(self, data: Data, codes: np.ndarray) -> None:
        request = self._request.halved() if self.kind == "tree" else self._request
        predictor = Predictor(self._codebooks[0].centers, as_metric(self.metric), request)
        for depth, codebook in enumerate(self._codebooks):
            if depth and self.kind == "residual":
                above = self._codebooks[depth - 1].centers
                rows = residuals(data.rows, above, codes[:, depth - 1], reuse=depth > 1)
                data = data._replace(rows=rows)
            if depth == 0 or self.kind == "residual":
                dataset = predictor._replace(centers=codebook.centers).open(data)
                check_values(dataset, data.columns)
                codes[:, depth] = codebook.label(dataset)
            else:
                codes[:, depth] = codebook.label_children(dataset, codes[:, depth - 1])

    @cached_property
    def _codebooks(self) -> list[Codebook]:
        """Checked only once, so that a query's time does not grow with the leaves."""
        d, codebooks = self.centers[0].shape[1], []
        for depth, centers in enumerate(self.centers):
            edges = None
            if self.parents is not None and depth:
                edges = np.append(0, np.bincount(on_host(self.parents[depth], "parents")).cumsum())
            prices = own_prices(self.prices and self.prices[depth], len(centers))
            codebooks.append(Codebook(own_centers(centers, d), edges, prices))
        return codebooks

    def decode(self, labels: Input[QueryT]) -> QueryT:
        """The points that (m, j) codes stand for, from their first j levels, in the units of X.

        In a tree that is the last level's centre, and otherwise the sum of the levels' centres.
        A code of -1 gives NaN.
        """
        given = as_array(labels, "labels")
        codes = self._as_codes(to_host(given.rows))
        last = codes.shape[1] - 1
        points = self._codebooks[last].centers[codes[:, last]]
        if self.kind == "residual":
            for depth in reversed(range(last)):
                points += self._codebooks[depth].centers[codes[:, depth]]
        if self.scaling is not None:
            points = self.scaling.undo(points)
        points[(codes < 0).any(axis=1)] = np.nan
        return given.home.give_back(points)

    def _as_codes(self, codes: np.ndarray) -> np.ndarray:
        count = len(self.centers)
        if codes.dtype.kind not in "iu" or codes.ndim != 2 or not 1 <= codes.shape[1] <= count:
            raise ValueError(
                f"labels must be whole numbers of shape (rows, up to {count} levels), "
                f"but are {codes.dtype} of shape {codes.shape}"
            )
        ks = np.array([len(centers) for centers in self.centers[: codes.shape[1]]])
        for row, depth in np.argwhere((codes < -1) | (codes >= ks))[:1].tolist():
            raise ValueError(
                f"labels holds {codes[row, depth]} at row {row}, column {depth}, "
                f"and that level has {ks[depth]} centres"
            )
        return codes

    def save(self, path: str | os.PathLike[str], *, labels: bool = True) -> None:
        """Write one file for `gpukmeans.load`, as `Clustering.save` does."""
        write_levels(path, vars(self), labels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_codebooks"}

    def __repr__(self) -> str:
        n = on_host(self.sizes[0], "sizes").sum() if self.labels is None else len(self.labels)
        metric = "" if self.metric == "euclidean" else f", metric={self.metric!r}"
        inertia = ", ".join(f"{value:.6g}" for value in self.inertia)
        return (
            f"Levels({self.kind}, n={n}, d={self.centers[0].shape[1]}, "
            f"ks={[len(centers) for centers in self.centers]}{metric}"
            f"{', scaled' * (self.scaling is not None)}, inertia=[{inertia}], "
            f"backend={self.backend!r})"
        )


def check_rows_suit(kind: LevelsKind, data: Data) -> None:
    if isinstance(data.rows, LazyRows) and not isinstance(data.rows, Shards):
        raise ValueError("levels do not run on Dask; pass X.compute(), or files to be streamed")
    if kind == "residual" and is_sparse(data.rows):
        raise ValueError("X is sparse, and its residuals would be dense; pass X.toarray()")
