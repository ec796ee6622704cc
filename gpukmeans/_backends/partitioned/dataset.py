"""One problem whose rows are in parts."""

from collections.abc import Callable

import numpy as np

from gpukmeans._core.metric import unit_rows
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Dataset, Ranking, Seeding, ValueRange
from ..plan import Plan, Request
from .assigner import PartitionedAssigner
from .executor import LABELS, Column, Executor
from .parts import Part
from .seeding import PartitionedSeeding

# `open_dataset`, which is passed in because it is what makes these datasets too.
Opener = Callable[[Problems, Request, int], Dataset]


class PartitionedDataset(Dataset):
    def __init__(self, executor: Executor, plan: Plan, samples_on: str, opener: Opener) -> None:
        """Samples of the rows are gathered, and opened on the backend `samples_on`."""
        self.problems, self.name, self.remote = executor.problems, executor.name, executor.remote
        if plan.fitting and self.problems.metric.absolute:
            raise ValueError(
                'metric="manhattan" needs all the rows in the memory of one device, because the '
                "medians of parts do not add up to the median of the whole; fit a sample, and "
                "predict"
            )
        self._executor, self._opener = executor, opener
        self._for_samples = Request(samples_on, plan.request.n_threads)
        self.assigner = PartitionedAssigner(executor, plan.request.n_threads)

    def value_range(self) -> ValueRange:
        return self._executor.value_range()

    def suspect_rows(self, limit: float) -> np.ndarray:
        executor = self._executor
        part = next(at for at, own in enumerate(executor.ranges) if not own.largest <= limit)
        (row,) = executor.ask_some(Part.first_beyond, {part: limit})
        return np.array([[executor.edges[part] + row]])

    def given_row(self, index: int) -> np.ndarray:
        return self.given_rows(np.array([index]))[0]

    def given_rows(self, indices: np.ndarray) -> np.ndarray:
        """The rows at flat indices, as X holds them."""
        edges, order = self._executor.edges, indices.argsort()
        cuts = (rising := indices[order]).searchsorted(edges)
        parts = np.flatnonzero(np.diff(cuts)).tolist()
        own = {part: rising[cuts[part] : cuts[part + 1]] - edges[part] for part in parts}
        rows = np.empty((len(indices), self.problems.rows.shape[1]), self.problems.rows.dtype)
        pieces = self._executor.ask_some(Part.take, own)
        for part in reversed(parts):
            rows[order[cuts[part] : cuts[part + 1]]] = pieces.pop()
        return rows

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        rows = self.given_rows(indices.ravel())
        if self.problems.metric.unit_length:
            rows = unit_rows(rows, self.problems.center_dtype)
        return rows.astype(np.float64, copy=False).reshape(*indices.shape, rows.shape[1])

    def subset(
        self, indices: np.ndarray, weights: np.ndarray | None, k: int | None = None, passes: int = 1
    ) -> Dataset:
        chosen = self.problems.sampled(self.given_rows(indices.ravel()), indices.shape, weights, k)
        return self._opener(chosen, self._for_samples, passes)

    def seeding(self) -> Seeding:
        return PartitionedSeeding(self, self._executor)

    def ranking(self, centers: np.ndarray, check: Callable[[], None]) -> Ranking:
        check()
        return PartitionedRanking(self._executor, centers)

    def costs_at(self, rows: np.ndarray, clusters: np.ndarray, centers: np.ndarray) -> np.ndarray:
        return np.concatenate(self._executor.ask_about(Part.costs_at, rows, [clusters], centers))

    def cheapest(
        self, rows: np.ndarray, centers: np.ndarray, prices: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        answers = self._executor.ask_about(Part.cheapest, rows, [], centers, prices, count)
        clusters, priced = map(np.concatenate, zip(*answers, strict=True))
        return clusters, priced

    def priced_labels(self, centers: np.ndarray, prices: np.ndarray) -> Array:
        return self._executor.per_row([LABELS], Part.priced_labels, centers, prices)[0][0]


class PartitionedRanking:
    def __init__(self, executor: Executor, centers: np.ndarray) -> None:
        self._executor, self._centers = executor, centers

    def nearest(self, count: int) -> tuple[Array, Array]:
        columns = [Column(np.int32, (count,)), Column(np.float64, (count,))]
        (indices, distances), _ = self._executor.per_row(
            columns, Part.nearest, self._centers, count
        )
        return indices, distances

    def all_distances(self, dtype: np.dtype) -> Array:
        columns = [Column(dtype.type, (len(self._centers),))]
        return self._executor.per_row(columns, Part.all_distances, self._centers, dtype)[0][0]
