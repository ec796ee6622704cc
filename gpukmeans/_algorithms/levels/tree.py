"""A tree of clusters: each level clusters the rows of every cluster in the level above."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpukmeans._backends.common.host import safe_weights
from gpukmeans._core.groups import Groups
from gpukmeans._core.limits import SizeLimits
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import allowing_underflow, as_float
from gpukmeans._core.progress import tell, tell_level
from gpukmeans._core.protocols import Dataset
from ..group_fits import GroupFits
from ..limits.starts import moved_to_suit_limits
from ..solve import Config, Observer, Start, solve
from ..starts.brief import brief_search
from .codebook import Codebook, Level
from .exchange import Siblings, exchange
from .shares import even_edges, shares_by_inertia

MOST_EXCHANGES = 12


@allowing_underflow
def grow_tree(
    dataset: Dataset, configs: Sequence[Config], init: str, observers: Sequence[Observer]
) -> list[Level]:
    """Each config has its level's total k, and they share a generator.

    Limits are for each cluster of a level. If one has any, so have all the levels above it.
    """
    tell_level(0, len(configs))
    top = solve(dataset, configs[0], _start(init, dataset, configs[0]), observers)
    levels, distances = [Level.of(top)], to_host(top.summary.distances)
    del top
    for depth, config in enumerate(configs[1:], 1):
        tell_level(depth, len(configs))
        children = _Children(dataset, levels[-1], distances, config, init)
        if config.limits is None:
            children.exchange_centers()
        levels.append(children.level())
        distances = children.fits.distances
    return levels


def _start(init: str, dataset: Dataset, config: Config) -> Start:
    if init != "auto":
        return init
    rng, limits = np.random.default_rng(config.rng), config.limits

    def search() -> np.ndarray:
        centers = brief_search(dataset, rng, config.k)
        return centers if limits is None else moved_to_suit_limits(dataset, centers, limits, 0, rng)

    return search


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
        if config.limits is None:
            inertias = self._inertias(above.labels, distances, count)
            self._ks = shares_by_inertia(config.k, inertias, rows, problems.rows.shape[1])
        else:
            self._ks = np.diff(even_edges(config.k, count))
            if config.limits.least.any() and (rows < self._ks).any():
                raise ValueError(
                    "a cluster has a few heavy rows, too few to give each of its children "
                    "min_size; a row is never split, so lower min_size or ask for fewer clusters"
                )
        firsts = self._ks.cumsum() - self._ks

        def setup(batch: Dataset, parents: np.ndarray, own: Config) -> tuple[Config, Start]:
            if own.limits is not None:
                children = firsts[parents, None] + np.arange(own.k)
                own = own._replace(limits=SizeLimits(*(sizes[0, children] for sizes in own.limits)))
            return own, _start(init, batch, own)

        self.fits = GroupFits(dataset, count)
        # A parent with no weight passes its own centre on.
        self.fits.centers = list(above.codebook.centers[:, None])
        self.fits.solve(Groups.by_label(above.labels, np.minimum(self._ks, rows)), config, setup)

    def _inertias(self, labels: np.ndarray, distances: np.ndarray, count: int) -> np.ndarray:
        masses = self._dataset.problems.metric.costs_at(distances)
        masses *= self._weights
        return np.bincount(labels, masses, count)

    def level(self) -> Level:
        edges = np.cumsum([0, *self._ks], dtype=np.int32)
        # A parent with fewer rows than children repeats its last one, which wins the tie.
        fitted = np.array([len(centers) for centers in self.fits.centers])
        places = np.arange(edges[-1]) + (fitted.cumsum() - fitted - edges[:-1]).repeat(self._ks)
        places = np.minimum(places, (fitted.cumsum() - 1).repeat(self._ks))
        prices = None
        if self._config.limits is not None:
            prices = np.concatenate([self.fits.prices.get(at, [0.0]) for at in range(len(fitted))])
            prices = prices[places]
        codebook = Codebook(np.concatenate(self.fits.centers)[places], edges, prices)
        labels = edges[self._parent_of_row] + self.fits.labels
        return Level(codebook, labels, as_float(sum(self.fits.inertia, Fraction())))

    def exchange_centers(self) -> None:
        rng = np.random.default_rng(self._config.rng)
        for _ in range(MOST_EXCHANGES):
            tell("moving centres between parents")
            codebook, labels, _ = self.level()
            weights = np.bincount(labels, self._weights, self._config.k)
            inertias = self._inertias(labels, self.fits.distances, self._config.k)
            level = Siblings(codebook.centers, codebook.parents(), weights, inertias)
            if not (starts := exchange(self._dataset, level, labels, self._weights, rng)):
                return
            self._fit_again(starts)

    def _fit_again(self, starts: dict[int, np.ndarray]) -> None:
        def setup(_: Dataset, parents: np.ndarray, own: Config) -> tuple[Config, Start]:
            return own, np.array([starts[parent] for parent in parents.tolist()])

        ks = np.zeros(len(self.fits.centers), np.int64)
        ks[list(starts)] = self._ks[list(starts)] = [len(centers) for centers in starts.values()]
        self.fits.solve(Groups.by_label(self._parent_of_row, ks), self._config, setup)
