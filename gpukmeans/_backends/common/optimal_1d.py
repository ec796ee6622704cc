"""The optimal centres of one column, found on the host."""

import numpy as np

from gpukmeans._core.problem import Problems
from gpukmeans.kernels.common.optimal_1d import allocate_scratch
from gpukmeans.kernels.cpu.seeding.optimal_1d import solve_sorted
from .host import sort_column


def find_on_host(problems: Problems, first: int, stop: int, centers: np.ndarray) -> None:
    """For the problems in range(first, stop), fill their part of (problems, k) centres."""
    reals, wholes = allocate_scratch(int(np.diff(problems.edges[first : stop + 1]).max()))
    for problem in range(first, stop):
        n = sort_column(problems, problem, reals[0], reals[1])
        solve_sorted(reals, wholes, n, centers[problem])
