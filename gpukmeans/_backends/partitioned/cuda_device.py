"""A GPU as a station: rows cross the bus on a stream of their own, beside the kernels."""

import dataclasses
import weakref

import numpy as np

from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Engine, ValueRange
from gpukmeans._core.shards import Shards
from gpukmeans._core.totals import Accumulator, TotalsChange, places_in
from gpukmeans.kernels.cuda.update import sums

from ..common.centering import Centering
from ..common.layouts import TotalsLayout
from ..cuda.engine import CudaEngine
from ..cuda.gpu import NULL, DeviceArray, Gpu
from ..cuda.opening import open_cuda_engine, upload_threads
from ..cuda.update import moving_rows, scales_exactly, summations_for, zero_totals
from .devices import Device

# What is mapped or decoded on the host at one time, unless `memory_limit` asks for less.
WINDOW_BYTES = 1 << 27


class CudaDevice(Device):
    def __init__(self, gpu: Gpu, n_threads: int | None, host_bytes: int | None) -> None:
        self.name, self.gpu, self._n_threads = f"cuda:{gpu.index}", gpu, n_threads
        self._window = min(WINDOW_BYTES, host_bytes // 4) if host_bytes else WINDOW_BYTES
        # The streamed blocks would otherwise stay in the pool, for a caller who has no use for it.
        weakref.finalize(self, gpu.empty_the_pool).atexit = False

    def adopt_thread(self) -> None:
        self.gpu.adopt_thread()

    def bring(self, rows: Shards, span: slice, keep: bool) -> DeviceArray:
        if rows.in_memory and device_of(rows.read(slice(0, 1))) == self.gpu.index:
            return rows.read(span)
        # Blocks that come and go stay in CuPy's pool: `cudaFree` would wait for both streams.
        gpu = self.gpu.for_job(0, "numpy" if keep else "cupy")
        bits = np.dtype(np.uint16) if rows.dtype.name == "bfloat16" else rows.dtype
        with gpu.on_side_stream():
            out = gpu.empty((span.stop - span.start, rows.shape[1]), bits)
            for _, window in rows.windows(span, self._window):
                own = out[window.start - span.start : window.stop - span.start]
                block = to_host(rows.read(window)).view(bits)
                gpu.upload_rows(block, upload_threads(self._n_threads), own)
        return out if bits == rows.dtype else out.view(rows.dtype)

    def open(
        self,
        problems: Problems,
        passes: int,
        value_range: ValueRange | None = None,
        centering: Centering | None = None,
    ) -> Engine:
        problems = dataclasses.replace(problems, library="numpy" if passes > 1 else "cupy")
        engine = open_cuda_engine(problems, self.gpu, passes, self._n_threads)
        engine._value_range = value_range
        if centering is not None:
            engine.centering = centering
        return engine

    def accumulator(self, layout: TotalsLayout, k: int, engine: Engine) -> Accumulator:
        return CudaAccumulator(self.gpu, layout, k, engine.problems.rows.shape[1])

    def finish(self) -> None:
        self.gpu.synchronize()


class CudaAccumulator:
    """The `Tally` of a GPU."""

    def __init__(self, gpu: Gpu, layout: TotalsLayout, k: int, d: int) -> None:
        self._gpu, self._layout = gpu, layout
        self._sums = zero_totals(gpu, layout, (1, k, d))
        self._moved = gpu.zeros(1, np.int32)

    def add(self, engine: Engine, labels: Array, before: Array | None) -> None:
        assert isinstance(engine, CudaEngine)
        gpu, table, weights = self._gpu, engine.table, engine.weights
        if before is None:
            before = gpu.filled(table.n, np.int32, 0xFF)
        labels, before = gpu.holding(labels), gpu.holding(before)
        moves = sums.LabelChanges(labels, before, weights, weights is not NULL)
        # The parts share this layout, whose top limb may hold very few of the values' bits.
        within = self._sums.limbs <= sums.window_limbs(table.kind.real)
        in_range = within and scales_exactly(table, self._layout)
        summation = engine.choices.summation(table, summations_for(weights is not NULL, in_range))
        gpu.run([moving_rows(table, summation, table.every, moves, self._sums, self._moved)])

    def totals(self) -> TotalsChange:
        limbs, (moved,) = (
            self._gpu.download(self._sums.sums)[0],
            self._gpu.download(self._moved),
        )
        clusters = np.flatnonzero(limbs.any(axis=(1, 2)))
        return TotalsChange(int(moved), clusters, limbs[places_in(len(limbs), clusters)])
