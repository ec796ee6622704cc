"""Limits on the clusters' sizes, and what a run within them carries from round to round."""

from typing import NamedTuple

import numpy as np


class SizeLimits(NamedTuple):
    """In rows, or in weight if the rows have weights. Some assignment of parts of rows fits."""

    least: np.ndarray  # (problems, k) float64
    most: np.ndarray  # (problems, k) float64, perhaps infinite

    def of(self, problems: np.ndarray, k: int) -> "SizeLimits":
        """Those of some problems' first k clusters."""
        return SizeLimits(self.least[problems, :k], self.most[problems, :k])


class Pricing(NamedTuple):
    """One problem's state between two rounds. With the centres, it decides all that follows."""

    labels: np.ndarray  # (n,) int32
    prices: np.ndarray  # (k,) float64, in the unit of the costs
    # (k,) float64: how much dearer a move out of each cluster may be, for the solver to hear of it.
    # None until the limits have come to bind.
    reach: np.ndarray | None = None
