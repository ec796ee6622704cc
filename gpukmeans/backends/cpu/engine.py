"""The CPU engine: choose a screen, and hand each step to its kernels."""

from functools import cached_property

import numpy as np

from ...kernels.cpu import distances
from ..engine import Change, Problems
from ..frame import SAMPLE_ROWS, Frame, choose_frame
from ..layouts import totals_layout
from .base import CompiledEngine
from .cell_screen import CellScreen
from .choice import MOST_SCREENED, choose_screen
from .flat_screen import Int16Screen, StreamedScreen
from .means import DenseMeans
from .screens import DirectScreen, Screen, assign_in_float64
from .table import Table

# If the int16 grid leaves more of the distances to float64 than this, the direct screen is faster.
RUINED_GRID = 1 / 8
# For a single pass, measuring more rows would cost more than a few of them left outside the frame.
SINGLE_PASS_SAMPLE = 64


class CpuEngine(CompiledEngine):
    _table: Table

    def __init__(self, problems: Problems, n_threads: int | None, passes: int) -> None:
        super().__init__(problems, n_threads, passes)
        self._table = Table(problems, n_threads)
        self._kind = self._choose(problems.k, passes)
        self._iterating = False
        self._screen: Screen | None = None
        self._kept: Screen | None = None

    def _choose(self, k: int, passes: int) -> type[Screen] | None:
        count = self.problems.count
        return choose_screen(self._table.n // count, self._table.d, k, count, passes)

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
        # A start that has run rounds here leaves bounds that still hold for its centres.
        if not (iterate and self._iterating and np.array_equal(centers, self._centers)):
            self._take_centers(centers)
            self._start_afresh(iterate)
        self._iterating = iterate
        if iterate:
            self._means = DenseMeans(self._table, totals_layout(self), centers.shape[1])

    def _start_afresh(self, iterate: bool) -> None:
        k = self._centers.shape[1]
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
        return self._means.shifts(self._padded_centers)

    def squared_distances(self) -> np.ndarray:
        return self._table.measure(distances.measure, self._padded_centers, self._labels)

    def gains(self, candidates: np.ndarray, gaps: np.ndarray, masses: np.ndarray) -> np.ndarray:
        screen = self._open(DirectScreen)
        assert isinstance(screen, DirectScreen)
        return screen.gains(self.rows_at(candidates), gaps, masses)
