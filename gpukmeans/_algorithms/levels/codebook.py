"""One level of a tree or of residual codes, on the host, and how it labels new rows."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from gpukmeans._core.groups import Groups
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import as_float
from gpukmeans._core.protocols import Dataset
from ..solve import Solution


class Codebook(NamedTuple):
    centers: np.ndarray  # (k, d)
    # Below a tree's first level: parent p has the centres from edges[p] to edges[p + 1].
    edges: np.ndarray | None = None
    prices: np.ndarray | None = None  # (k,), in the unit of the inertia, under size limits

    def parents(self) -> np.ndarray:
        ks = [len(self.centers)] if self.edges is None else np.diff(self.edges)
        return np.arange(len(ks), dtype=np.int32).repeat(ks)

    def label(self, dataset: Dataset) -> np.ndarray:
        if self.prices is not None:
            return to_host(dataset.priced_labels(self.centers, _as_costs(self.prices, dataset)))
        dataset.assigner.label(self.centers[None])
        return to_host(dataset.assigner.labels())

    def label_children(self, dataset: Dataset, parent_of_row: np.ndarray) -> np.ndarray:
        """Each row is compared only with the children of its parent."""
        assert self.edges is not None
        firsts, ks = self.edges[:-1], np.diff(self.edges)
        # With k rounded up to three bits there are few batches. The spare places repeat the last
        # child, and lose the tie to it.
        steps = 1 << np.maximum(np.frexp(ks)[1] - 3, 0)
        groups = Groups.by_label(parent_of_row, np.where(ks > 1, -(-ks // steps) * steps, 0))
        labels = firsts[parent_of_row]

        def label_batch(batch: Dataset, parents: np.ndarray) -> None:
            places = np.minimum(np.arange(batch.problems.k), ks[parents, None] - 1)
            children = firsts[parents, None] + places
            labels[groups.only(parents).rows] += self._label_among(batch, children)

        dataset.each_subset(groups, 1, label_batch)
        return labels

    def _label_among(self, batch: Dataset, children: np.ndarray) -> np.ndarray:
        """Each problem chooses among its line of `children`."""
        if self.prices is None:
            batch.assigner.label(self.centers[children])
            return to_host(batch.assigner.labels())
        prices, spans = _as_costs(self.prices[children], batch), pairwise(batch.problems.edges)
        cheapest = [
            batch.cheapest(np.arange(*span), self.centers[own], own_prices, 1)[0]
            for span, own, own_prices in zip(spans, children, prices, strict=True)
        ]
        return np.concatenate(cheapest).ravel()


def _as_costs(prices: np.ndarray, dataset: Dataset) -> np.ndarray:
    return prices / float(dataset.problems.metric.inertia_share)


class Level(NamedTuple):
    codebook: Codebook
    labels: np.ndarray  # (n,) int32
    inertia: float

    @classmethod
    def of(cls, solution: Solution) -> Self:
        prices = None if solution.prices is None else solution.prices[0]
        codebook = Codebook(to_host(solution.centers)[0], prices=prices)
        labels = to_host(solution.summary.labels)
        return cls(codebook, labels, as_float(solution.summary.inertia[0]))
