"""The reference, as a backend: it computes everything afresh in every round."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gpukmeans._core.metric import unit_rows
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import (
    Assigner,
    Change,
    Dataset,
    Ranking,
    Seeding,
    Summary,
    Updater,
    ValueRange,
)
from gpukmeans._core.shards import Shards
from . import reference
from .common.host import PlainSeeding, range_of_values, sort_column
from .common.priced import PricedDataset


class NumpyDataset(PricedDataset):
    name = "numpy"

    def __init__(self, problems: Problems) -> None:
        rows = problems.rows
        rows = rows.read(slice(0, rows.shape[0])) if isinstance(rows, Shards) else to_host(rows)
        self.problems = replace(problems, rows=rows)
        self._rows = unit_rows(rows, problems.center_dtype) if problems.metric.unit_length else rows
        self.assigner = NumpyAssigner(replace(problems, rows=self._rows))

    def value_range(self) -> ValueRange:
        batches = self.problems.batches(slice(0, len(self._rows)))
        ranges = [range_of_values(self.rows_at(batch)) for batch in batches]
        largest, lowest_bits = zip(*ranges, strict=True)
        return ValueRange(float(np.max(largest)), min(lowest_bits))

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        return self._rows[indices].astype(np.float64)

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        k: int | None = None,
        passes: int = 1,
        edges: np.ndarray | None = None,
    ) -> Dataset:
        rows = self.problems.rows[indices.ravel()]
        return NumpyDataset(self.problems.sampled(rows, indices.shape, weights, k, edges))

    def ranking(self, centers: np.ndarray, check: Callable[[], None]) -> Ranking:
        check()
        return ReferenceRanking(self, centers)

    def _widened_ranking(self, rows: np.ndarray, centers: np.ndarray) -> Ranking:
        widened = np.pad(self.rows_at(rows), ((0, 0), (0, 1)))
        problems = self._widened_problems(widened, len(centers))
        return ReferenceRanking(NumpyDataset(problems), centers)

    def costs_at(self, rows: np.ndarray, clusters: np.ndarray, centers: np.ndarray) -> np.ndarray:
        costs, metric = np.empty(len(rows)), self.problems.metric
        for batch in self._batches(len(rows)):
            costs[batch] = reference.costs(
                self._rows[rows[batch]], centers[clusters[batch]], metric
            )
        return costs

    def optimal_centers(self, k: int) -> np.ndarray:
        """The kernels' own code, run by the interpreter."""
        from gpukmeans.kernels.common import optimal_1d

        centers = np.empty((self.problems.count, k))
        scratch = optimal_1d.allocate_scratch(int(np.diff(self.problems.edges).max()))
        work = optimal_1d.workspace(*scratch)
        for problem in range(len(centers)):
            n = sort_column(self.problems, problem, work.values, work.weights)
            optimal_1d.find_optimal_centers(work, n, k, centers[problem])
        return centers[..., None]

    def seeding(self) -> Seeding:
        return PlainSeeding(self, self._gains)

    def _gains(self, candidates: np.ndarray, d2: np.ndarray, weighted_d2: np.ndarray) -> np.ndarray:
        gains = np.zeros(candidates.shape)
        for (problem, slot), row in np.ndenumerate(candidates):
            span = self.problems.span(problem)
            squared = reference.costs(self._rows[span], self._rows[row], self.problems.metric)
            closer = squared < d2[span]
            shares = 1 - squared[closer] / d2[span][closer]
            gains[problem, slot] = np.sum(weighted_d2[span][closer] * shares)
        return gains


class NumpyAssigner(Assigner, Updater):
    """Both steps, since it keeps no totals. The problems' rows are as the metric sees them."""

    def __init__(self, problems: Problems) -> None:
        self._problems, self._rows, self._metric = problems, problems.rows, problems.metric
        self._weights = np.ones(len(self._rows)) if problems.weights is None else problems.weights
        self._spans = [problems.span(p) for p in range(problems.count)]

    def start(self, centers: Array) -> Updater:
        self._centers = to_host(centers).astype(self._problems.center_dtype)
        self._labels = np.full(len(self._rows), -1, np.int32)
        self._labels_at_update = self._labels.copy()
        return self

    def label(self, centers: Array) -> None:
        self.start(centers)
        self.assign(np.ones(len(centers), bool))

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        batches = self._problems.batches(slice(0, len(self._rows)))
        within = all((np.abs(self._rows[at].astype(np.float64)) <= limit).all() for at in batches)
        if within:
            self.label(centers)
        return within

    def assign(self, active: np.ndarray) -> None:
        for problem in np.flatnonzero(active):
            span = self._spans[problem]
            self._labels[span] = reference.nearest(
                self._rows[span], self._centers[problem], self._metric
            )

    def take_labels(self, labels: np.ndarray) -> None:
        self._labels[:] = labels

    def update(self, active: np.ndarray) -> Change:
        self._centers_before = self._centers.copy()
        moved, empty = np.zeros((2, len(active)), np.int64)
        for problem in np.flatnonzero(active).tolist():
            span = self._spans[problem]
            labels, weights = self._labels[span], self._weights[span]
            self._centers[problem] = reference.updated(
                self._rows[span], weights, labels, self._centers[problem], self._metric
            )
            moved[problem] = np.count_nonzero(weights[labels != self._labels_at_update[span]])
            empty[problem] = len(self.empty_clusters(problem))
            self._labels_at_update[span] = labels
        return Change(moved, empty)

    def empty_clusters(self, problem: int) -> np.ndarray:
        span = self._spans[problem]
        occupied = self._labels[span][self._weights[span] > 0]
        return np.flatnonzero(np.bincount(occupied, minlength=self._centers.shape[1]) == 0)

    def shifts(self) -> np.ndarray:
        return reference.costs(self._centers_before, self._centers, self._metric)

    def move_centers(
        self, problem: int | np.ndarray, clusters: np.ndarray, points: np.ndarray
    ) -> None:
        self._centers[problem, clusters] = points

    def centers(self) -> np.ndarray:
        return self._centers.copy()

    def labels(self) -> np.ndarray:
        return self._labels.copy()

    def costs(self) -> np.ndarray:
        costs = np.empty(len(self._labels))
        for problem, span in enumerate(self._spans):
            for batch in self._problems.batches(span):
                own_centers = self._centers[problem, self._labels[batch]]
                costs[batch] = reference.costs(self._rows[batch], own_centers, self._metric)
        return costs

    def summary(self) -> Summary:
        costs, k = self.costs(), self._centers.shape[1]
        sizes = [np.bincount(self._labels[span], minlength=k) for span in self._spans]
        totals = [reference.exact_dot(self._weights[span], costs[span]) for span in self._spans]
        inertia = [self._metric.inertia_share * total for total in totals]
        return Summary(self.labels(), self._metric.distances(costs), np.array(sizes), inertia)


class ReferenceRanking:
    def __init__(self, dataset: Dataset, centers: np.ndarray) -> None:
        self._dataset, self._centers = dataset, centers
        self._n, self._metric = dataset.problems.rows.shape[0], dataset.problems.metric

    def _costs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        step = max(1, reference.BLOCK // max(self._centers.shape))
        for start in range(0, self._n, step):
            block = np.arange(start, min(start + step, self._n))
            rows = self._dataset.rows_at(block)
            yield block, reference.costs(rows[:, None], self._centers, self._metric)

    def nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        indices, least = np.empty((self._n, count), np.int32), np.empty((self._n, count))
        for block, costs in self._costs():
            indices[block] = order = costs.argsort(axis=1, kind="stable")[:, :count]
            least[block] = np.take_along_axis(costs, order, axis=1)
        return indices, self._metric.distances(least)

    def all_distances(self, dtype: np.dtype) -> np.ndarray:
        distances = np.empty((self._n, len(self._centers)), dtype)
        with np.errstate(over="ignore"):
            for block, costs in self._costs():
                distances[block] = self._metric.distances(costs)
        return distances
