"""The worked example of Zhou's *Machine Learning*, section 9.4.1, round by round."""

import numpy as np

from . import Step, datasets, fit
from .backends.reference import nearest, squared_distances

# The book counts samples from 1. This is the start that the author's errata give.
START = (6, 12, 24)


def demo() -> None:
    X = datasets.watermelon()
    start = X[np.array(START) - 1]
    steps: list[Step] = []
    # The reference needs no compiler, and every backend gives its answer.
    result = fit(X, len(START), start, backend="numpy", callback=steps.append)

    print("Watermelon data set 4.0 (Zhou, Machine Learning, section 9.4.1), k = 3")
    print(f"Start: {', '.join(f'x{sample}' for sample in START)}")
    before = start
    for step in steps:
        labels = nearest(X, before)
        error = squared_distances(X, step.centers[labels]).sum()
        print(f"\nRound {step.number}: {step.moved} samples moved, E = {error:.6f}")
        for cluster, (density, sugar) in enumerate(step.centers):
            members = " ".join(f"x{row + 1}" for row in np.flatnonzero(labels == cluster))
            print(f"  C{cluster + 1}  mean ({density:.3f}, {sugar:.3f})  {members}")
        before = step.centers
    print(f"\nConverged after {result.n_iter} rounds: E = {result.inertia:.6f}")
