"""The origin and the radius of a ball that holds most of the rows, estimated from a sample.

Rows far from the sample's median are set aside as outliers. The origin is the mean of the rest.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline, kernel
from ..runtime.rows import ROW_LANES, Doubles, Source, read_picks
from ..runtime.simd import load, maximum, minimum, splat, store
from .distances import distance_to

ROWS_FOR_MEDIAN = 15
# Rows this many times farther out than most would cost all the others their precision.
# Rounding errors add up over the columns, so with few columns there is precision to spare.
LEAST_OUTLIER_RATIO = 8
OUTLIER_RATIO_OF_ONE_COLUMN = 128
HEADROOM = 1.2
# A screen scaled up further would tell apart distances whose float64 squares vanish.
SMALLEST_RADIUS = 2.0**-440


class CenteringScratch(NamedTuple):
    batch: np.ndarray  # (ROWS_FOR_MEDIAN, padded d) float64 zeros
    points: np.ndarray  # (2, padded d) float64
    norms: np.ndarray  # (rows in a sample,) float64


@inline
def _take_median(batch: np.ndarray, count: int, median: np.ndarray) -> None:
    """Of each column. The rows are left half sorted."""
    for j in range(0, batch.shape[1], ROW_LANES):
        low = splat(Doubles, 0)
        for place in range(count // 2 + 1):
            low = load(Doubles, batch, (place, j))
            for later in range(place + 1, count):
                other = load(Doubles, batch, (later, j))
                store(batch, (later, j), maximum(low, other))
                low = minimum(low, other)
        store(median, j, low)


@inline
def _usual_norm(norms: np.ndarray) -> float:
    """The 80th percentile of the distances to the median.

    Zeros are left out: they say nothing of the scale, and mostly empty rows give many of them.
    """
    allowed, too_low, usual = 0, -1.0, np.inf
    for norm in norms:
        allowed += norm > 0
    for norm in norms:
        if too_low < norm < usual:
            above = 0
            for at in range(len(norms)):
                above += norms[at] > norm
            too_low, usual = (norm, usual) if above > allowed // 5 else (too_low, norm)
    return usual


@kernel
def fit_centerings(
    source: Source,
    samples: np.ndarray,
    scratch: CenteringScratch,
    origins: np.ndarray,
    radii: np.ndarray,
) -> None:
    """`samples` is (problems, size) int32 row numbers. Values that are not finite do no harm."""
    batch, norms, median, mean = scratch.batch, scratch.norms, scratch.points[0], scratch.points[1]
    ratio = max(LEAST_OUTLIER_RATIO, OUTLIER_RATIO_OF_ONE_COLUMN / np.sqrt(source.columns))
    for problem in range(len(samples)):
        sample, radius = samples[problem], 0.0
        read_picks(source, sample, min(len(sample), ROWS_FOR_MEDIAN), batch)
        _take_median(batch, min(len(sample), ROWS_FOR_MEDIAN), median)
        for r in range(len(sample)):
            read_picks(source, sample[r:], 1, batch)
            norms[r] = distance_to(batch, 0, median)
        limit, in_bulk = ratio * _usual_norm(norms), 0

        # In high dimensions the centres lie nearer to the mean than to a small sample's median.
        for r in range(len(sample)):
            if norms[r] <= limit:
                read_picks(source, sample[r:], 1, batch)
                in_bulk += 1
                for j in range(0, len(mean), ROW_LANES):
                    row = load(Doubles, batch, (0, j))
                    old = load(Doubles, mean, j) if in_bulk > 1 else row
                    store(mean, j, old + (row - old) * (1 / in_bulk))
        for r in range(len(sample)):
            if norms[r] <= limit:
                read_picks(source, sample[r:], 1, batch)
                distance = distance_to(batch, 0, mean)
                radius = max(radius, distance) if distance < np.inf else np.inf

        usable = in_bulk > 0 and radius < np.inf
        radii[problem] = max(HEADROOM * radius, SMALLEST_RADIUS) if usable and radius else 1.0
        for j in range(source.columns):
            origins[problem, j] = mean[j] if usable else 0.0
