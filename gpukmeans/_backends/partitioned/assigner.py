"""Rounds over parts. The parts assign and add up their rows, and the centres move here."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Assigner, Change, Summary, Updater
from gpukmeans._core.totals import TotalsChange, added
from ..common.layouts import totals_layout
from ..cpu.means import GatheredMeans
from ..cpu.table import CpuTable, IterationState
from .executor import DISTANCES, LABELS, Executor
from .parts import Part


class PartitionedAssigner(Assigner, Updater):
    """Both steps: `assign` only notes the centres, so that a round reads the rows just once."""

    _centers: np.ndarray  # (k, d); replaced, and never changed, since the parts remember it
    _labelled_by: np.ndarray

    def __init__(self, executor: Executor, n_threads: int | None) -> None:
        self._executor, self._problems, self._n_threads = executor, executor.problems, n_threads
        self._labels: Array = None
        self._given: np.ndarray | None = None  # labels that follow from no centres
        self._summed: np.ndarray | None = None  # the given labels that the totals hold

    def label(self, centers: Array) -> None:
        self._centers = to_host(centers)[0].astype(self._problems.center_dtype)
        self._labelled_by, self._labels, self._given = self._centers, None, None

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        self.label(centers)
        (self._labels,), within = self._executor.per_row(
            [LABELS], Part.labels_if_within, self._centers, limit
        )
        return all(within)

    def start(self, centers: Array) -> Updater:
        self.label(centers)
        self._summed_by: np.ndarray | None = None
        self._summed = None
        self._layout = totals_layout(self._problems, self._executor.value_range())
        table = CpuTable(self._problems.with_rows(self._centers, None), self._n_threads)
        self._padded = np.zeros((1, table.n, table.pitch))
        self._padded[0, :, : table.d] = self._centers
        state = IterationState(self._padded, np.ones(1, bool), np.empty(0, np.int32))
        self._means = GatheredMeans(table, self._layout, state)
        return self

    def assign(self, active: np.ndarray) -> None:
        if active[0]:
            self._labelled_by, self._labels = self._centers, None

    def take_labels(self, labels: np.ndarray) -> None:
        if self._given is None:
            self._summed = np.full(len(labels), -1, np.int32)
            if self._summed_by is not None:
                (before,), _ = self._executor.per_row([LABELS], Part.labels, self._summed_by)
                self._summed = to_host(before)
        self._given = labels.copy()

    def _given_moves(self, labels: np.ndarray) -> TotalsChange | None:
        before, self._summed, weights = self._summed, labels, self._problems.weights
        assert before is not None
        rows = np.flatnonzero((labels != before) & (weights is None or weights > 0))
        moves = rows, [labels[rows], before[rows]]
        return added(
            *self._executor.ask_about(Part.given_moves, *moves, self._centers, self._layout)
        )

    def update(self, active: np.ndarray) -> Change:
        if self._given is None:
            totals = self._executor.totals(self._labelled_by, self._summed_by, self._layout)
        else:
            totals = self._given_moves(self._given)
        self._summed_by, change = self._labelled_by, self._means.take(totals)
        self._publish()
        return change

    def _publish(self) -> None:
        self._centers = self._padded[0, :, : self._centers.shape[1]].astype(self._centers.dtype)

    def empty_clusters(self, problem: int) -> np.ndarray:
        return self._means.empty_clusters(0)

    def shifts(self) -> np.ndarray:
        return self._means.shifts()

    def move_centers(
        self, problem: int | np.ndarray, clusters: np.ndarray, points: np.ndarray
    ) -> None:
        self._padded[0, clusters, : points.shape[1]] = points
        self._publish()

    def centers(self) -> np.ndarray:
        return self._centers[None].copy()

    def labels(self) -> Array:
        if self._given is not None:
            return self._given.copy()
        labels, self._labels = self._labels, None
        if labels is None:
            (labels,), _ = self._executor.per_row([LABELS], Part.labels, self._labelled_by)
        return labels

    def _ask_given(self, method: Callable[..., Any], labels: np.ndarray) -> list[Any]:
        return self._executor.ask_about(method, np.arange(len(labels)), [labels], self._centers)

    def costs(self) -> Array:
        if self._given is not None:
            return np.concatenate(self._ask_given(Part.costs_at, self._given))
        arguments = self._labelled_by, self._centers
        return self._executor.per_row([DISTANCES], Part.costs, *arguments)[0][0]

    def largest(self, costs: Array, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(costs, np.ndarray):
            return super().largest(costs, wanted)
        chosen = costs >= costs.topk(wanted).min().compute()  # Dask's array stays on the cluster.
        return to_host(np.flatnonzero(chosen)), to_host(costs[chosen])

    def summary(self) -> Summary:
        if self._given is not None:
            parts = self._ask_given(Part.given_summary, self._given)
            distances = np.concatenate([part.distances for part in parts])
            inertia = sum((part.inertia[0] for part in parts), Fraction())
            return Summary(self.labels(), distances, sum(part.sizes for part in parts), [inertia])
        arguments = [LABELS, DISTANCES], Part.summary, self._labelled_by, self._centers
        (labels, distances), rest = self._executor.per_row(*arguments)
        sizes, inertias = zip(*rest, strict=True)
        return Summary(labels, distances, sum(sizes), [sum(inertias, Fraction())])
