"""The rows' principal axes, for the screens that rule centres out in a fraction of the columns."""

import numpy as np

from gpukmeans.kernels.cpu.assign import projection
from gpukmeans.kernels.cpu.assign.direct import TILE_ROWS
from gpukmeans.kernels.cpu.assign.quantize import QuantizedRows
from gpukmeans.kernels.cpu.runtime.rows import padded
from ..common.centering import Centering
from .table import CpuTable, aligned_zeros
from .workers import Call

# A projection has this share of the columns, from the fewest to the most columns.
SHARE, FEWEST_COLUMNS, MOST_COLUMNS = 1 / 3, 64, 4096
SAMPLE_ROWS_AN_AXIS, FEWEST_SAMPLE_ROWS = 8, 1024
POWER_ITERATIONS = 2
# A probe allows for about the screens' errors, as a share of the ball's radius.
PROBE_ROWS, PROBE_ERROR = 64, 1e-3
# The axes may prove useless, so they are sought only for work that takes this many times as long,
# and that has enough products to repay loading their kernels.
WORK_FOR_A_SEARCH, LEAST_PRODUCTS = 20, 4e9


def projected_columns(d: int) -> int:
    return 16 * max(1, round(d * SHARE / 16))


def axes_may_pay(n: int, d: int, k: int, passes: float) -> bool:
    """For work like this many `passes` against all the centres. Projecting is as a pass too."""
    m = projected_columns(d)
    # In products of the int16 screens, which are three times as quick as those of the search.
    search = 3 * POWER_ITERATIONS * d * m * (2 * _sample_rows(m) + 16 * m)
    enough = n * k * d * passes >= max(WORK_FOR_A_SEARCH * search, LEAST_PRODUCTS)
    return enough and k * passes >= 3 * m and FEWEST_COLUMNS <= d <= MOST_COLUMNS


def _sample_rows(m: int) -> int:
    return max(FEWEST_SAMPLE_ROWS, SAMPLE_ROWS_AN_AXIS * m)


# A single pass meets rows that have not yet been checked to be finite.
@np.errstate(all="ignore")
def find_axes(table: CpuTable, centering: Centering) -> projection.Axes:
    """By subspace iteration on a sample. BLAS may round as it likes: no label depends on them."""
    m = projected_columns(table.d)
    size = min(table.n, _sample_rows(m))
    sample = table.rows_at(np.arange(size) * table.n // size)
    sample -= centering.origins[0]
    sample /= centering.radii[0]
    sample = sample.astype(np.float32)
    sample[~(_squared_norms(sample) <= 1)] = 0
    directions = np.resize(sample, (m - 1, table.d)).T
    for _ in range(POWER_ITERATIONS):
        directions = np.linalg.qr(sample.T @ (sample @ directions))[0]
    found = np.zeros((m - 1, table.d))
    found[: directions.shape[1]] = directions.T
    return projection.quantize_axes(found, padded(table.d, 16))


@np.errstate(all="ignore")
def share_left(
    table: CpuTable, centering: Centering, axes: projection.Axes, centers: np.ndarray, size: int
) -> float:
    """For a few rows: about what share of groups of this `size` the axes would not rule out."""
    rows = table.rows_at(np.arange(PROBE_ROWS) * table.n // PROBE_ROWS)
    directions = (axes.values[:-1, : table.d] * axes.unit).astype(np.float32)
    full, projected = [], []
    for points in (rows, centers):
        points = (points - centering.origins[0]) / centering.radii[0]
        full.append(points := points.clip(-1, 1).astype(np.float32))
        along = points @ directions.T
        rest = np.sqrt(np.abs(_squared_norms(points) - _squared_norms(along)))
        projected.append(np.column_stack([along, rest]))
    # A row may be one of the centres, so the second nearest stands in for the nearest.
    reach = np.sqrt(np.partition(_squared_distances(*full), 1)[:, 1:2]) + PROBE_ERROR
    left = np.mean(_squared_distances(*projected) <= reach**2, axis=1)
    return float(np.mean(1 - (1 - left) ** size**0.5))  # A group's centres tend to stay together.


def _squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("rd,rd->r", points, points)


def _squared_distances(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
    return np.abs(_squared_norms(rows)[:, None] - 2 * rows @ centers.T + _squared_norms(centers))


def allocate_tile(columns: int) -> np.ndarray:
    return aligned_zeros((columns // 2, TILE_ROWS), np.int32)


class Projection:
    """The projections of some quantised points. `renew` brings them up to date."""

    def __init__(self, table: CpuTable, points: QuantizedRows, axes: projection.Axes) -> None:
        count, m = len(points.half_norms), len(axes.values)
        values = aligned_zeros((count, m), np.int16)
        self.points = QuantizedRows(values, np.empty(count, np.int32), np.empty(count, np.float32))
        given, columns = (points, axes, self.points, values.view(np.int32)), padded(table.d, 8)

        def arguments(_: int) -> tuple:
            return *given, np.empty(TILE_ROWS, np.uint16), allocate_tile(columns), allocate_tile(m)

        self._call = Call(
            table.workers, projection.project_points, -(-count // TILE_ROWS), arguments
        )
        self._time = count * m * (table.d + 30) / 60

    def renew(self) -> QuantizedRows:
        self._call.run(self._time)
        return self.points
