"""k-means++ over parts."""

import numpy as np

from gpukmeans._core.protocols import Dataset, Seeding
from ..common.host import draw_by_weight, safe_weight
from .executor import Executor
from .parts import Part


class PartitionedSeeding(Seeding):
    """A draw picks a part by its total weighted D², and that part picks the row."""

    def __init__(self, dataset: Dataset, executor: Executor) -> None:
        self._dataset, self._executor, problems = dataset, executor, dataset.problems
        self._seeds = np.empty((0, problems.rows.shape[1]))
        heaviest = 1.0 if problems.weights is None else float(problems.weights.max())
        self._scale = heaviest, safe_weight(problems, dataset.value_range())
        self._gathered: Seeding | None = None
        self._conversion = np.ones(1)  # from its unit of weighted D²

    def add_seeds(self, seeds: np.ndarray) -> np.ndarray:
        if self._gathered is not None:
            return self._gathered.add_seeds(seeds) * self._conversion
        self._seeds = np.concatenate([self._seeds, seeds[0]])
        self._totals = np.array(self._executor.ask_all(Part.total_d2, self._seeds, *self._scale))
        return self._totals.sum(keepdims=True)

    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._gathered is not None:
            places, d2 = self._gathered.draw(fractions)
            return self._rows[places], d2
        executor, totals, running = self._executor, self._totals, self._totals.cumsum()
        parts = draw_by_weight(totals, fractions[0])
        into = np.maximum(fractions[0] * running[-1] - (running - totals)[parts], 0)
        into /= np.where(totals > 0, totals, 1)[parts]
        own = {part: into[parts == part] for part in np.unique(parts).tolist()}
        answers = executor.ask_some(Part.draw, own, self._seeds, *self._scale)
        rows, d2 = executor.edges[parts], np.empty(len(parts))
        for part, (places, d2[parts == part]) in zip(own, answers, strict=True):
            rows[parts == part] += places
        return rows[None], d2[None]

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        """This is asked for each seed, and so only where few rows have weight: gather those."""
        if self._gathered is None:
            weights, n = self._dataset.problems.weights, self._dataset.problems.rows.shape[0]
            self._rows = np.arange(n) if weights is None else np.flatnonzero(weights)
            own = None if weights is None else weights[self._rows]
            self._gathered = self._dataset.subset(self._rows[None], own).seeding()
            self._conversion = self._totals.sum() / self._gathered.add_seeds(self._seeds[None])
        return self._gathered.gains(self._rows.searchsorted(candidates)) * self._conversion
