"""Choose the engine for a call. Each backend is imported only when it is chosen."""

import ctypes
import dataclasses
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gpukmeans._core.notices import warn
from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Engine
from gpukmeans._core.shards import LazyRows, Shards

if TYPE_CHECKING:
    from .cpu.base import CompiledEngine
    from .cuda.gpu import Gpu
    from .partitioned.opening import Offer

# Under "auto", host data goes to a GPU only if the CPU would be busy for longer than CUDA takes to
# start, and if each value that crosses the bus is compared with enough centres to repay the trip.
LEAST_PRODUCTS = 2e10
LEAST_USES_OF_A_VALUE = 200

_GPU = re.compile("cuda:[0-9]+")
_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_STUB_DRIVER, _NO_DEVICE = 34, 100  # In the driver's CUresult.

T = TypeVar("T")


class Request(NamedTuple):
    """The caller's wishes, which `predict` takes over from the fit."""

    backend: str | tuple[str, ...]
    n_threads: int | None
    memory_limit: int | None = None


def open_engine(problems: Problems, request: Request, passes: int) -> Engine:
    """An engine for about `passes` assignments of every row."""
    backend, rows = request.backend, problems.rows
    _check_backend(backend)
    if problems.sparse:
        return _open_sparse(problems, request, passes)
    if isinstance(rows, LazyRows) and not isinstance(rows, Shards):
        from .partitioned.cluster import open_cluster

        if backend not in ("auto", "cpu", "cuda"):
            raise ValueError(f'backend must be "auto", "cpu" or "cuda" on Dask, but is {backend!r}')
        return open_cluster(problems, request, passes)
    if isinstance(backend, tuple):
        return _open_several_gpus(problems, request, passes)
    if backend.startswith("cuda"):
        return _open_on_gpu(problems, _named_gpu(backend, rows), request, passes)
    if backend == "auto" and _suits_a_gpu(problems, passes):
        engine = _try_a_gpu(problems, lambda gpu: _open_on_gpu(problems, gpu, request, passes))
        if engine is not None:
            return engine
    if backend == "numpy":
        from .numpy_backend import NumpyEngine

        if isinstance(rows, Shards):
            problems = dataclasses.replace(problems, rows=rows.read(slice(0, rows.shape[0])))
        return NumpyEngine(_on_host(problems))
    if _may_need_parts(problems, request):
        from .partitioned.opening import cpu_offer, open_local

        return open_local(problems, [cpu_offer(problems, request)], request, passes)
    return open_on_cpu(_on_host(problems), request.n_threads, passes)


def choose_offer(problems: Problems, request: Request, passes: int) -> "Offer":
    """Where `open_engine` would take these rows, for a caller that makes its own parts."""
    from .partitioned.opening import cpu_offer, gpu_offer

    if request.backend == "cuda":
        return gpu_offer(problems, _named_gpu("cuda", problems.rows), request)
    wanted = request.backend == "auto" and _suits_a_gpu(problems, passes)
    if wanted and (offer := _try_a_gpu(problems, lambda gpu: gpu_offer(problems, gpu, request))):
        return offer
    return cpu_offer(problems, request)


def open_on_cpu(problems: Problems, n_threads: int | None, passes: int) -> "CompiledEngine":
    if problems.metric.absolute:
        from .cpu.manhattan import ManhattanEngine

        return ManhattanEngine(problems, n_threads, passes)
    from .cpu.engine import CpuEngine

    return CpuEngine(problems, n_threads, passes)


def _check_backend(backend: object) -> None:
    if isinstance(backend, str) and backend in ("auto", "numpy", "cpu", "cuda"):
        return
    several = isinstance(backend, tuple)
    names = backend if isinstance(backend, tuple) else (backend,)
    if not (names and all(isinstance(name, str) and _GPU.fullmatch(name) for name in names)):
        raise ValueError(
            'backend must be "auto", "cuda", "cuda:N", a list of "cuda:N", "cpu" or "numpy", '
            f"but is {list(names) if several else backend!r}"
        )


def _may_need_parts(problems: Problems, request: Request) -> bool:
    limited = request.memory_limit is not None and problems.count == 1
    return limited or isinstance(problems.rows, Shards)


def _open_sparse(problems: Problems, request: Request, passes: int) -> Engine:
    if problems.metric.absolute:
        raise ValueError('metric="manhattan" takes no sparse rows; pass X.toarray()')
    if request.backend not in ("auto", "cpu"):
        raise ValueError(
            f'backend={request.backend!r} takes no sparse rows; use "cpu", or pass X.toarray()'
        )
    from .cpu.sparse import SparseEngine

    return SparseEngine(problems, request.n_threads, passes)


def _on_host(problems: Problems) -> Problems:
    rows = to_host(problems.rows)
    return problems if rows is problems.rows else dataclasses.replace(problems, rows=rows)


def _suits_a_gpu(problems: Problems, passes: int) -> bool:
    if device_of(problems.rows) is not None:
        return True
    uses = problems.k * passes
    return uses >= LEAST_USES_OF_A_VALUE and uses * problems.rows.size >= LEAST_PRODUCTS


def _named_gpu(name: str, rows: Array) -> "Gpu":
    from .cuda.gpu import open_gpu

    _, _, number = name.partition(":")
    return open_gpu(int(number) if number else device_of(rows))


def _roomy_gpu(problems: Problems) -> "Gpu":
    """The rows' own GPU; or the current one, if it has room at least to stream them."""
    from .cuda.gpu import GpuUnavailableError, open_gpu, spell_bytes

    device = open_gpu(home := device_of(problems.rows))
    from .partitioned.budgets import gpu_prices

    if home is None:
        prices, n = gpu_prices(problems), problems.rows.shape[0]
        needed = prices.least(n) if _can_stream(problems) else prices.whole(n)
        if needed > (free := device.free_bytes()):
            raise GpuUnavailableError(
                f"This call needs about {spell_bytes(needed)} on GPU {device.index}, "
                f"which has {spell_bytes(free)} free."
            )
    return device


def _can_stream(problems: Problems) -> bool:
    return problems.count == 1 and not problems.metric.absolute


def _open_on_gpu(problems: Problems, device: "Gpu", request: Request, passes: int) -> Engine:
    from .cuda.opening import open_cuda_engine
    from .cuda.plans import needed_bytes

    if device_of(problems.rows) != device.index:
        problems = _on_host(problems)
        too_large = _can_stream(problems) and needed_bytes(problems) > device.free_bytes()
        if too_large or _may_need_parts(problems, request):
            from .partitioned.opening import gpu_offer, open_local

            return open_local(problems, [gpu_offer(problems, device, request)], request, passes)
    return open_cuda_engine(problems, device, passes, request.n_threads)


def _open_several_gpus(problems: Problems, request: Request, passes: int) -> Engine:
    if problems.count > 1:
        raise ValueError("a batch runs on one GPU; give each GPU a fit_batch of its own")
    devices = [_named_gpu(name, None) for name in request.backend]
    from .partitioned.opening import gpu_offer, open_local

    offers = [gpu_offer(problems, device, request, devices.count(device)) for device in devices]
    return open_local(problems, offers, request, passes)


def _try_a_gpu(problems: Problems, use: Callable[["Gpu"], T]) -> T | None:
    """For "auto". None sends the caller on to the CPU."""
    from .cuda.gpu import GpuUnavailableError

    try:
        return use(_roomy_gpu(problems))
    except GpuUnavailableError as error:
        if device_of(problems.rows) is not None or _card_is_present():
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
