"""How the screens centre and scale points, and the float32 and float16 copies of the centres."""

from typing import NamedTuple

import numpy as np

from gpukmeans.kernels.cuda.assign import centers, halves
from gpukmeans.kernels.cuda.assign.centers import TEAM_BITS, CenterForms
from gpukmeans.kernels.cuda.assign.halves import SLAB_COLUMNS, HalfCenters
from gpukmeans.kernels.cuda.assign.minima import CHUNK
from gpukmeans.kernels.cuda.assign.products import Tile
from gpukmeans.kernels.cuda.runtime.rows import Matrix
from ..common.centering import Centering
from .arguments import Launch
from .gpu import NULL, DeviceArray
from .plans import bits_to_count, ceil_div, round_up
from .table import CudaTable

# Float32 rows of such magnitudes need no scaling: their squares neither overflow nor vanish.
ORDINARY_MAGNITUDES = (2.0**-20, 2.0**40)


class Centerings(NamedTuple):
    """Each problem's origin and scale: the same numbers, in the types of rows and of centres."""

    for_rows: DeviceArray
    for_centers: DeviceArray

    @classmethod
    def of(
        cls, table: CudaTable, origins: np.ndarray | float, scales: np.ndarray | float
    ) -> "Centerings":
        centerings = np.empty((table.count, table.d + 1), table.kind.real)
        centerings[:, :-1], centerings[:, -1] = origins, scales
        for_rows, wide = table.gpu.upload(centerings), centerings.astype(np.float64, copy=False)
        return cls(for_rows, for_rows if wide is centerings else table.gpu.upload(wide))


def _scales(table: CudaTable, centering: Centering) -> np.ndarray:
    """The powers of two that bring the radii just under halves.RADIUS."""
    most = np.finfo(table.kind.real).maxexp - 2
    return np.ldexp(1.0, np.clip(-np.frexp(centering.radii / halves.RADIUS)[1], -most, most))


def half_centerings(table: CudaTable, centering: Centering) -> Centerings:
    return Centerings.of(table, centering.origins, _scales(table, centering))


def single_centerings(table: CudaTable, centering: Centering | None) -> Centerings:
    """Float32 rows are never moved, since that would round them. None means no scaling either."""
    if centering is None:
        return Centerings.of(table, 0.0, 1.0)
    if table.kind.real is np.float64:
        return half_centerings(table, centering)
    low, high = ORDINARY_MAGNITUDES
    ordinary = (low < centering.radii) & (centering.radii < high)
    return Centerings.of(table, 0.0, np.where(ordinary, 1.0, _scales(table, centering)))


def single_centers(table: CudaTable, exact: DeviceArray, lossless: bool) -> CenterForms:
    """Room for the float32 forms of (problems, k, d) centres."""
    gpu, (count, k, d) = table.gpu, exact.shape
    chunks = ceil_div(k, CHUNK)
    return CenterForms(
        exact=exact,
        centered=gpu.empty(exact.shape, np.float32),
        panels=gpu.empty((count, chunks, d, CHUNK), np.float32),
        slacks=gpu.empty((count, chunks, CHUNK), np.float32),
        k=k,
        chunks=chunks,
        bound=centers.difference_bound(d, lossless),
    )


def half_centers(
    table: CudaTable, k: int, tile: Tile, group_bits: int, order: np.ndarray | None
) -> HalfCenters:
    """With an `order` of the centres in their places, they can later be given other places."""
    gpu, count = table.gpu, table.count
    padded, pitch = round_up(k, tile.centers), round_up(table.d, SLAB_COLUMNS)
    groups, centers_at, places = ceil_div(padded, 1 << group_bits), NULL, NULL
    if order is not None and groups > 1:
        both = np.array([order, order.argsort()], np.int32)
        centers_at, places = gpu.upload(both[:, None].repeat(count, axis=1))
    return HalfCenters(
        pairs=gpu.zeros((count, padded, pitch // 2), np.int32),
        norms=gpu.empty((count, padded), np.float32),
        extremes=gpu.zeros((count, 2), np.int32),
        order=centers_at,
        places=places,
        ordered=places is not NULL,
        k=k,
        padded=padded,
        pitch=pitch,
        tile_bits=bits_to_count(tile.centers),
        group_bits=group_bits,
        groups=groups,
    )


CenteredHalves = tuple[HalfCenters, Centerings]
NO_HALVES = HalfCenters(NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0)


def preparing(
    table: CudaTable,
    singles: CenterForms,
    centerings: Centerings,
    half: CenteredHalves | None = None,
    counters: DeviceArray = NULL,
) -> Launch:
    """The launch that derives the other forms from `singles.exact`, and clears any `counters`."""
    halved, its_centerings = half or (NO_HALVES, centerings)
    exact: DeviceArray = singles.exact
    points = Matrix.of(exact.reshape(-1, table.d), exact.dtype)
    kernel, slots = halves.prepare_centers, max(singles.chunks * CHUNK, halved.padded)
    return table.gpu.bind(
        kernel,
        table.team_grid(kernel.threads, TEAM_BITS, slots),
        *(points, singles, centerings.for_centers, halved, its_centerings.for_centers),
        *(counters, 0 if counters is NULL else counters.size),
    )
