"""Turn what the caller passed into arrays of real numbers, or say what is wrong with it."""

from collections.abc import Iterable

import numpy as np

from gpukmeans._core.placement import device_of, to_host
from gpukmeans._core.problem import MOST_COLUMNS, MOST_ROWS, Array
from .libraries import bfloat16, unwrap

REAL_TYPES = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]
# These turn into a float, but are not real numbers.
NOT_REAL = (str, bytes, np.complexfloating, np.datetime64, np.timedelta64, np.ndarray)


def as_rows(array: Array, name: str, columns: int | None = None, any_length: bool = False) -> Array:
    """An array as (n, d) rows, with no copy. A flat one is one column."""
    shape = array.shape
    rows = array.reshape(-1, 1) if array.ndim == 1 else array
    if rows.ndim != 2:
        hint = f"; for pixels or the like, pass {name}.reshape(-1, {shape[-1]})" if shape else ""
        raise ValueError(f"{name} must have shape (rows, columns), but has shape {shape}{hint}")
    n, d = rows.shape
    if columns is None and n == 0 and not any_length:
        raise ValueError(f"{name} has no rows: its shape is {shape}")
    if d == 0:
        raise ValueError(f"{name} has no columns: its shape is {shape}")
    if columns is not None and d != columns:
        hint = f"; give one row as shape (1, {columns})" if shape == (columns,) else ""
        raise ValueError(f"{name} has shape {shape}, but the centres have {columns} columns{hint}")
    check_size(n, d, name)
    return rows


def check_size(n: int, d: int, name: str) -> None:
    if n > MOST_ROWS or d > MOST_COLUMNS:
        raise ValueError(
            f"{name} has {n} rows and {d} columns; "
            f"the limits are {MOST_ROWS} rows and {MOST_COLUMNS} columns"
        )


def as_real(value: object, name: str) -> Array:
    """A NumPy or CuPy array of real numbers, with no copy if `value` is one."""
    if hasattr(type(value), "nnz"):
        raise ValueError(f"{name} is sparse; pass a dense array, such as {name}.toarray()")
    array: Array = value
    if type(value) is not np.ndarray and device_of(value) is None:
        array = _unmasked(to_host(value), name)
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    if array.dtype.char not in REAL_TYPES and array.dtype.name != "bfloat16":
        if array.dtype.name.startswith("float8"):
            return array.astype(bfloat16())
        kinds = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}
        held = kinds.get(array.dtype.kind, f"values of type {array.dtype}")
        raise ValueError(f"{name} must hold real numbers, but holds {held}")
    if array.dtype.itemsize > 8:
        with np.errstate(over="ignore", under="ignore"):
            return array.astype(np.float64)
    return array


def _unmasked(value: object, name: str) -> np.ndarray:
    """`np.asarray` drops the mask of an array, of a list's rows, or of what `__array__` gives."""
    masked_rows = isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value))
    try:
        array = np.ma.asarray(value) if masked_rows else np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        first = np.argwhere(np.ma.getmaskarray(array))[0]
        raise ValueError(f"{name} has a masked value at {spell_position(first)}")
    return np.asarray(array)


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """`astype` alone would read text such as "007" as a number, and None as NaN."""
    kinds = set(map(type, array.flat))
    wrong = {kind for kind in kinds if issubclass(kind, NOT_REAL) or not hasattr(kind, "__float__")}
    for index, value in np.ndenumerate(array) if wrong else ():
        if type(value) in wrong:
            what = "text " if isinstance(value, str | bytes) else ""
            where = f" at {spell_position(index)}" if index else ""
            hint = f"; try np.stack({name})" if isinstance(value, np.ndarray | list) else ""
            raise ValueError(
                f"{name} must hold real numbers, but holds {what}{value!r:.60}{where}{hint}"
            )
    try:
        return array.astype(np.float64)
    except (OverflowError, TypeError) as error:
        raise ValueError(f"{name} holds a value that is no float64: {error}") from None


def spell_position(index: Iterable[object]) -> str:
    return ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False))


def as_weights(sample_weight: object, n: int, name: str = "sample_weight") -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = on_host(sample_weight, name).astype(np.float64)
    if weights.shape != (n,):
        raise ValueError(f"{name} must have shape ({n},), but has shape {weights.shape}")
    lightest, heaviest = weights.min(), weights.max()
    if not (lightest >= 0 and heaviest < np.inf):
        row = np.argmin((weights >= 0) & (weights < np.inf))
        wrong = spell_number(weights[row])
        raise ValueError(f"{name} must be finite and not negative, but is {wrong} at row {row}")
    if heaviest == 0:
        raise ValueError(f"{name} is zero for every row")
    return None if lightest == heaviest == 1 else weights


def on_host(value: object, name: str) -> np.ndarray:
    """An array of any library and device, as real numbers in NumPy."""
    return to_host(as_real(unwrap(value, name)[0], name))


def spell_number(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:g}"
