"""The CPU engine: choose a screen, and hand each step to its kernels."""

import functools
import math
from typing import Self

import numpy as np

from ...kernels.cpu import cells, distances
from ...kernels.cpu.survey import survey_rows
from ...kernels.cpu.totals import LABEL_LANES
from ...kernels.exact import ANY_PRODUCT
from .. import reference
from ..engine import Change, Problems, Summary, Survey
from ..frame import Frame, choose_frame
from ..host import HostEngine
from ..layouts import totals_layout
from .cell_screen import CellScreen
from .flat_screen import FlatScreen, Int16Screen
from .grid_screen import GridScreen
from .means import Means
from .screens import DirectScreen, Screen, assign_in_float64
from .table import Table
from .workers import PerWorker, Workers

# The screens' error bounds are derived for at most this many columns, and float32's for centres.
MOST_SCREENED = 1 << 20
# If the grid leaves more of the distances to float64 than this, the direct screen is faster.
RUINED_GRID = 1 / 8


def choose_screen(n: int, d: int, k: int, passes: int) -> type[Screen] | None:
    """For problems of n rows, by timings on AVX2. None means float64 throughout."""
    if n <= 8 or n * k * (d + 16) * passes <= 400_000 or d > MOST_SCREENED:
        return None
    if k >= MOST_SCREENED:
        return GridScreen
    if d <= cells.MOST_COLUMNS and n >= 2000 and k * passes >= 300:
        return CellScreen
    if d <= cells.MOST_COLUMNS:
        return DirectScreen
    return FlatScreen if k <= 100 else GridScreen


class CpuEngine(HostEngine):
    name = "cpu"

    def __init__(self, problems: Problems, n_threads: int | None, passes: int = 25) -> None:
        self.problems = problems
        self._table = table = Table(problems, Workers(n_threads))
        self._kind = choose_screen(table.n // problems.count, table.d, problems.k, passes)
        self._padded_labels = np.zeros(table.n + LABEL_LANES, np.int32)
        self._labels = self._padded_labels[: table.n]
        self._survey: Survey | None = None
        self._screen: Screen | None = None
        self._screens: dict[type[Screen], Screen] = {}

    def _over(self, problems: Problems) -> Self:
        return type(self)(problems, self._table.workers.limit, passes=1)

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
            self._screens[kind] = kind(self._table, self._frame)
        return self._screens[kind]

    def start(self, centers: np.ndarray, *, iterate: bool = True) -> None:
        count, k, d = centers.shape
        self._padded_centers = np.zeros((count, k, self._table.pitch))
        self._centers = self._padded_centers[:, :, :d]
        self._centers[:] = centers
        self._iterate = iterate
        self._start_screen()
        if iterate:
            self._means = Means(self._table, totals_layout(self), self.survey().largest, k)

    def _start_screen(self) -> None:
        kind, self._screen = self._kind, None
        if kind is None or self._centers.shape[1] == 1:
            return
        if not self._iterate and DirectScreen in self._screens:
            kind = DirectScreen  # k-means++ has made it for `gains`
        else:
            # Each screen has a copy of the rows, and there is room for one.
            self._screens = {kind: self._screens[kind]} if kind in self._screens else {}
        self._screen = self._open(kind)
        self._screen.start(self._padded_centers, self._iterate)

    def assign(self, active: np.ndarray) -> None:
        table, labels = self._table, self._padded_labels
        if self._centers.shape[1] == 1:
            labels.fill(0)
        elif self._screen is None:
            assign_in_float64(table, table.blocks, self._padded_centers, active, labels)
        else:
            self._screen.assign(active, labels)
            if self._iterate and self._grid_is_ruined():
                self._kind = DirectScreen
                self._start_screen()

    def _grid_is_ruined(self) -> bool:
        return (
            isinstance(self._screen, Int16Screen)
            and self._screen.share_left_to_float64 > RUINED_GRID
            and self.problems.k < MOST_SCREENED
        )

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
