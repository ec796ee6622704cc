"""The first-use trials of `plans.STEPS`: each must answer as the simpler way does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukmeans._core.metric import COSINE, EUCLIDEAN
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Problems, center_dtype
from gpukmeans._core.steps import Pull, as_valid_centers
from gpukmeans.kernels.cuda.runtime.rows import Kind
from . import plans
from .assigner import Choices
from .dataset import CudaDataset
from .direct_screen import RECHECK_ALONE
from .gpu import Gpu
from .labelling import CudaScreen
from .ranking import CudaRanking
from .tensor_screen import TensorScreen
from .trials import DTYPES

# Two problems, of two stretches that each take a block two turns, and more columns than lanes.
COUNT, ROWS, COLUMNS, CENTERS = 2, 530, 35, 5


def _first_rows(dataset: CudaDataset, count: int) -> np.ndarray:
    return dataset.rows_at(dataset.problems.edges[:-1, None] + np.arange(count))


def _pull(dataset: CudaDataset, rng: np.random.Generator) -> list[np.ndarray]:
    """A centre is there twice, and so one cluster is empty."""
    state = _first_rows(dataset, CENTERS), rng.random((COUNT, CENTERS))
    state[0][:, -1] = state[0][:, 0]
    for damping in (6, 80):
        pull = Pull(1.5, damping, 0.75, np.array([[2.0], [3.0]]).repeat(ROWS, axis=1))
        state = dataset.pull_centers(*state, pull)
    batches = dataset.rotating_rows(rng.random((COUNT, ROWS - 9)), 0.6)
    centers = as_valid_centers(to_host(state[0]), dataset.problems)
    return [centers, to_host(state[1]), to_host(next(batches)), to_host(next(batches))]


def _sample(dataset: CudaDataset, rng: np.random.Generator) -> list[np.ndarray]:
    dataset.assigner.label(_first_rows(dataset, CENTERS))
    costs = dataset.row_costs()
    far, odds = costs.above(costs.sums() / ROWS), costs.copy()
    odds.multiply(1 / 4)
    odds.add_by_cluster(costs.cluster_weights(CENTERS, None) * 1.0, 1e4)
    odds.divide_and_cap(odds.sums() / (0.9 * ROWS))
    costs.clear_where_certain(odds)
    drawn, real = odds.draw(rng.random((COUNT, 1)))
    return [far, costs.at(far), costs.labels_at(far), costs.sums(), drawn[real]]


def _propose(dataset: CudaDataset, rng: np.random.Generator) -> list[np.ndarray]:
    """Large shares have many proposals rejected."""
    seeding, first, found = dataset.seeding(), _first_rows(dataset, 1), []
    seeding.add_seeds(first)
    for size in (1, 5):
        draws = rng.random((COUNT, size, 3)), 1.2 * rng.random((COUNT, size))
        points, accepted = seeding.propose(dataset, *draws)
        totals = seeding.add_accepted(np.where(accepted[..., None], points, first))
        found += [points, accepted, totals]
    return found


def _shortlist(dataset: CudaDataset, rng: np.random.Generator) -> list[np.ndarray]:
    """A quarter of the centres are equal, which is more than the rows near them have room for."""
    centers = _first_rows(dataset, 140)[0].astype(dataset.problems.center_dtype)
    centers[::4] = centers[0]
    ranking = CudaRanking(dataset.rows, centers, dataset.choices)
    # The simpler way can put right what broken shortlists leave, but slowly.
    return [*map(to_host, ranking.nearest(2)), np.array(ranking.crowded_rows > ROWS / 2)]


STEPS: dict[str, Callable[[CudaDataset, np.random.Generator], list[np.ndarray]]] = {
    plans.PULLING: _pull,
    plans.SAMPLING: _sample,
    plans.PROPOSING: _propose,
    plans.SHORTLISTING: _shortlist,
}


class StepTrial(NamedTuple):
    step: str
    kind: Kind

    def _answers(self, gpu: Gpu, own_kernels: bool) -> list[np.ndarray]:
        rng, edges = (
            np.random.default_rng(0),
            ROWS * np.arange(COUNT + 1),
        )
        X = rng.integers(-999, 1000, (edges[-1], COLUMNS)).astype(DTYPES[self.kind])
        metric = COSINE if self.kind.is_unit else EUCLIDEAN
        screen: CudaScreen = RECHECK_ALONE
        if self.step == plans.SHORTLISTING:
            screen = TensorScreen(plans.tensor_tiles(plans.Size(1, COLUMNS, 1), gpu.properties)[0])
            edges = edges[[0, -1]]
        problems = Problems(X, None, edges, CENTERS, center_dtype(X), metric)
        choices = Choices(lambda *_: screen, lambda _, ways: ways[0], lambda *_: own_kernels)
        dataset = CudaDataset(problems, gpu.shrunk(2), gpu.upload(X), choices, passes=1)
        return STEPS[self.step](dataset, rng)

    def fault(self, gpu: Gpu) -> str | None:
        for own, hosts in zip(self._answers(gpu, True), self._answers(gpu, False), strict=True):
            if own.shape != hosts.shape or not np.allclose(own, hosts, rtol=1e-9, atol=0):
                return "answered differently from the simpler way"
        return None
