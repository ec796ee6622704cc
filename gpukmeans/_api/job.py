"""What `fit`, `fit_batch` and `choose_k` share: checked options, an open engine, and its runs."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukmeans._algorithms.lloyd import OnRound, Replay, Run, lloyd, mean_column_variances
from gpukmeans._algorithms.starts import STARTS
from gpukmeans._algorithms.starts.auto import CALMING_ROUNDS
from gpukmeans._backends.factory import open_engine
from gpukmeans._core.metric import EUCLIDEAN
from gpukmeans._core.notices import warn
from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import (
    LARGEST_VALUE,
    Array,
    Problems,
    allowing_underflow,
    as_float,
    center_dtype,
)
from gpukmeans._core.progress import tell_run, telling_rounds
from gpukmeans._core.protocols import Summary
from gpukmeans._io.arrays import Data, as_array
from gpukmeans._io.values import (
    as_centers,
    as_directions,
    check_metric,
    check_spread,
    check_values,
    name_of,
)

from .options import Backend, as_count, as_generator, as_metric, as_request, as_tolerance
from .results import Clustering, Step

# What dispatch takes a run to last, if `max_iter` allows.
TYPICAL_ROUNDS = 25
# In values. Checking fewer on the GPU would take longer than fetching them.
LARGE_START = 1 << 16

# The name of a start, (problems, k, d) centres, or a function that gives new ones for each run.
Start = str | Callable[[], Array] | Array


class Options:
    """`fit`'s options, checked."""

    def __init__(
        self,
        *,
        metric: object = "euclidean",
        max_iter: object = 300,
        tol: object = 0.0,
        n_init: object = 1,
        random_state: object = None,
        backend: Backend = "auto",
        n_threads: object = None,
        memory_limit: object = None,
        callback: Callable[[Step], object] | None = None,
        warning: type[Warning] = UserWarning,
    ) -> None:
        if callback is not None and not callable(callback):
            raise ValueError(f"callback must be a function, but is {callback!r}")
        self.callback, self.callers_errors = callback, np.geterr()
        self.warning = warning  # of too few distinct rows
        self.metric = as_metric(metric)
        self.max_iter = as_count(max_iter, "max_iter")
        self.n_init = as_count(n_init, "n_init")
        self.tol = as_tolerance(tol)
        self.request = as_request(backend, n_threads, memory_limit)
        self.seeded = random_state is not None
        if self.seeded:
            self.rng = as_generator(random_state)

    @cached_property
    def rng(self) -> np.random.Generator:
        """Made on first use, since asking the system for entropy would slow small calls."""
        return np.random.default_rng()

    def runs_from(self, start: Start) -> int:
        return self.n_init if isinstance(start, str) or callable(start) else 1

    def passes_from(self, start: Start) -> int:
        """About how often all the runs together assign the rows."""
        searching = CALMING_ROUNDS + 1 if isinstance(start, str) and start == "auto" else 0
        return self.runs_from(start) * min(searching + self.max_iter, TYPICAL_ROUNDS)


def as_start(init: object, shape: tuple[int, ...], data: Data, options: Options) -> Start:
    """The name of a start, or centres that are given in this shape."""
    if not isinstance(init, str):
        return as_given_centers(init, shape, data, options)
    if init not in STARTS:
        raise ValueError(f"init must be one of {list(STARTS)} or an array, but is {init!r}")
    return init


def as_given_centers(init: object, shape: tuple[int, ...], data: Data, options: Options) -> Array:
    """Centres that are given as (k, d) or (problems, k, d), with the problem axis."""
    given, dtype = as_array(init, "init", data.columns).rows, center_dtype(data.rows)
    if _can_stay_on_the_gpu(given, shape, dtype, options):
        centers = given
    else:
        centers = as_centers(given, "init", shape, dtype)
        centers = as_directions(centers, "init") if options.metric.unit_length else centers
    return centers[None] if len(shape) == 2 else centers


def _can_stay_on_the_gpu(
    centers: Array, shape: tuple[int, ...], dtype: np.dtype, options: Options
) -> bool:
    """A large warm start is checked where it lies: its trip to the host would outlast a round."""
    if device_of(centers) is None or centers.size < LARGE_START or options.metric != EUCLIDEAN:
        return False
    is_plain = centers.dtype.char in "efd" and centers.flags.c_contiguous
    if not (is_plain and centers.shape == shape and centers.dtype.itemsize <= dtype.itemsize):
        return False
    rows = centers.reshape(-1, shape[-1])
    as_rows = Problems(rows, None, np.array([0, len(rows)]), 1, dtype)
    return open_engine(as_rows, options.request, 1).value_range().largest <= LARGEST_VALUE


class Outcome(NamedTuple):
    """A finished run of every problem, in the engine's arrays, which later runs leave alone."""

    run: Run
    summary: Summary
    centers: Array  # (problems, k, d)


class Job:
    """An engine over checked rows, for about `passes` assignments to up to k centres a problem."""

    @allowing_underflow
    def __init__(
        self,
        data: Data,
        weights: np.ndarray | None,
        k: int,
        options: Options,
        passes: int,
        edges: np.ndarray | None = None,
    ) -> None:
        self.data, self.options = data, options
        problems = data.problems(weights, k, center_dtype(data.rows), options.metric, edges)
        self.engine = engine = open_engine(problems, options.request, passes)
        check_metric(engine)
        check_values(engine, data.columns)
        check_spread(engine)
        self._shift_limits = options.tol * mean_column_variances(engine) if options.tol else None

    def run(self, start: Start, max_iter: int | None = None) -> Outcome:
        on_round = None if self.options.callback is None else self.report
        return self.iterate(self.centers_from(start), on_round, max_iter)

    @allowing_underflow
    def centers_from(self, start: Start) -> Array:
        if isinstance(start, str):
            return STARTS[start](self.engine, self.options.rng)
        return start() if callable(start) else start

    @allowing_underflow
    def iterate(
        self,
        centers: Array,
        on_round: OnRound | None,
        max_iter: int | None = None,
        replay: Replay | None = None,
    ) -> Outcome:
        """Lloyd's loop, to its end."""
        engine, max_iter = self.engine, max_iter or self.options.max_iter
        beside = engine.name == f"cuda:{device_of(centers)}" and not engine.in_parts
        centers = centers if beside else to_host(centers)
        first = replay.number if replay else 1
        on_round = telling_rounds(on_round, centers.shape[1], first, max_iter)
        run = lloyd(engine, centers, max_iter, self._shift_limits, on_round, replay)
        return Outcome(run, engine.summary(), engine.centers())

    def best_run(self, start: Start) -> Outcome:
        """Each problem's lowest E in `n_init` runs, the earliest of equals."""
        runs = self.options.runs_from(start)
        tell_run(0, runs)
        best = self.run(start)
        for done in range(1, runs):
            if best.run.interrupted:
                break
            tell_run(done, runs)
            best = self.better_of(best, self.run(start))
        return best

    @allowing_underflow
    def better_of(self, old: Outcome, new: Outcome) -> Outcome:
        wins = np.array(new.summary.inertia) < np.array(old.summary.inertia)
        ends = [np.where(wins, *pair) for pair in zip(new.run[:3], old.run[:3], strict=True)]
        run = Run(ends[0], ends[1], ends[2], new.run.interrupted)
        if wins.all() or not wins.any():
            return (new if wins[0] else old)._replace(run=run)
        # Labels follow from the centres, so one pass stands in for merging the rows' arrays.
        self.engine.label(np.where(wins[:, None, None], *map(to_host, (new.centers, old.centers))))
        return Outcome(run, self.engine.summary(), self.engine.centers())

    def report(self, number: int, moved: np.ndarray) -> bool:
        assert self.options.callback is not None
        centers = self.data.home.give_back_exactly(self.engine.centers()[0])
        step = Step(number, centers, int(moved[0]))
        with np.errstate(**self.options.callers_errors):
            answer = self.options.callback(step)
        # Not any true value: `lambda step: log.write(...)` returns a count.
        return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))

    def clustering(self, outcome: Outcome) -> Clustering:
        """The result of a job of one problem."""
        (run, summary, centers), give_back = outcome, self.data.home.give_back
        if run.out_of_rows[0]:
            self.warn_of_too_few_rows(outcome)
        return Clustering(
            centers=self.data.home.give_back_exactly(centers[0]),
            labels=give_back(summary.labels),
            distances=give_back(summary.distances),
            sizes=give_back(summary.sizes[0]),
            inertia=as_float(summary.inertia[0]),
            n_iter=int(run.n_iter[0]),
            converged=bool(run.converged[0]),
            backend=self.engine.name,
            metric=self.options.metric.name,
            columns=self.data.columns,
            _request=self.options.request,
        )

    def warn_of_too_few_rows(self, outcome: Outcome) -> None:
        """Where every row sits on a centre, the labels in use count the distinct rows."""
        problems, k = self.engine.problems, outcome.centers.shape[1]
        labels, weights = to_host(outcome.summary.labels), problems.weights
        for problem in np.flatnonzero(outcome.run.out_of_rows).tolist():
            span = problems.span(problem)
            totals = np.bincount(labels[span], None if weights is None else weights[span])
            if (distinct := np.count_nonzero(totals)) < k:
                warn(
                    f"{name_of(problems, problem)} has fewer than k distinct rows"
                    f"{'' if weights is None else ' of positive weight'} ({distinct} that "
                    f"distances tell apart, for k = {k}), so some clusters are empty",
                    self.options.warning,
                )
                return
