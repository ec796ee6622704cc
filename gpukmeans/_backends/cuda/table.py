"""The rows on the card, and the grids that cover them."""

import numpy as np
from numpy.typing import DTypeLike

from gpukmeans._core.metric import unit_tolerance
from gpukmeans._core.problem import Array, Problems
from gpukmeans.kernels.cuda.assign import distances
from gpukmeans.kernels.cuda.runtime import lengths
from gpukmeans.kernels.cuda.runtime.rows import Kind, Matrix, gather
from gpukmeans.kernels.cuda.runtime.selection import Selection
from .arguments import Launch
from .gpu import NULL, DeviceArray, Gpu, Properties
from .plans import WAVES, Size, bits_to_count, ceil_div

THREADS_PER_SM = 1024


def converted(
    gpu: Gpu, array: DeviceArray, real: DTypeLike, out: DeviceArray = None
) -> DeviceArray:
    """As float32 or float64. CuPy's own casts would turn float32's subnormals into zeros."""
    if array.dtype == real and array.flags.c_contiguous:
        return gpu.copy(array, out)
    out = gpu.empty(array.shape, real) if out is None else out
    matrix = array.reshape(-1, array.shape[-1])
    gpu.run([_copying(gpu, Matrix.of(matrix, array.dtype), Kind.of(array.dtype), NULL, out)])
    return out


def gathered(gpu: Gpu, values: DeviceArray, places: np.ndarray) -> np.ndarray:
    """Some values of a flat array, on the host and as float64."""
    if not places.size:
        return np.empty(places.shape)
    out, column = (
        gpu.empty(places.shape, np.float64),
        Matrix.of(values.reshape(-1, 1), values.dtype),
    )
    gpu.run([_copying(gpu, column, Kind.of(values.dtype), places, out)])
    return gpu.download(out)


def _copying(
    gpu: Gpu, rows: Matrix, kind: Kind, indices: Array, out: DeviceArray, spare: int = 0
) -> Launch:
    """`indices` may be on the host or the card. With NULL, the first rows are copied.

    `out` has `spare` more columns than the rows.
    """
    kernel, count = gather(kind), out.size // (rows.columns + spare)
    pitch = rows.columns + spare
    bits = min(bits_to_count(rows.columns), 7)
    if isinstance(indices, np.ndarray):
        indices = gpu.upload(indices.astype(np.int64, copy=False).ravel())
    targets = (True, out, NULL) if out.dtype == np.float64 else (False, NULL, out)
    grid = _flat_grid(gpu.properties, kernel.threads, count << bits)
    return gpu.bind(kernel, grid, rows, indices, indices is not NULL, count, bits, pitch, *targets)


def _flat_grid(card: Properties, threads: int, items: int) -> tuple[int, int]:
    return 1, min(ceil_div(items, threads), card.sm_count * THREADS_PER_SM // threads)


class CudaTable:
    """A matrix on the card whose rows belong to problems. `array` holds the bits of `dtype`."""

    def __init__(self, gpu: Gpu, array: DeviceArray, dtype: np.dtype, edges: np.ndarray) -> None:
        self.gpu, self.card = gpu, gpu.properties
        self.rows, self.kind, self._array = Matrix.of(array, dtype), Kind.of(dtype), array
        (self.n, self.d), self.dtype = array.shape, dtype
        self.lengths = np.diff(edges).astype(np.int32)
        self.count, self.longest = len(self.lengths), int(self.lengths.max())
        extents = gpu.upload(np.array([edges[:-1], self.lengths], np.int32))
        self.every = Selection(extents[0], extents[1], NULL, False)
        self._scaling: list[Launch] = []

    @classmethod
    def of(cls, gpu: Gpu, array: DeviceArray, problems: Problems) -> "CudaTable":
        """`array` holds the problems' rows, which are read as their metric sees them."""
        table = cls(gpu, array, problems.rows.dtype, problems.edges)
        if problems.metric.unit_length:
            table._read_at_unit_length(problems.center_dtype)
        return table

    def _read_at_unit_length(self, dtype: np.dtype) -> None:
        scales, kernel = self.gpu.empty(self.n, np.float64), lengths.scale_rows(self.kind)
        grid = self.flat_grid(kernel.threads, self.n * lengths.TEAM)
        tolerance = unit_tolerance(dtype, self.d)
        # `self.rows` holds only the scales' address, so it is this launch that keeps them alive.
        self._scaling = [self.gpu.bind(kernel, grid, self.rows, self.n, tolerance, scales)]
        self.gpu.run(self._scaling)
        self.kind = self.kind.unit(dtype)
        self.rows = self.rows._replace(scales=scales.data.ptr, unit_bytes=dtype.itemsize)

    def refill(self, source: "CudaTable", indices: Array) -> None:
        """Write other rows of `source` over those that were gathered from it."""
        self.gpu.run([source.gathering(indices, self._array), *self._scaling])

    def size(self, k: int) -> Size:
        return Size(self.n, self.d, k, self.count)

    def grid(self, block_rows: int, enough: int, slices: int = 1) -> tuple[int, int]:
        """A block for each slice of each `block_rows` rows, but no more than about `enough`."""
        share = ceil_div(enough * self.longest, self.n)
        blocks = min(ceil_div(self.longest, block_rows) * slices, share, self.card.most_blocks)
        return self.count, blocks

    def team_grid(self, threads: int, team_bits: int, items: int | None = None) -> tuple[int, int]:
        """A team for each row, or for each of a problem's `items`, until the card is full."""
        enough = WAVES * self.card.sm_count * THREADS_PER_SM // threads
        if items is None:
            return self.grid(threads >> team_bits, enough)
        share = min(ceil_div(enough, self.count), self.card.most_blocks)
        return self.count, min(ceil_div(items << team_bits, threads), share)

    def column_bits(self, most: int) -> int:
        """For teams with a thread for each column, up to 2**most."""
        return min(bits_to_count(self.d), most)

    def flat_grid(self, threads: int, items: int) -> tuple[int, int]:
        """For kernels that take no notice of problems."""
        return _flat_grid(self.card, threads, items)

    def gather(self, indices: np.ndarray | None, real: type[np.floating]) -> DeviceArray:
        """The chosen rows, or all, as a new matrix of np.float32 or np.float64."""
        out = self.gpu.empty((self.n if indices is None else indices.size, self.d), real)
        self.gpu.run([self.gathering(indices, out)])
        return out

    def gathering(self, indices: Array, out: DeviceArray) -> Launch:
        return _copying(self.gpu, self.rows, self.kind, indices, out)

    def widened(self, indices: np.ndarray) -> DeviceArray:
        """The chosen rows as a new matrix, with a last column of zeros."""
        out = self.gpu.zeros((indices.size, self.d + 1), self.kind.real)
        self.gpu.run([_copying(self.gpu, self.rows, self.kind, indices, out, spare=1)])
        return out

    def measure(self, centers: DeviceArray, labels: DeviceArray, squared: DeviceArray) -> None:
        """Squared distances from each row to the one of (problems, k, d) centres that it names."""
        kernel, k = distances.measure(self.kind), centers.shape[1]
        grid = self.team_grid(kernel.threads, 0)
        self.gpu.launch(kernel, grid, self.rows, self.every, centers, k, labels, squared)
