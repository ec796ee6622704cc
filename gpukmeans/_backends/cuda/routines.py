"""Work that recurs every round, arranged so that the card need not wait for the host."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from .arguments import Launch
from .gpu import DeviceArray, Gpu, StreamWork
from .table import CudaTable

# Building a graph costs about as much as a few rounds of launches, which one round would not repay.
RUNS_BEFORE_GRAPH = 2


class Routine:
    """Launches that run every round. Once they prove to recur, they are replayed as one graph.

    They may come from a generator: the card then works on each while the host sets up the next.
    """

    def __init__(self, gpu: Gpu, launches: Iterable[Launch]) -> None:
        self._gpu, self._unmade, self._runs = gpu, iter(launches), 0
        self._launches: list[Launch] = []
        self._graph: StreamWork | None = None

    def run(self) -> None:
        if self._runs == RUNS_BEFORE_GRAPH:
            self._graph = self._gpu.graph(self._launches)
        self._runs += 1
        launches = itertools.chain(self._launches, self._made_now())
        self._gpu.run([self._graph] if self._graph else launches)

    def _made_now(self) -> Iterator[Launch]:
        for launch in self._unmade:
            self._launches.append(launch)
            yield launch


class Mailbox:
    """A small array that the host reads, with no wait for the work that is queued after it."""

    def __init__(self, gpu: Gpu, on_card: DeviceArray) -> None:
        self._gpu, self._on_card, self._arrived = gpu, on_card, gpu.event()
        self._on_host = gpu.pinned_like(on_card)
        self._address = self._on_host.ctypes.data

    def _send(self) -> None:
        self._on_card.data.copy_to_host_async(self._address, self._on_host.nbytes)
        self._arrived.record()

    def read(self, meanwhile: Callable[[], object] | None = None) -> np.ndarray:
        """The work that `meanwhile` queues is not waited for."""
        self._gpu.run([self._send])
        try:
            if meanwhile:
                meanwhile()
        finally:
            # Even after Ctrl-C, the pinned array must outlive the copy into it.
            self._arrived.synchronize()
        return self._on_host.astype(np.int64)


class Running:
    """Which problems the launches of a round work on. The card itself pauses one that is done."""

    def __init__(self, table: CudaTable) -> None:
        self._table, self._active = table, np.ones(table.count, bool).tobytes()
        self.selection = table.every._replace(counts=table.gpu.upload(table.lengths))
        # The problems that a fused round has labelled already, for the centres as they stand.
        self.ahead = np.zeros(table.count, bool)

    def choose(self, active: np.ndarray) -> None:
        if active.tobytes() != self._active:
            self._active = active.tobytes()
            self._table.gpu.upload(self._table.lengths * active, self.selection.counts)

    def forget(self) -> None:
        """The card may have paused any problem."""
        self._active = b""

    def note_pauses(self, going_on: np.ndarray, labelled: bool) -> None:
        self._active, self.ahead = going_on.tobytes(), going_on & labelled
