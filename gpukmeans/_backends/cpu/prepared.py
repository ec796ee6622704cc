"""The CPU's `PreparedCenters`."""

import numpy as np

from gpukmeans._core.metric import Metric, unit_tolerance
from gpukmeans._core.problem import allowing_underflow
from gpukmeans._core.protocols import PreparedCenters
from gpukmeans.kernels.cpu.assign import few_rows
from gpukmeans.kernels.cpu.assign.direct import CENTERS_AT_ONCE
from gpukmeans.kernels.cpu.runtime.rows import padded
from .choice import MOST_SCREENED
from .table import aligned_zeros

# The kernel keeps its list of the nearest by insertion.
MOST_NEAREST = 128
# In nanoseconds: what it takes to open a dataset, and to bring each value of the centres into it.
OPENING, OPENING_A_VALUE = 100_000, 3


@allowing_underflow
def prepare_on_cpu(centers: np.ndarray, metric: Metric) -> PreparedCenters | None:
    too_wide = centers.shape[1] > MOST_SCREENED
    return None if metric.absolute or too_wide else QuantizedCenters(centers, metric)


class QuantizedCenters(PreparedCenters):
    """Nothing here is written after the constructor, and each call has its own scratch."""

    def __init__(self, centers: np.ndarray, metric: Metric) -> None:
        k, d = centers.shape
        exact = aligned_zeros((k, padded(d)), np.float64)
        exact[:, :d] = centers
        origin, lengths = exact.mean(axis=0), np.empty(k)
        quantized = aligned_zeros((padded(k, CENTERS_AT_ONCE), padded(d, 16)), np.int16)
        few_rows.quantize_by_length(exact, origin, quantized, lengths)
        tolerance = unit_tolerance(centers.dtype, d) if metric.unit_length else 0
        single = metric.unit_length and centers.dtype == np.float32
        settings = np.array([*few_rows.error_bound(d), metric.distance_factor, tolerance, single])
        self._given = exact, origin, quantized, lengths, settings
        self._k = k
        self._row_shapes = (1, exact.shape[1]), (1, quantized.shape[1])
        row_time = 100 + 4 * d + k * (3 + d / 50)
        self._most_rows = max(1, (OPENING + OPENING_A_VALUE * k * d) / row_time)

    def nearest(self, rows: object, count: int) -> tuple[np.ndarray, np.ndarray] | None:
        if type(rows) is not np.ndarray or len(rows) > self._most_rows or count > MOST_NEAREST:
            return None
        indices, distances = np.empty((len(rows), count), np.int32), np.empty((len(rows), count))
        ranked = few_rows.rank_few_rows(
            rows.astype(np.float64, order="C"),
            *self._given,
            np.zeros(self._row_shapes[0]),
            np.zeros(self._row_shapes[1], np.int16),
            np.empty(self._k),
            np.empty(self._k, np.int64),
            indices,
            distances,
        )
        return (indices, distances) if ranked else None
