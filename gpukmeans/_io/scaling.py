"""A shift and a scale for each column, which a model carries and applies to new rows."""

from functools import partial
from typing import Any

import numpy as np

from gpukmeans._core.placement import beside, device_of, library_of, selecting, to_host
from gpukmeans._core.problem import Array, center_dtype
from gpukmeans._core.shards import LazyRows
from .arrays import as_data
from .conversion import on_host
from .sparse import is_sparse

BLOCK_VALUES = 1 << 16
BLOCK_VALUES_ON_A_GPU = 1 << 24


def _cast(values: Array, out: Array) -> Array:
    if (gpu := device_of(values)) is None:
        out[:] = values
        return out
    from gpukmeans._backends.cuda.gpu import open_gpu
    from gpukmeans._backends.cuda.table import converted

    return converted(open_gpu(gpu), values, out.dtype, out)


class Scaling:
    """z = (x - offsets) / scales, computed in float64 and rounded to the centres' type.

    Attributes:
        offsets: (d,) float64, finite.
        scales: (d,) float64, finite and above 0.
    """

    def __init__(self, offsets: object, scales: object) -> None:
        self.offsets = on_host(offsets, "offsets").astype(np.float64)
        self.scales = on_host(scales, "scales").astype(np.float64)
        if self.offsets.ndim != 1 or self.offsets.shape != self.scales.shape:
            raise ValueError(
                "offsets and scales must each have one value for each column, but have shapes "
                f"{self.offsets.shape} and {self.scales.shape}"
            )
        if not (np.isfinite([self.offsets, self.scales]).all() and (self.scales > 0).all()):
            raise ValueError("offsets must be finite, and scales finite and above 0")

    def apply(self, X: object) -> Any:
        """X in scaled units, in X's library. Fit this, so that `predict(X)` sees the same bits."""
        data = as_data(X, width=len(self.scales))
        return data.home.give_back_exactly(self.scaled_rows(data.rows, center_dtype(data.rows)))

    def undo(self, points: object) -> np.ndarray:
        """Scaled points, such as the centres, in the original units: NumPy float64."""
        rows = as_data(points, "points", len(self.scales)).rows
        return to_host(rows).astype(np.float64) * self.scales + self.offsets

    def scaled_rows(self, rows: Array, dtype: np.dtype) -> Array:
        if isinstance(rows, LazyRows):
            return rows.mapped(partial(self.scaled_rows, dtype=dtype), dtype)
        if is_sparse(rows):
            raise ValueError("X is sparse, and shifting would fill it in; pass X.toarray()")
        library = library_of(rows)
        step = max(1, (BLOCK_VALUES if library is np else BLOCK_VALUES_ON_A_GPU) // rows.shape[1])
        offsets, scales = beside(rows, self.offsets), beside(rows, self.scales)
        # What overflows is refused later, with its place.
        with selecting(rows), np.errstate(all="ignore"):
            scaled = library.empty(rows.shape, dtype)
            for start in range(0, len(rows), step):
                block = slice(start, start + step)
                wide = _cast(rows[block], library.empty(rows[block].shape, np.float64))
                _cast((wide - offsets) / scales, scaled[block])
        return scaled

    def __repr__(self) -> str:
        return f"Scaling(offsets={self.offsets}, scales={self.scales})"
