"""The optimal centres of one column: on the card for a large batch, and otherwise on the host."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpukmeans._core.problem import Problems
from gpukmeans.kernels.common.optimal_1d import REAL_ROWS, WHOLE_ROWS
from gpukmeans.kernels.cuda.seeding.optimal_1d import ColumnScratch, ColumnValues, solve_columns
from ..common.optimal_1d import find_on_host
from . import first_use
from .gpu import Gpu
from .rows import CudaRows
from .table import CudaTable

# One lane of a card is some dozens of times slower than a core of the host.
FEWEST_PROBLEMS = 64
BLOCKS_PER_SM = 16
SCRATCH_SHARE = 0.5  # of the card's free memory


def optimal_centers_on_gpu(rows: CudaRows, k: int) -> np.ndarray:
    gpu = rows.table.gpu
    ways = [solve_columns.name] * (_blocks(rows.table) >= FEWEST_PROBLEMS) + ["on the host"]
    trials = {solve_columns.name: [OptimumTrial()], "on the host": []}
    if first_use.first_sound(ways, gpu, trials.__getitem__) == solve_columns.name:
        return _on_card(rows, k, _blocks(rows.table))
    column = gpu.download(rows.table.gather(None, rows.table.kind.real))
    centers = np.empty((rows.table.count, k))
    find_on_host(replace(rows.problems, rows=column), 0, len(centers), centers)
    return centers[..., None]


def _blocks(table: CudaTable) -> int:
    """How many problems the card can work on at once."""
    scratch_bytes = (table.longest + 1) * (8 * REAL_ROWS + 4 * WHOLE_ROWS)
    room = SCRATCH_SHARE * table.gpu.free_bytes() - 8 * table.n
    return min(table.count, BLOCKS_PER_SM * table.card.sm_count, int(room // scratch_bytes))


def _on_card(rows: CudaRows, k: int, blocks: int) -> np.ndarray:
    table, gpu, room = rows.table, rows.table.gpu, rows.table.longest + 1
    weighted = rows.problems.weights is not None
    columns = ColumnValues(table.gather(None, np.float64), rows.weights, weighted, table.count)
    reals = gpu.empty((REAL_ROWS, blocks, room), np.float64)
    scratch = ColumnScratch(reals, gpu.empty((WHOLE_ROWS, blocks, room), np.int32), room)
    centers = gpu.empty((table.count, k, 1), np.float64)
    gpu.launch(solve_columns, blocks, table.every, columns, scratch, k, centers)
    return gpu.download(centers)


class OptimumTrial(NamedTuple):
    """Groups so far apart that their means are the optimum. Each block takes several problems."""

    lengths: tuple[int, ...] = (5, 33, 200, 64, 97)
    k: int = 5

    def fault(self, gpu: Gpu) -> str | None:
        rng, edges = np.random.default_rng(0), np.cumsum([0, *self.lengths])
        groups = np.concatenate([rng.permutation(n) % self.k for n in self.lengths])
        values, weights = 1000 * groups + rng.random(len(groups)), 1 + rng.random(len(groups))
        problems = Problems(values[:, None], weights, edges, self.k, values.dtype)
        rows = CudaRows(problems, CudaTable.of(gpu, gpu.upload(problems.rows), problems))
        clusters = groups + self.k * np.arange(problems.count).repeat(self.lengths)
        means = np.bincount(clusters, weights * values) / np.bincount(clusters, weights)
        found = _on_card(rows, self.k, blocks=2).ravel()
        wrong = np.count_nonzero(~np.isclose(found, means, rtol=1e-12, atol=0))
        return f"got {wrong} of {len(means)} centres wrong" if wrong else None
