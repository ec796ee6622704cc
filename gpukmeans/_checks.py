"""Turn what the caller passed into what the engines take, or say what is wrong with it."""

import numbers
from collections.abc import Iterator

import numpy as np

from .backends.engine import Array, Engine
from .backends.placement import device_of, to_host

# Past these, float64 squares overflow or vanish.
LARGEST_VALUE = 1e150
SMALLEST_SPREAD = 1e-150
# Labels and the lists of rows are int32, and a limb of an exact sum has room for this many rows.
MOST_ROWS = 2**31 - 1
# A sum of this many squares of the largest difference is still finite.
MOST_COLUMNS = 2**24

REAL_TYPES = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]
# These turn into a float, but are not real numbers.
NOT_REAL = (str, bytes, np.complexfloating, np.datetime64, np.timedelta64, np.ndarray)


def as_rows(X: object, columns: int | None = None) -> Array:
    """X as an (n, d) array of real numbers, with no copy if it is one. A flat X is one column."""
    rows = _as_real(X, "X")
    shape = rows.shape
    if rows.ndim == 1:
        rows = rows.reshape(-1, 1)
    if rows.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), but has shape {shape}")
    n, d = rows.shape
    if columns is None and n == 0:
        raise ValueError(f"X has no rows: its shape is {shape}")
    if d == 0:
        raise ValueError(f"X has no columns: its shape is {shape}")
    if columns is not None and d != columns:
        hint = f"; give one row as shape (1, {columns})" if shape == (columns,) else ""
        raise ValueError(f"X has shape {shape}, but the centres have {columns} columns{hint}")
    if n > MOST_ROWS or d > MOST_COLUMNS:
        raise ValueError(
            f"X has shape {shape}; the limits are {MOST_ROWS} rows and {MOST_COLUMNS} columns"
        )
    return rows


def _as_real(value: object, name: str) -> Array:
    if hasattr(type(value), "nnz"):
        raise ValueError(f"{name} is sparse; pass a dense array, such as {name}.toarray()")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        first = np.argwhere(np.ma.getmaskarray(value))[0]
        raise ValueError(f"{name} has a masked value at {_position(first)}")
    try:
        array: Array = np.asarray(value) if device_of(value) is None else value
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    if array.dtype.char not in REAL_TYPES and array.dtype.name != "bfloat16":
        kinds = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}
        held = kinds.get(array.dtype.kind, f"values of type {array.dtype}")
        raise ValueError(f"{name} must hold real numbers, but holds {held}")
    if array.dtype.itemsize > 8:
        with np.errstate(over="ignore", under="ignore"):
            return array.astype(np.float64)
    return array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """`astype` alone would read text such as "007" as a number, and None as NaN."""
    kinds = set(map(type, array.flat))
    wrong = {kind for kind in kinds if issubclass(kind, NOT_REAL) or not hasattr(kind, "__float__")}
    for index, value in np.ndenumerate(array) if wrong else ():
        if type(value) in wrong:
            what = "text " if isinstance(value, str | bytes) else ""
            where = f" at {_position(index)}" if index else ""
            hint = f"; try np.stack({name})" if isinstance(value, np.ndarray | list) else ""
            raise ValueError(
                f"{name} must hold real numbers, but holds {what}{value!r:.60}{where}{hint}"
            )
    try:
        return array.astype(np.float64)
    except (OverflowError, TypeError) as error:
        raise ValueError(f"{name} holds a value that is no float64: {error}") from None


def _position(index: "tuple[int, ...] | np.ndarray") -> str:
    return ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False))


def as_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, but is {value!r}")
    return int(value)


def as_tolerance(tol: object) -> float:
    if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < np.inf:
        raise ValueError(f"tol must be a finite number of at least 0, but is {tol!r}")
    return float(tol)


def as_generator(random_state: object) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, a whole number of at least 0 or a NumPy generator, "
            f"but is {random_state!r}"
        ) from None


def as_weights(sample_weight: object, n: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = to_host(_as_real(sample_weight, "sample_weight")).astype(np.float64)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},), but has shape {weights.shape}")
    lightest, heaviest = weights.min(), weights.max()
    if not (lightest >= 0 and heaviest < np.inf):
        row = np.argmin((weights >= 0) & (weights < np.inf))
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {_spell(weights[row])} "
            f"at row {row}"
        )
    if heaviest == 0:
        raise ValueError("sample_weight is zero for every row")
    return None if lightest == heaviest == 1 else weights


def as_centers(init: object, name: str, shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Given centres, rounded to `dtype`."""
    centers = to_host(_as_real(init, name))
    if centers.dtype != dtype:
        centers = centers.astype(np.float64)
    if centers.shape != shape and (*centers.shape, 1) != shape:
        raise ValueError(f"{name} must have shape (k, d) = {shape}, but has shape {centers.shape}")
    centers = centers.reshape(shape)
    _refuse_bad_values(centers, name, 0, min(LARGEST_VALUE, float(np.finfo(dtype).max)))
    with np.errstate(under="ignore"):
        return np.ascontiguousarray(centers, dtype)


def check_values(engine: Engine) -> None:
    """Refuse rows that are not finite, or too large to square."""
    if not engine.survey().largest <= LARGEST_VALUE:
        for indices in _blocks(engine, slice(0, len(engine.problems.rows))):
            _refuse_bad_values(engine.rows_at(indices), "X", indices[0], LARGEST_VALUE)


def check_spread(engine: Engine) -> None:
    """Refuse a problem whose rows differ, but by too little to square."""
    if 2.0 ** engine.survey().lowest_bit >= SMALLEST_SPREAD:
        return
    for problem in range(engine.problems.count):
        if 0 < (spread := _spread(engine, problem)) < SMALLEST_SPREAD:
            raise ValueError(
                f"all the rows of X lie within {spread:.3g} of each other, so their squared "
                f"distances vanish in float64; scale X to span at least {SMALLEST_SPREAD:g}"
            )


def _spread(engine: Engine, problem: int) -> float:
    """The widest range of a column over the rows with weight, read only until it is enough."""
    weights = engine.problems.weights
    low, high, spread = np.array(np.inf), np.array(-np.inf), 0.0
    for indices in _blocks(engine, engine.problems.span(problem)):
        counted = indices if weights is None else indices[weights[indices] > 0]
        if len(counted):
            rows = engine.rows_at(counted)
            low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
            if (spread := float((high - low).max())) >= SMALLEST_SPREAD:
                break
    return spread


def _blocks(engine: Engine, span: slice) -> Iterator[np.ndarray]:
    step = max(1, (1 << 16) // engine.problems.rows.shape[1])
    for start in range(span.start, span.stop, step):
        yield np.arange(start, min(start + step, span.stop))


def _refuse_bad_values(values: np.ndarray, name: str, first_row: int, limit: float) -> None:
    if not -limit <= float(values.min()) <= float(values.max()) <= limit:
        row, column = np.argwhere(~(np.abs(values, dtype=np.float64) <= limit))[0]
        value = values[row, column]
        rule = f"no larger than {limit:g}" if np.isfinite(value) else "finite"
        raise ValueError(
            f"{name} holds {_spell(value)} at {_position((first_row + row, column))}; "
            f"values must be {rule}"
        )


def _spell(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:g}"
