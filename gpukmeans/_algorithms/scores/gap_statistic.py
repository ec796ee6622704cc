"""The gap statistic of Tibshirani, Walther and Hastie.

It says how much less scatter a fit leaves than k clusters would in uniform data of the same
covariance. They simulate that data. Here a formula stands in, so nothing but X itself is fitted.
"""

import math

import numpy as np

from ..starts.samples import TINY

# The covariance is taken from at most this many values, and not at all from fewer rows than this.
COVARIANCE_VALUES, FEWEST_COVARIANCE_ROWS = 1 << 21, 256

# What data with no clusters can gain on the formula, as a share of the variance that the cells
# divide: by cells rounder than boxes, and by chance, for each unit of sqrt(k / n) and of k / n.
# The last two were fitted so that uniform noise of 20 rows or more stays below a gap of 0.
ROUNDER_CELLS, CHANCE, CROWDING = 0.06, 1.3, 3


class UniformReference:
    """Uniform data with the covariance of the sampled `rows`, and of `n` rows itself."""

    def __init__(self, rows: np.ndarray, steps: np.ndarray, n: float, on_sphere: bool) -> None:
        """`steps` are what the columns are rounded to."""
        d, self._n = rows.shape[1], n
        self._variances, self._floor = np.full(d, 1 / d), 0.0
        rows = rows - rows.mean(axis=0)
        if not (largest := np.abs(rows).max()):
            return
        rows /= largest
        # A value that is rounded to a step stands for a range, whose variance is step² / 12.
        # Without it, enough centres would leave no scatter in any table of whole numbers.
        self._floor = np.square(steps / largest).sum() / 12 / np.square(rows).mean(axis=0).sum()
        # Nor would a sphere leave as much as a solid. This is the radius' share of a Gaussian.
        self._floor += on_sphere / (2 * d)
        if (most := COVARIANCE_VALUES // d) >= FEWEST_COVARIANCE_ROWS:
            self._variances = _principal_shares(rows[:: math.ceil(len(rows) / most)])

    def gap(self, drop: float, k: int) -> float:
        """`drop` is the log of the scatter at 1 cluster over that at k."""
        n = self._n
        if self._floor:
            drop = math.log1p(self._floor) - math.log(math.exp(min(-drop, 1)) + self._floor)
        level = _level_of_cells(self._variances, k)
        left, axes = np.minimum(self._variances, level).sum(), (self._variances > level).sum()
        luck = axes * (ROUNDER_CELLS + CHANCE * math.sqrt(k / n)) + CROWDING * k / n
        # Whatever the data, k means fit k of its rows' worth of scatter.
        fitted = math.log1p(-(k - 1) / (max(n, k + 1) - 1))
        return drop + math.log(left) + fitted - luck * level / left


def _level_of_cells(variances: np.ndarray, k: int) -> float:
    """The most variance along any axis that k equal cells of a uniform box leave.

    Cutting an axis in m divides its variance by m². The best cuts bring the largest variances
    down to one level, and their m multiply to k.
    """
    cut = np.arange(1, len(variances) + 1)
    return np.exp((np.log(np.maximum(variances, TINY)).cumsum() - 2 * math.log(k)) / cut).max()


def _principal_shares(rows: np.ndarray) -> np.ndarray:
    """Each principal axis' share of the variance of centred rows, largest first."""
    products = rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T
    variances = np.maximum(np.linalg.eigvalsh(products)[::-1], TINY)
    return variances / variances.sum()
