"""k-means++ on the card. Only the drawn rows, their gains and about √n sums reach the host."""

import functools
import math

import numpy as np

from gpukmeans._core.protocols import Seeding
from gpukmeans.kernels.cuda.assign import differences
from gpukmeans.kernels.cuda.assign.minima import CHUNK
from gpukmeans.kernels.cuda.runtime import warp
from gpukmeans.kernels.cuda.seeding import plus_plus
from ..common.host import safe_weight, safe_weights
from . import copies, plans
from .assigner import CudaAssigner
from .gpu import NULL, DeviceArray
from .rows import CudaRows


class CudaSeeding(Seeding):
    def __init__(self, rows: CudaRows, assigner: CudaAssigner) -> None:
        self._rows, self._assigner = rows, assigner
        self._table, self._gpu = rows.table, rows.table.gpu
        table, gpu, problems = self._table, self._gpu, rows.problems
        stretch_rows = plans.round_up(math.isqrt(table.longest) + 1, plus_plus.THREADS)
        stretches = plans.ceil_div(table.longest, stretch_rows)
        self._potential = plus_plus.Potential(
            costs=gpu.filled(table.n, np.float64, 0xFF),
            of_rows=gpu.empty(table.n, np.float64),
            of_stretches=gpu.empty((table.count, stretches), np.float64),
            stretches=stretches,
            stretch_rows=stretch_rows,
        )
        weighted, value_range = problems.weights is not None, rows.value_range
        weights = gpu.upload(safe_weights(problems, value_range)) if weighted else NULL
        self._adding = gpu.bind(
            plus_plus.add_seeds,
            (table.count, stretches),
            *(table.every, self._potential, weights, weighted, safe_weight(problems, value_range)),
        )

    def add_seeds(self, seeds: np.ndarray) -> np.ndarray:
        self._assigner.label(seeds)
        self._assigner.measure_into(self._potential.of_rows)
        self._gpu.run([self._adding])
        self._totals = self._gpu.download(self._potential.of_stretches).sum(axis=1)
        return self._totals.copy()

    def draw(self, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table, gpu, count = self._table, self._gpu, fractions.shape[1]
        targets = gpu.upload(fractions * self._totals[:, None])
        drawn = gpu.empty((table.count, count, 2), np.float64)
        grid = table.team_grid(plus_plus.THREADS, warp.LANE_BITS, count)
        gpu.launch(plus_plus.draw, grid, table.every, self._potential, targets, count, drawn)
        rows, costs = np.moveaxis(gpu.download(drawn), 2, 0)
        return rows.astype(np.int64), costs

    @functools.cached_property
    def _squared_norms(self) -> DeviceArray:
        table, gpu = self._table, self._gpu
        if table.kind.real is np.float32:
            return NULL
        origins, norms = self._rows.centering.origins[:, None], gpu.empty(table.n, np.float64)
        table.measure(gpu.upload(origins), gpu.zeros(table.n, np.int32), norms)
        return norms

    def gains(self, candidates: np.ndarray) -> np.ndarray:
        table, gpu, count = self._table, self._gpu, candidates.shape[1]
        points = table.gather(candidates, np.float64).reshape(table.count, count, table.d)
        centers = copies.single_centers(table, points, lossless=False)
        centerings = self._rows.single_centerings
        plan = plans.plan_direct(table.size(count), table.card)
        sums = gpu.zeros((table.count, centers.chunks * CHUNK), np.int64)
        gains = plus_plus.Gains(gpu.upload(self._totals), self._squared_norms, sums)
        estimating = gpu.bind(
            plus_plus.estimate_gains(table.kind),
            table.grid(differences.TILE_ROWS, plan.blocks, plan.most_slices),
            *(table.rows, table.every, centerings.for_rows, centers),
            *(plan.team_bits, plan.most_slices, self._potential, gains),
            threads=plan.threads,
            shared_bytes=plan.shared_bytes,
        )
        gpu.run([copies.preparing(table, centers, centerings), estimating])
        return gpu.download(sums)[:, :count] / plus_plus.WHOLE_POTENTIAL * self._totals[:, None]
