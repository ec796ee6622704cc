"""The CPU's assigner for dense rows: choose a screen, and change it if it serves badly."""

from functools import cached_property
from typing import Self

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Updater
from gpukmeans.kernels.cpu.assign import distances
from gpukmeans.kernels.cpu.assign.projection import Axes
from ..common.centering import SAMPLE_ROWS, Centering, centering_of, sample_indices
from ..common.memory import fit_bytes, has_room
from .assigner import CpuAssigner
from .cell_screen import CellScreen
from .choice import (
    ScreenKind,
    choose_screen,
    int16_is_too_coarse,
    pass_is_worth_repeating,
    screen_bytes,
    tolerable_rechecks,
)
from .elkan_screen import ElkanScreen
from .far_groups import FarGroups, GroupedScreen, find_far_groups
from .hamerly_screen import HamerlyScreen, Int16Screen, StreamedScreen
from .means import DenseMeans
from .principal_axes import axes_may_pay, find_axes
from .projected_screen import ProjectedScreen
from .screens import DirectScreen, Screen, Unscreened, in_float64
from .table import CpuTable
from .yinyang_screen import YinyangScreen

# For a single pass, measuring more rows would cost more than a few of them left out of range.
SINGLE_PASS_SAMPLE = 64


class ScreenedAssigner(CpuAssigner):
    _table: CpuTable

    def __init__(self, table: CpuTable, passes: int) -> None:
        super().__init__(table)
        problems, self._passes = table.problems, passes
        self._kind = self._choose(problems.k, passes)
        if not self._has_room_for(self._kind, fit_bytes(problems, iterating=passes > 1)):
            self._kind = StreamedScreen
        self._iterating = False
        self._screen: Screen | None = None
        self._kept: Screen | None = None
        self._kept_kind: ScreenKind | None = None
        self._kept_groups: FarGroups | None = None
        self._groups: FarGroups | None = None
        self._groups_sought = False

    def _choose(self, k: int, passes: int) -> ScreenKind | None:
        count = self.problems.count
        return choose_screen(self._table.n // count, self._table.d, k, count, passes)

    def _has_room_for(self, kind: ScreenKind | None, beside: int = 0) -> bool:
        own = screen_bytes(kind, self._table.n, self._table.d, self.problems.k)
        return not own or has_room(own + beside)

    def follow(self, parent: Self) -> None:
        """A start's spare centres are no reason to compile a second screen, for runs so short."""
        if parent._kind is HamerlyScreen and self._kind in (ElkanScreen, YinyangScreen):
            self._kind = HamerlyScreen

    @cached_property
    def centering(self) -> Centering:
        few = min(SINGLE_PASS_SAMPLE, 16 + self._table.n // 32)
        most = few if self._passes == 1 else SAMPLE_ROWS
        return centering_of(self._table.source, sample_indices(self.problems, most))

    @cached_property
    def _axes(self) -> Axes:
        return find_axes(self._table, self.centering)

    def _open(self, kind: ScreenKind, groups: FarGroups | None) -> Screen:
        def new_screen() -> Screen:
            return (
                kind(self._table, self.centering) if groups is None else GroupedScreen(groups, kind)
            )

        if kind is StreamedScreen:
            table, (count, k, _) = self._table, self._centers.shape
            if count == 1 and groups is None and axes_may_pay(table.n, table.d, k, passes=1):
                return ProjectedScreen(table, self.centering, self._axes)
            return new_screen()
        if self._kept is None or self._kept_kind is not kind or self._kept_groups is not groups:
            # Each screen has a copy of the rows, and there is room for one.
            self._kept = self._screen = None
            self._kept, self._kept_kind, self._kept_groups = new_screen(), kind, groups
        return self._kept

    def direct_screen(self) -> DirectScreen:
        screen = self._open(DirectScreen, groups=None)
        assert isinstance(screen, DirectScreen)
        return screen

    def drop_screens(self) -> None:
        self._kept, self._screen, self._iterating = None, None, False

    def start(self, centers: Array) -> Updater:
        # A start that has run rounds here leaves bounds that still hold for its centres.
        if not (self._iterating and np.array_equal(to_host(centers), self._centers)):
            self._start_afresh(centers, iterate=True)
        return DenseMeans(self._table, self._table.totals_layout, self._state)

    def label(self, centers: Array) -> None:
        self._start_afresh(centers, iterate=False)
        self.assign(np.ones(len(centers), bool))

    def _start_afresh(self, centers: Array, iterate: bool) -> None:
        self._take_centers(to_host(centers))
        k = centers.shape[1]
        self._iterating, self._coarse_rounds = iterate, 0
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
        groups = None if kind is None else self._groups
        self._screen = in_float64(self._table) if kind is None else self._open(kind, groups)
        self._screen_kind, self._screen_table = kind, groups.table if groups else self._table
        self._screen.start(self._state)

    def assign(self, active: np.ndarray) -> None:
        if self._screen is None:
            self._labels.fill(0)
            return
        self._state.active[:] = active
        if isinstance(self._screen, StreamedScreen) and not self._groups_sought:
            self._assign_streamed(self._screen)
        else:
            self._screen.assign()
        rechecks = self._screen_table.take_count_of_rechecks()
        # Only rounds to come can gain from another screen.
        if self._screen_kind is None or not self._iterating or self._passes == 1:
            return
        if rechecks and rechecks > self._tolerable_rechecks() and self._screen_far_groups_apart():
            self._coarse_rounds = 0
        elif issubclass(self._screen_kind, Int16Screen):
            self._leave_int16_if_too_coarse(rechecks)

    def take_labels(self, labels: np.ndarray) -> None:
        super().take_labels(labels)
        self._iterating = False  # The screen's bounds were for its own labels.

    def _tolerable_rechecks(self) -> float:
        table, (count, k, _) = self._table, self._centers.shape
        return tolerable_rechecks(table.n, table.d, k, count)

    def _assign_streamed(self, screen: StreamedScreen) -> None:
        """A single pass cannot learn from an earlier round, so it stops early if it goes badly."""
        if not (undone := screen.assign_within(self._tolerable_rechecks())):
            return
        table = self._table
        to_come = table.take_count_of_rechecks() * undone / (1 - undone)
        if pass_is_worth_repeating(table.n, table.d, to_come) and self._screen_far_groups_apart():
            assert self._screen is not None
            self._screen.assign()
        else:
            screen.finish()

    def _screen_far_groups_apart(self) -> bool:
        """Centre each far group to suit the centres. Returns whether anything changed."""
        groups = self._groups if self._groups_sought else find_far_groups(self._table)
        self._groups_sought = True
        if groups is None or (groups := groups.fitted_to(self._centers)) is self._groups:
            return False
        self._groups = groups
        self._start_screen(self._screen_kind)
        return True

    def _leave_int16_if_too_coarse(self, rechecks: int) -> None:
        table, k = self._table, self._centers.shape[1]
        coarse = rechecks and int16_is_too_coarse(table.d, k, rechecks / table.n)
        # One such round may be due to equal centres, which the next update parts.
        self._coarse_rounds = self._coarse_rounds + 1 if coarse else 0
        if self._coarse_rounds == 2 and self._has_room_for(DirectScreen):
            self._start_screen(DirectScreen)

    def label_if_within(self, centers: np.ndarray, limit: float) -> bool:
        """A screen with no copy of the rows sees every value anyway, which spares a pass."""
        if self._kind not in (None, StreamedScreen):
            return super().label_if_within(centers, limit)
        self.label(centers)
        screen = self._screen
        if isinstance(screen, Unscreened | StreamedScreen) and screen.saw_nothing_beyond(limit):
            return True
        return self._table.value_range.largest <= limit

    def costs(self) -> np.ndarray:
        return self._table.measure(distances.measure, self._padded_centers, self._labels)
