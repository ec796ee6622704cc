"""Before a fast kernel is trusted on a card, it must pass the trials of `trials.py` there.

Tensor cores' rounding is not specified, and drivers and assemblers change. A pass is remembered on
disk. A failure is not, so that each new process tries again and warns again, unless it was a fault
that would cost that process the card as well.
"""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from gpukmeans._core.notices import warn
from gpukmeans.kernels.common.cache import cache_directory, write_atomically
from gpukmeans.kernels.cuda.runtime.kernel import tool_versions
from .gpu import Gpu, GpuUnavailableError

Option = TypeVar("Option")


class KernelTrial(Protocol):
    """It is hashable, and its repr says all that it depends on."""

    def fault(self, gpu: Gpu) -> str | None:
        """What went wrong, as in "got 3 of 45 labels wrong"."""


_faults: dict[tuple[object, ...], str | None] = {}
_reported: set[tuple[object, ...]] = set()


def first_sound(
    options: Sequence[Option], gpu: Gpu, trials_of: Callable[[Option], Sequence[KernelTrial]]
) -> Option:
    """The first option that passes its trials. Raises GpuUnavailableError if none does."""
    card, failures = f"GPU {gpu.index} ({gpu.properties.name})", list[str]()
    for option in options:
        faults = (_fault_of(option, trial, gpu) for trial in trials_of(option))
        if fault := next(filter(None, faults), None):
            failures.append(f"the kernel {option} {fault}")
            continue
        for failure in failures:
            if (card, failure) not in _reported:
                _reported.add((card, failure))
                warn(
                    f"On {card}, {failure} in its first test. It is set aside, so fits stay exact "
                    "and run more slowly."
                )
        return option
    raise GpuUnavailableError(
        f"No kernel passed its first test on {card}: {failures[-1]}. "
        "Update the driver and the CUDA packages, or use backend='cpu'."
    )


def verdict_path(key: tuple[object, ...]) -> Path:
    digest = hashlib.sha256(repr((key, tool_versions())).encode()).hexdigest()[:24]
    return cache_directory("cuda") / f"passed-{digest}"


def _fault_of(option: object, trial: KernelTrial, gpu: Gpu) -> str | None:
    key = gpu.properties, gpu.driver_version, trial
    if key not in _faults:
        path = verdict_path(key)
        _faults[key] = None if path.exists() else _run(option, trial, gpu, path)
    return _faults[key]


def _run(option: object, trial: KernelTrial, gpu: Gpu, passed: Path) -> str | None:
    faulted = passed.with_name(passed.name.replace("passed", "faulted"))
    if faulted.exists():
        return f"made an earlier process fail (delete {faulted} to try again)"
    try:
        fault = trial.fault(gpu)
    except RuntimeError as error:
        if not gpu.has_faulted():
            return f"could not run ({error})"
        with contextlib.suppress(OSError):
            write_atomically(faulted, b"")
        raise GpuUnavailableError(
            f"On GPU {gpu.index}, the kernel {option} could not run ({error}), and CUDA cannot "
            "go on in this process. Start a new one, which will use a simpler kernel."
        ) from error
    if not fault:
        with contextlib.suppress(OSError):
            write_atomically(passed, b"")
    return fault
