"""What is to be clustered: the rows of one or more problems, and the largest sizes and values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from .metric import EUCLIDEAN, Metric

# Past these, float64 squares overflow or vanish.
LARGEST_VALUE = 1e150
SMALLEST_SPREAD = 1e-150
# Labels and the lists of rows are int32, and a limb of an exact sum has room for this many rows.
MOST_ROWS = 2**31 - 1
# A sum of this many squares of the largest difference is still finite.
MOST_COLUMNS = 2**24
# Underflow is part of the arithmetic here, whatever the caller has asked NumPy to do about it.
allowing_underflow = np.errstate(under="ignore")

# A NumPy array, or a CuPy array on any device. Annotations say np.ndarray where it is the former.
Array = Any


def center_dtype(rows: Array) -> np.dtype:
    """The narrowest of float32 and float64 that holds every value of the rows' type."""
    narrow = rows.dtype.itemsize <= (4 if rows.dtype.kind == "f" else 2)
    return np.dtype(np.float32 if narrow else np.float64)


@dataclass(frozen=True)
class Problems:
    rows: Array  # (n, d), of any real type and layout, or `shards.LazyRows`; never written
    weights: np.ndarray | None  # (n,) float64, finite and not negative; None means all ones
    edges: np.ndarray  # (problems + 1,) int64: problem p has rows edges[p] to edges[p + 1]
    k: int  # no call to `start` brings more centres a problem than this
    center_dtype: np.dtype  # float32 or float64; holds every centre, but not always every row
    metric: Metric = EUCLIDEAN
    locate: Callable[[int], tuple[str, int]] | None = None  # a row's file, and its number there
    library: str = "cupy"  # whose array the rows are a view of, if they are on a GPU

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    @property
    def sparse(self) -> bool:
        """Whether the rows are a SciPy CSR array. If so, d may be too large for many dense rows."""
        return hasattr(self.rows, "indptr")

    @property
    def has_exact_start(self) -> bool:
        """Whether the global optimum can be found: in one column, under "euclidean"."""
        return self.rows.shape[1] == 1 and self.metric == EUCLIDEAN

    def span(self, problem: int) -> slice:
        return slice(int(self.edges[problem]), int(self.edges[problem + 1]))

    def batches(self, span: slice) -> Iterator[np.ndarray]:
        """The indices in the span, so few at a time that their rows take little memory."""
        step = max(1, (1 << 16) // self.rows.shape[1])
        for start in range(span.start, span.stop, step):
            yield np.arange(start, min(start + step, span.stop))

    def with_rows(self, rows: Array, weights: np.ndarray | None) -> "Problems":
        """One problem like these, over other rows."""
        return self.sampled(rows, (1, rows.shape[0]), weights)

    def name_of(self, problem: int) -> str:
        return "X" if self.count == 1 else f"Xs[{problem}]"

    def sampled(
        self,
        rows: Array,
        shape: tuple[int, ...],
        weights: np.ndarray | None,
        k: int | None = None,
        edges: np.ndarray | None = None,
    ) -> "Problems":
        """Problems like these over other rows, which are (problems, rows in each) end to end.

        With `edges`, the problems differ in length, and `shape` is not used.
        """
        weights = None if weights is None else weights.ravel()
        edges = np.arange(shape[0] + 1) * shape[1] if edges is None else edges
        return replace(self, rows=rows, weights=weights, edges=edges, k=k or self.k, locate=None)

    def weighted_rows(self) -> np.ndarray:
        """How many rows of each problem have a positive weight."""
        if self.weights is None:
            return self.edges[1:] - self.edges[:-1]
        return np.add.reduceat(self.weights > 0, self.edges[:-1], dtype=np.int64)


def as_float(value: Fraction) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf
