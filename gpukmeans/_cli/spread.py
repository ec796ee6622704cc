"""How widely each column varies."""

import numpy as np

from gpukmeans._core.shards import Shards
from gpukmeans._io.scaling import Scaling

BLOCK_VALUES = 1 << 16


def moments(X: np.ndarray | Shards) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance, with no float64 copy of X."""
    step = max(1, BLOCK_VALUES // X.shape[1])
    blocks = [slice(start, start + step) for start in range(0, len(X), step)]
    # Measured from the first row, a constant column's variance is exactly 0.
    first = X[:1][0].astype(np.float64)
    mean = first + sum((X[block] - first).sum(axis=0) for block in blocks) / len(X)
    return mean, np.asarray(
        sum(np.square(X[block] - mean).sum(axis=0) / len(X) for block in blocks)
    )


def standardizing(X: np.ndarray | Shards) -> Scaling:
    mean, variance = moments(X)
    return Scaling(mean, np.where(variance > 0, np.sqrt(variance), 1))
