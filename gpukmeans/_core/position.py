"""How far a fit has come: what a checkpoint saves, and `solve` resumes from."""

from typing import NamedTuple

import numpy as np

from .limits import Pricing
from .problem import Array


class Position(NamedTuple):
    """A place in a run. Repeating one round from it restores the rest, labels and bounds too."""

    centers: Array  # (problems, k, d), before that round
    round: int
    moved: np.ndarray  # what the round moved; a new assigner has no earlier labels to count from
    pricing: Pricing | None = None  # before that round, if there are size limits


class Resume(NamedTuple):
    runs_done: int = 0
    best: Position | None = None  # the last round of the best of those runs
    current: Position | None = None  # the run after them, if its start has been drawn
