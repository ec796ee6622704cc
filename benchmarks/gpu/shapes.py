"""The problems that are timed, and their data. None of it needs the network."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._backends import reference
from gpukmeans._core.placement import to_host
from . import photographs

GROUPS = 200
CHECKED_ROWS = 1 << 15


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    dtype: str = "float32"
    data: str = "mixture"
    problems: int = 1
    rounds: int = 25

    def __str__(self) -> str:
        batch = f"{self.problems}x" if self.problems > 1 else ""
        return f"{self.data}-{batch}{self.n}x{self.d}-k{self.k}-{self.dtype}"


TYPICAL = Shape(1 << 20, 128, 1024)
MIXTURES = [
    Shape(20_000, 32, 50),
    Shape(4 << 20, 3, 256),
    Shape(4 << 20, 128, 16),
    TYPICAL,
    Shape(1 << 20, 768, 4096),
    Shape(1 << 20, 128, 1024, "float16"),
    Shape(1 << 19, 256, 4096, "float16"),
]
# A mixture's separate groups flatter bounds. These have none.
SIFT = Shape(1 << 20, 128, 1024, data="sift")
UNGROUPED = [
    SIFT,
    SIFT._replace(k=8192),
    Shape(1 << 20, 192, 256, data="patches"),
    Shape(4 << 20, 3, 64, data="patches"),
    Shape(1 << 20, 128, 1024, data="gaussian"),
]
# As in product quantisation, and in attention.
BATCHES = [
    Shape(1 << 16, 8, 256, problems=96),
    Shape(75_000, 128, 1000, "float16", problems=32, rounds=2),
]
FAMILIES = {
    "mixtures": MIXTURES,
    "real data and one Gaussian": UNGROUPED,
    "batches": BATCHES,
    "float64": [Shape(1 << 20, 128, 1024, "float64"), Shape(1 << 20, 768, 4096, "float64")],
}
# For the steps of the starts and of `nearest`, from where they should barely pay.
STEPPED = [Shape(20_000, 32, 200), TYPICAL, MIXTURES[1]]
TOY_FAMILIES = {
    "toys": [Shape(150, 9, 5), Shape(150, 9, 5, "float64")],
    "batches": [Shape(90, 3, 4, "float16", "gaussian", problems=2, rounds=2)],
}
# For the CPU's threads.
THREADED = [
    Shape(2 << 20, 3, 64),
    Shape(500_000, 13, 30, "float64"),
    Shape(300_000, 128, 16),
    Shape(100_000, 128, 1024),
    Shape(1 << 20, 128, 1024),
]


def _mixture(shape: Shape, xp: ModuleType) -> Any:
    """Overlapping groups, whose spread falls off along the columns as embeddings' does."""
    rng, size = xp.random.default_rng(shape.d), (shape.problems, shape.n)
    means = 0.7 * rng.standard_normal((GROUPS, shape.d), dtype=np.float32)
    X = rng.standard_normal((*size, shape.d), dtype=np.float32)
    X += means[rng.integers(GROUPS, size=size)]
    X *= xp.arange(1, shape.d + 1, dtype=np.float32) ** -0.25
    return X


def _gaussian(shape: Shape, xp: ModuleType) -> Any:
    size = shape.problems, shape.n, shape.d
    return xp.random.default_rng(shape.d).standard_normal(size, dtype=np.float32)


BUILDERS = {
    "mixture": _mixture,
    "gaussian": _gaussian,
    "sift": lambda shape, xp: xp.asarray(photographs.dense_sift(shape.n)[None]),
    "patches": lambda shape, xp: xp.asarray(photographs.patches(shape.n, shape.d)[None]),
}


@functools.lru_cache(maxsize=1)
def rows_and_start(shape: Shape, xp: ModuleType) -> tuple[Any, Any]:
    """(problems, n, d) rows, and (problems, k, d) different ones of them to start from."""
    X = BUILDERS[shape.data](shape, xp).astype(shape.dtype, copy=False)
    if shape.data in ("mixture", "gaussian"):
        return X, X[:, -shape.k :].copy()
    _, firsts = np.unique(to_host(X[0, : 4 * shape.k]), axis=0, return_index=True)
    return X, X[:, xp.asarray(np.sort(firsts)[: shape.k])].copy()


def true_labels(rows: Any, centers: Any) -> np.ndarray:
    """A float64 product settles all but the closest calls, and the reference settles those."""
    rows, centers = rows.astype(np.float64), centers.astype(np.float64)
    scores = (centers * centers).sum(axis=1) - 2 * rows @ centers.T
    labels, best = to_host(scores.argmin(axis=1)), scores.min(axis=1, keepdims=True)
    close = (scores <= best + 1e-9 * abs(scores).max()).sum(axis=1) > 1
    labels[to_host(close)] = reference.nearest(to_host(rows[close]), to_host(centers))
    return labels
