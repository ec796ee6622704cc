"""A GPU that runs no kernel, so that the host's side of a call can be followed at full size.

The host steers by a few results. Those are made up: rows are Gaussian, labels take turns, some row
moves in every round, and no cluster is empty.
"""

import ctypes
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpukmeans.kernels.cuda.runtime.value_range import DEPTH_OF_ONE
from tests.support.emulator.arrays import DeviceArray

# Larger arrays are never read by the host, and stay untouched, so that they take no memory.
MOST_FILLED_BYTES = 1 << 25
_rng = np.random.default_rng(0)
_NORMAL = _rng.standard_normal(1 << 20)


def _fill(array: Any, values: np.ndarray) -> None:
    if array.nbytes <= MOST_FILLED_BYTES:
        array._contents[...] = np.resize(values, array.shape)


def _gather(given: Any) -> None:
    out, rows = given.wide if given.to_float64 else given.narrow, given.rows
    if given.listed:
        _fill(out, _NORMAL[_rng.integers(1 << 19) :] if out.size <= 1 << 21 else _NORMAL[:0])
    else:
        source = ctypes.string_at(rows.address, out.size * rows.item_bytes)
        _fill(out, np.frombuffer(source, f"f{rows.item_bytes}"))


def _value_range(given: Any) -> None:
    real = np.float64 if given.rows.item_bytes == 8 else np.float32
    given.found._contents.view(real)[0] = 8
    given.found._contents[1] = DEPTH_OF_ONE + (24 if given.rows.item_bytes == 2 else 45)


def _finish_round(given: Any) -> None:
    report, running = given.report._contents, given.running.counts._contents > 0
    report[0, running] = 1
    report[2, running] += 1


def _label(given: Any) -> None:
    _fill(given.labels, np.arange(given.centers.k))


def _draw(given: Any) -> None:
    _fill(given.drawn, _rng.integers(given.potential.costs.size, size=given.drawn.size))
    given.drawn._contents[..., 1] = 1e-9


ANSWERS: dict[str, Callable[[SimpleNamespace], None]] = {
    "gather": _gather,
    "value_range": _value_range,
    "finish_round": _finish_round,
    "recheck": _label,
    "measure": lambda given: _fill(given.squared, given.rows.columns * np.exp(_NORMAL / 4)),
    "rank_scores": lambda given: _fill(
        given.nearest.indices, _rng.integers(given.exact.k, size=1 << 16)
    ),
    "add_seeds": lambda given: _fill(given.potential.of_stretches, np.ones(1)),
    "draw": _draw,
}


def make_idle(cupy: Any) -> None:
    """The emulator's memory no longer checks or fills anything."""
    (gpu,) = cupy.gpus
    gpu.memory.allocate = lambda shape, dtype: DeviceArray(np.zeros(shape, dtype), gpu)
    gpu.default_stream.submit = lambda kind, work, detail=None: gpu.stream.transfer(kind, detail)
