"""A GPU as a station: rows cross the bus on a stream of their own, beside the kernels."""

import dataclasses
import weakref

import numpy as np

from ...kernels.cuda import sums
from ..cuda.device import NULL, Device, DeviceArray
from ..cuda.engine import CudaEngine
from ..cuda.opening import open_cuda_engine, upload_threads
from ..cuda.plans import BY_PRODUCT
from ..cuda.update import moving_rows, walkers_for, zero_totals
from ..engine import Array, Engine, Problems, Survey
from ..frame import Frame
from ..layouts import TotalsLayout
from ..placement import device_of, to_host
from ..shards import Shards
from ..totals import Tally, Totals, places_in
from .stations import Station

# What is mapped or decoded on the host at one time, unless `memory_limit` asks for less.
WINDOW_BYTES = 1 << 27


class CudaStation(Station):
    def __init__(self, device: Device, n_threads: int | None, host_bytes: int | None) -> None:
        self.name, self.device, self._n_threads = f"cuda:{device.index}", device, n_threads
        self._window = min(WINDOW_BYTES, host_bytes // 4) if host_bytes else WINDOW_BYTES
        # The streamed blocks would otherwise stay in the pool, for a caller who has no use for it.
        weakref.finalize(self, device.empty_the_pool).atexit = False

    def adopt_thread(self) -> None:
        self.device.adopt_thread()

    def bring(self, rows: Shards, span: slice, keep: bool) -> DeviceArray:
        if rows.in_memory and device_of(rows.read(slice(0, 1))) == self.device.index:
            return rows.read(span)
        # Blocks that come and go stay in CuPy's pool: `cudaFree` would wait for both streams.
        device = self.device.for_job(0, "numpy" if keep else "cupy")
        bits = np.dtype(np.uint16) if rows.dtype.name == "bfloat16" else rows.dtype
        with device.on_side_stream():
            out = device.empty((span.stop - span.start, rows.shape[1]), bits)
            for _, window in rows.windows(span, self._window):
                own = out[window.start - span.start : window.stop - span.start]
                block = to_host(rows.read(window)).view(bits)
                device.upload_rows(block, upload_threads(self._n_threads), own)
        return out if bits == rows.dtype else out.view(rows.dtype)

    def open(
        self,
        problems: Problems,
        passes: int,
        survey: Survey | None = None,
        frame: Frame | None = None,
    ) -> Engine:
        problems = dataclasses.replace(problems, library="numpy" if passes > 1 else "cupy")
        engine = open_cuda_engine(problems, self.device, passes, self._n_threads)
        engine._survey = survey
        if frame is not None:
            engine.frame = frame
        return engine

    def tally(self, layout: TotalsLayout, k: int, engine: Engine) -> Tally:
        return CudaTally(self.device, layout, k, engine.problems.rows.shape[1])

    def finish(self) -> None:
        self.device.synchronize()


class CudaTally:
    """The `Tally` of a GPU."""

    def __init__(self, device: Device, layout: TotalsLayout, k: int, d: int) -> None:
        self._device, self._layout = device, layout
        self._sums = zero_totals(device, layout, (1, k, d))
        self._moved = device.zeros(1, np.int32)

    def add(self, engine: Engine, labels: Array, before: Array | None) -> None:
        assert isinstance(engine, CudaEngine)
        device, table, weights = self._device, engine.table, engine.weights
        if before is None:
            before = device.filled(table.n, np.int32, 0xFF)
        labels, before = device.holding(labels), device.holding(before)
        moves = sums.Moves(labels, before, weights, weights is not NULL)
        walkers = walkers_for(table, self._layout, weights is not NULL)
        # The parts share this layout, whose top limb may hold very few of the values' bits.
        within = self._sums.limbs <= sums.window_limbs(table.kind.real)
        walker = engine.choices.walker(table, walkers if within else [BY_PRODUCT])
        device.run([moving_rows(table, walker, table.every, moves, self._sums, self._moved)])

    def totals(self) -> Totals:
        limbs, (moved,) = (
            self._device.download(self._sums.sums)[0],
            self._device.download(self._moved),
        )
        clusters = np.flatnonzero(limbs.any(axis=(1, 2)))
        return Totals(int(moved), clusters, limbs[places_in(len(limbs), clusters)])
