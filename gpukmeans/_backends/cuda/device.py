"""A GPU as a `Device`. Blocks of rows cross the bus on a side stream, beside the kernels."""

import weakref
from dataclasses import replace

import numpy as np

from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Dataset, ValueRange
from gpukmeans._core.shards import Shards
from gpukmeans._core.totals import Accumulator, TotalsChange, places_in
from gpukmeans.kernels.cuda.update import sums
from ..common.centering import Centering
from ..common.device import Device, Prices
from ..common.layouts import TotalsLayout
from ..plan import Plan
from . import choice, first_use, plans
from .assigner import Choices
from .dataset import CudaDataset
from .gpu import NULL, DeviceArray, Gpu, GpuUnavailableError, spell_bytes
from .labelling import CudaScreen
from .step_trials import StepTrial
from .table import CudaTable
from .trials import MeansTrial
from .update import moving_rows, scales_exactly, summations_for, zero_totals

# One thread cannot fill pinned buffers as fast as the bus empties them.
UPLOAD_THREADS = 4
# What is mapped or decoded on the host at one time, unless `memory_limit` asks for less.
WINDOW_BYTES = 1 << 27
LARGEST_BLOCK_BYTES = 1 << 29
# Of the free memory. The rest is for the starts' samples, and what the pool loses between blocks.
BUDGET_SHARE = 0.85


def _tried_screen(table: CudaTable, k: int, passes: float) -> CudaScreen:
    size, kind, card = table.size(k), table.kind, table.card
    screens = choice.choose_screens(size, table.rows.item_bytes, passes, card)
    return first_use.first_sound(screens, table.gpu, lambda one: one.trials(kind, size, card))


def _tried_summation(table: CudaTable, ways: list[str]) -> str:
    return first_use.first_sound(ways, table.gpu, lambda way: [MeansTrial(way, table.kind)])


def _tried_step(table: CudaTable, step: str) -> bool:
    trials = {step: [StepTrial(step, table.kind)], "the simpler way": []}
    return first_use.first_sound(list(trials), table.gpu, trials.__getitem__) == step


# The fastest kernels that have passed their trials on the card.
TRIED = Choices(_tried_screen, _tried_summation, _tried_step)


class CudaDevice(Device):
    def __init__(self, gpu: Gpu, plan: Plan, shares: int) -> None:
        """The plan names this GPU `shares` times."""
        self.name, self.gpu, self._plan, self._shares = f"cuda:{gpu.index}", gpu, plan, shares
        self._threads = min(UPLOAD_THREADS, plan.request.n_threads or UPLOAD_THREADS)
        self._window = min(WINDOW_BYTES, (plan.request.memory_limit or 4 * WINDOW_BYTES) // 4)

    def check_room(self, problems: Problems) -> None:
        """Raises unless the rows are here already, or there is room at least to stream them."""
        if device_of(problems.rows) is None:
            prices, n = self.prices(problems), problems.rows.shape[0]
            needed = prices.least(n) if _can_stream(problems) else prices.whole(n)
            if needed > (free := self.gpu.free_bytes()):
                raise GpuUnavailableError(
                    f"This call needs about {spell_bytes(needed)} on GPU {self.gpu.index}, "
                    f"which has {spell_bytes(free)} free."
                )

    def takes_whole(self, problems: Problems) -> bool:
        if device_of(problems.rows) == self.gpu.index:
            return True
        too_large = _can_stream(problems) and plans.needed_bytes(problems) > self.gpu.free_bytes()
        return not (too_large or self._plan.budgeted)

    def open(self, problems: Problems, passes: int) -> CudaDataset:
        is_here = device_of(problems.rows) == self.gpu.index
        problems = problems if is_here else replace(problems, rows=to_host(problems.rows))
        rows, library = problems.rows, problems.library if is_here else "numpy"
        job = self.gpu.for_job(plans.needed_bytes(problems), library)
        if not is_here:
            bits = rows.view(np.uint16) if rows.dtype.name == "bfloat16" else rows
            rows = job.upload_rows(bits, self._threads)
        dataset = CudaDataset(problems, job, rows, TRIED, passes)
        # A card or compiler that does not work is refused here, while "auto" can take the CPU.
        dataset.assigner.check_kernels()
        return dataset

    def prices(self, problems: Problems) -> Prices:
        def needed(n: int) -> int:
            rows = np.broadcast_to(np.zeros((), problems.rows.dtype), (n, problems.rows.shape[1]))
            return plans.needed_bytes(replace(problems, rows=rows))

        row = needed(1) - needed(0)
        return Prices(needed(0), row, row, LARGEST_BLOCK_BYTES)

    def budget(self) -> int:
        # Parts' blocks would otherwise stay in the pool, for a caller who has no use for it.
        weakref.finalize(self, self.gpu.empty_the_pool).atexit = False
        free = int(BUDGET_SHARE * self.gpu.free_bytes())
        return min(free, self._plan.request.memory_limit or free) // self._shares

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
                gpu.upload_rows(block, self._threads, own)
        return out if bits == rows.dtype else out.view(rows.dtype)

    def open_part(
        self,
        problems: Problems,
        passes: int,
        values: ValueRange | None,
        centering: Centering | None,
    ) -> Dataset:
        dataset = self.open(replace(problems, library="numpy" if passes > 1 else "cupy"), passes)
        if values is not None:
            dataset.rows.value_range = values
        if centering is not None:
            dataset.rows.centering = centering
        return dataset

    def accumulator(self, layout: TotalsLayout, k: int, dataset: Dataset) -> Accumulator:
        return CudaAccumulator(self.gpu, layout, k, dataset.problems.rows.shape[1])

    def finish(self) -> None:
        self.gpu.synchronize()


def _can_stream(problems: Problems) -> bool:
    return problems.count == 1 and not problems.metric.absolute


class CudaAccumulator:
    """The `Accumulator` of a GPU."""

    def __init__(self, gpu: Gpu, layout: TotalsLayout, k: int, d: int) -> None:
        self._gpu, self._layout = gpu, layout
        self._sums = zero_totals(gpu, layout, (1, k, d))
        self._moved = gpu.zeros(1, np.int32)

    def add(self, dataset: Dataset, labels: Array, before: Array | None) -> None:
        assert isinstance(dataset, CudaDataset)
        gpu, table, weights = self._gpu, dataset.rows.table, dataset.rows.weights
        if before is None:
            before = gpu.filled(table.n, np.int32, 0xFF)
        labels, before = gpu.holding(labels), gpu.holding(before)
        moves = sums.LabelChanges(labels, before, weights, weights is not NULL)
        # The parts share this layout, whose top limb may hold very few of the values' bits.
        within = self._sums.limbs <= sums.window_limbs(table.kind.real)
        in_range = within and scales_exactly(table, self._layout)
        summation = dataset.choices.summation(table, summations_for(weights is not NULL, in_range))
        gpu.run([moving_rows(table, summation, table.every, moves, self._sums, self._moved)])

    def totals(self) -> TotalsChange:
        limbs = self._gpu.download(self._sums.sums)[0]
        moved = self._gpu.download(self._moved)[0]
        clusters = np.flatnonzero(limbs.any(axis=(1, 2)))
        return TotalsChange(int(moved), clusters, limbs[places_in(len(limbs), clusters)])
