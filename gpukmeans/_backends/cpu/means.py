"""The update step: totals from the rows that moved, and centres from the totals."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from gpukmeans._core.metric import unit_tolerance
from gpukmeans._core.protocols import Change, Updater
from gpukmeans._core.totals import TotalsChange, places_in
from gpukmeans.kernels.cpu.assign.distances import measure
from gpukmeans.kernels.cpu.runtime.lengths import normalise_centers
from gpukmeans.kernels.cpu.runtime.rows import source_of
from gpukmeans.kernels.cpu.update import totals
from gpukmeans.kernels.cpu.update.means import take_means
from ..common.layouts import TotalsLayout
from ..common.memory import check_room
from .table import Blocks, CpuTable, IterationState, aligned_zeros
from .workers import REPEATS, Call, PerWorker

# Threads get a copy of the totals each while all the copies fit in this. Past it, they share one
# copy and divide the clusters among them, so that memory does not grow with threads.
COPIES_BYTES_A_ROW = 8
COPIES_BYTES = 1 << 18
MEAN_NANOSECONDS = 2
# About this share of the rows moves in a round after the first.
LATER_SHARE = 0.05


class Means(Updater):
    def __init__(
        self, table: Blocks, layout: TotalsLayout, state: IterationState, copies: int = 1
    ) -> None:
        self._table, self._d, self._state = table, table.d, state
        (count, k, pitch), (base, limbs) = state.centers.shape, layout.sums
        self._clusters = clusters = count * k
        # The sums, the centres before, and the result. Only now is the number of limbs known.
        check_room(8 * (copies * limbs + 2) * clusters * pitch, table.problems)
        self._totals = totals.Totals(
            sums=aligned_zeros((copies, clusters, limbs, pitch), np.int64),
            weights=np.zeros((copies, clusters, layout.weights.limbs), np.int64),
            touched=np.zeros((copies, clusters), bool),
            base=base,
            weight_base=layout.weights.base,
        )
        self._summed = table.copy_labels(None, np.empty(table.n + totals.LABEL_LANES, np.int32))
        self.empty = np.ones((count, k), bool)
        self.before, self._none_empty = np.zeros((clusters, pitch)), np.zeros(count, np.int64)

        arrays = state.all_centers, self.before, self.empty.ravel()
        flat = self._totals.sums[0].ravel(), self._totals.weights[0].ravel()
        given = self._totals, *flat, layout.precision, *arrays
        self._steps = [Call(table.workers, take_means, clusters, lambda _: given)]
        if table.problems.metric.unit_length:
            dtype = table.problems.center_dtype
            rest = *arrays, table.d, unit_tolerance(dtype, table.d), dtype == np.float32
            self._steps.append(Call(table.workers, normalise_centers, clusters, lambda _: rest))

    @abstractmethod
    def _move_rows(self) -> np.ndarray:
        """Bring the totals from `_summed` to the labels. Returns each problem's rows moved."""

    @cached_property
    def _shifting(self) -> tuple[Call, np.ndarray]:
        """The centres before, as rows that are each labelled with their own centre now."""
        before, centers, (count, k) = self.before, self._state.all_centers, self.empty.shape
        own, squared = np.arange(count * k, dtype=np.int32), np.empty(count * k)
        everything, batch = np.array([[0, 0, count * k, 0]]), np.empty((8, before.shape[1]))
        given = source_of(before), everything, centers, k, own, squared, batch
        return Call(self._table.workers, measure, 1, lambda _: given), squared.reshape(count, k)

    def empty_clusters(self, problem: int) -> np.ndarray:
        return np.flatnonzero(self.empty[problem])

    def shifts(self) -> np.ndarray:
        call, squared = self._shifting
        call.run(0)
        return squared.copy()

    def update(self, active: np.ndarray) -> Change:
        self._state.active[:] = active
        moved = self._move_rows()
        for step in self._steps:
            step.run(self._clusters * self._d * MEAN_NANOSECONDS)
        any_empty = np.count_nonzero(self.empty)
        return Change(moved, self.empty.sum(axis=1) if any_empty else self._none_empty)


class DenseMeans(Means):
    _table: CpuTable

    def __init__(self, table: CpuTable, layout: TotalsLayout, state: IterationState) -> None:
        self._table, self._share_moving = table, 1.0
        copies = table.workers.count_for(REPEATS * self._moving_time())
        copy_bytes = state.centers.nbytes * layout.sums.limbs
        fit = copies * copy_bytes <= COPIES_BYTES + COPIES_BYTES_A_ROW * table.n
        super().__init__(table, layout, state, copies if fit else 1)
        size, pitch = table.batch_rows, table.pitch
        split = len(table.weights) > 0 and totals.cuts_in_float64(*layout.sums)
        self._moves = PerWorker(
            lambda: totals.Moves(
                np.empty(size, np.int32),
                np.empty((size, 2), np.int32),
                aligned_zeros((size, pitch), np.float64),
                np.zeros((size if split else 0, pitch)),
            )
        )
        self._moved = np.zeros((copies, len(state.active)), np.int64)
        self._by_blocks = self._mover(owners=1)

    def _moving_time(self) -> float:
        table = self._table
        return table.n * (0.3 + self._share_moving * (10 + table.d / 2))

    def _mover(self, owners: int) -> Call:
        table, state, moved, moves = self._table, self._state, self._moved, self._moves
        given = table.source, table.blocks, table.weights, table.value_range.largest, state.labels
        written = self._summed, state.active, self._totals

        def arguments(worker: int) -> tuple:
            return *given, *written, worker * (owners == 1), owners, moved[worker], moves[worker]

        items = len(table.blocks) if owners == 1 else owners
        return Call(table.workers, totals.move_rows, items, arguments)

    def _move_rows(self) -> np.ndarray:
        table, time, copies = self._table, self._moving_time(), len(self._totals.sums)
        owners = 1 if copies > 1 else min(table.workers.count_for(time), len(self._moved))
        if owners == 1:
            self._by_blocks.run(time, most_threads=copies)
        else:
            self._mover(owners).run(time)
            for problem in self._state.active.nonzero()[0].tolist():
                span = table.problems.span(problem)
                table.copy_labels(self._state.labels[span], self._summed[span])
        total = np.add.reduce(self._moved)
        self._moved.fill(0)
        self._share_moving = sum(total.tolist()) / table.n
        return total


class CpuAccumulator(DenseMeans):
    """The `Accumulator` of the CPU."""

    def __init__(self, table: CpuTable, layout: TotalsLayout, k: int) -> None:
        no_rows = IterationState(
            np.empty((1, k, table.pitch)), np.ones(1, bool), np.empty(0, np.int32)
        )
        super().__init__(table, layout, no_rows)
        self._rows_moved = 0

    def add(self, dataset: Any, labels: np.ndarray, before: np.ndarray | None) -> None:
        self._table, self._share_moving = dataset.table, 1.0 if before is None else LATER_SHARE
        joined, self._summed = np.full((2, len(labels) + totals.LABEL_LANES), -1, np.int32)
        joined[: len(labels)], self._summed[: len(labels)] = (
            labels,
            -1 if before is None else before,
        )
        self._state = self._state._replace(labels=joined)
        self._by_blocks = self._mover(owners=1)
        self._rows_moved += int(self._move_rows()[0])
        del self._table, self._by_blocks  # and with them the rows

    def totals(self) -> TotalsChange:
        own, d = self._totals, self._d
        clusters = np.flatnonzero(own.touched.any(axis=0))
        places = places_in(self._clusters, clusters)
        sums = np.zeros((len(clusters), own.sums.shape[2], d + 1), np.int64)
        for copy in np.flatnonzero(own.touched.any(axis=1)):
            sums[..., :d] += own.sums[copy][places, :, :d]
            sums[:, : own.weights.shape[2], d] += own.weights[copy][places]
        return TotalsChange(self._rows_moved, clusters, sums)


class GatheredMeans(Means):
    """Centres from totals that were taken elsewhere."""

    def take(self, change: TotalsChange | None) -> Change:
        self._moved, own, d = 0, self._totals, self._d
        if change is not None:
            self._moved, places = change.moved, places_in(self._clusters, change.clusters)
            own.sums[0][places, :, :d] += change.sums[..., :d]
            own.weights[0][places] += change.sums[:, : own.weights.shape[2], d]
            own.touched[0][places] = True
        return self.update(np.ones(1, bool))

    def _move_rows(self) -> np.ndarray:
        return np.array([self._moved])
