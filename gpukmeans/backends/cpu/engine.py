"""The CPU engine: choose a screen, and hand each step to its kernels."""

from functools import cached_property
from typing import Self

import numpy as np

from ...kernels.cpu import distances
from ..engine import Change, Problems, Seeding
from ..frame import SAMPLE_ROWS, Frame, frame_of, sample_indices
from ..layouts import totals_layout
from .base import CompiledEngine
from .cell_screen import CellScreen
from .choice import ScreenKind, choose_screen, grid_is_ruined
from .flat_screen import FlatScreen, Int16Screen, StreamedScreen
from .grid_screen import GridScreen
from .means import DenseMeans
from .screens import DirectScreen, Screen, Unscreened, in_float64
from .seeding import TiledSeeding
from .table import Table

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

    def _choose(self, k: int, passes: int) -> ScreenKind | None:
        count = self.problems.count
        return choose_screen(self._table.n // count, self._table.d, k, count, passes)

    def _over(self, problems: Problems, passes: int) -> Self:
        engine = super()._over(problems, passes)
        # A start's spare centres are no reason to compile a second screen, for runs so short.
        if self._kind is FlatScreen and engine._kind is GridScreen:
            engine._kind = FlatScreen
        return engine

    @cached_property
    def frame(self) -> Frame:
        few = min(SINGLE_PASS_SAMPLE, 16 + self._table.n // 32)
        most = few if self._passes == 1 else SAMPLE_ROWS
        return frame_of(self._table.source, sample_indices(self.problems, most))

    def _open(self, kind: ScreenKind) -> Screen:
        if kind is StreamedScreen:
            return kind(self._table, self.frame)
        if type(self._kept) is not kind:
            # Each screen has a copy of the rows, and there is room for one.
            self._kept = self._screen = None
            self._kept = kind(self._table, self.frame)
        assert self._kept is not None
        return self._kept

    def direct_screen(self) -> DirectScreen:
        screen = self._open(DirectScreen)
        assert isinstance(screen, DirectScreen)
        return screen

    def seeding(self) -> Seeding:
        # The last run's copy of the rows makes room for the tiles.
        self._kept, self._screen, self._iterating = None, None, False
        return TiledSeeding(self, self._table)

    def start(self, centers: np.ndarray, *, iterate: bool = True) -> None:
        # A start that has run rounds here leaves bounds that still hold for its centres.
        if not (iterate and self._iterating and np.array_equal(centers, self._centers)):
            self._take_centers(centers)
            self._start_afresh(iterate)
        self._iterating = iterate
        if iterate:
            self._means = DenseMeans(self._table, totals_layout(self), self._board)

    def _start_afresh(self, iterate: bool) -> None:
        k = self._centers.shape[1]
        self._ruined_rounds = 0
        if k == 1:
            self._screen = None
        elif iterate:
            self._start_screen(self._kind)
        elif isinstance(self._kept, DirectScreen):
            self._start_screen(DirectScreen)  # k-means++ has made its tiles
        else:
            once = self._choose(k, passes=1)
            self._start_screen(self._kind if once in (DirectScreen, CellScreen) else once)

    def _start_screen(self, kind: ScreenKind | None) -> None:
        self._screen = in_float64(self._table) if kind is None else self._open(kind)
        self._screen.start(self._board)

    def assign(self, active: np.ndarray) -> None:
        if self._screen is None:
            self._labels.fill(0)
            return
        self._board.active[:] = active
        self._screen.assign()
        if isinstance(self._screen, Int16Screen):
            self._leave_a_ruined_grid(self._screen.take_count_of_float64())

    def _leave_a_ruined_grid(self, left_to_float64: float) -> None:
        table, k = self._table, self._centers.shape[1]
        ruined = left_to_float64 and grid_is_ruined(table.d, k, left_to_float64 / table.n)
        # One such round may be due to equal centres, which the next update parts.
        self._ruined_rounds = self._ruined_rounds + 1 if ruined else 0
        if self._ruined_rounds == 2:
            self._start_screen(DirectScreen)

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        """A screen with no copy of the rows sees every value anyway, which spares the survey."""
        if self._kind not in (None, StreamedScreen):
            return super().label_if_within(centers, limit)
        self.label(centers)
        screen = self._screen
        if isinstance(screen, Unscreened | StreamedScreen) and screen.saw_nothing_beyond(limit):
            return True
        return self.survey().largest <= limit

    def update(self, active: np.ndarray) -> Change:
        return self._means.update(active)

    def empty_clusters(self, problem: int) -> np.ndarray:
        return np.flatnonzero(self._means.empty[problem])

    def shifts(self) -> np.ndarray:
        return self._means.shifts()

    def squared_distances(self) -> np.ndarray:
        return self._table.measure(distances.measure, self._padded_centers, self._labels)
