"""The optimal centres of one problem of one column."""

import numpy as np

from ...common.optimal_1d import find_optimal_centers, workspace
from ..runtime.jit import kernel


@kernel
def solve_sorted(reals: np.ndarray, wholes: np.ndarray, n: int, centers: np.ndarray) -> None:
    """The first two rows of `reals` begin with the n sorted values and their weights."""
    find_optimal_centers(workspace(reals, wholes), n, len(centers), centers)
