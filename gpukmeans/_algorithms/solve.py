"""`solve`: run Lloyd's algorithm from each start, and keep the best. Every fit goes through it."""

import math
import weakref
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from gpukmeans._core.limits import Pricing, SizeLimits
from gpukmeans._core.placement import to_host
from gpukmeans._core.position import Position, Resume
from gpukmeans._core.problem import Array, Problems, allowing_underflow
from gpukmeans._core.protocols import Assigner, Dataset, Summary
from .limits.starts import merged_with_fixed, moved_to_suit_limits, with_fixed
from .limits.steps import ConstrainedSteps
from .lloyd import Run, lloyd
from .starts import STARTS
from .starts.auto import FINAL_ROUNDS

# About how long a run lasts, if `max_iter` allows.
TYPICAL_ROUNDS = 25

# The name of a start, (problems, k, d) centres, or a function that gives new ones for each run.
Start = str | Callable[[], Array] | Array


class Config(NamedTuple):
    k: int
    max_iter: int
    tol: float = 0.0
    n_init: int = 1
    # None stands for fresh entropy, which takes long enough to ask for only if a start needs it.
    rng: np.random.Generator | None = None
    limits: SizeLimits | None = None
    fixed: np.ndarray | None = None  # (m, d): every problem's first centres, which never move

    def runs_from(self, start: Start) -> int:
        return self.n_init if isinstance(start, str) or callable(start) else 1

    def passes_from(self, start: Start, problems: Problems) -> int:
        """About how often all the runs together assign the rows."""
        searching = FINAL_ROUNDS + 1 if isinstance(start, str) and start == "auto" else 0
        if searching and problems.has_exact_start:
            return 2 * self.n_init  # The second round finds that the first changed nothing.
        return self.runs_from(start) * min(searching + self.max_iter, TYPICAL_ROUNDS)


class Solution(NamedTuple):
    """A finished run of every problem, in the backend's arrays, which later runs leave alone."""

    run: Run
    summary: Summary
    centers: Array  # (problems, k, d)
    prices: np.ndarray | None = None  # (problems, k) in the inertia's unit, if there are limits

    @classmethod
    def of(cls, run: Run, assigner: Assigner, prices: np.ndarray | None = None) -> Self:
        return cls(run, assigner.summary(), assigner.centers(), prices)


class Observer:
    """Follows a `solve`. Checkpoints, progress and callbacks each override what they need."""

    def before_run(self, done: int, runs: int) -> None: ...

    def after_start(self, centers: Array, first_round: int, max_iter: int) -> None:
        """The run's centres have been drawn, or taken from where it resumes."""

    def note_pricing(self, pricing: Pricing | None) -> None:
        """Under limits, this comes before each `after_round`, with what the round began from."""

    def after_round(self, number: int, moved: np.ndarray, assigner: Assigner) -> bool:
        """True stops the fit."""
        return False

    def after_run(self, is_best: bool) -> None:
        """Not called for a run that was stopped."""


@allowing_underflow
def solve(
    dataset: Dataset,
    config: Config,
    start: Start,
    observers: Sequence[Observer] = (),
    resume: Resume | None = None,
) -> Solution:
    """Each problem's lowest inertia in the runs from `start`, the earliest of equals."""
    shift_limits = config.tol * _mean_column_variances(dataset) if config.tol else None

    def run(centers: Array, replay: Position | None, watchers: Sequence[Observer]) -> Solution:
        steps = None
        if config.limits is not None or config.fixed is not None:
            pricing = replay.pricing if replay else None
            steps = ConstrainedSteps(dataset, config.limits, config.fixed, pricing)

        def after_round(number: int, moved: np.ndarray) -> bool:
            stop = False
            for observer in watchers:
                observer.note_pricing(steps.round_began_with if steps else None)
                stop |= observer.after_round(number, moved, dataset.assigner)
            return stop

        on_round = after_round if watchers else None
        ending = lloyd(dataset, centers, config.max_iter, shift_limits, on_round, replay, steps)
        return Solution.of(ending, dataset.assigner, steps.prices() if steps else None)

    runs_done, saved_best, replay = resume or Resume()
    best = run(saved_best.centers, saved_best, ()) if saved_best else None
    for done in range(runs_done, runs := config.runs_from(start)):
        for observer in observers:
            observer.before_run(done, runs)
        centers = replay.centers if replay else _draw_centers(dataset, config, start)
        for observer in observers:
            observer.after_start(centers, replay.round if replay else 1, config.max_iter)
        latest, replay = run(centers, replay, observers), None
        best = latest if best is None else better_of(best, latest, dataset)
        if latest.run.interrupted:
            break
        for observer in observers:
            observer.after_run(is_best=best.centers is latest.centers)
        del latest  # Its labels would otherwise outlast the next run.
    assert best is not None
    return best


def _draw_centers(dataset: Dataset, config: Config, start: Start) -> Array:
    if not isinstance(start, str):
        centers = start() if callable(start) else start
        return centers if config.fixed is None else with_fixed(centers, config.fixed)
    rng = np.random.default_rng(config.rng)
    centers = STARTS[start](dataset, rng, config.k)
    if config.fixed is not None:
        centers = merged_with_fixed(dataset, centers, config.fixed, rng)
    if config.limits is not None and start == "auto":
        fixed = 0 if config.fixed is None else len(config.fixed)
        centers = moved_to_suit_limits(dataset, centers, config.limits, fixed, rng)
    return centers


def better_of(old: Solution, new: Solution, dataset: Dataset) -> Solution:
    """For each problem, the solution with the lower inertia, or the old one of equals."""
    wins = np.array(new.summary.inertia) < np.array(old.summary.inertia)
    n_iter, converged, out_of_rows = np.where(wins, new.run[:3], old.run[:3])
    run = Run(n_iter, converged > 0, out_of_rows > 0, new.run.interrupted)
    if wins.all() or not wins.any():
        return (new if wins[0] else old)._replace(run=run)
    centers = np.where(wins[:, None, None], to_host(new.centers), to_host(old.centers))
    if old.prices is None or new.prices is None:
        # Labels follow from the centres, so one pass stands in for merging the rows' arrays.
        dataset.assigner.label(centers)
        return Solution.of(run, dataset.assigner)
    labels = to_host(new.summary.labels), to_host(old.summary.labels)
    dataset.assigner.start(centers)
    dataset.assigner.take_labels(np.where(wins.repeat(np.diff(dataset.problems.edges)), *labels))
    return Solution.of(run, dataset.assigner, np.where(wins[:, None], new.prices, old.prices))


_variances: weakref.WeakKeyDictionary[Dataset, np.ndarray] = weakref.WeakKeyDictionary()


def _mean_column_variances(dataset: Dataset) -> np.ndarray:
    """What `tol` is a share of: each problem's inertia at k = 1, per unit of weight and column."""
    if dataset not in _variances:
        problems, d = dataset.problems, dataset.problems.rows.shape[1]
        lloyd(dataset, dataset.rows_at(problems.edges[:-1, None]), max_iter=1)
        inertias = dataset.assigner.summary().inertia
        unit = problems.metric.inertia_share * d
        exact = [total / (unit * _total_weight(problems, at)) for at, total in enumerate(inertias)]
        _variances[dataset] = np.array(exact, float)
    return _variances[dataset]


def _total_weight(problems: Problems, problem: int) -> Fraction:
    span = problems.span(problem)
    if problems.weights is None:
        return Fraction(span.stop - span.start)
    # fsum does not depend on the order. The scaling keeps it from overflowing.
    top = math.frexp(problems.weights[span].max())[1]
    return Fraction(math.fsum(np.ldexp(problems.weights[span], -top).data)) * Fraction(2) ** top
