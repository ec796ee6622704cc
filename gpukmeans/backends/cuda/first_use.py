"""Before a method of assignment is trusted on a card, it must match the reference there.

Tensor cores' rounding is not specified, and drivers and assemblers change. A pass is remembered on
disk. A failure is not, so that each new process tries again and warns again, unless it was a fault
that would cost that process the card as well.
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

# Tensor-core tiles keep rows of the first width in shared memory, and stream those of the second.
TILE_COLUMNS = (200, 520)

_verdicts: dict[tuple[object, ...], bool] = {}


def first_sound(methods: list[Method], device: Device, kind: Kind, label: Labeller) -> Method:
    """The first method that passes. Raises DeviceUnavailableError if none does."""
    for method in methods:
        trial = (device.properties, device.driver_version, method, kind.name, TILE_COLUMNS)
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
    faulted = path.with_name(path.name.replace("passed", "faulted"))
    try:
        if faulted.exists():
            fault: str | None = f"made an earlier process fail (delete {faulted} to try again)"
        else:
            fault = _wrong_labels(method, device, kind, label)
    except RuntimeError as error:
        fault = f"could not run ({error})"
        if device.has_faulted():
            with contextlib.suppress(OSError):
                write_atomically(faulted, b"")
            raise DeviceUnavailableError(
                f"On GPU {device.index}, the kernel {method} {fault}, and CUDA cannot go on in "
                "this process. Start a new one, which will use a simpler kernel."
            ) from error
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


def _wrong_labels(method: Method, device: Device, kind: Kind, label: Labeller) -> str | None:
    shapes = [(45, 70, 19)]
    if isinstance(method, Tile):
        shapes = [(method.rows + 9, d, method.centers + 9) for d in TILE_COLUMNS]
    for n, d, k in shapes:
        rows, centers = hard_input(n, d, k, np.dtype(DTYPES[kind]))
        problems = Problems(rows, None, np.array([0, n]), k, center_dtype(rows))
        labels = label(method, device, problems, centers)
        if wrong := np.count_nonzero(labels != reference.nearest(rows, centers)):
            return f"got {wrong} of {n} labels wrong"
    return None


def hard_input(n: int, d: int, k: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers, with clear rows, close calls and ties."""
    rng = np.random.default_rng(0)
    centers = 2 * rng.integers(-4000, 4000, (k, d))
    rows = (centers[rng.integers(k, size=n)] + centers[rng.integers(k, size=n)]) // 2
    # Each row is midway between two centres, and is then pushed along one column by this much.
    rows[np.arange(n), rng.integers(d, size=n)] += rng.choice([0, 1, 8, 64, 512, 20000], n)
    return rows.astype(dtype), centers.astype(np.float64)
