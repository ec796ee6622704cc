"""Open a CUDA engine, which takes the fastest kernels that have passed their trial on its card."""

import operator

import numpy as np

from gpukmeans._core.placement import device_of
from gpukmeans._core.problem import Problems

from . import choice, first_use, plans, trials
from .engine import CudaEngine
from .gpu import Gpu
from .labelling import CudaScreen
from .manhattan import CudaManhattanEngine
from .table import CudaTable

# One thread cannot fill pinned buffers as fast as the bus empties them.
UPLOAD_THREADS = 4


def upload_threads(n_threads: int | None) -> int:
    return min(UPLOAD_THREADS, n_threads or UPLOAD_THREADS)


class TriedChoices:
    def screen(self, table: CudaTable, k: int, passes: float) -> CudaScreen:
        size = table.size(k)
        screens = choice.choose_screens(size, table.rows.item_bytes, passes, table.card)
        trials_of = operator.methodcaller("trials", table.kind, size, table.card)
        return first_use.first_sound(screens, table.device, trials_of)

    def summation(self, table: CudaTable, summations: list[str]) -> str:
        return first_use.first_sound(
            summations, table.device, lambda way: [trials.MeansTrial(way, table.kind)]
        )


def open_cuda_engine(
    problems: Problems, device: Gpu, passes: int, n_threads: int | None
) -> CudaEngine:
    """Over rows that are on this device already, or on the host."""
    rows, on_host = problems.rows, device_of(problems.rows) is None
    job = device.for_job(plans.needed_bytes(problems), "numpy" if on_host else problems.library)
    if on_host:
        bits = rows.view(np.uint16) if rows.dtype.name == "bfloat16" else rows
        rows = job.upload_rows(bits, upload_threads(n_threads))
    table, choices = CudaTable.of(job, rows, problems), TriedChoices()
    engine = (CudaManhattanEngine if problems.metric.absolute else CudaEngine)(
        problems, table, choices, passes
    )
    # A card or compiler that does not work is refused here, while "auto" can still take the CPU.
    engine.check_kernels()
    return engine
