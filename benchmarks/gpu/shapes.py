"""The problems that are timed, and their data, which is synthetic and needs no network."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpukmeans.backends import reference

ROUNDS = 25
GROUPS = 200
BLOCK_ROWS = 1 << 15
CHECKED_ROWS = 1 << 15


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.n}x{self.d}-k{self.k}-{self.dtype}"


SHAPES = [
    Shape(20_000, 32, 50, "float32"),
    Shape(4 << 20, 3, 256, "float32"),
    Shape(4 << 20, 128, 16, "float32"),
    Shape(1 << 20, 128, 1024, "float32"),
    Shape(1 << 20, 768, 4096, "float32"),
    Shape(1 << 20, 128, 1024, "float16"),
    Shape(1 << 19, 256, 4096, "float16"),
    Shape(1 << 20, 128, 1024, "float64"),
]
TOY_SHAPES = [Shape(150, 9, 5, "float32"), Shape(150, 9, 5, "float64"), Shape(90, 3, 4, "float16")]


def mixture(shape: Shape) -> np.ndarray:
    """Overlapping groups whose spread falls off over the columns, as that of embeddings does.

    Rows depend only on their index and d, so a shorter set is the start of a longer one.
    """
    spread = (np.arange(1, shape.d + 1) ** -0.25).astype(np.float32)
    means = 0.7 * np.random.default_rng(shape.d).standard_normal((GROUPS, shape.d), np.float32)
    X = np.empty((shape.n, shape.d), shape.dtype)

    def fill(start: int) -> None:
        block = X[start : start + BLOCK_ROWS]
        noise, groups = (np.random.default_rng([shape.d, start, part]) for part in (1, 2))
        rows = noise.standard_normal(block.shape, np.float32)
        block[:] = (rows + means[groups.integers(GROUPS, size=len(block))]) * spread

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, shape.n, BLOCK_ROWS)))
    return X


def true_labels(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """A float64 product settles all but the closest calls, and the reference settles those."""
    rows, centers = rows.astype(np.float64), centers.astype(np.float64)
    scores = np.square(centers).sum(axis=1) - 2 * rows @ centers.T
    labels, best = scores.argmin(axis=1), scores.min(axis=1, keepdims=True)
    close = (scores <= best + 1e-9 * np.abs(scores).max()).sum(axis=1) > 1
    labels[close] = reference.nearest(rows[close], centers)
    return labels


def save(shape: Shape, folder: Path) -> None:
    X = mixture(shape)
    np.save(folder / f"{shape}.npy", X)
    np.save(folder / f"{shape}-labels.npy", true_labels(X[:CHECKED_ROWS], X[-shape.k :]))


def load(shape: Shape, folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, the starting centres, and the first rows' true labels for those centres."""
    X = np.load(folder / f"{shape}.npy")
    return X, X[-shape.k :].copy(), np.load(folder / f"{shape}-labels.npy")
