"""The frames that the screens work in, and the copies of rows and centres in those frames."""

from typing import NamedTuple

import numpy as np

from ...kernels.cuda import centers, halves
from ...kernels.cuda.centers import TEAM_BITS, Centers
from ...kernels.cuda.halves import SLAB_COLUMNS, HalfCenters, HalfRows
from ...kernels.cuda.minima import CHUNK
from ...kernels.cuda.rows import Rows
from ..frame import Frame
from .device import NULL, DeviceArray, Step
from .plans import bits_to_count, ceil_div, half_pitch, round_up
from .table import Table

# Float32 rows of such magnitudes need no frame: their squares neither overflow nor vanish.
ORDINARY_MAGNITUDES = (2.0**-20, 2.0**40)


class Frames(NamedTuple):
    """Each problem's origin and scale: the same numbers, in the types of rows and of centres."""

    for_rows: DeviceArray
    for_centers: DeviceArray

    @classmethod
    def of(cls, table: Table, origins: np.ndarray | float, scales: np.ndarray | float) -> "Frames":
        frames = np.empty((table.count, table.d + 1), table.kind.real)
        frames[:, :-1], frames[:, -1] = origins, scales
        return cls(table.device.upload(frames), table.device.upload(frames.astype(np.float64)))


def _scales(table: Table, frame: Frame) -> np.ndarray:
    """The powers of two that bring the radii just under halves.RADIUS."""
    most = np.finfo(table.kind.real).maxexp - 2
    return np.ldexp(1.0, np.clip(-np.frexp(frame.radii / halves.RADIUS)[1], -most, most))


def half_frames(table: Table, frame: Frame) -> Frames:
    return Frames.of(table, frame.origins, _scales(table, frame))


def single_frames(table: Table, frame: Frame | None) -> Frames:
    """Float32 rows are never moved, since that would round them. None means no scaling either."""
    if frame is None:
        return Frames.of(table, 0.0, 1.0)
    if table.kind.real is np.float64:
        return half_frames(table, frame)
    low, high = ORDINARY_MAGNITUDES
    ordinary = (low < frame.radii) & (frame.radii < high)
    return Frames.of(table, 0.0, np.where(ordinary, 1.0, _scales(table, frame)))


class HalfCopy(NamedTuple):
    rows: HalfRows
    frames: Frames

    @classmethod
    def of(cls, table: Table, frames: Frames) -> "HalfCopy":
        device, pitch, kernel = table.device, half_pitch(table.d), halves.round_rows(table.kind)
        size = table.n * pitch // 2
        pairs = device.empty(size + SLAB_COLUMNS // 2, np.int32)
        measures = device.empty((2, table.n), np.float32)
        rows = HalfRows(pairs, measures[0], measures[1], pitch)
        grid = table.team_grid(kernel.threads, TEAM_BITS)
        rounding = device.bind(kernel, grid, table.rows, table.every, frames.for_rows, rows)
        device.run([device.filling(pairs[size:], 0), rounding])
        return cls(rows, frames)


def single_centers(table: Table, exact: DeviceArray, lossless: bool) -> Centers:
    """Room for the float32 forms of (problems, k, d) centres."""
    device, (count, k, d) = table.device, exact.shape
    chunks = ceil_div(k, CHUNK)
    return Centers(
        exact=exact,
        framed=device.empty(exact.shape, np.float32),
        panels=device.empty((count, chunks, d, CHUNK), np.float32),
        slacks=device.empty((count, chunks, CHUNK), np.float32),
        k=k,
        chunks=chunks,
        bound=centers.difference_bound(d, lossless),
    )


def half_centers(table: Table, k: int, width: int, extremes: DeviceArray) -> HalfCenters:
    padded, pitch = round_up(k, width), round_up(table.d, SLAB_COLUMNS)
    pairs = table.device.zeros((table.count, padded, pitch // 2), np.int32)
    norms = table.device.empty((table.count, padded), np.float32)
    return HalfCenters(pairs, norms, extremes, padded, pitch, bits_to_count(width))


def preparing(
    table: Table, singles: Centers, frames: Frames, half: tuple[HalfCenters, Frames] | None = None
) -> Step:
    """The step that derives the other forms from `singles.exact`."""
    halved, its_frames = half or (HalfCenters(NULL, NULL, NULL, 0, 0, 0), frames)
    exact: DeviceArray = singles.exact
    points = Rows.of(exact.reshape(-1, table.d), exact.dtype)
    kernel, slots = halves.prepare_centers, max(singles.chunks * CHUNK, halved.padded)
    grid = table.team_grid(kernel.threads, TEAM_BITS, slots)
    return table.device.bind(
        kernel, grid, points, singles, frames.for_centers, halved, its_frames.for_centers
    )
