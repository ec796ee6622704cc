"""Open a call's rows as a `Dataset`, as its plan says. Datasets in parts import Numba or Dask."""

import itertools
import sys
from collections.abc import Sequence

import numpy as np

from gpukmeans._core.metric import Metric
from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import Dataset, PreparedCenters
from .common.device import Device
from .devices import on_devices
from .numpy_backend import NumpyDataset
from .plan import Plan, Request, plan

# Up to this many rows times columns times centres, NumPy answers in milliseconds. A process that
# makes more such calls than this will probably make many, so it compiles after all.
TINY_PROBLEM, MOST_TINY_CALLS = 2000, 10
_tiny_calls = itertools.count()


def prepare_centers(
    centers: np.ndarray, metric: Metric, request: Request
) -> PreparedCenters | None:
    """For checked (k, d) centres. None where every query opens a dataset."""
    if request.backend not in ("auto", "cpu"):
        return None
    from .cpu.prepared import prepare_on_cpu

    return prepare_on_cpu(centers, metric)


def open_dataset(
    problems: Problems,
    request: Request,
    passes: int,
    fitting: bool = False,
    from_centers: bool = False,
) -> Dataset:
    """For about `passes` assignments of every row. A fit `from_centers` will draw no start."""
    chosen = plan(problems, request, passes, fitting)
    if chosen.backend == "numpy":
        return NumpyDataset(problems)
    # Backends may draw different starts, but from the same centres they give the same bits.
    if (from_centers or not fitting) and _is_not_worth_compiling(problems, chosen):
        stand_in = NumpyDataset(problems)
        stand_in.name = chosen.backend
        return stand_in
    if chosen.backend == "dask":
        from .partitioned.cluster import open_cluster

        return open_cluster(problems, chosen, open_dataset)

    def open_on(devices: Sequence[Device]) -> Dataset:
        if len(devices) == 1 and devices[0].takes_whole(problems):
            return devices[0].open(problems, passes)
        from .partitioned.opening import open_local

        return open_local(problems, devices, chosen, open_dataset)

    return on_devices(problems, chosen, open_on)


def _is_not_worth_compiling(problems: Problems, chosen: Plan) -> bool:
    """Whether a tiny call, which leaves the backend to us, would be the first ever to compile."""
    if f"{__package__}.cpu" in sys.modules or chosen.request.backend != "auto":
        return False
    if chosen.backend != "cpu" or chosen.budgeted or problems.sparse:
        return False
    if problems.rows.size * problems.k > TINY_PROBLEM or next(_tiny_calls) >= MOST_TINY_CALLS:
        return False
    from gpukmeans.kernels.common.cache import cache_directory

    return not cache_directory("cpu").exists()
