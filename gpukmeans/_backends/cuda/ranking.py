"""The GPU's `Ranking`. Rows with no shortlist are scored against every centre, in batches."""

from typing import NamedTuple

import numpy as np

from gpukmeans.kernels.cuda.assign import ranking
from gpukmeans.kernels.cuda.assign.centers import CenterForms
from gpukmeans.kernels.cuda.assign.differences import TILE_ROWS
from gpukmeans.kernels.cuda.assign.minima import CHUNK
from gpukmeans.kernels.cuda.assign.verify import Candidates
from gpukmeans.kernels.cuda.runtime import warp
from gpukmeans.kernels.cuda.runtime.selection import Selection
from . import copies, plans
from .assigner import Choices
from .gpu import NULL, DeviceArray
from .rows import CudaRows
from .shortlists import find_shortlists

# A batch's scores number about a third of X's values, within these limits. Fewer would leave the
# card idle between launches.
FEWEST_SCORES, MOST_SCORES = 1 << 22, 1 << 25
NO_SHORTLISTS = ranking.TensorShortlists(
    Candidates(NULL, NULL, NULL, 0), Selection(NULL, NULL, NULL, False)
)


class _Wanted(NamedTuple):
    """The centres of a call to `nearest`, and where its answers go."""

    exact: ranking.ExactCenters
    singles: CenterForms
    found: ranking.Nearest


class CudaRanking:
    def __init__(self, rows: CudaRows, centers: np.ndarray, choices: Choices) -> None:
        self._rows, self._table, self._gpu = rows, rows.table, rows.table.gpu
        self._centers, self._k, metric = centers, len(centers), rows.problems.metric
        self._choices, self.crowded_rows = choices, 0
        self._manhattan = metric.absolute
        self._factor = metric.distance_factor

    def _by_column(self) -> ranking.ExactCenters:
        """So that lanes with neighbouring centres read neighbouring values."""
        columns = self._gpu.upload(np.ascontiguousarray(self._centers.T, np.float64))
        return ranking.ExactCenters(columns, 1, self._k, self._k, self._manhattan, self._factor)

    def all_distances(self, dtype: np.dtype) -> DeviceArray:
        distances = self._gpu.empty((self._table.n, self._k), dtype)
        self._measure(self._table.every, self._by_column(), distances)
        return distances

    def _measure(self, batch: Selection, exact: ranking.ExactCenters, out: DeviceArray) -> None:
        table, bits = self._table, min(plans.bits_to_count(self._k), warp.LANE_BITS)
        targets = (True, out, NULL) if out.dtype == np.float64 else (False, NULL, out)
        self._gpu.launch(
            ranking.all_distances(table.kind),
            table.team_grid(ranking.THREADS, bits, len(out)),
            *(table.rows, batch, exact, bits, out.shape[1], *targets),
        )

    def nearest(self, count: int) -> tuple[DeviceArray, DeviceArray]:
        table, gpu, k = self._table, self._gpu, self._k
        found = ranking.Nearest(
            gpu.empty((table.n, count), np.int32), gpu.empty((table.n, count), np.float64), count
        )
        points = gpu.upload(self._centers[None].astype(np.float64))
        exact = ranking.ExactCenters(points, table.d, 1, k, self._manhattan, self._factor)
        lossless = table.kind.real is np.float32 and self._centers.dtype == np.float32
        singles = copies.single_centers(table, points, lossless)
        wanted = _Wanted(exact, singles, found)
        lists = (
            None if self._manhattan else find_shortlists(self._rows, singles, count, self._choices)
        )
        if lists is None:
            self._score_all(wanted, table.n, NULL)
        else:
            crowded = table.every._replace(
                counts=gpu.zeros(1, np.int32), rows=gpu.empty(table.n, np.int32)
            )
            self._rank(wanted, table.every, table.n, NULL, ranking.TensorShortlists(lists, crowded))
            self.crowded_rows = int(gpu.download(crowded.counts)[0])
            if self.crowded_rows:
                self._score_all(wanted, self.crowded_rows, crowded.rows)
        return found.indices, found.distances

    def _rank(
        self,
        wanted: _Wanted,
        batch: Selection,
        size: int,
        scores: DeviceArray,
        shortlists: ranking.TensorShortlists = NO_SHORTLISTS,
    ) -> None:
        grid = self._table.flat_grid(ranking.THREADS, size * warp.LANES)
        room = shortlists.candidates.room or self._k
        costs = self._gpu.empty((grid[1] * ranking.THREADS // warp.LANES, room), np.float64)
        self._gpu.launch(
            ranking.rank_scores(self._table.kind),
            grid,
            *(self._table.rows, batch, wanted.exact, wanted.singles, scores, shortlists),
            *(costs, room, wanted.found),
        )

    def _score_all(self, wanted: _Wanted, n: int, listed: DeviceArray) -> None:
        """For the n rows that are `listed`, or for all."""
        table, gpu, singles = self._table, self._gpu, wanted.singles
        if self._manhattan:
            by_column = self._by_column()
        else:
            centerings = self._rows.single_centerings
            gpu.run([copies.preparing(table, singles, centerings)])

        pitch = singles.chunks * CHUNK
        budget = min(max(table.n * table.d // 3, FEWEST_SCORES), MOST_SCORES)
        step = plans.round_up(max(1, min(n, budget // pitch)), TILE_ROWS)
        firsts = np.arange(0, n, step)
        extents = gpu.upload(np.array([firsts, np.diff(firsts, append=n)], np.int32).T)
        scores = gpu.empty((step, pitch), np.float32)
        plan = plans.plan_direct(table.size(self._k)._replace(n=step), table.card)
        tiles = min(step // TILE_ROWS * plan.most_slices, plan.blocks)
        for at in range(len(firsts)):
            batch = Selection(extents[at, :1], extents[at, 1:], listed, listed is not NULL)
            if self._manhattan:
                self._measure(batch, by_column, scores)
            else:
                gpu.launch(
                    ranking.score_all(table.kind),
                    (1, tiles),
                    *(table.rows, batch, centerings.for_rows, singles),
                    *(plan.team_bits, plan.most_slices, scores),
                    threads=plan.threads,
                    shared_bytes=plan.shared_bytes,
                )
            self._rank(wanted, batch, step, scores.view(np.int32))
