"""Count what a call asks of a GPU, with no GPU, and predict its time on an H100 from that.

    python -m benchmarks.gpu.counts [part of a title ...]

Each call runs twice. At full size it runs on the device of `idle.py`, which gives the launches,
the read-backs and this machine's time in Python. Cut down to a few rows and centres, it runs on
the emulator, which gives each kernel's counts for a unit of its work. A prediction lays both out
in time. It is a guide to the largest term, and no measurement. Rounds after the fifth are priced
as the third to fifth of the small problem, so bounds get little credit.
"""

import argparse
import contextlib
import functools
import importlib.util
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gpukmeans
from gpukmeans._backends.cuda import choice, first_use
from gpukmeans._backends.cuda.arguments import Launch
from gpukmeans._backends.cuda.gpu import Gpu
from gpukmeans.kernels.cuda.runtime.selection import Selection
from tests.support.emulator import emulated_gpus
from tests.support.emulator.program import Traffic
from . import idle, shapes
from .shapes import Shape

# The H100 of docs/gpu.md. Bytes and tiles are its measured rates, and the others follow from its
# clock: four instructions and one line for each multiprocessor, and one atomic for each L2 slice.
SM_COUNT, HERTZ = 132, 1.755e9
A_SECOND = {
    "distinct_sectors": 2932e9 / 32,
    "tensor_tiles": 745e12 / 4096,
    "instructions": 4 * SM_COUNT * HERTZ,
    "lines": SM_COUNT * HERTZ,
    "atomic_sectors": 80 * HERTZ / 2,
}
# A kernel takes this many times as long as its scarcest resource alone would: set by `MEASURED`.
SLACK = 1.3
KERNEL_SECONDS, BUS_BYTES_A_SECOND = 3e-6, 20e9
# Estimates of the host's time inside CuPy and the driver, which the idle device does not spend.
CALL_SECONDS = {"kernel": 6e-6, "graph": 8e-6, "node": 3e-5, "upload": 1e-5, "download": 1.5e-5}
CALL_SECONDS |= {"memset": 4e-6, "copy": 5e-6, "allocation": 3e-6}

# What a kernel's work grows with, if not with the rows alone.
BY_CENTER = {"prepare_centers", "measure_drifts", "take_means", "halve_groups", "finish_round"}
BY_CENTER |= {"pull_centers", "compare_proposals", "allot_members"}
BY_PAIR = {"rank", "collect", "screen_directly", "score_all", "assign_manhattan"}
BY_PAIR |= {"estimate_gains"}
FEW_ROWS, FEW_CENTERS, FEW_ROUNDS, FEW_VALUES = 2048, 256, 5, 1 << 17

REPEATS = 4

Call = Callable[[Any, Any, int], object]


def rounds(X: Any, init: Any, count: int, **options: Any) -> object:
    if len(X) > 1:
        return gpukmeans.fit_batch(X, init.shape[1], init, max_iter=count, **options)
    return gpukmeans.fit(X[0], init.shape[1], init[0], max_iter=count, **options)


def _start(name: Any) -> Call:
    return lambda X, init, _: gpukmeans.fit(X[0], init.shape[1], name, max_iter=1, random_state=0)


@functools.cache
def _model(k: int, d: int) -> Any:
    centers = shapes.rows_and_start(Shape(FEW_ROWS, d, k), np)[1][0]
    return gpukmeans.fit(centers, k, centers, max_iter=1, backend="numpy")


def _query(method: str, *arguments: int) -> Call:
    def call(X: Any, init: Any, _: int) -> object:
        model = _model(*init.shape[1:])
        object.__setattr__(model, "_request", model._request._replace(backend="cuda"))
        return getattr(model, method)(X[0], *arguments)

    return call


TYPICAL, COLOURS = shapes.TYPICAL, shapes.MIXTURES[1]
GAUSSIAN, DOUBLES = TYPICAL._replace(data="gaussian"), TYPICAL._replace(dtype="float64")
REAL = [shapes.SIFT] if importlib.util.find_spec("cv2") else []
CALLS: dict[str, tuple[Shape, Call]] = {
    **{str(shape): (shape, rounds) for shape in [*shapes.MIXTURES, *shapes.BATCHES]},
    **{str(shape): (shape, rounds) for shape in [*REAL, GAUSSIAN, DOUBLES]},
    "manhattan": (TYPICAL._replace(rounds=3), functools.partial(rounds, metric="manhattan")),
    "predict": (TYPICAL._replace(rounds=1), _query("predict")),
    "nearest": (TYPICAL._replace(rounds=1), _query("nearest", 10)),
    "one round from k-means++": (TYPICAL, _start("k-means++")),
    "one round from auto": (TYPICAL, _start("auto")),
    "one round from auto, 3 columns": (COLOURS, _start("auto")),
}
# Milliseconds from docs/gpu.md, of an earlier version.
MEASURED = dict(zip(CALLS, [3.2, 16.7, 27.5, 21, 337, 22.3, 54.4, 30.1, 13.9], strict=False))
MEASURED |= {"manhattan": 267, "predict": 3.3, "nearest": 38}


class Event(NamedTuple):
    kind: str  # of CALL_SECONDS, or "graphed" for a kernel in a graph
    host_seconds: float  # since the last event
    size: float  # bytes, nodes, or a kernel's units of work
    kernel: tuple[str, int] = ("", 0)  # its name, and which use of its launch this is, up to 2


def _work(name: str, given: dict[str, Any]) -> float:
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
        if entry.kind in CALL_SECONDS and entry.kind != "kernel":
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


def unit_counts(shape: Shape, call: Call) -> Callable[[tuple[str, int]], np.ndarray]:
    """For a kernel and a use of it, the `A_SECOND` counts of one unit of work."""
    events, traffic = record(shape, call, is_idle=False)
    sums: dict[object, np.ndarray] = defaultdict(lambda: np.zeros(len(A_SECOND) + 1))
    for event, found in zip((event for event in events if event.kernel[0]), traffic, strict=True):
        for key in (event.kernel, event.kernel[0]):
            sums[key] += [*(getattr(found, name) for name in A_SECOND), event.size]

    def of(kernel: tuple[str, int]) -> np.ndarray:
        *counts, work = sums[kernel if kernel in sums else kernel[0]]
        return np.array(counts) / max(work, 1)

    return of


def predict(shape: Shape, call: Call) -> tuple[list[object], Counter[str]]:
    """A line of the table, and the seconds in each kernel."""
    unit = unit_counts(shape, call)
    runs = [record(shape, call, is_idle=True)[0] for _ in range(REPEATS)]
    events = [min(same, key=lambda event: event.host_seconds) for same in zip(*runs, strict=True)]
    kinds, kernels, totals = Counter(event.kind for event in events), Counter[str](), 0.0
    host = card = in_python = bus_bytes = 0.0
    for event in events:
        in_python += event.host_seconds
        host += event.host_seconds + CALL_SECONDS.get(event.kind, 0)
        if name := event.kernel[0]:
            counts = unit(event.kernel) * event.size
            seconds = KERNEL_SECONDS + SLACK * (counts / list(A_SECOND.values())).max()
            card, totals = max(card, host) + seconds, totals + counts
            kernels[name] += seconds
        elif event.kind in ("upload", "download"):
            bus_bytes += event.size
            card = max(card, host) + event.size / BUS_BYTES_A_SECOND
            host = card if event.kind == "download" else host + event.size / BUS_BYTES_A_SECOND
    sectors, tiles, instructions, _, atomics = np.array(totals) / 1e6
    line = [kinds["kernel"] + kinds["graphed"], kinds["download"], f"{bus_bytes / 1e6:.1f}"]
    line += [f"{count:,.0f}" for count in (32 * sectors, tiles, instructions, atomics)]
    times = in_python, kernels.total(), max(host, card)
    return line + [f"{1e3 * seconds:.1f}" for seconds in times], kernels


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.counts", description=__doc__)
    parser.add_argument("titles", nargs="*", default=[""], help="only calls with these in them")
    chosen = parser.parse_args().titles
    header = ["Call", "Launches", "Read-backs", "Bus, MB", "Memory, MB", "Tiles, millions"]
    header += ["Instructions, millions", "Atomics, millions", "Python, ms", "Kernels, ms"]
    header += ["Predicted, ms", "Measured before, ms", "Longest kernels, ms"]
    print(*header, sep=" | ")
    for title, (shape, call) in CALLS.items():
        if any(part in title for part in chosen):
            line, kernels = predict(shape, call)
            longest = ", ".join(f"{name} {1e3 * s:.1f}" for name, s in kernels.most_common(5))
            print(title, *line, MEASURED.get(title, "-"), longest, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
