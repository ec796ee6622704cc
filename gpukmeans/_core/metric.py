"""What each metric means, in NumPy.

Backends work with *costs*, and a fit lowers their weighted sum. Under "euclidean" a cost is a
squared distance. Under "cosine" it is the same, between rows of unit length. Under "manhattan" it
is a sum of absolute differences.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

MetricName = Literal["euclidean", "cosine", "manhattan"]

# A squared length is gathered in this many running sums, so that vectors and warps can repeat it.
LENGTH_LANES = 8
# Outside these, float64 squares vanish or overflow, and a row has no direction.
SHORTEST_SQUARED, LONGEST_SQUARED = 1e-300, 1e300


@dataclass(frozen=True)
class Metric:
    name: MetricName
    absolute: bool = False  # Costs add absolute differences, not squares, so centres are medians.
    unit_length: bool = False  # Rows and centres are scaled to length 1 first.
    takes_root: bool = False  # The distance that users see is the square root of the cost.
    inertia_share: Fraction = Fraction(1)  # the inertia for each unit of weight times cost

    def costs(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Along the last axis, added in any order: close to a backend's, but not bit for bit."""
        offsets = np.subtract(a, b, dtype=np.float64)
        if self.absolute:
            return np.abs(offsets, out=offsets).sum(axis=-1)
        return np.einsum("...d,...d->...", offsets, offsets)

    def distances(self, costs: np.ndarray) -> np.ndarray:
        """What users see for these costs."""
        return np.sqrt(costs) if self.takes_root else costs * self.distance_factor

    def costs_at(self, distances: np.ndarray) -> np.ndarray:
        """The reverse of `distances`, to within rounding, in a new array."""
        return np.square(distances) if self.takes_root else distances / self.distance_factor

    @property
    def distance_factor(self) -> float:
        """`distances`, for a kernel: what a cost is multiplied by, or 0 to take its root."""
        return 0.0 if self.takes_root else float(self.inertia_share)


EUCLIDEAN = Metric("euclidean", takes_root=True)
# Between unit vectors, half the squared distance is 1 - cos.
COSINE = Metric("cosine", unit_length=True, inertia_share=Fraction(1, 2))
MANHATTAN = Metric("manhattan", absolute=True)
METRICS: dict[str, Metric] = {metric.name: metric for metric in (EUCLIDEAN, COSINE, MANHATTAN)}


def unit_tolerance(dtype: np.dtype, columns: int) -> float:
    """The squared length of a row that was scaled and rounded to `dtype` is this close to 1."""
    return 2.0**-22 if dtype.itemsize == 4 else (columns + 16) * 2.0**-52


def row_scales(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """What brings each of (..., d) rows to unit length; NaN for a row with no direction.

    A row of unit length, as far as `dtype` can tell, is left alone. Otherwise the centre of equal
    rows could differ from them, and an empty cluster would take them over for ever.
    """
    *shape, columns = rows.shape
    squares = np.zeros((*shape, -(-columns // LENGTH_LANES), LENGTH_LANES))
    with np.errstate(all="ignore"):
        np.square(rows, out=squares.reshape(*shape, -1)[..., :columns], dtype=np.float64)
        # Unlike `sum`, this promises the order.
        sums = squares.cumsum(axis=-2, out=squares)[..., -1, :]
        while (half := sums.shape[-1] // 2) > 0:
            sums = sums[..., :half] + sums[..., half:]
        return scales_from(sums[..., 0], unit_tolerance(dtype, columns))


def scales_from(squared: np.ndarray, tolerance: float) -> np.ndarray:
    squared = np.where(
        (squared >= SHORTEST_SQUARED) & (squared <= LONGEST_SQUARED), squared, np.nan
    )
    return np.where(np.abs(squared - 1) <= tolerance, 1.0, 1 / np.sqrt(squared))


def unit_rows(rows: np.ndarray, dtype: np.dtype, scales: np.ndarray | None = None) -> np.ndarray:
    """Each value times its row's scale, in float64, rounded to `dtype`. Twice is as once."""
    scales = row_scales(rows, dtype) if scales is None else scales
    with np.errstate(under="ignore", invalid="ignore"):
        return (rows.astype(np.float64) * scales[..., None]).astype(dtype, copy=False)


def as_metric(metric: object) -> Metric:
    if not (isinstance(metric, str) and metric in METRICS):
        raise ValueError(f"metric must be one of {list(METRICS)}, but is {metric!r}")
    return METRICS[metric]
