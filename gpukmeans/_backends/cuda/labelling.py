"""What a screen is, and the launches that all screens share.

Each launch passes on a list of the rows that it could not decide:

tensor cores:  list_violations -> rank, decide -> collect, verify -> direct screen -> recheck
direct:                                                              direct screen -> recheck
cells:                                                                 cell screen -> recheck
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukmeans.kernels.cuda.assign import differences, direct, verify
from gpukmeans.kernels.cuda.assign.centers import CenterForms
from gpukmeans.kernels.cuda.runtime.rows import Kind
from gpukmeans.kernels.cuda.runtime.selection import Selection
from . import copies, plans
from .arguments import Launch
from .bounds import YinyangBounds
from .first_use import KernelTrial
from .gpu import NULL, DeviceArray, Properties
from .rows import CudaRows

# The recheck seldom has much to do, so it gets no more than a block for this many rows.
ROWS_A_RECHECK_BLOCK = 32
# The lists that pass rows on: to `collect`, to the direct screen, and to the recheck.
LISTS = ("undecided", "crowded", "close")


class RowCopy(NamedTuple):
    """The rows as one class of screen reads them. It is kept from one start to the next."""

    arrays: Any
    refresh: Launch | None  # makes it anew in place, if one launch can


class CudaScreen(Protocol):
    """A way to rule centres out. It is hashable, and its `str` names it in warnings."""

    def cost(self, size: plans.Size, item_bytes: int, passes: float) -> float:
        """Instructions for each row and pass, with any copy of the rows spread over the passes."""

    def trials(self, kind: Kind, size: plans.Size, card: Properties) -> list[KernelTrial]:
        """For its own kernels, and for those that it passes rows on to."""

    def copy_rows(self, rows: CudaRows) -> RowCopy | None:
        """None if it reads the rows in place."""
        return None

    def launches(self, labelling: "Labelling", copy: Any) -> Iterator[Launch]:
        """One assignment, given its copy's `arrays`. The card works while the next is set up."""


class Labelling:
    """The task of giving each `running` row the label of the nearest of `centers.exact`."""

    def __init__(
        self,
        rows: CudaRows,
        running: Selection,
        centers: CenterForms,
        labels: DeviceArray,
        bounded: bool,
    ) -> None:
        """If `bounded`, enough assignments will follow to repay a screen for setting `bounds`."""
        self.table, self.centerings = rows.table, rows.single_centerings
        self.running, self.centers, self.labels = running, centers, labels
        self.size, self.bounded = self.table.size(centers.k), bounded
        self.bounds: YinyangBounds | None = None

    def preparing(self, half: copies.CenteredHalves | None = None, more: int = 0) -> Launch:
        """The first launch. It converts the centres, and clears that many `more_counters`."""
        self._counters = self.table.gpu.empty((len(LISTS) + more, self.table.count), np.int32)
        self.more_counters = self._counters[len(LISTS) :]
        return copies.preparing(self.table, self.centers, self.centerings, half, self._counters)

    def row_list(self, name: str, room: DeviceArray = None) -> Selection:
        room = self.table.gpu.empty(self.table.n, np.int32) if room is None else room
        return Selection(self.table.every.edges, self._counters[LISTS.index(name)], room, True)

    def rows_listed(self) -> dict[str, int]:
        """The length of each list in the last assignment."""
        lengths = self.table.gpu.download(self._counters[: len(LISTS)]).sum(axis=1)
        listed = dict(zip(LISTS, lengths.tolist(), strict=True))
        return listed | ({"violated": self.bounds.rows_violated()} if self.bounds else {})

    def screening_directly(self, selection: Selection, close_calls: Selection) -> Launch:
        table, gpu = self.table, self.table.gpu
        # A list is usually short, so it is planned for as if it were one tile.
        size = self.size._replace(n=table.count) if selection.listed else self.size
        plan = plans.plan_direct(size, table.card)
        merge = direct.SliceMerge(NULL, NULL, NULL, 1)
        if plan.most_slices > 1:
            words = gpu.filled((2, table.n), np.int32, 0xFF)
            best = gpu.filled(table.n, np.int64, 0xFF)
            merge = direct.SliceMerge(best, words[0], words[1], plan.most_slices)
        enough = plan.blocks // plans.WAVES if selection.listed else plan.blocks
        return gpu.bind(
            direct.screen_directly(table.kind, plan.few_columns),
            table.grid(differences.TILE_ROWS, enough, plan.most_slices),
            *(table.rows, selection, self.centerings.for_rows, self.centers, plan.team_bits),
            *(merge, self.labels, close_calls),
            threads=plan.threads,
            shared_bytes=plan.shared_bytes,
        )

    def rechecking(self, selection: Selection) -> Launch:
        table, threads = self.table, plans.recheck_threads(self.size)
        return table.gpu.bind(
            verify.recheck(table.kind),
            table.grid(ROWS_A_RECHECK_BLOCK, table.card.sm_count * 1024 // threads),
            *(table.rows, selection, self.centerings.for_rows, self.centers, self.labels),
            threads=threads,
        )
