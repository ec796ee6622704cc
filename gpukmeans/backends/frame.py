"""Where the bulk of the rows lies, for screens that work on a centred and scaled copy.

A frame decides only how much a screen can rule out, never a label, so a sample is enough.
"""

from typing import NamedTuple

import numpy as np

from .engine import Engine, Problems

SAMPLE_ROWS = 1024
FEWEST_SAMPLE_ROWS = 64
# Multiples of the golden ratio cover the rows evenly, and fall in step with no period.
FRACTIONS = np.arange(SAMPLE_ROWS) * ((5**0.5 - 1) / 2) % 1
ROWS_FOR_MEDIAN = 15
# Rows this many times farther out than most would cost all the others their precision.
# Rounding errors add up over the columns, so with few columns there is precision to spare.
LEAST_OUTLIER_RATIO = 8
OUTLIER_RATIO_OF_ONE_COLUMN = 128
HEADROOM = 1.2
# A screen scaled up further would tell apart distances whose float64 squares vanish.
SMALLEST_RADIUS = 2.0**-440


class Frame(NamedTuple):
    origins: np.ndarray  # (problems, d) float64
    radii: np.ndarray  # (problems,) float64: nearly every row is this close to its origin


def choose_frame(engine: Engine, sample_rows: int = SAMPLE_ROWS) -> Frame:
    sample = engine.rows_at(_sample_indices(engine.problems, sample_rows))
    size, few = sample.shape[1], np.sort(sample[:, :ROWS_FOR_MEDIAN], axis=1)
    origins = few[:, few.shape[1] // 2].copy()
    sample -= origins[:, None]
    norms = _norms(sample)
    # Rows on the median say nothing of the scale, and sparse data has mostly those.
    ranks = size - 1 - np.count_nonzero(norms, axis=1) // 5
    usual = np.sort(norms, axis=1)[np.arange(len(ranks)), ranks, None]
    ratio = max(LEAST_OUTLIER_RATIO, OUTLIER_RATIO_OF_ONE_COLUMN / sample.shape[2] ** 0.5)
    in_bulk = norms <= ratio * usual
    # In high dimensions the centres huddle around the mean, closer than a sample's median is.
    shifts = np.einsum("pn,pnd->pd", in_bulk / in_bulk.sum(axis=1, keepdims=True), sample)
    sample -= shifts[:, None]
    origins += shifts
    radii = HEADROOM * _norms(sample).max(axis=1, where=in_bulk, initial=0)
    return Frame(origins, np.where(radii > 0, np.maximum(radii, SMALLEST_RADIUS), 1.0))


def _sample_indices(problems: Problems, most: int) -> np.ndarray:
    """(problems, size) rows that have weight."""
    lengths = problems.weighted_rows()
    longest = int(lengths.max())
    size = min(most, max(FEWEST_SAMPLE_ROWS, longest // 16), longest)
    places = (lengths.cumsum() - lengths)[:, None] + (FRACTIONS[:size] * lengths[:, None]).astype(
        np.int64
    )
    return places if problems.weights is None else np.flatnonzero(problems.weights)[places]


def _norms(sample: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("pnd,pnd->pn", sample, sample))
