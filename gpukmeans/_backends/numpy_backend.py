"""The reference, as an engine: it computes everything afresh in every round."""

from typing import Self

import numpy as np

from gpukmeans._core.metric import unit_rows
from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import Change, Summary, ValueRange

from . import reference
from .common.host import HostEngine, range_of_values


class NumpyEngine(HostEngine):
    name = "numpy"

    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self._rows, self._metric = problems.rows, problems.metric
        if problems.metric.unit_length:
            self._rows = unit_rows(problems.rows, problems.center_dtype)
        n, d = problems.rows.shape
        self._weights = np.ones(n) if problems.weights is None else problems.weights
        self._spans = [problems.span(p) for p in range(problems.count)]
        step = max(1, reference.BLOCK // d)
        self._blocks = [
            (problem, slice(start, min(start + step, span.stop)))
            for problem, span in enumerate(self._spans)
            for start in range(span.start, span.stop, step)
        ]

    def _over(self, problems: Problems, passes: int) -> Self:
        return type(self)(problems)

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        return self._rows[indices].astype(np.float64)

    def value_range(self) -> ValueRange:
        parts = [range_of_values(self._rows[block].astype(np.float64)) for _, block in self._blocks]
        largest, lowest_bits = zip(*parts, strict=True)
        return ValueRange(float(np.max(largest)), min(lowest_bits))

    def start(self, centers: np.ndarray, *, iterate: bool = True) -> None:
        self._centers = centers.astype(self.problems.center_dtype)
        self._labels = np.full(len(self._weights), -1, np.int32)
        self._labels_at_update = self._labels.copy()

    def assign(self, active: np.ndarray) -> None:
        for problem in np.flatnonzero(active):
            span = self._spans[problem]
            self._labels[span] = reference.nearest(
                self._rows[span], self._centers[problem], self._metric
            )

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

    def squared_distances(self) -> np.ndarray:
        squared = np.empty(len(self._labels))
        for problem, block in self._blocks:
            own_centers = self._centers[problem, self._labels[block]]
            squared[block] = reference.costs(self._rows[block], own_centers, self._metric)
        return squared

    def summary(self) -> Summary:
        squared, k = self.squared_distances(), self._centers.shape[1]
        sizes = [np.bincount(self._labels[span], minlength=k) for span in self._spans]
        share = self._metric.inertia_share
        inertia = [
            share * reference.exact_dot(self._weights[span], squared[span]) for span in self._spans
        ]
        return Summary(self.labels(), self._metric.distances(squared), np.array(sizes), inertia)

    def gains(self, candidates: np.ndarray, gaps: np.ndarray, masses: np.ndarray) -> np.ndarray:
        gains = np.zeros(candidates.shape)
        for (problem, slot), row in np.ndenumerate(candidates):
            span = self._spans[problem]
            squared = reference.costs(self._rows[span], self._rows[row], self._metric)
            closer = squared < gaps[span]
            shares = 1 - squared[closer] / gaps[span][closer]
            gains[problem, slot] = np.sum(masses[span][closer] * shares)
        return gains
