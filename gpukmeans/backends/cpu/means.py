"""The update step: totals from the rows that moved, and centres from the totals."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ...kernels.cpu import totals
from ...kernels.cpu.distances import measure
from ...kernels.cpu.lengths import normalise_centers
from ...kernels.cpu.means import take_means
from ...kernels.cpu.rows import source_of
from ..engine import Change
from ..layouts import TotalsLayout
from ..metrics import unit_tolerance
from ..split.totals import Totals, places_in
from .table import Blocks, Table, aligned_zeros
from .workers import PerWorker

# Threads get a copy of the totals each while all the copies fit in this. Past it, they share one
# copy and divide the clusters among them, so that memory does not grow with threads.
COPIES_BYTES_A_ROW = 8
COPIES_BYTES = 1 << 18
MEAN_NANOSECONDS = 4
# About this share of the rows moves in a round after the first.
LATER_SHARE = 0.05


class Means(ABC):
    def __init__(self, table: Blocks, layout: TotalsLayout, k: int, copies: int = 1) -> None:
        self._table, self._d, self._precision = table, table.d, layout.precision
        count, pitch, (base, limbs) = table.problems.count, table.pitch, layout.sums
        self._clusters = clusters = count * k
        self._totals = totals.Totals(
            sums=aligned_zeros((copies, clusters, limbs, pitch), np.int64),
            weights=np.zeros((copies, clusters, layout.weights.limbs), np.int64),
            touched=np.zeros((copies, clusters), bool),
            base=base,
            weight_base=layout.weights.base,
        )
        self._flat = self._totals.sums[0].ravel(), self._totals.weights[0].ravel()
        self._summed = np.full(table.n + totals.LABEL_LANES, -1, np.int32)
        self.empty = np.ones((count, k), bool)
        self.before = np.zeros((clusters, pitch))

    @abstractmethod
    def _move_rows(self, active: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Bring the totals from `_summed` to `labels`. Returns each problem's rows moved."""

    def shifts(self, centers: np.ndarray) -> np.ndarray:
        """The centres before, as rows that are each labelled with their own centre now."""
        before, (count, k, pitch) = self.before, centers.shape
        own, squared = np.arange(count * k, dtype=np.int32), np.empty(count * k)
        everything, batch = np.array([[0, 0, count * k, 0]]), np.empty((4, pitch))
        given = source_of(before), everything, centers.reshape(-1, pitch), k, own, squared, batch
        self._table.workers.share(measure, 1, 0, lambda _: given)
        return squared.reshape(count, k)

    def update(self, active: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> Change:
        table = self._table
        moved, empties = self._move_rows(active, labels), np.zeros(len(active), np.int64)
        empty, time = self.empty.ravel(), self._clusters * table.d * MEAN_NANOSECONDS
        arrays = centers.reshape(-1, table.pitch), self.before, empty
        given: tuple = self._totals, *self._flat, self._precision, *arrays
        table.workers.share(take_means, self._clusters, time, lambda _: given)
        if table.problems.metric == "cosine":
            dtype = table.problems.center_dtype
            given = *arrays, table.d, unit_tolerance(dtype, table.d), dtype == np.float32
            table.workers.share(normalise_centers, self._clusters, time / 4, lambda _: given)
        if np.count_nonzero(empty):
            empties = self.empty.sum(axis=1)
        return Change(moved, empties)


class DenseMeans(Means):
    _table: Table

    def __init__(self, table: Table, layout: TotalsLayout, k: int) -> None:
        self._table, self._share_moving = table, 1.0
        copies = table.workers.count_for(table.n * self._moving_time(1))
        copy_bytes = table.problems.count * k * layout.sums.limbs * table.pitch * 8
        fit = copies * copy_bytes <= COPIES_BYTES + COPIES_BYTES_A_ROW * table.n
        super().__init__(table, layout, k, copies if fit else 1)
        size, pitch = table.batch_rows, table.pitch
        split = len(table.weights) > 0 and totals.products_split_in_float64(*layout.sums)
        self._moves = PerWorker(
            lambda: totals.Moves(
                np.empty(size, np.int32),
                np.empty((size, 2), np.int32),
                aligned_zeros((size, pitch), np.float64),
                np.zeros((size if split else 0, pitch)),
            )
        )

    def _moving_time(self, share: float) -> float:
        """Nanoseconds a row, if this share of them moves."""
        return 0.5 + share * (20 + self._table.d)

    def _move_rows(self, active: np.ndarray, labels: np.ndarray) -> np.ndarray:
        table, time = self._table, self._table.n * self._moving_time(self._share_moving)
        threads = table.workers.count_for(time)
        moved = np.zeros((threads, len(active)), np.int64)
        owners = 1 if threads <= len(self._totals.sums) else threads
        given = table.source, table.blocks, table.weights, table.survey.largest, labels
        table.workers.share(
            totals.move_rows,
            len(table.blocks) if owners == 1 else owners,
            time,
            lambda worker: (
                *(*given, self._summed, active, self._totals, worker if owners == 1 else 0),
                *(owners, moved[worker], self._moves[worker]),
            ),
        )
        if owners > 1:
            for problem in active.nonzero()[0].tolist():
                span = table.problems.span(problem)
                self._summed[span] = labels[span]
        total = moved.sum(axis=0) if len(moved) > 1 else moved[0]
        self._share_moving = sum(total.tolist()) / table.n
        return total


class DenseTally(DenseMeans):
    """The `Tally` of the CPU."""

    _moved = 0

    def add(self, engine: Any, labels: np.ndarray, before: np.ndarray | None) -> None:
        self._table, self._share_moving = engine._table, 1.0 if before is None else LATER_SHARE
        joined, self._summed = np.full((2, len(labels) + totals.LABEL_LANES), -1, np.int32)
        joined[: len(labels)], self._summed[: len(labels)] = (
            labels,
            -1 if before is None else before,
        )
        self._moved += int(self._move_rows(np.ones(1, bool), joined)[0])
        del self._table  # and with it the rows

    def totals(self) -> Totals:
        own, d = self._totals, self._d
        clusters = np.flatnonzero(own.touched.any(axis=0))
        places = places_in(self._clusters, clusters)
        sums = np.zeros((len(clusters), own.sums.shape[2], d + 1), np.int64)
        for copy in np.flatnonzero(own.touched.any(axis=1)):
            sums[..., :d] += own.sums[copy][places, :, :d]
            sums[:, : own.weights.shape[2], d] += own.weights[copy][places]
        return Totals(self._moved, clusters, sums)


class GatheredMeans(Means):
    """Centres from totals that were taken elsewhere."""

    def take(self, change: Totals | None, centers: np.ndarray) -> Change:
        self._moved, own, d = 0, self._totals, self._d
        if change is not None:
            self._moved, places = change.moved, places_in(self._clusters, change.clusters)
            own.sums[0][places, :, :d] += change.sums[..., :d]
            own.weights[0][places] += change.sums[:, : own.weights.shape[2], d]
            own.touched[0][places] = True
        return self.update(np.ones(1, bool), self._summed, centers)

    def _move_rows(self, active: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.array([self._moved])
