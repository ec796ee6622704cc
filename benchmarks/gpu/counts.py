"""Count what a call asks of a GPU, with no GPU, and predict its time on an H100 from that.

    python -m benchmarks.gpu.counts [part of a title ...]

At full size, a call runs on the device of `idle.py`, which gives the launches, the read-backs and
this machine's time in Python. Cut down to a few rows and centres, it runs on the emulator, which
gives each kernel's counts for a unit of its work. A prediction lays both out in time. It is a guide
to the largest term, and no measurement. Rounds after the fifth are priced as the third to fifth of
the small problem, so bounds and cells get little credit.
"""

import argparse
import functools
import importlib.util
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

import gpukmeans
from . import shapes
from .recording import FEW_ROWS, SM_COUNT, Call, record
from .shapes import Shape

# The H100 of docs/gpu.md. Bytes and tiles are its measured rates, and the others follow from its
# clock: four instructions and one line for each multiprocessor, and one atomic for each L2 slice.
HERTZ = 1.755e9
A_SECOND = {
    "distinct_sectors": 2932e9 / 32,
    "tensor_tiles": 745e12 / 4096,
    "instructions": 4 * SM_COUNT * HERTZ,
    "lines": SM_COUNT * HERTZ,
    "atomic_sectors": 80 * HERTZ / 2,
}
# A kernel takes this many times as long as its scarcest resource alone would. This figure brings
# the predictions near `MEASURED`. Latency is not counted, so a kernel that waits will take longer.
SLACK = 1.3
KERNEL_SECONDS, BUS_BYTES_A_SECOND = 3e-6, 20e9
# Estimates of the host's time inside CuPy and the driver, which the idle device does not spend.
CALL_SECONDS = {"kernel": 6e-6, "graph": 8e-6, "node": 3e-5, "upload": 1e-5, "download": 1.5e-5}
CALL_SECONDS |= {"memset": 4e-6, "copy": 5e-6, "allocation": 3e-6}

REPEATS = 4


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
