"""Lay out small problems for the compiled local search, and read its answers."""

import numpy as np

from gpukmeans._core.protocols import SmallSearch
from gpukmeans.kernels.cpu.runtime.rows import padded
from gpukmeans.kernels.cpu.seeding import hartigan, local_search
from gpukmeans.kernels.cpu.seeding.hartigan import CENTERS_AT_ONCE, LANES, TILE_ROWS
from .table import CpuTable, aligned_zeros

# The search takes an inertia as a difference of float64 sums of squares, and cannot be trusted
# with one below this share of them. Such are those of far outliers, and of repeated rows.
RESOLUTION = 1e-10
# With weights further apart, a light row is lost in the rounding of a heavy cluster's sum.
WIDEST_WEIGHTS = 2.0**24


def search_small(table: CpuTable, searches: list[SmallSearch], k: int) -> np.ndarray | None:
    """`Dataset.search_small`. Each problem has one thread."""
    centers = np.empty((len(searches), k, table.d))
    resolved = np.zeros(len(searches), bool)

    def search_some(_: int, first: int, stop: int) -> None:
        for at in range(first, stop):
            resolved[at] = _search(table, searches[at], centers[at])

    table.workers.run(search_some, len(searches), sum(one.nanoseconds for one in searches))
    return centers if resolved.all() else None


def _search(table: CpuTable, search: SmallSearch, centers: np.ndarray) -> bool:
    """Fill in the centres, and return whether they can be trusted."""
    n, (k, d), lightest = len(search.rows), centers.shape, search.weights.min()
    if not search.weights.max() < WIDEST_WEIGHTS * lightest:
        return False
    weights = search.weights / lightest
    pitch, tiles = padded(d + 1, LANES), -(-n // TILE_ROWS)
    most = 2 * k + local_search.FEW_MORE + CENTERS_AT_ONCE
    problem = hartigan.SmallProblem(
        rows=aligned_zeros((n, pitch), np.float32),
        tiles=aligned_zeros((tiles, d, TILE_ROWS), np.float32),
        weights=weights,
        mean_weight=weights.sum() / n,
        squares=0.0,
    )
    origin, sums = np.zeros(pitch), np.zeros((3, most, pitch))
    picks, batch = search.rows.astype(np.int32), np.zeros((min(table.batch_rows, n), pitch))
    unit, squares = hartigan.lay_out(table.source, picks, problem, batch, origin, sums[0])

    labels = np.zeros((3, tiles * TILE_ROWS), np.int32)
    costs = np.zeros((3, tiles * TILE_ROWS), np.float32)
    reals, whole = np.zeros((2, most)), np.zeros((2, most), np.int64)
    inertia = local_search.search(
        problem._replace(squares=squares),
        tuple(map(hartigan.SmallPartition, labels, costs, sums)),
        k,
        (search.fewest_rounds, search.most_rounds),
        hartigan.SmallMeans(np.zeros((most, pitch), np.float32), *np.zeros((2, most), np.float32)),
        local_search.SearchScratch(reals[0], reals[1], whole[0], whole[1], np.array([search.seed])),
    )
    best = sums[-1, :k]
    # An empty cluster's centre lands on the origin, and Lloyd's loop finds it a row.
    centers[:] = origin[:d] + best[:, :d] * (unit / np.maximum(best[:, d, None], hartigan.EMPTY))
    return bool(inertia > RESOLUTION * squares)
