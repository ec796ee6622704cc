"""A station is the device that some parts run on: how rows get there, and what opens over them."""

import mmap
from abc import ABC, abstractmethod

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Engine, ValueRange
from gpukmeans._core.shards import Shards
from gpukmeans._core.totals import Accumulator

from ..common.centering import Centering
from ..common.layouts import TotalsLayout
from ..cpu.engine import CpuEngine
from ..cpu.means import CpuAccumulator
from ..factory import open_on_cpu


class Device(ABC):
    name: str

    def adopt_thread(self) -> None:  # noqa: B027
        """Called first in each new thread that works for this station."""

    @abstractmethod
    def bring(self, rows: Shards, span: slice, keep: bool) -> Array:
        """The rows, ready on the device. It may run in one thread while another computes."""

    @abstractmethod
    def open(
        self,
        problems: Problems,
        passes: int,
        value_range: ValueRange | None = None,
        centering: Centering | None = None,
    ) -> Engine:
        """Over rows that were brought. It is spared finding what is given here."""

    @abstractmethod
    def accumulator(self, layout: TotalsLayout, k: int, engine: Engine) -> Accumulator:
        """For engines like this one."""

    def finish(self) -> None:  # noqa: B027
        """Wait until the rows that were brought are no longer being read."""


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads

    def bring(self, rows: Shards, span: slice, keep: bool) -> np.ndarray:
        block = to_host(rows.read(span))
        if not rows.in_memory:
            # A value from each page has a mapped file read now, with the GIL released.
            steps = (max(1, mmap.PAGESIZE // max(1, abs(stride))) for stride in block.strides)
            block[tuple(slice(None, None, step) for step in steps)].copy()
        return block

    def open(
        self,
        problems: Problems,
        passes: int,
        value_range: ValueRange | None = None,
        centering: Centering | None = None,
    ) -> Engine:
        engine = open_on_cpu(problems, self._n_threads, passes)
        if value_range is not None:
            engine._table.value_range = value_range
        if centering is not None and isinstance(engine, CpuEngine):
            engine.centering = centering
        return engine

    def accumulator(self, layout: TotalsLayout, k: int, engine: Engine) -> Accumulator:
        assert isinstance(engine, CpuEngine)
        return CpuAccumulator(engine._table, layout, k)


def over(problems: Problems, rows: Array, weights: np.ndarray | None) -> Problems:
    """One problem like these, over other rows."""
    return problems.sampled(rows, (1, rows.shape[0]), weights)
