"""One level of a tree or of residual codes, on the host."""

from typing import NamedTuple, Self

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import as_float
from ..solve import Solution


class Codebook(NamedTuple):
    """What labels new rows."""

    centers: np.ndarray  # (k, d)
    parents: np.ndarray | None = None  # (k,) int32, rising; None if every row may take any centre


class Level(NamedTuple):
    codebook: Codebook
    labels: np.ndarray  # (n,) int32
    inertia: float

    @classmethod
    def of(cls, solution: Solution) -> Self:
        codebook = Codebook(to_host(solution.centers)[0])
        labels = to_host(solution.summary.labels)
        return cls(codebook, labels, as_float(solution.summary.inertia[0]))
