"""A kernel's launch, with its arguments checked and cast. CuPy checks none of them."""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukmeans.kernels.cuda.runtime.signature import Group, Parameter, Signature

NULL_POINTER = np.uint64(0)


@functools.lru_cache(maxsize=4096)
def _integer(dtype: np.dtype, value: int) -> np.generic:
    """Sizes and pooled addresses recur, and NumPy is slow to make a scalar."""
    return dtype.type(value)


@dataclasses.dataclass
class Launch:
    """Calling it queues the kernel on the current stream of the current device."""

    function: Any
    grid: tuple[int, ...]
    threads: int
    values: tuple[np.generic, ...]
    shared_bytes: int
    kept_alive: object

    def __call__(self) -> None:
        self.function(self.grid, (self.threads,), self.values, shared_mem=self.shared_bytes)


def flatten(owner: str, signature: Signature, values: Sequence[Any], gpu: int) -> list[np.generic]:
    """Small fits wait for this, so the usual cases take no call of their own."""
    if len(values) != len(signature):
        raise TypeError(f"{owner} takes {len(signature)} arguments, not {len(values)}")
    flat: list[np.generic] = []
    for parameter, value in zip(signature, values, strict=True):
        if isinstance(parameter, Group):
            name = f"{owner}.{parameter.name}"
            if not isinstance(value, parameter.tuple_class):
                raise TypeError(f"{name} must be a {parameter.tuple_class.__name__}")
            flat += flatten(name, parameter.fields, value, gpu)
        elif parameter.is_pointer:
            flat.append(NULL_POINTER if value is None else _pointer(owner, parameter, value, gpu))
        elif isinstance(value, int):
            flat.append(_integer(parameter.dtype, value))
        else:
            flat.append(_scalar(owner, parameter, value))
    return flat


def _pointer(owner: str, parameter: Parameter, array: Any, gpu: int) -> np.generic:
    if not isinstance(array, sys.modules["cupy"].ndarray) or array.data.device_id != gpu:
        raise TypeError(f"{owner}.{parameter.name} must be an array on GPU {gpu}")
    if array.dtype != parameter.dtype:
        raise TypeError(f"{owner}.{parameter.name} must hold {parameter.dtype}, not {array.dtype}")
    if not array.flags.c_contiguous:
        raise TypeError(f"{owner}.{parameter.name} must be C-contiguous")
    return _integer(NULL_POINTER.dtype, array.data.ptr)


def _scalar(owner: str, parameter: Parameter, value: Any) -> np.generic:
    dtype = parameter.dtype
    if isinstance(value, np.integer):
        return dtype.type(int(value))  # NumPy checks the range of a Python int only.
    if isinstance(value, (float, np.floating)) and dtype.kind == "f":
        return dtype.type(value)
    raise TypeError(
        f"{owner}.{parameter.name} must be a scalar that fits {dtype}, not {type(value).__name__}"
    )
