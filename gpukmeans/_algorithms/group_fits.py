"""`solve` for groups of rows that each have their own k. Groups with the same k are one batch."""

import contextvars
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from gpukmeans._core.groups import Groups
from gpukmeans._core.placement import to_host
from gpukmeans._core.progress import tell
from gpukmeans._core.protocols import Dataset, Summary
from .lloyd import Run
from .solve import TYPICAL_ROUNDS, Config, Solution, Start, solve

# From a batch, its groups' numbers and a config with its k and generator: how to solve it.
Setup = Callable[[Dataset, np.ndarray, Config], tuple[Config, Start]]


class GroupFits:
    """The latest solution of each group, on the host. Labels count within a group."""

    def __init__(self, dataset: Dataset, count: int) -> None:
        self._dataset, n = dataset, dataset.problems.rows.shape[0]
        self.labels, self.distances = np.zeros(n, np.int32), np.zeros(n)
        self.centers: list[np.ndarray] = [np.empty(0)] * count
        self.sizes: list[np.ndarray] = [np.empty(0)] * count
        self.prices: dict[int, np.ndarray] = {}  # of the groups that had limits
        self.inertia = [Fraction(0)] * count
        converged, out_of_rows = np.zeros((2, count), bool)
        self.run = Run(np.zeros(count, np.int64), converged, out_of_rows, interrupted=False)

    def solve(self, groups: Groups, config: Config, setup: Setup) -> None:
        """Each batch has its own generator, so the order in which they run changes nothing."""
        seed = int(np.random.default_rng(config.rng).integers(1 << 63))
        wanted, done = np.count_nonzero(groups.ks), [0]

        def solve_batch(batch: Dataset, numbers: np.ndarray) -> None:
            rng = np.random.default_rng([seed, numbers[0]])
            own_config, start = setup(batch, numbers, config._replace(k=batch.problems.k, rng=rng))
            # In an empty context, the notes of many short solves stay off the progress bar.
            solution = contextvars.Context().run(solve, batch, own_config, start)
            self._keep(solution, numbers, groups.only(numbers).rows)
            done.append(len(numbers))
            tell(f"{sum(done):,} of {wanted:,} groups", sum(done) / wanted)

        passes = config.n_init * min(config.max_iter + 1, TYPICAL_ROUNDS)
        self._dataset.each_subset(groups, passes, solve_batch)

    def _keep(self, solution: Solution, numbers: np.ndarray, rows: np.ndarray) -> None:
        summary, centers = solution.summary, to_host(solution.centers)
        self.labels[rows] = to_host(summary.labels)
        self.distances[rows] = to_host(summary.distances)
        for ours, theirs in zip(self.run[:3], solution.run[:3], strict=True):
            ours[numbers] = theirs
        sizes = to_host(summary.sizes)
        for at, number in enumerate(numbers.tolist()):
            self.centers[number] = centers[at]
            self.sizes[number] = sizes[at]
            self.inertia[number] = summary.inertia[at]
            if solution.prices is not None:
                self.prices[number] = solution.prices[at]

    def solution(self) -> Solution:
        """Its centres, sizes and prices are lists."""
        summary = Summary(self.labels, self.distances, self.sizes, self.inertia)
        prices: Any = [self.prices[number] for number in sorted(self.prices)]
        return Solution(self.run, summary, self.centers, prices or None)
