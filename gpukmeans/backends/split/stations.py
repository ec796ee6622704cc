"""A station is the device that some parts run on: how rows get there, and what opens over them."""

import mmap
from abc import ABC, abstractmethod

import numpy as np

from ..cpu.engine import CpuEngine
from ..cpu.means import DenseTally
from ..dispatch import open_on_cpu
from ..engine import Array, Engine, Problems, Survey
from ..frame import Frame
from ..layouts import TotalsLayout
from ..placement import to_host
from ..shards import Shards
from ..totals import Tally


class Station(ABC):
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
        survey: Survey | None = None,
        frame: Frame | None = None,
    ) -> Engine:
        """Over rows that were brought. It is spared finding what is given here."""

    @abstractmethod
    def tally(self, layout: TotalsLayout, k: int, engine: Engine) -> Tally:
        """For engines like this one."""

    def finish(self) -> None:  # noqa: B027
        """Wait until the rows that were brought are no longer being read."""


class CpuStation(Station):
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
        survey: Survey | None = None,
        frame: Frame | None = None,
    ) -> Engine:
        engine = open_on_cpu(problems, self._n_threads, passes)
        if survey is not None:
            engine._table.survey = survey
        if frame is not None and isinstance(engine, CpuEngine):
            engine.frame = frame
        return engine

    def tally(self, layout: TotalsLayout, k: int, engine: Engine) -> Tally:
        assert isinstance(engine, CpuEngine)
        return DenseTally(engine._table, layout, k)


def over(problems: Problems, rows: Array, weights: np.ndarray | None) -> Problems:
    """One problem like these, over other rows."""
    return problems.sampled(rows, (1, rows.shape[0]), weights)
