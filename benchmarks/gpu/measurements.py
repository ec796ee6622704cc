"""What is measured on one shape. Each function returns figures that JSON can hold."""

import functools
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import gpukmeans
from gpukmeans._backends.cuda import plans
from gpukmeans._core.placement import to_host
from . import routes
from .contenders import CONTENDERS, GpuKmeans
from .shapes import CHECKED_ROWS, Shape, rows_and_start, true_labels

ROOFLINE, PROFILE, CALLS, THREADS = "roofline", "profile", "other calls", "threads"
DEFAULT_CALL, E_MEANS, ROUTES, STEPS = "default call", "e-means", "routes", "steps"
ENOUGH_SECONDS = 0.4
THREAD_COUNTS = (1, 2, 4, 8, 16, 32, 64)

Figures = dict[str, Any]


class Bench(NamedTuple):
    xp: ModuleType  # CuPy, or NumPy in a toy run
    repeats: int

    def seconds(self, work: Callable[[], object]) -> float:
        """The best of a few runs, or of fewer if they are long, after one that compiles."""
        wait, times = sys.modules["cupy"].cuda.runtime.deviceSynchronize, list[float]()
        while len(times) <= self.repeats and sum(times[1:]) < ENOUGH_SECONDS:
            wait()
            start = time.perf_counter()
            work()
            wait()
            times.append(time.perf_counter() - start)
        return min(times[1:] or times)


def roofline(bench: Bench, shape: Shape) -> Figures:
    """Copy bandwidth, counting reads and writes, and the rate of a float16 matrix product."""
    from gpukmeans._backends.cuda.gpu import open_gpu

    xp = bench.xp
    size, side = (1 << 10, 16) if xp is np else (1 << 30, 8192)
    source, target = xp.ones(size, np.uint8), xp.empty(size, np.uint8)
    matrix = xp.random.default_rng(0).standard_normal((side, side), np.float32).astype(np.float16)
    return {
        "card": open_gpu().properties.name,
        "bytes_a_second": 2 * size / bench.seconds(lambda: xp.copyto(target, source)),
        "flops": 2 * side**3 / bench.seconds(lambda: matrix @ matrix),
    }


def rounds(name: str, bench: Bench, shape: Shape) -> Figures:
    X, init = rows_and_start(shape, bench.xp)
    truth = true_labels(X[0, :CHECKED_ROWS], init[0])
    contender, counts = CONTENDERS[name](X, init, bench.xp), []
    wrong = int(np.count_nonzero(contender.labels()[: len(truth)] != truth))
    elapsed = bench.seconds(lambda: counts.append(contender.fit(shape.rounds)))
    return {"seconds": elapsed, "rounds": counts[0], "wrong": wrong, "checked": len(truth)}


def kernel_seconds(work: Callable[[], object]) -> Counter[str]:
    """The card's time in each kernel, from PyTorch's profiler, which sees CuPy's launches too."""
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as trace:
        work()
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
    totals = Counter[str]()
    for event in trace.key_averages():
        # Numba's symbol has the function's module and scopes, and then its name and a version.
        names = re.findall(r"([a-z_]+)(?:\[abi:|B\d+v\d)", event.key)
        totals[names[0] if names else event.key[:30]] += event.device_time_total / 1e6
    return +totals


def profile(bench: Bench, shape: Shape) -> Figures:
    """Each kernel's time in one fit, and how many times over each list held the rows."""
    contender = GpuKmeans(*rows_and_start(shape, bench.xp), bench.xp)
    rows = contender.rows_listed(shape.rounds)
    kernels = {} if bench.xp is np else kernel_seconds(lambda: contender.fit(shape.rounds))
    return {"kernels": kernels, "rows": {k: v / shape.problems / shape.n for k, v in rows.items()}}


def other_calls(bench: Bench, shape: Shape) -> Figures:
    X, init = (sys.modules["cupy"].asarray(part[0]) for part in rows_and_start(shape, bench.xp))
    fit, on_host = functools.partial(gpukmeans.fit, k=shape.k, backend="cuda"), to_host(X)
    model, rounds = fit(X, init=init, max_iter=1), {"max_iter": shape.rounds}
    calls = {
        "To convergence": lambda: fit(X, init=init),
        "25 rounds by cosine": lambda: fit(X, init=init, metric="cosine", **rounds),
        "25 rounds with X on the host": lambda: fit(on_host, init=init, **rounds),
        "3 rounds by manhattan": lambda: fit(X, init=init, metric="manhattan", max_iter=3),
        "One round from given centres": lambda: fit(X, init=init, max_iter=1),
        'One round from "k-means++"': lambda: fit(X, init="k-means++", max_iter=1, random_state=0),
        'One round from "auto"': lambda: fit(X, max_iter=1, random_state=0),
        "`fit(X, k)`": lambda: fit(X, random_state=0),
        "`predict`": lambda: model.predict(X),
        "`nearest`, 10 centres": lambda: model.nearest(X, min(10, shape.k)),
    }
    return {title: bench.seconds(call) for title, call in calls.items()}


def forced_routes(bench: Bench, shape: Shape) -> Figures:
    """The fit as it chooses, and then down each route that it can take."""
    fit = functools.partial(GpuKmeans(*rows_and_start(shape, bench.xp), bench.xp).fit, shape.rounds)
    figures = {"as chosen": bench.seconds(fit)}
    for title, forcing in routes.of_rounds(shape):
        with forcing:
            figures[title] = bench.seconds(fit)
    return figures


def forced_steps(bench: Bench, shape: Shape) -> Figures:
    """A call that takes each step, with its own kernels and without."""
    X, init = (sys.modules["cupy"].asarray(part[0]) for part in rows_and_start(shape, bench.xp))
    fit = functools.partial(gpukmeans.fit, X, shape.k, max_iter=1, random_state=0, backend="cuda")
    model, figures = fit(init), {}
    calls: dict[str, Callable[[], object]] = {
        plans.PULLING: fit,
        plans.SAMPLING: fit,
        plans.PROPOSING: lambda: fit("k-means++"),
        plans.SHORTLISTING: lambda: model.nearest(X, min(10, shape.k)),
    }
    for step, call in calls.items():
        figures[f"with the kernels {step}"] = bench.seconds(call)
        with routes.without(step):
            figures[f"with none {step}"] = bench.seconds(call)
    return figures


def _time_to_inertia(bench: Bench, shape: Shape, centers_of: Callable[[Any], Any]) -> Figures:
    """From rows on the card, and from a NumPy array. The inertia is that of exact labels."""
    X = sys.modules["cupy"].asarray(rows_and_start(shape, bench.xp)[0][0])
    on_host, centers = to_host(X), to_host(centers_of(X))
    distances = gpukmeans.fit(centers, shape.k, centers, max_iter=1).nearest(X)[1]
    return {
        "on the card": bench.seconds(lambda: centers_of(X)),
        "from NumPy": bench.seconds(lambda: centers_of(on_host)),
        "inertia": float(np.square(to_host(distances)).sum()),
    }


def default_call(bench: Bench, shape: Shape) -> Figures:
    return _time_to_inertia(
        bench, shape, lambda X: gpukmeans.fit(X, shape.k, max_iter=1, random_state=0).centers
    )


def e_means(bench: Bench, shape: Shape) -> Figures:
    """Its Triton kernels, which need no more than PyTorch. Its final labels are timed too."""
    import torch
    from faiss.contrib.e_means import QuantizedEmeans

    def centers_of(X: Any) -> np.ndarray:
        given = torch.from_dlpack(X)
        rows, model = given.cuda(), QuantizedEmeans(shape.d, shape.k, assignment_backend="triton")
        centers, _ = model.train(rows)
        model.assign(rows)[1].to(given.device)
        return centers.float().cpu().numpy()

    return _time_to_inertia(bench, shape, centers_of)


def threads(bench: Bench, shape: Shape) -> Figures:
    """The CPU backend, since machines with a card tend to have many cores."""
    X, init = (to_host(part[0]) for part in rows_and_start(shape, bench.xp))
    fit = functools.partial(gpukmeans.fit, X, shape.k, init, max_iter=shape.rounds, backend="cpu")
    fit(max_iter=5)
    counts = [count for count in THREAD_COUNTS if count <= (os.cpu_count() or 1)]
    once = bench._replace(repeats=0)
    return {
        str(count): (bench if count > 2 else once).seconds(functools.partial(fit, n_threads=count))
        for count in counts
    }


MEASUREMENTS: dict[str, Callable[[Bench, Shape], Figures]] = {
    **{name: functools.partial(rounds, name) for name in CONTENDERS},
    **{ROOFLINE: roofline, PROFILE: profile, CALLS: other_calls, THREADS: threads},
    **{DEFAULT_CALL: default_call, E_MEANS: e_means, ROUTES: forced_routes, STEPS: forced_steps},
}
