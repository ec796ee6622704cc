"""Short digests that do not depend on an array's type, layout or device."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array

# Enough to catch mistakes, and short enough to print.
DIGEST_DIGITS = 16
VALUES_AT_A_TIME = 1 << 20


def digest(arrays: Iterable[Array]) -> str:
    """Of their values as float64."""
    state = hashlib.sha256()
    for array in arrays:
        values = np.ravel(to_host(array))
        for start in range(0, len(values), VALUES_AT_A_TIME):
            state.update(np.ascontiguousarray(values[start : start + VALUES_AT_A_TIME], "<f8").data)
    return state.hexdigest()[:DIGEST_DIGITS]


def digest_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_DIGITS]
