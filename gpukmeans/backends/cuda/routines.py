"""Work that recurs every round, arranged so that the card need not wait for the host."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from .device import Device, DeviceArray, Step

# Recording costs about as much as a few rounds of launches, and a lone round would not repay it.
RUNS_BEFORE_RECORDING = 2


class Routine:
    """Steps that run every round. Once they prove to recur, they are replayed as one graph.

    `steps` may be a generator: the card then works on each step while the host sets up the next.
    """

    def __init__(self, device: Device, steps: Iterable[Step]) -> None:
        self._device, self._unmade = device, iter(steps)
        self._steps: list[Step] = []
        self._queued, self._runs = self._steps, 0

    def run(self, *then: Step) -> None:
        if self._runs == RUNS_BEFORE_RECORDING:
            self._queued = [self._device.record(self._steps)]
        self._runs += 1
        self._device.run(itertools.chain(self._queued, self._made_now(), then))

    def _made_now(self) -> Iterator[Step]:
        for step in self._unmade:
            self._steps.append(step)
            yield step


class Query:
    """A routine that leaves its answer in a small array, which the host then reads."""

    def __init__(self, device: Device, steps: Sequence[Step], answer: DeviceArray) -> None:
        self._routine, self._answered = Routine(device, steps), device.event()
        self._on_card, self._answer = answer, device.pinned_like(answer)
        self._address = self._answer.ctypes.data

    def _send_answer(self) -> None:
        """It stays out of the graph, since CuPy captures no copy to the host."""
        self._on_card.data.copy_to_host_async(self._address, self._answer.nbytes)
        self._answered.record()

    def ask(self, meanwhile: Callable[[], object] | None = None) -> np.ndarray:
        """The work that `meanwhile` queues is not waited for. The next call reuses the array."""
        self._routine.run(self._send_answer)
        try:
            if meanwhile:
                meanwhile()
        finally:
            # Even after Ctrl-C, the pinned array must outlive the copy into it.
            self._answered.synchronize()
        return self._answer
