"""The problems that are timed, and their data, which is synthetic and needs no network."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.backends import reference
from gpukmeans.backends.placement import to_host

GROUPS = 200
CHECKED_ROWS = 1 << 15


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    dtype: str
    problems: int = 1
    rounds: int = 25

    def __str__(self) -> str:
        batch = f"{self.problems}x" if self.problems > 1 else ""
        return f"{batch}{self.n}x{self.d}-k{self.k}-{self.dtype}"


SHAPES = [
    Shape(20_000, 32, 50, "float32"),
    Shape(4 << 20, 3, 256, "float32"),
    Shape(4 << 20, 128, 16, "float32"),
    Shape(1 << 20, 128, 1024, "float32"),
    Shape(1 << 20, 768, 4096, "float32"),
    Shape(1 << 20, 128, 1024, "float16"),
    Shape(1 << 19, 256, 4096, "float16"),
    Shape(1 << 20, 128, 1024, "float64"),
    # Batches, as in attention and in product quantisation.
    Shape(75_000, 128, 1000, "float16", problems=32, rounds=2),
    Shape(1 << 16, 8, 256, "float32", problems=96),
]
TOY_SHAPES = [
    *(Shape(150, 9, 5, "float32"), Shape(150, 9, 5, "float64")),
    Shape(90, 3, 4, "float16", problems=2, rounds=2),
]


def mixture(shape: Shape, xp: ModuleType) -> Any:
    """(problems, n, d) rows of overlapping groups, whose spread falls off as embeddings' does."""
    rng, size = xp.random.default_rng(shape.d), (shape.problems, shape.n)
    means = 0.7 * rng.standard_normal((GROUPS, shape.d), dtype=np.float32)
    X = rng.standard_normal((*size, shape.d), dtype=np.float32)
    X += means[rng.integers(GROUPS, size=size)]
    X *= xp.arange(1, shape.d + 1, dtype=np.float32) ** -0.25
    return X.astype(shape.dtype, copy=False)


def true_labels(rows: Any, centers: Any) -> np.ndarray:
    """A float64 product settles all but the closest calls, and the reference settles those."""
    rows, centers = rows.astype(np.float64), centers.astype(np.float64)
    scores = (centers * centers).sum(axis=1) - 2 * rows @ centers.T
    labels, best = to_host(scores.argmin(axis=1)), scores.min(axis=1, keepdims=True)
    close = (scores <= best + 1e-9 * abs(scores).max()).sum(axis=1) > 1
    labels[to_host(close)] = reference.nearest(to_host(rows[close]), to_host(centers))
    return labels
