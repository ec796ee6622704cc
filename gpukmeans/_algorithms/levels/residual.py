"""Residual codes: each level clusters what is left of the rows once the levels above are taken."""

from collections.abc import Callable, Sequence

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array, allowing_underflow
from gpukmeans._core.progress import tell_level
from gpukmeans._core.protocols import Dataset
from gpukmeans._core.shards import ComputedShard, Shards
from ..solve import Config, Observer, solve
from .codebook import Level

# The centres are gathered for so few values at a time that they stay in the cache.
BLOCK_VALUES = 1 << 16


def fit_codebooks(
    rows: Array,
    open_for: Callable[[Array, Config], Dataset],
    configs: Sequence[Config],
    init: str,
    observers: Sequence[Observer],
) -> list[Level]:
    levels: list[Level] = []
    for depth, config in enumerate(configs):
        tell_level(depth, len(configs))
        if levels:
            rows = residuals(rows, levels[-1].codebook.centers, levels[-1].labels, depth > 1)
        levels.append(Level.of(solve(open_for(rows, config), config, init, observers)))
    return levels


def residuals(rows: Array, centers: np.ndarray, labels: np.ndarray, reuse: bool) -> Array:
    """Each row less its centre, in the centres' type. `reuse` allows writing over the rows.

    Rows that are read in blocks stay so, and the others are subtracted on the host.
    """
    if isinstance(rows, Shards):

        def read(span: slice) -> np.ndarray:
            return residuals(rows.read(span), centers, labels[span], reuse=False)

        return Shards([ComputedShard("the residuals", rows.shape, centers.dtype, read)])
    rows = to_host(rows)
    return _subtract(rows, centers, labels, rows if reuse else np.empty(rows.shape, centers.dtype))


@allowing_underflow
@np.errstate(over="ignore")  # The next level refuses an infinite residual.
def _subtract(
    rows: np.ndarray, centers: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> np.ndarray:
    step = max(1, BLOCK_VALUES // rows.shape[1])
    for first in range(0, len(rows), step):
        block = slice(first, first + step)
        own = rows[block].astype(centers.dtype, copy=False)
        np.subtract(own, centers.take(labels[block], axis=0), out=out[block])
    return out
