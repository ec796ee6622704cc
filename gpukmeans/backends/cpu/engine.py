"""The CPU engine: choose a screen, and hand each step to its kernels."""

import math
from functools import cached_property, reduce
from typing import Self

import numba
import numpy as np

from ...kernels.cpu import distances
from ...kernels.cpu.rows import source_of
from ...kernels.cpu.survey import survey_rows
from ...kernels.cpu.totals import LABEL_LANES
from ...kernels.exact import ANY_PRODUCT
from ..engine import Change, Problems, Summary, Survey
from ..frame import SAMPLE_ROWS, Frame, choose_frame
from ..host import HostEngine
from ..layouts import totals_layout
from .cell_screen import CellScreen
from .choice import MOST_SCREENED, choose_screen
from .flat_screen import Int16Screen, StreamedScreen
from .means import Means
from .screens import DirectScreen, Screen, assign_in_float64
from .table import Table
from .workers import PerWorker

# If the int16 grid leaves more of the distances to float64 than this, the direct screen is faster.
RUINED_GRID = 1 / 8
# For a single pass, measuring more rows would cost more than a few of them left outside the frame.
SINGLE_PASS_SAMPLE = 64


class CpuEngine(HostEngine):
    name = "cpu"

    def __init__(self, problems: Problems, n_threads: int | None, passes: int) -> None:
        if numba.config.DISABLE_JIT:
            raise RuntimeError(
                "The CPU kernels cannot run with NUMBA_DISABLE_JIT set. "
                'Unset it, or pass backend="numpy".'
            )
        self.problems, self._passes = problems, passes
        self._table = table = Table(problems, n_threads)
        self._kind = self._choose(problems.k, passes)
        self._padded_labels = np.zeros(table.n + LABEL_LANES, np.int32)
        self._labels = self._padded_labels[: table.n]
        self._survey: Survey | None = None
        self._screen: Screen | None = None
        self._kept: Screen | None = None

    def _choose(self, k: int, passes: int) -> type[Screen] | None:
        count = self.problems.count
        return choose_screen(self._table.n // count, self._table.d, k, count, passes)

    def _over(self, problems: Problems, passes: int) -> Self:
        return type(self)(problems, self._table.workers.limit, passes)

    def survey(self) -> Survey:
        if self._survey is None:
            table, parts = self._table, []
            batches = PerWorker(lambda: np.zeros((table.batch_rows, table.d)))
            table.workers.run(
                lambda worker, first, stop: parts.append(
                    survey_rows(table.source, first, stop, batches[worker])
                ),
                table.n,
                table.n * table.reading_time(),
            )
            largest, low_bits = zip(*parts, strict=True)
            self._survey = Survey(max(largest), math.frexp(min(low_bits))[1] - 1)
        return self._survey

    @cached_property
    def _frame(self) -> Frame:
        return choose_frame(self, SINGLE_PASS_SAMPLE if self._passes == 1 else SAMPLE_ROWS)

    def _open(self, kind: type[Screen]) -> Screen:
        if kind is StreamedScreen:
            return kind(self._table, self._frame)
        if type(self._kept) is not kind:
            # Each screen has a copy of the rows, and there is room for one.
            self._kept = self._screen = None
            self._kept = kind(self._table, self._frame)
        assert self._kept is not None
        return self._kept

    def start(self, centers: np.ndarray, *, iterate: bool = True) -> None:
        count, k, d = centers.shape
        self._padded_centers = np.zeros((count, k, self._table.pitch))
        self._centers = self._padded_centers[:, :, :d]
        self._centers[:] = centers
        self._ruined_rounds = 0
        if k == 1:
            self._start_screen(None)
        elif iterate:
            self._start_screen(self._kind)
        elif isinstance(self._kept, DirectScreen):
            self._start_screen(DirectScreen)  # k-means++ has made it for `gains`
        else:
            once = self._choose(k, passes=1)
            self._start_screen(self._kind if once in (DirectScreen, CellScreen) else once)
        if iterate:
            self._means = Means(self._table, totals_layout(self), self.survey().largest, k)

    def _start_screen(self, kind: type[Screen] | None) -> None:
        self._screen = None
        if kind is not None:
            self._screen = self._open(kind)
            self._screen.start(self._padded_centers)

    def assign(self, active: np.ndarray) -> None:
        if self._centers.shape[1] == 1:
            self._labels.fill(0)
        elif self._screen is None:
            assign_in_float64(self._table, self._padded_centers, active, self._padded_labels)
        else:
            self._screen.assign(active, self._padded_labels)
            # One such round may be due to equal centres, which the next update parts.
            self._ruined_rounds = self._ruined_rounds + 1 if self._grid_is_ruined() else 0
            if self._ruined_rounds == 2:
                self._start_screen(DirectScreen)

    def _grid_is_ruined(self) -> bool:
        k = self.problems.k
        if not isinstance(self._screen, Int16Screen) or k >= MOST_SCREENED:
            return False
        # Reading its wider rows costs the direct screen as much as four more centres would.
        return self._screen.left_to_float64 > RUINED_GRID * self._table.n * (k + 4)

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        """The streamed screen sees every value anyway, which spares the survey's pass."""
        if self._kind is StreamedScreen:
            with np.errstate(all="ignore"):
                sample_is_finite = np.isfinite(self._frame.radii + self._frame.origins.T).all()
            if sample_is_finite:
                self.label(centers)
                if isinstance(self._screen, StreamedScreen) and self._screen.value_bound() <= limit:
                    return True
        return super().label_if_within(centers, limit)

    def update(self, active: np.ndarray) -> Change:
        return self._means.update(active, self._padded_labels, self._padded_centers)

    def empty_clusters(self, problem: int) -> np.ndarray:
        return np.flatnonzero(self._means.empty[problem])

    def shifts(self) -> np.ndarray:
        """The centres before, as rows that are each labelled with their own centre now."""
        before, (count, k, _) = self._means.before, self._centers.shape
        own, squared = np.arange(count * k, dtype=np.int32), np.empty(count * k)
        everything, centers = np.array([[0, 0, count * k, 0]]), self._padded_centers
        source, batch = source_of(before), self._table.batches[0]
        distances.measure(source, everything, centers.reshape(before.shape), k, own, squared, batch)
        return squared.reshape(count, k)

    def squared_distances(self) -> np.ndarray:
        table, k = self._table, self._centers.shape[1]
        centers, squared = self._padded_centers.reshape(-1, table.pitch), np.empty(table.n)
        table.for_blocks(
            lambda worker, blocks: distances.measure(
                table.source, blocks, centers, k, self._labels, squared, table.batches[worker]
            ),
            2 * table.reading_time(),
        )
        return squared

    def summary(self) -> Summary:
        table, (count, k, _) = self._table, self._centers.shape
        lengths = self.squared_distances()
        sizes = PerWorker(lambda: np.zeros((count, k), np.int64))
        limbs = PerWorker(lambda: np.zeros((count, ANY_PRODUCT.limbs), np.int64))
        table.for_blocks(
            lambda worker, blocks: distances.summarise(
                blocks, self._labels, table.weights, lengths, sizes[worker], limbs[worker]
            ),
            8,
        )
        inertia = [ANY_PRODUCT.value(row) for row in reduce(np.add, limbs.values()).tolist()]
        return Summary(self.labels(), lengths, reduce(np.add, sizes.values()), inertia)

    def gains(self, candidates: np.ndarray, gaps: np.ndarray, masses: np.ndarray) -> np.ndarray:
        screen = self._open(DirectScreen)
        assert isinstance(screen, DirectScreen)
        return screen.gains(self.rows_at(candidates), gaps, masses)
