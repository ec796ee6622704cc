"""Record what a call asks of a GPU: at full size on the idle one, or cut down on the emulator."""

import contextlib
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from gpukmeans._backends.cuda import choice, first_use
from gpukmeans._backends.cuda.arguments import Launch
from gpukmeans._backends.cuda.gpu import Gpu
from gpukmeans.kernels.cuda.runtime.selection import Selection
from tests.support.emulator import emulated_gpus
from tests.support.emulator.program import Traffic
from . import idle, shapes
from .shapes import Shape

SM_COUNT = 132  # of an H100
# What a kernel's work grows with, if not with the rows alone.
BY_CENTER = {
    *("prepare_centers", "measure_drifts", "take_means", "halve_groups", "finish_round"),
    *("pull_centers", "compare_proposals", "allot_members"),
}
BY_PAIR = {"rank", "collect", "screen_directly", "score_all", "assign_manhattan", "estimate_gains"}
# The size that a problem is cut down to.
FEW_ROWS, FEW_VALUES, FEW_CENTERS, FEW_ROUNDS = 2048, 1 << 17, 256, 5

# It takes X, the centres and the number of rounds.
Call = Callable[[Any, Any, int], object]


class Event(NamedTuple):
    kind: str  # as in the emulator's log; or a new graph's "node", or a "graphed" kernel
    host_seconds: float  # since the last event
    size: float  # bytes, nodes, or a kernel's units of work
    kernel: tuple[str, int] = ("", 0)  # its name, and which use of its launch this is, up to 2


def _work(name: str, given: dict[str, Any]) -> float:
    """The rows, centres or pairs of them that a launch with these arguments may have to take."""
    values = list(given.values())
    values += [field for value in values if isinstance(value, tuple) for field in value]
    chosen = next((value for value in values if isinstance(value, Selection)), None)
    rows, problems = given.get("count", given.get("n", 1)), 1
    if chosen and "count" not in given:
        problems = len(chosen.edges)
        rows = chosen.rows.shape[-1] if chosen.listed else int(chosen.counts._contents.sum())
    if name == "take_medians":
        rows = given["members"].rows.size
    if name == "rotate_rows":
        return problems * given["size"]
    if name == "draw":
        return problems * given["draws"].size
    k = next((value.k for value in values if hasattr(value, "k")), 1)
    return problems * k if name in BY_CENTER else rows * k if name in BY_PAIR else rows


class Recorder:
    """Stands in for the emulator's log, and times the host between its entries."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.events: list[Event] = []
        self._launching, self._since = "kernel", time.thread_time()

    def append(self, entry: Any) -> None:
        if entry.kind != "kernel":
            size = entry.detail if entry.kind in ("upload", "download") else 0
            with self._noting(entry.kind, size):
                pass

    def untimed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For a call that logs itself first, and then takes longer in the emulator than in CuPy."""

        def call(*arguments: Any) -> Any:
            result = function(*arguments)
            self._since = time.thread_time()
            return result

        return call

    @contextlib.contextmanager
    def _noting(self, kind: str, size: float, kernel: tuple[str, int] = ("", 0)) -> Iterator[None]:
        """The time inside is not the host's."""
        self.events.append(Event(kind, time.thread_time() - self._since, size, kernel))
        yield
        self._since = time.thread_time()

    def watch(self, launch: Launch, kernel: Any, is_idle: bool) -> Launch:
        function, uses = launch.function, 0

        def run(*arguments: Any, **options: Any) -> None:
            nonlocal uses
            with self._noting(self._launching, 0, (kernel.name, min(uses, 2))):
                names = (parameter.name for parameter in kernel.signature)
                given = dict(zip(names, launch.kept_alive, strict=True))
                self.events[-1] = self.events[-1]._replace(size=_work(kernel.name, given))
                if not is_idle:
                    function(*arguments, **options)
                elif kernel.name in idle.ANSWERS and not (uses and kernel.name == "recheck"):
                    idle.ANSWERS[kernel.name](SimpleNamespace(**given))
                uses += 1

        launch.function = run
        return launch

    def graph(self, launches: list[Launch]) -> Callable[[], None]:
        self.events += [Event("node", 0, 0)] * len(launches)

        def run() -> None:
            with self._noting("graph", 0):
                self._launching = "graphed"
            for launch in launches:
                launch()
                self.events[-1] = self.events[-1]._replace(host_seconds=0)
            self._launching = "kernel"

        return run


def record(shape: Shape, call: Call, is_idle: bool) -> tuple[list[Event], list[Traffic]]:
    """The emulator makes the choice of screen that the full size would."""
    small = shape._replace(
        n=max(FEW_ROWS, FEW_VALUES // shape.d) // min(shape.problems, 2),
        k=min(shape.k, FEW_CENTERS) if shape.rounds > 1 else shape.k,
        problems=min(shape.problems, 2),
        rounds=min(shape.rounds, FEW_ROUNDS),
    )
    recorder, bind, choose = Recorder(), Gpu.bind, choice.choose_screens

    def watched(gpu: Gpu, kernel: Any, *arguments: Any, **options: Any) -> Launch:
        return recorder.watch(bind(gpu, kernel, *arguments, **options), kernel, is_idle)

    def as_at_full_size(size: Any, item_bytes: int, passes: float, card: Any) -> Any:
        size = size._replace(n=size.n * shape.n // small.n)
        return choose(size, item_bytes, passes * shape.rounds / small.rounds, card)

    with contextlib.ExitStack() as stack:
        machine = emulated_gpus((9, 0), sm_count=SM_COUNT if is_idle else 1, memory_bytes=80 << 30)
        cupy = stack.enter_context(machine)
        patches = [(first_use, "_fault_of", lambda *_: None), (Gpu, "bind", watched)]
        patches += [(cupy, "empty", recorder.untimed(cupy.empty))]
        patches += [(cupy.ndarray, "set", recorder.untimed(cupy.ndarray.set))]
        patches.append((Gpu, "graph", lambda gpu, launches: recorder.graph(launches)))
        if is_idle:
            idle.make_idle(cupy)
            patches.append((Gpu, "load", lambda *_: None))
            X = cupy.empty((shape.problems, shape.n, shape.d), shape.dtype)
            init = cupy.asarray(np.ones((shape.problems, shape.k, shape.d), shape.dtype))
        else:
            patches.append((choice, "choose_screens", as_at_full_size))
            X, init = map(cupy.asarray, shapes.rows_and_start(small, np))
            cupy.traffic = []
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        cupy.gpus[0].log = recorder
        recorder.restart()
        call(X, init, (shape if is_idle else small).rounds)
    return recorder.events, [traffic for _, traffic in cupy.traffic or []]
