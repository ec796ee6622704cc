"""The GPU's assigners: the rows stay on the card, and each step is a few launches."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Assigner, Change, Summary, Updater
from gpukmeans.kernels.common.exact import ANY_PRODUCT
from gpukmeans.kernels.cuda.runtime import value_range
from gpukmeans.kernels.cuda.runtime.scatter import scatter
from gpukmeans.kernels.cuda.update.summary import summarise
from . import copies
from .gpu import NULL, DeviceArray
from .labelling import CudaScreen, Labelling, RowCopy
from .largest import shortlist
from .routines import Routine, Running
from .rows import CudaRows
from .table import CudaTable, converted
from .update import ChooseSummation, CudaMeans, summations_for

# In the first rounds the centres move too far for any row to be spared.
FEW_PASSES = 3
# Rounds that are queued after the last one do nothing, but still cost their launches. And Ctrl-C
# waits for all that are queued, so they hold no more than this many products together.
MOST_ROUNDS_AHEAD, MOST_PRODUCTS_AHEAD = 8, 1 << 42


class Choices(NamedTuple):
    """Which kernels to take."""

    screen: Callable[[CudaTable, int, float], CudaScreen]  # for k centres and that many passes
    summation: ChooseSummation
    # Whether one of `plans.STEPS` takes its own kernels.
    takes: Callable[[CudaTable, str], bool] = lambda table, step: True


class CudaAssigner(Assigner):
    """What every metric shares."""

    _centers: DeviceArray  # (problems, k, d) float64

    def __init__(self, rows: CudaRows) -> None:
        self._rows, self._table, self._gpu = rows, rows.table, rows.table.gpu
        self._labels = self._gpu.empty(rows.table.n, np.int32)
        self._running = Running(rows.table)

    @abstractmethod
    def check_kernels(self) -> None:
        """Raises now if a run would find none that works. Trials that passed before load none."""

    @abstractmethod
    def measure(
        self, table: CudaTable, centers: DeviceArray, labels: DeviceArray, costs: DeviceArray
    ) -> None:
        """`CudaTable.measure`, under this assigner's metric."""

    def measure_into(self, costs: DeviceArray) -> None:
        self.measure(self._table, self._centers, self._labels, costs)

    def take_labels(self, labels: np.ndarray) -> None:
        self._gpu.upload(labels, self._labels)

    def refill(self, source: CudaTable, indices: Array) -> bool:
        """Write other rows over these and keep the launches, unless the screen forbids it."""
        self._table.refill(source, indices)
        return True

    def _on_card(self, centers: Array) -> DeviceArray:
        is_here = device_of(centers) == self._gpu.index
        return centers if is_here else self._gpu.upload(to_host(centers))

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        within = self._rows.value_range.largest <= limit
        if within:
            self.label(centers)
        return within

    def move_centers(
        self, problem: int | np.ndarray, clusters: np.ndarray, points: np.ndarray
    ) -> None:
        table, gpu, bits = self._table, self._gpu, self._table.column_bits(7)
        places = (problem * self._centers.shape[1] + clusters).astype(np.int64)
        gpu.launch(
            scatter,
            table.flat_grid(scatter.threads, len(points) << bits),
            *(gpu.upload(points.astype(np.float64)), gpu.upload(places)),
            *(len(points), table.d, bits, self._centers),
        )

    def centers(self) -> DeviceArray:
        return converted(self._gpu, self._centers, self._rows.problems.center_dtype)

    def labels(self) -> DeviceArray:
        return self._gpu.copy(self._labels)

    def costs(self) -> DeviceArray:
        costs = self._gpu.empty(self._table.n, np.float64)
        self.measure_into(costs)
        return costs

    def largest(self, costs: Array, wanted: int) -> tuple[np.ndarray, np.ndarray]:
        on_host = isinstance(costs, np.ndarray)
        return super().largest(costs, wanted) if on_host else shortlist(costs, wanted)

    def summary(self) -> Summary:
        table, gpu, (count, k, _) = self._table, self._gpu, self._centers.shape
        distances, weights = self.costs(), self._rows.weights
        metric = self._rows.problems.metric
        share = metric.inertia_share
        sizes = gpu.zeros((count, k), np.int64)
        limbs = gpu.zeros((count, ANY_PRODUCT.limbs), np.int64)
        gpu.launch(
            summarise,
            table.grid(summarise.threads, 4 * table.card.sm_count),
            *(table.every, self._labels, weights, weights is not NULL, k),
            *(metric.distance_factor, distances, sizes, limbs),
        )
        labels = self.labels()
        inertia = [share * ANY_PRODUCT.value(row) for row in gpu.download(limbs).tolist()]
        return Summary(labels, distances, sizes, inertia)


class CudaScreenedAssigner(CudaAssigner):
    def __init__(self, rows: CudaRows, choices: Choices, passes: int) -> None:
        super().__init__(rows)
        self._choices, self._passes = choices, passes
        self._copies: dict[type[CudaScreen], RowCopy] = {}
        self._means: CudaMeans | None = None
        self.labelling: Labelling | None = None
        self._assigning: Routine | None = None
        self._labels_are_own = True  # The screen's bounds hold only for the labels that it gave.
        self._assignments = self._rounds_ahead = 0  # since the last `start`; for one read-back

    def check_kernels(self) -> None:
        self._gpu.load(value_range.value_range(self._table.kind))
        self._choices.screen(self._table, self._rows.problems.k, self._passes)
        if self._passes > 1:
            weighted = self._rows.problems.weights is not None
            self._choices.summation(self._table, summations_for(weighted))

    def refill(self, source: CudaTable, indices: Array) -> bool:
        refreshes = [copy.refresh for copy in self._copies.values()]
        if not all(refreshes) or (self.labelling and self.labelling.bounded):
            return False
        self._table.refill(source, indices)
        self._gpu.run(filter(None, refreshes))
        return True

    def label(self, centers: Array) -> None:
        self._take_centers(centers, bounded=False)
        self.assign(np.ones(self._table.count, bool))

    def start(self, centers: Array) -> CudaMeans:
        self._assignments, self._rounds_ahead = 0, 2
        self._take_centers(centers, bounded=self._passes > FEW_PASSES)
        if self._means:
            self._means.restart()
        else:
            self._means = CudaMeans(
                self._rows, self._running, self._labels, self._centers, self._choices.summation
            )
        return self._means

    def _take_centers(self, centers: Array, bounded: bool) -> None:
        gpu, given, k = self._gpu, self._on_card(centers), centers.shape[1]
        self._running.ahead[:] = False
        # The starts label the same rows again and again, and can keep the last launches. Any
        # bounds still hold, since the jump to the new centres counts as a drift.
        reusable = self.labelling is not None and self.labelling.bounded >= bounded
        if reusable and self._labels_are_own and self._centers.shape == given.shape:
            converted(gpu, given, np.float64, self._centers)
            return
        # The last run's scratch goes first, so that there are never two.
        self.labelling = self._assigning = self._means = None
        self._labels_are_own = True
        self._centers = converted(gpu, given, np.float64)
        if k == 1:
            gpu.run([gpu.filling(self._labels, 0)])
        else:
            self._open_screen(k, bounded)

    def _open_screen(self, k: int, bounded: bool) -> None:
        rows, table = self._rows, self._table
        # A copy of the rows that is there already need not be repaid.
        screen = self._choices.screen(table, k, math.inf if self._copies else self._passes)
        if copy := self._copies.get(type(screen)) or screen.copy_rows(rows):
            self._copies[type(screen)] = copy
        lossless = table.kind.real is np.float32 and rows.problems.center_dtype == np.float32
        singles = copies.single_centers(table, self._centers, lossless)
        self.labelling = Labelling(rows, self._running.selection, singles, self._labels, bounded)
        launches = screen.launches(self.labelling, copy.arrays if copy else None)
        self._assigning = Routine(self._gpu, launches)

    def assign(self, active: np.ndarray) -> None:
        if np.count_nonzero(behind := active > self._running.ahead):
            self._running.choose(behind)
            self._queue_assignment()

    def _queue_assignment(self) -> None:
        if self.labelling and self._assigning:
            # The given centres may be single rows, which scatter more widely than the first means.
            if self._assignments == 1 and self.labelling.bounds:
                self.labelling.bounds.group_centers(self.labelling.centerings)
            self._assignments += 1
            self._assigning.run()

    def run_rounds(self, updater: Updater, active: np.ndarray, most: int) -> tuple[Change, int]:
        """Several rounds share one read-back, since the card itself pauses a problem."""
        assert isinstance(updater, CudaMeans)
        products = self._table.n * self._centers.size
        affordable = MOST_PRODUCTS_AHEAD // products if self._table.count == 1 else 1
        self.assign(active)
        count = max(1, min(most, self._rounds_ahead, affordable))
        change, rounds = updater.run(active, count, self._queue_assignment)
        self._rounds_ahead = 1 if change.empty[0] else min(2 * count, MOST_ROUNDS_AHEAD)
        return change, rounds

    def take_labels(self, labels: np.ndarray) -> None:
        super().take_labels(labels)
        self._labels_are_own = False

    def measure(
        self, table: CudaTable, centers: DeviceArray, labels: DeviceArray, costs: DeviceArray
    ) -> None:
        table.measure(centers, labels, costs)
