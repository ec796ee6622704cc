"""Lay out a small problem for the compiled local search, and read its answer."""

import numpy as np

from gpukmeans.kernels.cpu.runtime.rows import padded
from gpukmeans.kernels.cpu.seeding import hartigan, local_search
from gpukmeans.kernels.cpu.seeding.hartigan import LANES, TILE_ROWS

from .table import aligned_zeros

P = np.array([1, .05, .4, 2, 2, 4, 12, 1, 3, 3e-4, 2, .2, .01, 1e-4, 2, .5, 0.01, 2, .06, 9])
RESOLUTION = 1e-10


def search_small(rows, weights, k, rounds, seed, raw=False):
    n, d = rows.shape
    rt = n * (2 + d / 8 + k * (d + 2) / 50) + k * k * (d + 16) / 30 + 300
    fewest = int((150e3 + 30e3 * k) / rt); rounds = int(fewest + 40 + .8 * k)
    origin = np.einsum("n,nd->d", weights / (total_weight := weights.sum()), rows)
    rows -= origin
    scale = max(rows.max(), -rows.min())
    if not scale > 0:
        return None
    padded_rows = aligned_zeros((padded(n, TILE_ROWS), padded(d + 1, LANES)), np.float32)
    np.divide(rows, scale, out=padded_rows[:n, :d], casting="same_kind")
    padded_rows[:n, d] = 1
    tiles = aligned_zeros((len(padded_rows) // TILE_ROWS, d, TILE_ROWS), np.float32)
    tiles[:] = padded_rows[:, :d].reshape(-1, TILE_ROWS, d).transpose(0, 2, 1)
    most, pitch = 2 * k + 8, padded_rows.shape[1]
    sums = np.zeros((3, most, pitch))
    labels, costs = np.zeros((2, len(padded_rows)), np.int32), np.zeros((2, len(padded_rows)), np.float32)
    r = padded_rows[:n].astype(float)
    sums[0, 0] = weights @ r
    sq = weights @ np.einsum('nd,nd->n', r, r)
    problem = hartigan.SmallProblem(padded_rows[:n], tiles, weights, total_weight / n, sq)
    partitions = map(hartigan.Partition, labels, costs, sums)
    means = hartigan.Means(np.zeros((most, pitch), np.float32), *np.zeros((2, most), np.float32))
    scratch = local_search.SearchScratch(*np.zeros((2, most)), *np.zeros((2, most), np.int64), np.array([seed]))
    best = sums[2, :k]
    inertia = local_search.search(problem, *partitions, means, scratch, fewest, rounds, best, P)
    if raw: return inertia * scale**2
    return origin + best[:, :d] / best[:, d, None] * scale
