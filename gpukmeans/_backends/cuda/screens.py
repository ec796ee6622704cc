"""The launches of an assignment. Each passes on a list of the rows that it could not settle.

tensor cores:  list_violations -> rank, decide -> collect, verify -> direct screen -> recheck
direct:                                                       direct screen -> recheck
cells:                                                          cell screen -> recheck

Each launch is made when first needed, so the card works on one while the host sets up the next.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukmeans.kernels.cuda.assign import cells, differences, direct, verify
from gpukmeans.kernels.cuda.assign.centers import CenterForms
from gpukmeans.kernels.cuda.runtime.selection import Selection

from . import copies, plans
from .arguments import Launch
from .copies import Centerings
from .gpu import NULL, DeviceArray
from .table import CudaTable

# The recheck seldom has much to do, so it gets a block for this many rows at most.
ROWS_A_RECHECK_BLOCK = 32
# The lists that pass rows on: to `collect`, to the direct screen, and to the recheck.
LISTS = ("undecided", "crowded", "close")


class Labelling(NamedTuple):
    """Label the `running` rows with the nearest of `centers.exact`."""

    table: CudaTable
    running: Selection
    centers: CenterForms
    centerings: Centerings
    labels: DeviceArray


class CudaScreen:
    """This one rules nothing out, and leaves every row to the recheck."""

    def __init__(self, task: Labelling, more_counters: int = 0) -> None:
        self._task, self._table, self._device = task, task.table, task.table.device
        self._size = task.table.size(task.centers.k)
        # A line for each list, then any more. The first launch of each assignment clears them.
        lines = len(LISTS) + more_counters
        self._counters = self._device.empty((lines, self._table.count), np.int32)

    def launches(self) -> Iterator[Launch]:
        yield self._preparing()
        yield self._rechecking(self._task.running)

    def after_first_update(self) -> None:
        """The centres are now about where they will stay."""

    def rows_listed(self) -> dict[str, int]:
        """The length of each list in the last assignment."""
        lengths = self._device.download(self._counters[: len(LISTS)]).sum(axis=1)
        return dict(zip(LISTS, lengths.tolist(), strict=True))

    def _preparing(self, half: copies.CenteredHalves | None = None) -> Launch:
        task = self._task
        return copies.preparing(self._table, task.centers, task.centerings, half, self._counters)

    def _list(self, name: str, room: DeviceArray = None) -> Selection:
        room = self._device.empty(self._table.n, np.int32) if room is None else room
        return Selection(self._table.every.edges, self._counters[LISTS.index(name)], room, True)

    def _directly(self, selection: Selection, close_calls: Selection) -> Launch:
        (table, _, centers, centerings, labels), device = self._task, self._device
        # A list is usually short, so it is planned for as if it were one tile.
        size = self._size._replace(n=table.count) if selection.listed else self._size
        plan = plans.plan_direct(size, table.card)
        merge = direct.SliceMerge(NULL, NULL, NULL, 1)
        if plan.most_slices > 1:
            words = device.filled((2, table.n), np.int32, 0xFF)
            best = device.filled(table.n, np.int64, 0xFF)
            merge = direct.SliceMerge(best, words[0], words[1], plan.most_slices)
        enough = plan.blocks // plans.WAVES if selection.listed else plan.blocks
        return device.bind(
            direct.screen_directly(table.kind, plan.few_columns),
            table.grid(differences.TILE_ROWS, enough, plan.most_slices),
            *(table.rows, selection, centerings.for_rows, centers, plan.team_bits),
            *(merge, labels, close_calls),
            threads=plan.threads,
            shared_bytes=plan.shared_bytes,
        )

    def _rechecking(self, selection: Selection) -> Launch:
        (table, _, centers, centerings, labels), threads = (
            self._task,
            plans.recheck_threads(self._size),
        )
        return self._device.bind(
            verify.recheck(table.kind),
            table.grid(ROWS_A_RECHECK_BLOCK, table.card.sm_count * 1024 // threads),
            *(table.rows, selection, centerings.for_rows, centers, labels),
            threads=threads,
        )


class CudaDirectScreen(CudaScreen):
    def launches(self) -> Iterator[Launch]:
        yield self._preparing()
        close_calls = self._list("close")
        yield self._directly(self._task.running, close_calls)
        yield self._rechecking(close_calls)


class CudaCellScreen(CudaScreen):
    def __init__(self, task: Labelling, sorted_rows: cells.SortedRows) -> None:
        super().__init__(task)
        self._rows = sorted_rows._replace(labels=self._device.filled(task.table.n, np.int32, 0xFF))

    def launches(self) -> Iterator[Launch]:
        yield self._preparing()
        (table, running, centers, _, labels), close_calls = self._task, self._list("close")
        yield self._device.bind(
            cells.screen_cells,
            table.grid(cells.LANE_ROWS * cells.THREADS, 32 * table.card.sm_count),
            *(self._rows, running, table.d, centers, labels, close_calls),
        )
        yield self._rechecking(close_calls)
