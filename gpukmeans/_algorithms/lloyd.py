"""Lloyd's algorithm: assign each row to its nearest centre, move the centres, and repeat."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpukmeans._core.position import Position
from gpukmeans._core.problem import Array
from gpukmeans._core.protocols import Change, Dataset, Updater
from .empty_clusters import refill_empty_clusters

# Follows each round, with its number and the rows moved, and ends the run by returning True.
OnRound = Callable[[int, np.ndarray], bool]


class Steps(Protocol):
    """What the loop needs of an `Assigner`."""

    def start(self, centers: Array) -> Updater: ...

    def run_rounds(self, updater: Updater, active: np.ndarray, most: int) -> tuple[Change, int]: ...

    def assign(self, active: np.ndarray) -> None: ...


class Run(NamedTuple):
    """How the loop ended, for each problem."""

    n_iter: np.ndarray
    converged: np.ndarray
    out_of_rows: np.ndarray  # an empty centre had nowhere to go: every row sat on a centre
    interrupted: bool


def lloyd(
    dataset: Dataset,
    centers: Array,
    max_iter: int,
    shift_limits: np.ndarray | None = None,
    on_round: OnRound | None = None,
    replay: Position | None = None,
    steps: Steps | None = None,
) -> Run:
    """Run from (problems, k, d) centres, and leave the dataset's assigner with their final labels.

    With `replay`, the centres are those of that position, and the run goes on as it first did.
    `steps` stand in for the assigner's own.
    """
    running = np.ones(len(centers), bool)
    n_iter = np.zeros(len(centers), np.int64)
    cut_short, out_of_rows = np.zeros((2, len(centers)), bool)
    interrupted = False

    assigner = steps or dataset.assigner
    updater = assigner.start(centers)
    number = replay.round - 1 if replay else 0
    watched = replay or on_round or shift_limits is not None
    while number < max_iter:
        most = 1 if watched else max_iter - number
        (moved, empty), rounds = assigner.run_rounds(updater, running, most)
        number += rounds
        if replay:
            moved, replay = replay.moved, None
        n_iter[running] = number
        np.logical_and(running, moved, out=running)
        if np.count_nonzero(empty) and len(wanting := np.flatnonzero(running & (empty > 0))):
            stuck = refill_empty_clusters(dataset, updater, wanting)
            running[stuck], cut_short[stuck], out_of_rows[stuck] = False, True, True
        if shift_limits is not None:
            shifts = np.array([math.fsum(squares) for squares in updater.shifts().tolist()])
            cut_short |= running & (shifts <= shift_limits)
            running &= ~cut_short
        interrupted = on_round is not None and on_round(number, moved)
        if interrupted or not np.count_nonzero(running):
            break

    # Unless its last round changed nothing, a problem's labels belong to the centres before.
    if np.count_nonzero(stale := running | cut_short):
        assigner.assign(stale)
    return Run(n_iter, ~running, out_of_rows, interrupted)
