"""Where a call runs. The plan follows from the call alone, and asks the machine nothing."""

import re
from typing import Literal, NamedTuple

from gpukmeans._core.placement import device_of
from gpukmeans._core.problem import Problems
from gpukmeans._core.shards import LazyRows, Shards

# Under "auto", host data goes to a GPU only if the CPU would be busy for longer than CUDA takes to
# start, and if each value that crosses the bus is compared with enough centres to repay the trip.
LEAST_PRODUCTS = 2e10
LEAST_USES_OF_A_VALUE = 200

_GPU = re.compile("cuda:[0-9]+")


class Request(NamedTuple):
    """The caller's wishes, which `predict` takes over from the fit."""

    backend: str | tuple[str, ...]
    n_threads: int | None
    memory_limit: int | None = None

    def halved(self) -> "Request":
        """For a tree, which gathers some parents' rows beside those that its dataset holds."""
        return self._replace(memory_limit=self.memory_limit and -(-self.memory_limit // 2))


class Plan(NamedTuple):
    backend: Literal["numpy", "cpu", "cuda", "dask"]
    gpus: tuple[int | None, ...]  # None stands for the caller's current one
    budgeted: bool  # The rows are in shards or under a memory limit, so some may be streamed.
    passes: int  # about how often every row is assigned
    fitting: bool  # whether centres will move
    request: Request


def plan(problems: Problems, request: Request, passes: int, fitting: bool = False) -> Plan:
    """Raises ValueError if the backend that is asked for cannot take these rows."""
    wanted, rows = request.backend, problems.rows
    _check_name(wanted)
    limited = request.memory_limit is not None and problems.count == 1
    budgeted = isinstance(rows, Shards) or (limited and not problems.sparse)
    on_cpu = Plan("cpu", (), budgeted, passes, fitting, request)
    if problems.sparse:
        if problems.metric.absolute:
            raise ValueError('metric="manhattan" takes no sparse rows; pass X.toarray()')
        if wanted not in ("auto", "cpu"):
            raise ValueError(
                f'backend={wanted!r} takes no sparse rows; use "cpu", or pass X.toarray()'
            )
        return on_cpu
    if isinstance(rows, LazyRows) and not isinstance(rows, Shards):
        if wanted not in ("auto", "cpu", "cuda"):
            raise ValueError(f'backend must be "auto", "cpu" or "cuda" on Dask, but is {wanted!r}')
        return on_cpu._replace(backend="dask")
    if wanted == "numpy":
        return on_cpu._replace(backend="numpy")
    if wanted == "cpu" or (wanted == "auto" and not _suits_a_gpu(problems, passes)):
        return on_cpu
    if wanted in ("auto", "cuda"):
        return on_cpu._replace(backend="cuda", gpus=(device_of(rows),))
    names = (wanted,) if isinstance(wanted, str) else wanted
    if len(names) > 1 and problems.count > 1:
        raise ValueError("a batch runs on one GPU; give each GPU a fit_batch of its own")
    return on_cpu._replace(backend="cuda", gpus=tuple(int(name[len("cuda:") :]) for name in names))


def _check_name(backend: object) -> None:
    if isinstance(backend, str) and backend in ("auto", "numpy", "cpu", "cuda"):
        return
    several = isinstance(backend, tuple)
    names = backend if isinstance(backend, tuple) else (backend,)
    if not (names and all(isinstance(name, str) and _GPU.fullmatch(name) for name in names)):
        raise ValueError(
            'backend must be "auto", "cuda", "cuda:N", a list of "cuda:N", "cpu" or "numpy", '
            f"but is {list(names) if several else backend!r}"
        )


def _suits_a_gpu(problems: Problems, passes: int) -> bool:
    if device_of(problems.rows) is not None:
        return True
    uses = problems.k * passes
    return uses >= LEAST_USES_OF_A_VALUE and uses * problems.rows.size >= LEAST_PRODUCTS
