"""How good a set of centres is, measured the same way for every library."""

import numpy as np

import gpukmeans


def inertia_of(X: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> float:
    centers = centers.astype(np.float64)
    blocks = (slice(start, start + 8192) for start in range(0, len(X), 8192))
    return sum(np.square(X[block] - centers[labels[block]]).sum() for block in blocks)


def error_of(X: np.ndarray, centers: np.ndarray) -> float:
    """The inertia with each row at its nearest centre."""
    centers = np.unique(centers, axis=0).astype(np.float64)
    labels = gpukmeans.fit(centers, len(centers), centers, max_iter=1, backend="cpu").predict(X)
    return inertia_of(X, centers, labels)
