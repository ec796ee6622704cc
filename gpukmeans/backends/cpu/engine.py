"""The CPU engine: choose a screen, and hand each step to its kernels."""

import functools
import math
from typing import Self

import numpy as np

from ...kernels.cpu import distances
from ...kernels.cpu.survey import survey_rows
from ...kernels.cpu.totals import LABEL_LANES
from ...kernels.exact import ANY_PRODUCT
from .. import reference
from ..engine import Change, Problems, Summary, Survey, center_dtype
from ..frame import Frame, choose_frame
from ..host import HostEngine
from ..layouts import totals_layout
from .grid_screen import GridScreen
from .means import Means
from .screens import DirectScreen, NoScreen, Screen
from .table import Table
from .workers import PerWorker, Workers

# Both screens' error bounds are derived for at most this many columns.
MOST_SCREENED_COLUMNS = 1 << 20
# If the grid leaves more of the distances to float64 than this, the direct screen is faster.
RUINED_GRID = 1 / 8


def choose_screen(n: int, d: int, k: int, problems: int) -> type[Screen]:
    """By timings on AVX2."""
    if k == 1 or n <= 8 * problems or n * k * (d + 16) <= 20_000 or d > MOST_SCREENED_COLUMNS:
        return NoScreen
    return DirectScreen if k * (d + 3) <= 2000 and d < 48 else GridScreen


class CpuEngine(HostEngine):
    name = "cpu"

    def __init__(self, problems: Problems, n_threads: int | None) -> None:
        self.problems = problems
        self._table = table = Table(problems, Workers(n_threads))
        self._kind = choose_screen(table.n, table.d, problems.k, problems.count)
        self._padded_labels = np.zeros(table.n + LABEL_LANES, np.int32)
        self._labels = self._padded_labels[: table.n]
        self._survey: Survey | None = None
        self._screens: dict[type[Screen], Screen] = {}

    def _over(self, problems: Problems) -> Self:
        return type(self)(problems, self._table.workers.limit)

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
            self._survey = Survey(float(np.max(largest)), math.frexp(min(low_bits))[1] - 1)
        return self._survey

    @functools.cached_property
    def _frame(self) -> Frame:
        return choose_frame(self)

    def _open(self, kind: type[Screen]) -> Screen:
        if kind not in self._screens:
            table, problems = self._table, self.problems
            if kind is DirectScreen:
                lossless = problems.center_dtype == center_dtype(problems.rows) == np.float32
                self._screens[kind] = DirectScreen(table, self._frame, lossless)
            elif kind is GridScreen:
                self._screens[kind] = GridScreen(table, self._frame)
            else:
                self._screens[kind] = NoScreen(table)
        return self._screens[kind]

    def start(self, centers: np.ndarray, *, iterate: bool = True) -> None:
        count, k, d = centers.shape
        self._padded_centers = np.zeros((count, k, self._table.pitch))
        self._centers = self._padded_centers[:, :, :d]
        self._centers[:] = centers
        self._iterate = iterate
        kind = self._kind
        if k == 1:
            kind = NoScreen
        elif not iterate and DirectScreen in self._screens:
            kind = DirectScreen
        else:
            # Each screen has a copy of the rows, and there is room for one.
            self._screens = {kind: self._screens[kind]} if kind in self._screens else {}
        self._screen = self._open(kind)
        self._screen.start(self._padded_centers, iterate)
        if iterate:
            self._means = Means(self._table, totals_layout(self), self.survey().largest, k)

    def assign(self, active: np.ndarray) -> None:
        if self._centers.shape[1] == 1:
            self._labels[:] = 0
            return
        self._screen.assign(active, self._padded_labels)
        if self._iterate and self._grid_is_ruined():
            self._kind, self._screens, self._screen = DirectScreen, {}, NoScreen(self._table)
            self._screen = self._open(DirectScreen)
            self._screen.start(self._padded_centers, self._iterate)

    def _grid_is_ruined(self) -> bool:
        screen = self._screen
        return isinstance(screen, GridScreen) and screen.share_left_to_float64 > RUINED_GRID

    def update(self, active: np.ndarray) -> Change:
        return self._means.update(active, self._padded_labels, self._padded_centers)

    def empty_clusters(self, problem: int) -> np.ndarray:
        return np.flatnonzero(self._means.empty[problem])

    def shifts(self) -> np.ndarray:
        before = self._means.before.reshape(self._padded_centers.shape)
        return reference.squared_distances(before, self._padded_centers)

    def squared_distances(self) -> np.ndarray:
        table, k = self._table, self._centers.shape[1]
        flat, squared = self._padded_centers.reshape(-1, table.pitch), np.empty(table.n)
        table.for_blocks(
            lambda worker, blocks: distances.measure(
                table.source, blocks, flat, k, self._labels, squared, table.batches[worker]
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
        inertia = [ANY_PRODUCT.value(row) for row in np.sum([*limbs.values()], axis=0).tolist()]
        return Summary(self.labels(), lengths, np.sum([*sizes.values()], axis=0), inertia)

    def gains(self, candidates: np.ndarray, gaps: np.ndarray, masses: np.ndarray) -> np.ndarray:
        screen = self._open(DirectScreen)
        assert isinstance(screen, DirectScreen)
        return screen.gains(self.rows_at(candidates), gaps, masses)
