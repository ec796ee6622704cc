"""k-means++ on the card. A batch of seeds takes one upload, one graph and one read-back."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from gpukmeans._core.protocols import Dataset, Seeding
from gpukmeans._core.steps import GAIN_TOLERANCE
from gpukmeans.kernels.cuda.assign.centers import CenterForms
from gpukmeans.kernels.cuda.assign.differences import TILE_ROWS
from gpukmeans.kernels.cuda.assign.minima import CHUNK
from gpukmeans.kernels.cuda.runtime import warp
from gpukmeans.kernels.cuda.seeding import plus_plus, potential, proposals
from ..common.host import safe_weight, safe_weights
from . import copies, plans
from .arguments import Launch
from .assigner import CudaAssigner
from .gpu import NULL, DeviceArray
from .routines import Routine
from .row_values import Stretches
from .rows import CudaRows
from .table import CudaTable


class CudaSeeding(Seeding):
    """What every metric shares."""

    def __init__(self, rows: CudaRows, assigner: CudaAssigner) -> None:
        self._rows, self._assigner = rows, assigner
        self._table, self._gpu = rows.table, rows.table.gpu
        table, gpu, problems = self._table, self._gpu, rows.problems
        costs = gpu.filled(table.n, np.float64, 0xFF)
        self._stretches = Stretches(table, costs, gpu.empty(table.n, np.float64))
        self._potential = self._stretches.arrays
        weighted, value_range = problems.weights is not None, rows.value_range
        weights = gpu.upload(safe_weights(problems, value_range)) if weighted else NULL
        self._adding = gpu.bind(
            potential.add_seeds,
            self._stretches.grid,
            *(table.every, self._potential, weights, weighted, safe_weight(problems, value_range)),
        )

    def add_seeds(self, seeds: np.ndarray) -> np.ndarray:
        self._assigner.label(seeds)
        self._assigner.measure_into(self._potential.of_rows)
        self._gpu.run([self._adding, self._stretches.summing])
        self._totals = self._gpu.download(self._stretches.totals)
        return self._totals.copy()

    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._stretches.draw(fractions)

    def _as_gains(self, sums: DeviceArray, count: int) -> np.ndarray:
        shares = self._gpu.download(sums)[:, :count] / plus_plus.WHOLE_POTENTIAL
        return shares * self._totals[:, None]


class CudaEuclideanSeeding(CudaSeeding):
    """The host chooses the seeds from their gains, unless `on_card` says that the card may."""

    def __init__(self, rows: CudaRows, assigner: CudaAssigner, on_card: Callable[[], bool]):
        super().__init__(rows, assigner)
        self._on_card = functools.cache(on_card)
        self._batch: _ProposalRoutine | None = None

    def add_seeds(self, seeds: np.ndarray) -> np.ndarray:
        self._batch = None
        return super().add_seeds(seeds)

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        table, count = self._table, candidates.shape[1]
        points = table.gather(candidates, np.float64).reshape(table.count, count, table.d)
        centers = copies.single_centers(table, points, lossless=False)
        sums = self._gpu.empty((table.count, centers.chunks * CHUNK), np.int64)
        gains = self._room_for_gains(centers, sums)
        self._gpu.run(self._estimating(centers, gains, cleared=sums))
        return self._as_gains(sums, count)

    def propose(
        self, dataset: Dataset, fractions: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        count, wanted, trials = fractions.shape
        fits = wanted <= proposals.MOST_PROPOSALS and trials <= proposals.MOST_TRIALS
        if not (fits and self._on_card()):
            self._batch = None
            return super().propose(dataset, fractions, shares)
        # Sizes of 1, 2, 3, 4, 6, 8, 12... are few enough for their launches to be used again.
        size = plans.round_up(wanted, 1 << max(wanted.bit_length() - 2, 0))
        if self._batch is None or self._batch.shape != (count, size, trials):
            self._batch = None  # Its arrays go first.
            self._batch = _ProposalRoutine(self._table, (count, size, trials), self._proposing)
        points, accepted, self._totals = self._batch.run(fractions, shares)
        return points, accepted

    def add_accepted(self, seeds: np.ndarray) -> np.ndarray:
        return self._totals.copy() if self._batch else self.add_seeds(seeds)

    @functools.cached_property
    def _squared_norms(self) -> DeviceArray:
        table, gpu = self._table, self._gpu
        if table.kind.real is np.float32:
            return NULL
        origins, norms = self._rows.centering.origins[:, None], gpu.empty(table.n, np.float64)
        table.measure(gpu.upload(origins), gpu.zeros(table.n, np.int32), norms)
        return norms

    def _room_for_gains(self, centers: CenterForms, sums: DeviceArray) -> plus_plus.Gains:
        tiles = self._table.n // TILE_ROWS + self._table.count
        marks = self._gpu.empty((tiles, centers.chunks, warp.LANES), np.int32)
        return plus_plus.Gains(self._stretches.totals, self._squared_norms, sums, marks)

    def _estimating(
        self, centers: CenterForms, gains: plus_plus.Gains, cleared: DeviceArray
    ) -> Iterator[Launch]:
        table, centerings = self._table, self._rows.single_centerings
        yield copies.preparing(table, centers, centerings, counters=cleared.view(np.int32))
        plan = plans.plan_direct(table.size(centers.k), table.card)
        yield self._gpu.bind(
            plus_plus.estimate_gains(table.kind),
            table.grid(TILE_ROWS, plan.blocks, plan.most_slices),
            *(table.rows, table.every, centerings.for_rows, centers),
            *(plan.team_bits, plan.most_slices, self._potential, gains),
            threads=plan.threads,
            shared_bytes=plan.shared_bytes,
        )

    def _proposing(
        self, shape: tuple[int, int, int], given: DeviceArray, answers: DeviceArray
    ) -> list[Launch]:
        """`given` has the fractions and then the shares; `answers` the totals and the report."""
        table, gpu, (count, size, trials) = self._table, self._gpu, shape
        each, totals = size * trials, self._stretches.totals
        rows, costs = gpu.empty((count, each), np.int64), gpu.empty((count, each), np.float64)
        draws = potential.Draws(given[: count * each], rows, costs, each)
        points = gpu.empty((count, each, table.d), np.float64)
        centers = copies.single_centers(table, points, lossless=False)
        cleared = gpu.empty(count * (size + centers.chunks * CHUNK), np.int64)
        gains = self._room_for_gains(centers, cleared[count * size :])
        batch = proposals.Proposals(
            shares=given[count * each :],
            chosen=gpu.empty((count, size), np.int32),
            rivals=cleared[: count * size],
            report=answers[count:],
            size=size,
            trials=trials,
            good_share=1 - GAIN_TOLERANCE,
        )
        by_pair = table.team_grid(
            proposals.THREADS, warp.LANE_BITS, size * proposals.MOST_PROPOSALS
        )
        return [
            self._stretches.drawing(totals, draws),
            table.gathering(rows, points),
            *self._estimating(centers, gains, cleared),
            gpu.bind(proposals.compare_proposals, by_pair, centers, costs, table.d, gains, batch),
            gpu.bind(
                proposals.measure_proposals(table.kind),
                table.team_grid(proposals.THREADS, 0),
                *(table.rows, table.every, centers, gains, batch, self._potential),
            ),
            self._adding,
            self._stretches.summing,
            self._stretches.summing_into(answers),
        ]


class _ProposalRoutine:
    """The launches for up to `shape` = (problems, proposals, trials), and their arrays."""

    def __init__(
        self, table: CudaTable, shape: tuple[int, int, int], launches: Callable[..., list[Launch]]
    ) -> None:
        self.shape, self._gpu = shape, table.gpu
        count, size, trials = shape
        self._given = self._gpu.empty(count * size * (trials + 1), np.float64)
        self._answers = self._gpu.empty(count * (1 + size * (table.d + 1)), np.float64)
        self._routine = Routine(self._gpu, launches(shape, self._given, self._answers))

    def run(self, fractions: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, ...]:
        """The proposals, which of them were accepted and added, and the new totals."""
        (count, size, _), wanted = self.shape, shares.shape[1]
        # With an infinite limit, a proposal that only fills out the batch is never accepted.
        padded = np.zeros(self.shape), np.full((count, size), np.inf)
        padded[0][:, :wanted], padded[1][:, :wanted] = fractions, shares
        self._gpu.upload(np.concatenate(padded, axis=None), self._given)
        self._routine.run()
        answers = self._gpu.download(self._answers)
        report = answers[count:].reshape(count, size, -1)[:, :wanted]
        return report[..., :-1], report[..., -1] > 0, answers[:count]
