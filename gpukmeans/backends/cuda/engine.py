"""The CUDA engine: the rows stay on the card, and each step is a few launches."""

import functools
from collections.abc import Callable
from typing import Self

import numpy as np

from ...kernels.cuda import survey
from ...kernels.cuda.products import Tile
from ...kernels.cuda.rows import Kind
from ...kernels.cuda.scatter import scatter
from ...kernels.cuda.summary import summarise
from ...kernels.exact import ANY_PRODUCT
from ..engine import Array, Change, Engine, Problems, Seeding, Summary, Survey
from ..frame import FEWEST_SAMPLE_ROWS, SAMPLE_ROWS, Frame, choose_frame
from ..layouts import totals_layout
from ..metrics import inertia_share
from ..placement import device_of
from . import copies, first_use, plans
from .assignment import Assignment
from .device import NULL, Device, DeviceArray
from .seeding import CudaSeeding
from .table import Table, converted
from .update import Update

# One thread cannot fill pinned buffers as fast as the bus empties them.
UPLOAD_THREADS = 4
# The host works on a sample of about this many values to choose the frames, while the card waits.
FRAME_VALUES = 1 << 15
# In the first rounds the centres move too far for any row to be spared.
FEW_PASSES = 3

# Given a table, k and whether a float16 copy of the rows exists, says how to assign them.
Chooser = Callable[[Table, int, bool], plans.Method]


def upload_threads(n_threads: int | None) -> int:
    return min(UPLOAD_THREADS, n_threads or UPLOAD_THREADS)


def open_cuda_engine(
    problems: Problems, device: Device, passes: int, n_threads: int | None
) -> "CudaEngine":
    """Over rows that are on this device already, or on the host."""

    def choose(table: Table, k: int, copied: bool) -> plans.Method:
        repaid_over = np.inf if copied else passes
        methods = plans.choose_methods(
            table.size(k), table.rows.item_bytes, repaid_over, table.card
        )
        return first_use.first_sound(methods, device, Kind.of(table.dtype), _label_with)

    rows, from_host = problems.rows, device_of(problems.rows) is None
    job = device.for_job(plans.needed_bytes(problems), from_host=from_host)
    if from_host:
        bits = rows.view(np.uint16) if rows.dtype.name == "bfloat16" else rows
        rows = job.upload_rows(bits, upload_threads(n_threads))
    table = Table.of(job, rows, problems)
    if problems.metric == "manhattan":
        from .manhattan import ManhattanEngine

        return ManhattanEngine(problems, table, choose, passes)
    # A card on which no kernel works is refused here, while "auto" can still take the CPU.
    choose(table, problems.k, False)
    return CudaEngine(problems, table, choose, passes)


def _label_with(
    method: plans.Method, device: Device, problems: Problems, centers: np.ndarray
) -> np.ndarray:
    table = Table.of(device, device.upload(problems.rows), problems)
    engine = CudaEngine(problems, table, lambda *_: method, 1)
    engine.label(centers[None])
    return device.download(engine.labels())


class CudaEngine(Engine):
    _centers: DeviceArray  # (problems, k, d) float64

    def __init__(self, problems: Problems, table: Table, choose: Chooser, passes: int) -> None:
        self.problems, self.table, self._choose, self._passes = problems, table, choose, passes
        self._device = device = table.device
        self.name = f"cuda:{device.index}"
        self._labels = device.empty(table.n, np.int32)
        self._running = table.every._replace(counts=device.upload(table.lengths))
        self._active = np.ones(table.count, bool).tobytes()
        # The problems that `run_round` has labelled for the centres as they stand.
        self._ahead = np.zeros(table.count, bool)
        self._survey: Survey | None = None
        self._frame: Callable[[], Frame] | None = None
        self._half_copy: copies.HalfCopy | None = None
        self._update: Update | None = None
        self._empty: np.ndarray | None = None
        self.assignment: Assignment | None = None

    def survey(self) -> Survey:
        if self._survey is None:
            table, found = self.table, self._device.zeros(2, np.int64)
            kernel, bits = survey.survey(table.kind), table.column_bits(5)
            threads = plans.ceil_div(table.n, survey.ROWS_IN_FLIGHT) << bits
            grid = table.flat_grid(kernel.threads, threads)
            self._device.launch(kernel, grid, table.rows, table.n, bits, found)
            words = self._device.download(found)
            largest, depth = float(words.view(table.kind.real)[0]), int(words[1])
            self._survey = Survey(largest, survey.DEPTH_OF_ONE - depth if depth else 0)
        return self._survey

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
        table = Table.of(self._device, rows, problems)
        subset = type(self)(problems, table, self._choose, passes)
        # Both still hold for a part of the rows, and finding them anew would cost read-backs.
        subset._survey = self.survey()
        if self.problems.count in (1, len(indices)):
            subset._frame = lambda: Frame(
                *(np.repeat(part, len(indices) // len(part), axis=0) for part in self.frame)
            )
        return subset

    def seeding(self) -> Seeding:
        return CudaSeeding(self)

    @functools.cached_property
    def weights(self) -> DeviceArray:
        return NULL if self.problems.weights is None else self._device.upload(self.problems.weights)

    @functools.cached_property
    def frame(self) -> Frame:
        if self._frame:
            return self._frame()
        rows = FRAME_VALUES // (self.table.count * self.table.d)
        return choose_frame(self, min(max(rows, FEWEST_SAMPLE_ROWS), SAMPLE_ROWS))

    @functools.cached_property
    def single_frames(self) -> copies.Frames:
        low, high = copies.ORDINARY_MAGNITUDES
        ordinary = self.table.kind.real is np.float32 and low < self.survey().largest < high
        return copies.single_frames(self.table, None if ordinary else self.frame)

    def start(self, centers: Array, *, iterate: bool = True) -> None:
        """The centres may be on this card already."""
        table, device, k = self.table, self._device, centers.shape[1]
        self._ahead = np.zeros(table.count, bool)
        given = device.holding(centers)
        # Seeding labels the rows again and again, and can keep the launches of the time before.
        if not iterate and self.assignment is not None and self._centers.shape == given.shape:
            converted(device, given, np.float64, self._centers)
            return
        # The last run's scratch goes first, so that there are never two.
        self.assignment = self._update = None
        self._centers = converted(device, given, np.float64)
        if k == 1:
            self._device.run([self._device.filling(self._labels, 0)])
        else:
            method = self._choose(table, k, self._half_copy is not None)
            if isinstance(method, Tile) and self._half_copy is None:
                self._half_copy = copies.HalfCopy.of(table, copies.half_frames(table, self.frame))
            lossless = table.kind.real is np.float32 and self.problems.center_dtype == np.float32
            singles = copies.single_centers(table, self._centers, lossless)
            self.assignment = Assignment(
                *(table, method, self._running, singles),
                *(self.single_frames, self._half_copy, self._labels),
                recurring=iterate and self._passes > FEW_PASSES,
            )

    def _activate(self, active: np.ndarray) -> None:
        if active.tobytes() != self._active:
            self._active = active.tobytes()
            self._device.upload(self.table.lengths * active, self._running.counts)

    def assign(self, active: np.ndarray) -> None:
        behind = active > self._ahead
        if self.assignment is not None and np.count_nonzero(behind):
            self._activate(behind)
            self.assignment.run()

    def update(self, active: np.ndarray) -> Change:
        return self._run_update(active, None)

    def run_round(self, active: np.ndarray) -> Change:
        self.assign(active)
        return self._run_update(active, self.assignment.run if self.assignment else None)

    def _run_update(self, active: np.ndarray, assigning: Callable[[], None] | None) -> Change:
        # Set up only now, while the card is busy with the first assignment.
        self._update = self._update or Update(
            *(self.problems, self.table, totals_layout(self), self._running),
            *(self.weights, self._labels, self._centers),
        )
        self._activate(active)
        change, self._empty = self._update.run(assigning), None
        going_on = (change.moved > 0) & (change.empty == 0)
        self._active = going_on.tobytes()
        self._ahead = going_on if assigning else np.zeros_like(going_on)
        return change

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
        points = Table(device, before, before.dtype, np.arange(count + 1) * k)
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
        metric, share = self.problems.metric, inertia_share(self.problems.metric)
        sizes = device.zeros((count, k), np.int64)
        limbs = device.zeros((count, ANY_PRODUCT.limbs), np.int64)
        device.launch(
            summarise,
            table.grid(summarise.threads, 4 * table.card.sm_count),
            *(table.every, self._labels, weights, weights is not NULL, k),
            *(0.0 if metric == "euclidean" else float(share), distances, sizes, limbs),
        )
        labels = self.labels()
        inertia = [share * ANY_PRODUCT.value(row) for row in device.download(limbs).tolist()]
        return Summary(labels, distances, sizes, inertia)
