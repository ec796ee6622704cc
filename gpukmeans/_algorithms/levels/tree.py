"""A tree of clusters: each level clusters the rows of every cluster in the level above."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from gpukmeans._backends.common.host import safe_weights
from gpukmeans._core.groups import Groups
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import allowing_underflow, as_float
from gpukmeans._core.progress import tell, tell_level
from gpukmeans._core.protocols import Dataset
from ..group_fits import GroupFits
from ..solve import Config, Observer, Start, solve
from ..starts.brief import brief_search
from .exchange import Siblings, exchange
from .level import Codebook, Level
from .shares import shares_by_inertia

MOST_EXCHANGES = 12


@allowing_underflow
def grow_tree(
    dataset: Dataset, configs: Sequence[Config], init: str, observers: Sequence[Observer]
) -> list[Level]:
    """Each config has its level's total k, and they share a generator."""
    tell_level(0, len(configs))
    top = solve(dataset, configs[0], _start(init, dataset, configs[0]), observers)
    levels, distances = [Level.of(top)], to_host(top.summary.distances)
    del top
    for depth, config in enumerate(configs[1:], 1):
        tell_level(depth, len(configs))
        children = _Children(dataset, levels[-1], distances, config, init)
        children.exchange_centers()
        levels.append(children.level())
        distances = children.fits.distances
    return levels


def _start(init: str, dataset: Dataset, config: Config) -> Start:
    if init != "auto":
        return init
    return partial(brief_search, dataset, np.random.default_rng(config.rng), config.k)


class _Children:
    """The next level, while its clusters are shared among the parents and fitted."""

    def __init__(
        self, dataset: Dataset, above: Level, distances: np.ndarray, config: Config, init: str
    ) -> None:
        problems, count = dataset.problems, len(above.codebook.centers)
        self._dataset, self._config, self._parent_of_row = dataset, config, above.labels
        self._weights = safe_weights(problems, dataset.value_range())
        weighted = above.labels if problems.weights is None else above.labels[problems.weights > 0]
        rows = np.bincount(weighted, minlength=count)
        inertias = self._inertias(above.labels, distances, count)
        ks = shares_by_inertia(config.k, inertias, rows, problems.rows.shape[1])

        self.fits = GroupFits(dataset, count)
        # A parent with no weight keeps its own centre as its only child.
        self.fits.centers = list(above.codebook.centers[:, None])
        groups = Groups.by_label(above.labels, np.where(rows > 0, ks, 0))
        self.fits.solve(groups, config, lambda batch, _, own: (own, _start(init, batch, own)))

    def _inertias(self, labels: np.ndarray, distances: np.ndarray, count: int) -> np.ndarray:
        masses = self._dataset.problems.metric.costs_at(distances)
        masses *= self._weights
        return np.bincount(labels, masses, count)

    def level(self) -> Level:
        ks = np.array([len(centers) for centers in self.fits.centers], np.int32)
        labels = (ks.cumsum(dtype=np.int32) - ks)[self._parent_of_row] + self.fits.labels
        parents = np.arange(len(ks), dtype=np.int32).repeat(ks)
        codebook = Codebook(np.concatenate(self.fits.centers), parents)
        return Level(codebook, labels, as_float(sum(self.fits.inertia, Fraction())))

    def exchange_centers(self) -> None:
        rng = np.random.default_rng(self._config.rng)
        for _ in range(MOST_EXCHANGES):
            tell("moving centres between parents")
            codebook, labels, _ = self.level()
            weights = np.bincount(labels, self._weights, self._config.k)
            inertias = self._inertias(labels, self.fits.distances, self._config.k)
            assert codebook.parents is not None
            level = Siblings(codebook.centers, codebook.parents, weights, inertias)
            if not (starts := exchange(self._dataset, level, labels, self._weights, rng)):
                return
            self._fit_again(starts)

    def _fit_again(self, starts: dict[int, np.ndarray]) -> None:
        def setup(_: Dataset, parents: np.ndarray, own: Config) -> tuple[Config, Start]:
            return own, np.array([starts[parent] for parent in parents.tolist()])

        ks = np.zeros(len(self.fits.centers), np.int64)
        ks[list(starts)] = [len(centers) for centers in starts.values()]
        self.fits.solve(Groups.by_label(self._parent_of_row, ks), self._config, setup)


@allowing_underflow
def descend(dataset: Dataset, above: np.ndarray, codebook: Codebook) -> np.ndarray:
    """Label each row with the nearest child of the cluster that it has in the level `above`."""
    assert codebook.parents is not None
    ks = np.bincount(codebook.parents).astype(np.int32)
    firsts = ks.cumsum(dtype=np.int32) - ks
    # With k rounded up to three bits there are few batches. The spare places repeat the last child,
    # and lose the tie to it.
    steps = 1 << np.maximum(np.frexp(ks)[1] - 3, 0)
    groups = Groups.by_label(above, np.where(ks > 1, -(-ks // steps) * steps, 0))
    labels = firsts[above]

    def label_batch(batch: Dataset, parents: np.ndarray) -> None:
        places = np.minimum(np.arange(batch.problems.k), ks[parents, None] - 1)
        batch.assigner.label(codebook.centers[firsts[parents, None] + places])
        labels[groups.only(parents).rows] += to_host(batch.assigner.labels())

    dataset.each_subset(groups, 1, label_batch)
    return labels
