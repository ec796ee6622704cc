"""Where the bulk of the rows lies, for screens that work on a centred and scaled copy.

The centring decides only how much a screen can rule out, never a label, so a sample is enough.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukmeans._core.problem import Problems
from gpukmeans.kernels.cpu.assign.centering import ROWS_FOR_MEDIAN, CenteringScratch, fit_centerings
from gpukmeans.kernels.cpu.runtime.rows import Source, padded, source_of

SAMPLE_ROWS = 1024
FEWEST_SAMPLE_ROWS = 64
# Multiples of the golden ratio cover the rows evenly, and fall in step with no period.
FRACTIONS = np.arange(SAMPLE_ROWS) * ((5**0.5 - 1) / 2) % 1


class Centering(NamedTuple):
    origins: np.ndarray  # (problems, d) float64
    radii: np.ndarray  # (problems,) float64: nearly every row is this close to its origin


def choose_centering(
    problems: Problems, rows_at: Callable[[np.ndarray], np.ndarray], sample_rows: int
) -> Centering:
    """For rows that the CPU's kernels cannot read where they lie."""
    indices = sample_indices(problems, sample_rows)
    sample = rows_at(indices).reshape(indices.size, -1)
    return centering_of(source_of(sample), np.arange(indices.size).reshape(indices.shape))


def centering_of(source: Source, samples: np.ndarray) -> Centering:
    (count, size), pitch = samples.shape, padded(source.columns)
    centering = Centering(np.empty((count, source.columns)), np.empty(count))
    scratch = CenteringScratch(
        np.zeros((ROWS_FOR_MEDIAN, pitch)), np.empty((2, pitch)), np.empty(size)
    )
    fit_centerings(source, samples.astype(np.int32), scratch, *centering)
    return centering


def sample_indices(problems: Problems, most: int) -> np.ndarray:
    """(problems, size) rows that have weight."""
    lengths = problems.weighted_rows()
    longest = max(lengths.tolist())
    size = min(most, max(FEWEST_SAMPLE_ROWS, longest // 16), longest)
    places = (FRACTIONS[:size] * lengths[:, None]).astype(np.int64)
    if problems.count > 1:
        places += (lengths.cumsum() - lengths)[:, None]
    return places if problems.weights is None else np.flatnonzero(problems.weights)[places]
