"""Before a method of assignment is trusted on a card, it must match the reference there.

Tensor cores' rounding is not specified, and drivers and assemblers change. A pass is remembered on
disk. A failure is not, so that each new process tries again and warns again.
"""

import contextlib
import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...kernels.cache import cache_directory, write_atomically
from ...kernels.cuda.kernel import tool_versions
from ...kernels.cuda.products import Tile
from ...kernels.cuda.rows import Kind
from .. import reference
from ..engine import Problems, center_dtype
from .device import Device, DeviceUnavailableError
from .plans import Method

Labeller = Callable[[Method, Device, Problems, np.ndarray], np.ndarray]

DTYPES = {Kind.FLOAT32: "f4", Kind.FLOAT64: "f8", Kind.SMALL: "i2", Kind.LARGE_INTEGER: "i4"}

_verdicts: dict[tuple[object, ...], bool] = {}


def first_sound(methods: list[Method], device: Device, kind: Kind, label: Labeller) -> Method:
    """The first method that passes. Raises DeviceUnavailableError if none does."""
    for method in methods:
        trial = (device.properties, device.driver_version, method, kind.name)
        if trial not in _verdicts:
            path = verdict_path(trial)
            _verdicts[trial] = path.exists() or _passes(method, device, kind, label, path)
        if _verdicts[trial]:
            return method
    raise DeviceUnavailableError(
        f"No kernel gave the right labels on GPU {device.index} ({device.properties.name}). "
        "Update the driver and the CUDA packages, or use backend='cpu'."
    )


def verdict_path(trial: tuple[object, ...]) -> Path:
    digest = hashlib.sha256(repr((trial, tool_versions())).encode()).hexdigest()[:24]
    return cache_directory("cuda") / f"passed-{digest}"


def _passes(method: Method, device: Device, kind: Kind, label: Labeller, path: Path) -> bool:
    rows, centers = hard_input(method, np.dtype(DTYPES[kind]))
    problems = Problems(rows, None, np.array([0, len(rows)]), len(centers), center_dtype(rows))
    try:
        labels = label(method, device, problems, centers)
        wrong = np.count_nonzero(labels != reference.nearest(rows, centers))
        fault = f"got {wrong} of {len(rows)} labels wrong" if wrong else None
    except RuntimeError as error:
        fault = f"could not run ({error})"
    if fault:
        warnings.warn(
            f"On GPU {device.index} ({device.properties.name}), the kernel {method} {fault} in "
            "its first test. It is set aside, so fits stay exact and run more slowly.",
            stacklevel=1,
        )
        return False
    with contextlib.suppress(OSError):
        write_atomically(path, b"")
    return True


def hard_input(method: Method, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers that cross every edge of a tile, with clear rows, close calls and ties."""
    n, d, k = (
        (method.rows + 9, 200, method.centers + 9) if isinstance(method, Tile) else (45, 70, 19)
    )
    rng = np.random.default_rng(0)
    centers = 2 * rng.integers(-4000, 4000, (k, d))
    rows = (centers[rng.integers(k, size=n)] + centers[rng.integers(k, size=n)]) // 2
    # Each row is midway between two centres, and is then pushed along one column by this much.
    rows[np.arange(n), rng.integers(d, size=n)] += rng.choice([0, 1, 8, 64, 512, 20000], n)
    return rows.astype(dtype), centers.astype(np.float64)
