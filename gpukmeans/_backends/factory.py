"""Open a call's rows as a `Dataset`, as its plan says. Datasets in parts import Numba or Dask."""

from collections.abc import Sequence

import numpy as np

from gpukmeans._core.metric import Metric
from gpukmeans._core.problem import Problems
from gpukmeans._core.protocols import Dataset, PreparedCenters
from .common.device import Device
from .devices import on_devices
from .numpy_backend import NumpyDataset
from .plan import Request, plan


def prepare_centers(
    centers: np.ndarray, metric: Metric, request: Request
) -> PreparedCenters | None:
    """For checked (k, d) centres. None where every query opens a dataset."""
    if request.backend not in ("auto", "cpu"):
        return None
    from .cpu.prepared import prepare_on_cpu

    return prepare_on_cpu(centers, metric)


def open_dataset(
    problems: Problems, request: Request, passes: int, fitting: bool = False
) -> Dataset:
    """For about `passes` assignments of every row."""
    chosen = plan(problems, request, passes, fitting)
    if chosen.backend == "numpy":
        return NumpyDataset(problems)
    if chosen.backend == "dask":
        from .partitioned.cluster import open_cluster

        return open_cluster(problems, chosen, open_dataset)

    def open_on(devices: Sequence[Device]) -> Dataset:
        if len(devices) == 1 and devices[0].takes_whole(problems):
            return devices[0].open(problems, passes)
        from .partitioned.opening import open_local

        return open_local(problems, devices, chosen, open_dataset)

    return on_devices(problems, chosen, open_on)
