"""What each metric means, in NumPy.

Engines work with *costs*, which a fit lowers the weighted sum of. Under "euclidean" a cost is a
squared distance. Under "cosine" it is the same, between unit rows. Under "manhattan" it is a sum
of absolute differences.
"""

from fractions import Fraction

import numpy as np

METRICS = ("euclidean", "cosine", "manhattan")

# A squared length is gathered in this many running sums, so that vectors and warps can repeat it.
LENGTH_LANES = 8
# Outside these, float64 squares vanish or overflow, and a row has no direction.
SHORTEST_SQUARED, LONGEST_SQUARED = 1e-300, 1e300


def costs(a: np.ndarray, b: np.ndarray, metric: str) -> np.ndarray:
    """Along the last axis, added in any order: close to an engine's costs, but not bit for bit."""
    offsets = np.subtract(a, b, dtype=np.float64)
    if metric == "manhattan":
        return np.abs(offsets, out=offsets).sum(axis=-1)
    return np.einsum("...d,...d->...", offsets, offsets)


def distances_from(costs: np.ndarray, metric: str) -> np.ndarray:
    """What the caller sees. Between unit vectors, half the squared distance is 1 - cos."""
    return np.sqrt(costs) if metric == "euclidean" else costs * float(inertia_share(metric))


def distance_factor(metric: str) -> float:
    """`distances_from`, for a kernel: what a cost is multiplied by, or 0 for its root."""
    return 0.0 if metric == "euclidean" else float(inertia_share(metric))


def inertia_share(metric: str) -> Fraction:
    """Inertia, for each unit of weight times cost."""
    return Fraction(1, 2 if metric == "cosine" else 1)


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
