"""Choose the engine for a call. Each backend is imported only when it is chosen."""

import ctypes
import dataclasses
import re
import sys
from typing import NamedTuple

from .engine import Engine, Problems
from .notices import warn
from .placement import device_of, to_host

# Under "auto", host data goes to a GPU only if the CPU would be busy for longer than CUDA takes to
# start, and if each value that crosses the bus is compared with enough centres to repay the trip.
LEAST_PRODUCTS = 2e10
LEAST_USES_OF_A_VALUE = 200

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_STUB_DRIVER, _NO_DEVICE = 34, 100  # In the driver's CUresult.


class Request(NamedTuple):
    """The caller's wishes, which `predict` takes over from the fit."""

    backend: str
    n_threads: int | None


def open_engine(problems: Problems, request: Request, passes: int) -> Engine:
    """An engine for about `passes` assignments of every row."""
    backend = request.backend
    if not (isinstance(backend, str) and re.fullmatch("auto|numpy|cpu|cuda(:[0-9]+)?", backend)):
        raise ValueError(
            f'backend must be "auto", "cuda", "cuda:N", "cpu" or "numpy", but is {backend!r}'
        )
    if problems.sparse:
        return _open_sparse(problems, request, passes)
    if backend.startswith("cuda"):
        return _open_named_gpu(problems, request, passes)
    wanted = backend == "auto" and _suits_a_gpu(problems, passes)
    if wanted and (engine := _open_any_gpu(problems, request, passes)):
        return engine
    if backend == "numpy":
        from .numpy_engine import NumpyEngine

        return NumpyEngine(_on_host(problems))
    if problems.metric == "manhattan":
        from .cpu.manhattan import ManhattanEngine

        return ManhattanEngine(_on_host(problems), request.n_threads, passes)
    from .cpu.engine import CpuEngine

    return CpuEngine(_on_host(problems), request.n_threads, passes)


def _open_sparse(problems: Problems, request: Request, passes: int) -> Engine:
    if problems.metric == "manhattan":
        raise ValueError('metric="manhattan" takes no sparse rows; pass X.toarray()')
    if request.backend not in ("auto", "cpu"):
        raise ValueError(
            f'backend={request.backend!r} takes no sparse rows; use "cpu", or pass X.toarray()'
        )
    from .cpu.sparse import SparseEngine

    return SparseEngine(problems, request.n_threads, passes)


def _on_host(problems: Problems) -> Problems:
    return dataclasses.replace(problems, rows=to_host(problems.rows))


def _suits_a_gpu(problems: Problems, passes: int) -> bool:
    if device_of(problems.rows) is not None:
        return True
    uses = problems.k * passes
    return uses >= LEAST_USES_OF_A_VALUE and uses * problems.rows.size >= LEAST_PRODUCTS


def _open_named_gpu(problems: Problems, request: Request, passes: int) -> Engine:
    from .cuda.device import open_device

    home, (_, _, number) = device_of(problems.rows), request.backend.partition(":")
    device = open_device(int(number) if number else home)
    from .cuda.engine import open_cuda_engine

    if home != device.index:
        problems = _on_host(problems)
    return open_cuda_engine(problems, device, passes, request.n_threads)


def _open_any_gpu(problems: Problems, request: Request, passes: int) -> Engine | None:
    from .cuda.device import DeviceUnavailableError, open_device, spell_bytes

    home = device_of(problems.rows)
    try:
        device = open_device(home)
        from .cuda.engine import open_cuda_engine
        from .cuda.plans import needed_bytes

        if home is None and (needed := needed_bytes(problems)) > (free := device.free_bytes()):
            raise DeviceUnavailableError(
                f"This call needs about {spell_bytes(needed)} on GPU {device.index}, "
                f"which has {spell_bytes(free)} free."
            )
        return open_cuda_engine(problems, device, passes, request.n_threads)
    except DeviceUnavailableError as error:
        if home is not None or _card_is_present():
            warn(
                f"Running on the CPU, although this machine has a GPU. {error} "
                "Pass backend='cpu' to choose the CPU without this warning."
            )
        return None


def _card_is_present() -> bool:
    """Asks the driver itself, since CuPy may be what is missing. A hidden card does not count."""
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return False
    return driver.cuInit(0) not in (_STUB_DRIVER, _NO_DEVICE)
