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
from gpukmeans.kernels.cuda.seeding import potential
from tests.support.emulator.arrays import DeviceArray

# Larger arrays are never read by the host, and stay untouched, so that they take no memory.
MOST_FILLED_BYTES, MOST_FETCHED_VALUES = 1 << 25, 1 << 18
_LAST_SUMS = [1.0]  # for a copy of the values, which has no sums yet
_NORMAL = np.random.default_rng(0).standard_normal(1 << 20)
_POSITIVE = np.exp(_NORMAL / 4)


def _fill(array: Any, values: np.ndarray) -> None:
    if array.nbytes <= MOST_FILLED_BYTES:
        array._contents[...] = np.resize(values.ravel()[: array.size], array.shape)


def _gather(given: Any) -> None:
    out, rows = given.wide if given.to_float64 else given.narrow, given.rows
    if given.listed and rows.columns > 1 and out.size > MOST_FETCHED_VALUES:
        return
    if given.listed:
        values = _POSITIVE if rows.columns == 1 else _NORMAL
        _fill(out, values[out.size % (1 << 19) :])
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
    fractions = given.draws.fractions._contents.clip(0, 0.999)
    _fill(given.draws.rows, (fractions * given.potential.costs.size).astype(int))
    _fill(given.draws.costs, np.ones(1))


def _change_values(given: Any) -> None:
    """Each scaling meets its aim at once, and one row in a hundred exceeds a cutoff."""
    sums, number = given.potential.of_stretches._contents, given.numbers._contents[0]
    if given.operation == potential.DIVIDE_AND_CAP:
        sums[:] = (sums if sums.any() else _LAST_SUMS[0]) / number
    else:
        share = {potential.EXCEEDS: 0.01, potential.CLEAR_WHERE_CERTAIN: 0}.get(given.operation, 1)
        sums[:] = share * given.potential.stretch_rows
    _LAST_SUMS[0] = sums.mean()


def _sum_stretches(given: Any) -> None:
    sums = given.potential.of_stretches._contents.sum(axis=1)
    given.totals._contents[: len(sums)] = sums


ANSWERS: dict[str, Callable[[SimpleNamespace], None]] = {
    "gather": _gather,
    "value_range": _value_range,
    "finish_round": _finish_round,
    "recheck": _label,
    "measure": lambda given: _fill(given.squared, given.rows.columns * _POSITIVE),
    "count_members": lambda given: _fill(given.moved, np.ones(1)),
    "rotate_rows": lambda given: _fill(given.rows, np.arange(given.size)),
    "rank_scores": lambda given: _fill(
        given.nearest.indices, np.random.default_rng(0).integers(given.exact.k, size=1 << 16)
    ),
    "add_seeds": lambda given: _fill(given.potential.of_stretches, np.ones(1)),
    "draw": _draw,
    "change_values": _change_values,
    "sum_stretches": _sum_stretches,
    "measure_proposals": lambda given: _fill(given.proposals.report, _POSITIVE),
    "pull_centers": lambda given: [_fill(array, _POSITIVE) for array in given.pulled],
    "summarise": lambda given: _fill(given.sizes, np.full(1, given.labels.size // given.k)),
}


def make_idle(cupy: Any) -> None:
    """The emulator's memory no longer checks or fills anything."""
    (gpu,), _LAST_SUMS[0] = cupy.gpus, 1.0
    gpu.memory.allocate = lambda shape, dtype: DeviceArray(np.zeros(shape, dtype), gpu)
    gpu.default_stream.submit = lambda kind, work, detail=None: gpu.stream.transfer(kind, detail)
