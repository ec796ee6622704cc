"""Recognise Dask's arrays and frames. Whoever holds one has imported Dask already."""

import sys
from typing import Any


def is_dask_array(value: object) -> bool:
    dask = sys.modules.get("dask.array")
    return dask is not None and isinstance(value, dask.Array)


def is_dask(value: object) -> bool:
    frames = sys.modules.get("dask.dataframe")
    is_frame = frames is not None and isinstance(value, frames.DataFrame | frames.Series)
    return is_frame or is_dask_array(value)


def current_client() -> Any:
    """None if there is none."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def off_the_workers(array: Any) -> Any:
    """A result's labels or distances, fetched if they are on Dask. None if its client is closed."""
    if not is_dask_array(array):
        return array
    from gpukmeans._backends.partitioned.cluster import fetched

    return fetched(array)
