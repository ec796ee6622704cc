"""Choose the engine for a call. Each backend is imported only when it is chosen."""

from typing import NamedTuple

from .engine import Engine, Problems


class Request(NamedTuple):
    """The caller's wishes, which `predict` takes over from the fit."""

    backend: str
    n_threads: int | None


def open_engine(problems: Problems, request: Request, passes: int) -> Engine:
    """An engine for about `passes` assignments of every row."""
    if request.backend == "numpy":
        from .numpy_engine import NumpyEngine

        return NumpyEngine(problems)
    if request.backend in ("auto", "cpu"):
        from .cpu.engine import CpuEngine

        return CpuEngine(problems, request.n_threads)
    raise ValueError(
        f'backend must be "auto", "cuda", "cuda:N", "cpu" or "numpy", but is {request.backend!r}'
    )
