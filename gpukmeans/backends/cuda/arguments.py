"""A kernel's arguments, checked and cast. CuPy checks none, and passes any number in 64 bits."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...kernels.cuda.signature import Group, Parameter, Signature


def flatten(
    owner: str, signature: Signature, values: Sequence[Any], gpu: int
) -> Iterator[np.generic]:
    if len(values) != len(signature):
        raise TypeError(f"{owner} takes {len(signature)} arguments, not {len(values)}")
    for parameter, value in zip(signature, values, strict=True):
        if isinstance(parameter, Group):
            name = f"{owner}.{parameter.name}"
            if not isinstance(value, parameter.tuple_class):
                raise TypeError(f"{name} must be a {parameter.tuple_class.__name__}")
            yield from flatten(name, parameter.fields, value, gpu)
        elif parameter.is_pointer:
            yield _pointer(owner, parameter, value, gpu)
        else:
            yield _scalar(owner, parameter, value)


def _pointer(owner: str, parameter: Parameter, array: Any, gpu: int) -> np.uint64:
    if array is None:
        return np.uint64(0)
    if not isinstance(array, sys.modules["cupy"].ndarray) or array.data.device_id != gpu:
        raise TypeError(f"{owner}.{parameter.name} must be an array on GPU {gpu}")
    if array.dtype != parameter.dtype:
        raise TypeError(f"{owner}.{parameter.name} must hold {parameter.dtype}, not {array.dtype}")
    if not array.flags.c_contiguous:
        raise TypeError(f"{owner}.{parameter.name} must be C-contiguous")
    return np.uint64(array.data.ptr)


def _scalar(owner: str, parameter: Parameter, value: Any) -> np.generic:
    dtype = parameter.dtype
    if isinstance(value, (int, np.integer)):
        return dtype.type(int(value))  # NumPy checks the range of a Python int only.
    if isinstance(value, (float, np.floating)) and dtype.kind == "f":
        return dtype.type(value)
    raise TypeError(
        f"{owner}.{parameter.name} must be a scalar that fits {dtype}, not {type(value).__name__}"
    )
