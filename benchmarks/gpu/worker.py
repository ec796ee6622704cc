"""Times one contender, in a process of its own, and appends a line of JSON for each shape.

It stops at its first error, since a CUDA fault spoils everything after it in the same process.
"""

import contextlib
import functools
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .contenders import CONTENDERS, GpuKmeans
from .shapes import CHECKED_ROWS, SHAPES, TOY_SHAPES, Shape, mixture, true_labels

ROOFLINE = "roofline"
STARTS = ["k-means++", "auto"]
REPEATS = 5
ENOUGH_SECONDS = 0.5


def seconds(work: Callable[[], object], toy: bool) -> float:
    """The best of a few runs, or of fewer if they are long."""
    wait, times = sys.modules["cupy"].cuda.runtime.deviceSynchronize, list[float]()
    while len(times) < (1 if toy else REPEATS) and sum(times) < ENOUGH_SECONDS:
        wait()
        start = time.perf_counter()
        work()
        wait()
        times.append(time.perf_counter() - start)
    return min(times)


def roofline(xp: ModuleType, toy: bool) -> dict[str, Any]:
    """Copy bandwidth, counting reads and writes, and the rate of a float16 matrix product."""
    from gpukmeans.backends.cuda.device import open_device

    size, side = (1 << 10, 16) if toy else (1 << 30, 8192)
    source, target = xp.ones(size, np.uint8), xp.empty(size, np.uint8)
    matrix = xp.asarray(np.random.default_rng(0).standard_normal((side, side)).astype(np.float16))
    matrix @ matrix  # The first product loads cuBLAS.
    return {
        "card": open_device().properties.name,
        "bytes_a_second": 2 * size / seconds(lambda: xp.copyto(target, source), toy),
        "flops": 2 * side**3 / seconds(lambda: matrix @ matrix, toy),
    }


def measure(name: str, shape: Shape, xp: ModuleType, toy: bool) -> dict[str, Any]:
    X = mixture(shape, xp)
    init = X[:, -shape.k :].copy()
    truth = true_labels(X[0, :CHECKED_ROWS], init[0])
    contender, rounds = CONTENDERS[name](X, init, xp), []
    wrong = int(np.count_nonzero(contender.labels()[: len(truth)] != truth))
    contender.fit(3)  # Compiles whatever the labels did not need.
    elapsed = seconds(lambda: rounds.append(contender.fit(shape.rounds)), toy)
    result = {"seconds": elapsed, "rounds": rounds[0], "wrong": wrong, "checked": len(truth)}
    if isinstance(contender, GpuKmeans):
        one_round = seconds(lambda: contender.fit(1), toy)
        for start in STARTS:
            starting = functools.partial(contender.start_and_fit_one_round, start)
            result[start] = seconds(starting, toy) - one_round
    return result


def main(name: str, folder: Path, toy: bool, titles: list[str]) -> None:
    shapes = {str(shape): shape for shape in SHAPES + TOY_SHAPES}
    with contextlib.ExitStack() as stack:
        if toy:
            from tests.emulator import emulated_gpus

            stack.enter_context(emulated_gpus((9, 0)))
        cupy = importlib.import_module("cupy")
        xp = np if toy else cupy
        for title in titles:
            if name == ROOFLINE:
                result = roofline(xp, toy)
            else:
                result = measure(name, shapes[title], xp, toy)
            with (folder / "results.jsonl").open("a") as results:
                print(json.dumps({"name": name, "shape": title, **result}), file=results)
            cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3] == "toy", sys.argv[4:])
