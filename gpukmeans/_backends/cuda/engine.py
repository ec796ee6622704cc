"""The CUDA engine: the rows stay on the card, and each step is a few launches."""

import functools
import math
from collections.abc import Callable
from typing import Protocol, Self

import numpy as np

from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Change, Engine, Seeding, Summary, ValueRange
from gpukmeans.kernels.common.exact import ANY_PRODUCT
from gpukmeans.kernels.cuda.runtime import value_range
from gpukmeans.kernels.cuda.runtime.scatter import scatter
from gpukmeans.kernels.cuda.runtime.selection import Selection
from gpukmeans.kernels.cuda.update.summary import summarise

from ..common.centering import FEWEST_SAMPLE_ROWS, SAMPLE_ROWS, Centering, choose_centering
from ..common.layouts import totals_layout
from . import copies, plans
from .gpu import NULL, DeviceArray
from .labelling import CudaScreen, Labelling, RowCopy
from .ranking import CudaRanking
from .routines import Routine
from .seeding import CudaSeeding
from .table import CudaTable, converted
from .update import Update, scales_exactly, summations_for, widened

# The host works on a sample of about this many values to choose the origin, while the card waits.
CENTERING_VALUES = 1 << 15
# In the first rounds the centres move too far for any row to be spared.
FEW_PASSES = 3
# Rounds that are queued after the last one do nothing, but still cost their launches. And Ctrl-C
# waits for all that are queued, so they hold no more than this many products together.
MOST_ROUNDS_AHEAD, MOST_PRODUCTS_AHEAD = 8, 1 << 42


class Choices(Protocol):
    """Which kernels an engine takes."""

    def screen(self, table: CudaTable, k: int, passes: float) -> CudaScreen:
        """Any copy of the rows that it needs is repaid over this many passes."""

    def summation(self, table: CudaTable, summations: list[str]) -> str:
        """One of these, which come best first."""


class CudaEngine(Engine):
    _centers: DeviceArray  # (problems, k, d) float64

    def __init__(self, problems: Problems, table: CudaTable, choices: Choices, passes: int) -> None:
        self.problems, self.table, self.choices, self._passes = problems, table, choices, passes
        self._device = device = table.device
        self.name = f"cuda:{device.index}"
        self._labels = device.empty(table.n, np.int32)
        self._running = table.every._replace(counts=device.upload(table.lengths))
        self._active = np.ones(table.count, bool).tobytes()
        # The problems that `run_round` has labelled for the centres as they stand.
        self._ahead = np.zeros(table.count, bool)
        self._value_range: ValueRange | None = None
        self._centering: Callable[[], Centering] | None = None
        self._copies: dict[type[CudaScreen], RowCopy] = {}
        self._update: Update | None = None
        self._empty: np.ndarray | None = None
        self.labelling: Labelling | None = None
        self._assigning: Routine | None = None
        self._assignments = self._rounds_ahead = 0  # since the last `start`; for one read-back

    def check_kernels(self) -> None:
        """Raises now if a run would find none that works. Trials that passed before load none."""
        self._device.load(value_range.value_range(self.table.kind))
        self.choices.screen(self.table, self.problems.k, self._passes)
        if self._passes > 1:
            self.choices.summation(self.table, summations_for(self.problems.weights is not None))

    def value_range(self) -> ValueRange:
        if self._value_range is None:
            table, found = self.table, self._device.zeros(2, np.int64)
            kernel, bits = value_range.value_range(table.kind), table.column_bits(5)
            threads = plans.ceil_div(table.n, value_range.ROWS_IN_FLIGHT) << bits
            grid = table.flat_grid(kernel.threads, threads)
            self._device.launch(kernel, grid, table.rows, table.n, bits, found)
            words = self._device.download(found)
            largest, depth = float(words.view(table.kind.real)[0]), int(words[1])
            self._value_range = ValueRange(
                largest, value_range.DEPTH_OF_ONE - depth if depth else 0
            )
        return self._value_range

    def rows_at(self, indices: np.ndarray) -> np.ndarray:
        rows = self._device.download(self.table.gather(indices, self.table.kind.real))
        return rows.astype(np.float64, copy=False).reshape(*indices.shape, self.table.d)

    def subset(
        self,
        indices: np.ndarray,
        weights: np.ndarray | None,
        *,
        k: int | None = None,
        passes: int = 1,
    ) -> Self:
        rows = self.table.gather(indices, self.table.kind.real)
        problems = self.problems.sampled(rows, indices.shape, weights, k)
        table = CudaTable.of(self._device, rows, problems)
        subset = type(self)(problems, table, self.choices, passes)
        # Both still hold for a part of the rows, and finding them anew would cost read-backs.
        subset._value_range = self.value_range()
        if self.problems.count in (1, len(indices)):
            subset._centering = lambda: Centering(
                *(np.repeat(part, len(indices) // len(part), axis=0) for part in self.centering)
            )
        return subset

    def resample(self, sample: Engine, indices: np.ndarray) -> Engine:
        """The rows change in place, so the sample keeps its launches, which cost most of a step."""
        assert isinstance(sample, CudaEngine)
        refreshes = [copy.refresh for copy in sample._copies.values()]
        if not all(refreshes) or (sample.labelling and sample.labelling.bounded):
            return super().resample(sample, indices)
        sample.table.refill(self.table, indices)
        self._device.run(filter(None, refreshes))
        return sample

    def nearest_others(self, points: np.ndarray, count: int) -> np.ndarray:
        points = points.astype(self.problems.center_dtype)
        problems = self.problems.sampled(points, (1, len(points)), None, len(points))
        table = CudaTable.of(self._device, self._device.upload(points), problems)
        engine = type(self)(problems, table, self.choices, 1)
        return self._device.download(CudaRanking(engine, points).nearest(count)[0])

    def seeding(self) -> Seeding:
        return CudaSeeding(self)

    @functools.cached_property
    def weights(self) -> DeviceArray:
        return NULL if self.problems.weights is None else self._device.upload(self.problems.weights)

    @functools.cached_property
    def centering(self) -> Centering:
        if self._centering:
            return self._centering()
        rows = CENTERING_VALUES // (self.table.count * self.table.d)
        return choose_centering(self, min(max(rows, FEWEST_SAMPLE_ROWS), SAMPLE_ROWS))

    @functools.cached_property
    def single_centerings(self) -> copies.Centerings:
        low, high = copies.ORDINARY_MAGNITUDES
        ordinary = self.table.kind.real is np.float32 and low < self.value_range().largest < high
        return copies.single_centerings(self.table, None if ordinary else self.centering)

    def start(self, centers: Array, *, iterate: bool = True) -> None:
        """The centres may be on this card already."""
        table, device, k = self.table, self._device, centers.shape[1]
        self._ahead, given = np.zeros(table.count, bool), device.holding(centers)
        bounded = iterate and self._passes > FEW_PASSES
        if iterate:
            self._assignments, self._rounds_ahead = 0, 2
        # The starts label the same rows again and again, and can keep the last launches. Any
        # bounds still hold, since the jump to the new centres counts as a drift.
        if (
            self.labelling
            and self._centers.shape == given.shape
            and self.labelling.bounded >= bounded
        ):
            converted(device, given, np.float64, self._centers)
            if self._update and iterate:
                self._update.restart()
            return
        # The last run's scratch goes first, so that there are never two.
        self.labelling = self._assigning = self._update = None
        self._centers = converted(device, given, np.float64)
        if k == 1:
            device.run([device.filling(self._labels, 0)])
        else:
            self._open_screen(k, bounded)

    def _open_screen(self, k: int, bounded: bool) -> None:
        table = self.table
        screen = self.choices.screen(table, k, math.inf if self._copies else self._passes)
        if copy := self._copies.get(type(screen)) or screen.copy_rows(self):
            self._copies[type(screen)] = copy
        lossless = table.kind.real is np.float32 and self.problems.center_dtype == np.float32
        singles = copies.single_centers(table, self._centers, lossless)
        self.labelling = Labelling(self, self._running, singles, self._labels, bounded)
        launches = screen.launches(self.labelling, copy.arrays if copy else None)
        self._assigning = Routine(self._device, launches)

    def _activate(self, active: np.ndarray) -> None:
        if active.tobytes() != self._active:
            self._active = active.tobytes()
            self._device.upload(self.table.lengths * active, self._running.counts)

    def assign(self, active: np.ndarray) -> None:
        if np.count_nonzero(behind := active > self._ahead):
            self._activate(behind)
            self._queue_assignment()

    def _queue_assignment(self) -> None:
        if self.labelling and self._assigning:
            # The given centres may be single rows, which scatter more widely than the first means.
            if self._assignments == 1 and self.labelling.bounds:
                self.labelling.bounds.group_centers(self.labelling.centerings)
            self._assignments += 1
            self._assigning.run()

    def update(self, active: np.ndarray) -> Change:
        return self._run_updates(active, 1, assigning_next=False)[0]

    def run_round(self, active: np.ndarray) -> Change:
        return self.run_rounds(active, 1)[0]

    def run_rounds(self, active: np.ndarray, most: int) -> tuple[Change, int]:
        """Several rounds share one read-back, since the card itself pauses a problem."""
        products = self.table.n * self._centers.size
        affordable = MOST_PRODUCTS_AHEAD // products if self.table.count == 1 else 1
        self.assign(active)
        count = max(1, min(most, self._rounds_ahead, affordable))
        change, rounds = self._run_updates(active, count, assigning_next=True)
        self._rounds_ahead = 1 if change.empty[0] else min(2 * count, MOST_ROUNDS_AHEAD)
        return change, rounds

    def _run_updates(
        self, active: np.ndarray, count: int, assigning_next: bool
    ) -> tuple[Change, int]:
        # Set up only now, while the card is busy with the first assignment.
        self._update = self._update or self.plan_update(self._running, self._labels, self._centers)
        self._activate(active)
        self._update.run()
        for _ in range(count - 1):
            self._queue_assignment()
            self._update.run()
        change, rounds = self._update.read(self._queue_assignment if assigning_next else None)
        going_on, self._empty = (change.moved > 0) & (change.empty == 0), None
        self._active, self._ahead = going_on.tobytes(), going_on & assigning_next
        return change, rounds

    def plan_update(self, running: Selection, labels: DeviceArray, centers: DeviceArray) -> Update:
        table, layout, weighted = self.table, totals_layout(self), self.weights is not NULL
        wide = widened(layout, self.value_range().largest, table.longest)
        summations = summations_for(weighted, scales_exactly(table, wide))
        summation = self.choices.summation(table, summations)
        layout = wide if summation == plans.BY_VALUE else layout
        return Update(
            self.problems, table, layout, summation, running, self.weights, labels, centers
        )

    def empty_clusters(self, problem: int) -> np.ndarray:
        assert self._update is not None
        if self._empty is None:
            self._empty = self._device.download(self._update.empty)
        return np.flatnonzero(self._empty[problem])

    def move_centers(
        self, problem: int | np.ndarray, clusters: np.ndarray, points: np.ndarray
    ) -> None:
        table, device, bits = self.table, self._device, self.table.column_bits(7)
        places = (problem * self._centers.shape[1] + clusters).astype(np.int64)
        device.launch(
            scatter,
            table.flat_grid(scatter.threads, len(points) << bits),
            *(device.upload(points.astype(np.float64)), device.upload(places)),
            *(len(points), table.d, bits, self._centers),
        )

    def shifts(self) -> np.ndarray:
        assert self._update is not None
        device, (count, k, d) = self._device, self._centers.shape
        before = self._update.before.reshape(-1, d)
        own = device.upload(np.tile(np.arange(k, dtype=np.int32), count))
        shifts = device.empty((count, k), np.float64)
        points = CudaTable(device, before, before.dtype, np.arange(count + 1) * k)
        points.measure(self._centers, own, shifts)
        return device.download(shifts)

    def centers(self) -> DeviceArray:
        return converted(self._device, self._centers, self.problems.center_dtype)

    def labels(self) -> DeviceArray:
        return self._device.copy(self._labels)

    def measure_into(self, squared: DeviceArray) -> None:
        self.table.measure(self._centers, self._labels, squared)

    def squared_distances(self) -> DeviceArray:
        squared = self._device.empty(self.table.n, np.float64)
        self.measure_into(squared)
        return squared

    def summary(self) -> Summary:
        table, device, (count, k, _) = self.table, self._device, self._centers.shape
        distances, weights = self.squared_distances(), self.weights
        metric, share = self.problems.metric, self.problems.metric.inertia_share
        sizes = device.zeros((count, k), np.int64)
        limbs = device.zeros((count, ANY_PRODUCT.limbs), np.int64)
        device.launch(
            summarise,
            table.grid(summarise.threads, 4 * table.card.sm_count),
            *(table.every, self._labels, weights, weights is not NULL, k),
            *(metric.distance_factor, distances, sizes, limbs),
        )
        labels = self.labels()
        inertia = [share * ANY_PRODUCT.value(row) for row in device.download(limbs).tolist()]
        return Summary(labels, distances, sizes, inertia)
