"""The Lloyd loop, which every backend runs."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpukmeans._core.protocols import Engine

from .empty_clusters import refill_empty_clusters

# Follows each round, with its number and the rows moved, and ends the run by returning True.
OnRound = Callable[[int, np.ndarray], bool]


class Replay(NamedTuple):
    """A round to run again. A new engine has no earlier labels to count the moves from."""

    number: int
    moved: np.ndarray


class Run(NamedTuple):
    """How the loop ended, for each problem."""

    n_iter: np.ndarray
    converged: np.ndarray
    out_of_rows: np.ndarray  # an empty centre had nowhere to go: every row sat on a centre
    interrupted: bool


def lloyd(
    engine: Engine,
    centers: np.ndarray,
    max_iter: int,
    shift_limits: np.ndarray | None = None,
    on_round: OnRound | None = None,
    replay: Replay | None = None,
) -> Run:
    """Run from (problems, k, d) centres, and leave the engine with their final labels.

    With `replay`, the centres are those before that round, and the run goes on as it first did.
    """
    running = np.ones(len(centers), bool)
    n_iter = np.zeros(len(centers), np.int64)
    cut_short, out_of_rows = np.zeros((2, len(centers)), bool)
    interrupted = False

    engine.start(centers)
    number = replay.number - 1 if replay else 0
    watched = replay or on_round or shift_limits is not None
    while number < max_iter:
        (moved, empty), rounds = engine.run_rounds(running, 1 if watched else max_iter - number)
        number += rounds
        if replay:
            moved, replay = replay.moved, None
        n_iter[running] = number
        np.logical_and(running, moved, out=running)
        if np.count_nonzero(empty) and len(wanting := np.flatnonzero(running & (empty > 0))):
            stuck = refill_empty_clusters(engine, wanting)
            running[stuck], cut_short[stuck], out_of_rows[stuck] = False, True, True
        if shift_limits is not None:
            shifts = np.array([math.fsum(squares) for squares in engine.shifts().tolist()])
            cut_short |= running & (shifts <= shift_limits)
            running &= ~cut_short
        interrupted = on_round is not None and on_round(number, moved)
        if interrupted or not np.count_nonzero(running):
            break

    # Unless its last round changed nothing, a problem's labels belong to the centres before.
    if np.count_nonzero(stale := running | cut_short):
        engine.assign(stale)
    return Run(n_iter, ~running, out_of_rows, interrupted)


def mean_column_variances(engine: Engine) -> np.ndarray:
    """What `tol` is a share of: each problem's E at k = 1, for a unit of weight and a column."""
    problems, d = engine.problems, engine.problems.rows.shape[1]
    lloyd(engine, engine.rows_at(problems.edges[:-1, None]), max_iter=1)
    variances = np.empty(problems.count)
    for problem, inertia in enumerate(engine.summary().inertia):
        span = problems.span(problem)
        weight = Fraction(span.stop - span.start)
        if problems.weights is not None:
            # fsum does not depend on the order. The scaling keeps it from overflowing.
            top = math.frexp(problems.weights[span].max())[1]
            scaled = np.ldexp(problems.weights[span], -top)
            weight = Fraction(math.fsum(scaled.data)) * Fraction(2) ** top
        variances[problem] = inertia / (problems.metric.inertia_share * weight * d)
    return variances
