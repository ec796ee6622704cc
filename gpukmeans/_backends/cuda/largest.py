"""The largest values of an array on the card, with few of the others crossing the bus."""

import math

import numpy as np

from gpukmeans.kernels.cuda.runtime import warp
from gpukmeans.kernels.cuda.runtime.maxima import take_maxima
from .gpu import DeviceArray, open_gpu
from .table import CudaTable

# Fewer values than this reach the host sooner than the launches and read-backs would.
FEW_VALUES = 1 << 15


def shortlist(values: DeviceArray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions, in order, and values of all that reach a cutoff which `wanted` of them do.

    `values` are contiguous float64, and not negative. The cutoff is the `wanted`-th largest of the
    stretches' maxima, so only about `wanted` stretches need a closer look.
    """
    gpu, width = open_gpu(values.device.id), math.isqrt(len(values) // wanted)
    if len(values) < FEW_VALUES or width < 2:
        return np.arange(len(values)), gpu.download(values)
    count = len(values) // width
    whole = values[: count * width]
    table = CudaTable(gpu, whole.reshape(count, width), values.dtype, np.array([0, count]))
    on_card = gpu.empty(count, np.float64)
    grid = table.flat_grid(take_maxima.threads, count * warp.LANES)
    gpu.launch(take_maxima, grid, whole, count, width, on_card)
    maxima = gpu.download(on_card)
    cutoff = np.partition(maxima, -wanted)[-wanted]
    chosen = np.flatnonzero(maxima >= cutoff)

    parts = table.gather(chosen, np.float64), values[count * width :]
    found = np.concatenate([gpu.download(part).ravel() for part in parts])
    in_stretches = chosen[:, None] * width + np.arange(width)
    positions = np.append(in_stretches, np.arange(count * width, len(values)))
    return positions[found >= cutoff], found[found >= cutoff]
