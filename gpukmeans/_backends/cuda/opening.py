"""Open a CUDA engine, which takes the fastest kernels that have passed their trial on its card."""

import functools

import numpy as np

from gpukmeans._core.placement import device_of
from gpukmeans._core.problem import Problems

from . import first_use, plans, trials
from .engine import Choices, CudaEngine
from .gpu import Gpu
from .manhattan import CudaManhattanEngine
from .table import CudaTable

# One thread cannot fill pinned buffers as fast as the bus empties them.
UPLOAD_THREADS = 4


def upload_threads(n_threads: int | None) -> int:
    return min(UPLOAD_THREADS, n_threads or UPLOAD_THREADS)


class TriedChoices(Choices):
    def screen(self, table: CudaTable, k: int, passes: float) -> plans.Method:
        size = table.size(k)
        methods = plans.choose_methods(size, table.rows.item_bytes, passes, table.card)
        trials_of = functools.partial(trials.of_screen, table.kind, size, table.card)
        return first_use.first_sound(methods, table.device, trials_of)

    def summation(self, table: CudaTable, summations: list[str]) -> str:
        trials_of = functools.partial(trials.of_summation, table.kind)
        return first_use.first_sound(summations, table.device, trials_of)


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
