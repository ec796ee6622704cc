"""`gpukmeans demo`."""

from argparse import Namespace

import numpy as np

from gpukmeans import plot
from gpukmeans._api.textbook_example import START, rounds
from .targets import check_picture, save_picture


def run(options: Namespace) -> None:
    if options.plot:
        check_picture(options.plot)
    print("Watermelon data set 4.0 (Zhou, Machine Learning, section 9.4.1), k = 3")
    print(f"Start: {', '.join(f'x{sample}' for sample in START)}")
    for step, labels, inertia in rounds():
        print(f"\nRound {step.number}: {step.moved} samples moved, inertia = {inertia:.6f}")
        for cluster, (density, sugar) in enumerate(step.centers):
            members = " ".join(f"x{row + 1}" for row in np.flatnonzero(labels == cluster))
            print(f"  C{cluster + 1}  mean ({density:.3f}, {sugar:.3f})  {members}")
    print(f"\nConverged after {step.number} rounds: inertia = {inertia:.6f}")
    if options.plot:
        save_picture(plot.watermelon(), options.plot)
        print(f"Wrote {options.plot}")
