"""The worked example of Zhou's *Machine Learning*, section 9.4.1, round by round."""

from typing import NamedTuple

import numpy as np

from gpukmeans._backends.reference import nearest, squared_distances
from gpukmeans.datasets import watermelon
from .fit import fit
from .results import Step

# The book counts samples from 1. This is the start that the author's errata give.
START = (6, 12, 24)


class BookRound(NamedTuple):
    """The labels that a round gave, and the inertia from them to the means that it then found."""

    step: Step
    labels: np.ndarray
    inertia: float


def rounds() -> list[BookRound]:
    X = watermelon()
    before = X[np.array(START) - 1]
    steps: list[Step] = []
    # The reference needs no compiler, and every backend gives its answer.
    fit(X, len(START), before, backend="numpy", callback=steps.append)
    found = []
    for step in steps:
        labels = nearest(X, before)
        found.append(BookRound(step, labels, squared_distances(X, step.centers[labels]).sum()))
        before = step.centers
    return found
