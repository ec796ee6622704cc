"""The CPU as a `Device`."""

import mmap
from dataclasses import replace

import numpy as np

from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import Dataset, ValueRange
from gpukmeans._core.shards import Shards
from gpukmeans._core.totals import Accumulator
from ..common.centering import Centering
from ..common.device import Device, Prices
from ..common.layouts import TotalsLayout
from ..common.memory import free_bytes
from ..plan import Plan
from .dataset import CpuDataset, ScreenedDataset, open_on_cpu
from .means import CpuAccumulator

# A block costs a millisecond of Python, which no thread shares, so blocks are large.
LARGEST_BLOCK_BYTES = 1 << 27
# What the host holds for each streamed row, in a fit: its label and margin, and its results.
STATE_BYTES_A_ROW = 24


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def takes_whole(self, problems: Problems) -> bool:
        return not self._plan.budgeted

    def open(self, problems: Problems, passes: int) -> CpuDataset:
        if device_of(problems.rows) is not None:
            problems = replace(problems, rows=to_host(problems.rows))
        return open_on_cpu(problems, self._plan.request.n_threads, passes)

    def prices(self, problems: Problems) -> Prices:
        """A screen's copy and bounds are under the rows' size as float32, and 128 bytes a row."""
        d = problems.rows.shape[1]
        row = d * problems.rows.dtype.itemsize
        kept = 4 * d + 128 + (0 if getattr(problems.rows, "in_memory", True) else row)
        fixed = 120 * problems.k * (d + 1)
        return Prices(fixed, kept, row + 64, LARGEST_BLOCK_BYTES, STATE_BYTES_A_ROW)

    def budget(self) -> int:
        """By default, half of what is free. The page cache, which streaming reads, needs some."""
        return self._plan.request.memory_limit or free_bytes() // 2

    def bring(self, rows: Shards, span: slice, keep: bool) -> np.ndarray:
        block = to_host(rows.read(span))
        if not rows.in_memory:
            # A value from each page has a mapped file read now, with the GIL released.
            steps = (max(1, mmap.PAGESIZE // max(1, abs(stride))) for stride in block.strides)
            block[tuple(slice(None, None, step) for step in steps)].copy()
        return block

    def open_part(
        self,
        problems: Problems,
        passes: int,
        values: ValueRange | None,
        centering: Centering | None,
    ) -> Dataset:
        dataset = self.open(problems, passes)
        if values is not None:
            dataset.table.value_range = values
        if centering is not None and isinstance(dataset, ScreenedDataset):
            dataset.assigner.centering = centering
        return dataset

    def accumulator(self, layout: TotalsLayout, k: int, dataset: Dataset) -> Accumulator:
        assert isinstance(dataset, ScreenedDataset)
        return CpuAccumulator(dataset.table, layout, k)
