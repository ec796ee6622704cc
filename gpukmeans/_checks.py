"""Turn what the caller passed into what the engines take, or say what is wrong with it."""

import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from . import _sparse
from ._libraries import bfloat16, unwrap
from .backends.dispatch import Request
from .backends.engine import Array, Engine, Problems
from .backends.metrics import METRICS, unit_rows
from .backends.placement import device_of, to_host

# Past these, float64 squares overflow or vanish.
LARGEST_VALUE = 1e150
SMALLEST_SPREAD = 1e-150
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# Labels and the lists of rows are int32, and a limb of an exact sum has room for this many rows.
MOST_ROWS = 2**31 - 1
# A sum of this many squares of the largest difference is still finite.
MOST_COLUMNS = 2**24

# Underflow is part of the arithmetic here, whatever the caller has asked NumPy to do about it.
allowing_underflow = np.errstate(under="ignore")

Backend = str | list[str] | tuple[str, ...]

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
        raise ValueError(f"{name} has a masked value at {_position(first)}")
    return np.asarray(array)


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


def _position(index: Iterable[object]) -> str:
    return ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False))


def as_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        unknown = name in ("k", "n_clusters") and (value is None or isinstance(value, str | range))
        hint = "; to have it chosen, call gpukmeans.choose_k(X)" * unknown
        raise ValueError(f"{name} must be a whole number of at least 1, but is {value!r}{hint}")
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


def as_request(backend: Backend, n_threads: object, memory_limit: object = None) -> Request:
    if isinstance(memory_limit, float) and memory_limit.is_integer():
        memory_limit = int(memory_limit)  # 4e9 is how many write it
    return Request(
        tuple(backend) if isinstance(backend, list) else backend,
        None if n_threads is None else as_count(n_threads, "n_threads"),
        None if memory_limit is None else as_count(memory_limit, "memory_limit, in bytes,"),
    )


def as_metric(metric: object) -> str:
    if not (isinstance(metric, str) and metric in METRICS):
        raise ValueError(f"metric must be one of {list(METRICS)}, but is {metric!r}")
    return metric


def as_weights(sample_weight: object, n: int, name: str = "sample_weight") -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = on_host(sample_weight, name).astype(np.float64)
    if weights.shape != (n,):
        raise ValueError(f"{name} must have shape ({n},), but has shape {weights.shape}")
    lightest, heaviest = weights.min(), weights.max()
    if not (lightest >= 0 and heaviest < np.inf):
        row = np.argmin((weights >= 0) & (weights < np.inf))
        raise ValueError(
            f"{name} must be finite and not negative, but is {_spell(weights[row])} at row {row}"
        )
    if heaviest == 0:
        raise ValueError(f"{name} is zero for every row")
    return None if lightest == heaviest == 1 else weights


def on_host(value: object, name: str) -> np.ndarray:
    """An array of any library and device, as real numbers in NumPy."""
    return to_host(as_real(unwrap(value, name)[0], name))


def as_centers(points: object, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Given centres of shape (k, d) or (problems, k, d), rounded to `dtype`."""
    centers = on_host(points, name)
    if centers.dtype != dtype:
        centers = centers.astype(dtype if np.can_cast(centers.dtype, dtype) else np.float64)
    if centers.shape != shape and (*centers.shape, 1) != shape:
        axes = "(k, d)" if len(shape) == 2 else "(problems, k, d)"
        raise ValueError(f"{name} must have shape {axes} = {shape}, but has shape {centers.shape}")
    centers = centers.reshape(shape)
    limit = LARGEST_VALUE if dtype.itemsize == 8 else LARGEST_FLOAT32
    if (place := _first_bad_value(centers, limit)) is not None:
        owner = name + "".join(f"[{problem}]" for problem in place[:-2])
        raise _bad_value(centers[place], owner, _position(place[-2:]), limit)
    return np.ascontiguousarray(centers if centers.dtype == dtype else _narrowed(centers, dtype))


@allowing_underflow
def _narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values.astype(dtype)


def as_directions(centers: np.ndarray, name: str) -> np.ndarray:
    """Checked centres as the unit vectors that "cosine" starts from."""
    units = unit_rows(centers, centers.dtype)
    for *problems, row in np.argwhere(np.isnan(units[..., 0]))[:1].tolist():
        owner = name + "".join(f"[{problem}]" for problem in problems)
        raise _no_direction(centers[(*problems, row)], owner, row)
    return units


def check_values(engine: Any, columns: Sequence[str] | None = None) -> None:
    """Refuse rows that are not finite, too large to square, or under "cosine" of no direction."""
    if engine.survey().largest <= LARGEST_VALUE:
        return
    problems = engine.problems
    blocks: Iterable[np.ndarray] = _blocks(engine, slice(0, problems.rows.shape[0]))
    if problems.sparse:
        blocks = _sparse.suspect_rows(problems.rows, problems.metric)[:, None]
    elif engine.in_parts:
        blocks = np.array([[engine.first_beyond(LARGEST_VALUE)]])
    for indices in blocks:
        if (place := _first_bad_value(engine.rows_at(indices), LARGEST_VALUE)) is None:
            continue
        row = int(indices[place[0]])
        problem = int(problems.edges.searchsorted(row, "right")) - 1
        name, own_row = name_of(problems, problem), row - int(problems.edges[problem])
        if problems.locate is not None:
            name, own_row = problems.locate(row)
        # Under "cosine" the engine sees such a row as all NaN, whatever is wrong with it.
        given = engine.given_rows(indices) if engine.in_parts else problems.rows[row : row + 1]
        values = (given.toarray() if problems.sparse else to_host(given)).astype(np.float64)[0]
        if (place := _first_bad_value(values, LARGEST_VALUE)) is None:
            raise _no_direction(values, name, own_row)
        column = place[0] if columns is None else repr(columns[place[0]])
        raise _bad_value(values[place], name, _position((own_row, column)), LARGEST_VALUE)


def check_metric(engine: Engine) -> None:
    if engine.in_parts and engine.problems.metric == "manhattan":
        raise ValueError(
            'metric="manhattan" needs all the rows in the memory of one device, because the '
            "medians of parts do not add up to the median of the whole; fit a sample, and predict"
        )


def name_of(problems: Problems, problem: int) -> str:
    return "X" if problems.count == 1 else f"Xs[{problem}]"


def check_spread(engine: Engine) -> None:
    """Refuse a problem whose rows differ, but by too little to square."""
    if engine.problems.metric == "cosine" or 2.0 ** engine.survey().lowest_bit >= SMALLEST_SPREAD:
        return
    for problem in range(engine.problems.count):
        if 0 < (spread := _spread(engine, problem)) < SMALLEST_SPREAD:
            raise ValueError(
                f"all the rows of {name_of(engine.problems, problem)} lie within {spread:.3g} of "
                "each other, so their squared distances vanish in float64; "
                f"scale them to span at least {SMALLEST_SPREAD:g}"
            )


def _spread(engine: Engine, problem: int) -> float:
    """The widest range of a column over the rows with weight, read only until it is enough."""
    weights, span = engine.problems.weights, engine.problems.span(problem)
    if engine.problems.sparse:
        rows = engine.problems.rows[span]
        return _sparse.spread(rows if weights is None else rows[weights[span] > 0])
    low, high, spread = np.array(np.inf), np.array(-np.inf), 0.0
    for indices in _blocks(engine, span):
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


def _first_bad_value(values: np.ndarray, limit: float) -> tuple[int, ...] | None:
    if -limit <= float(values.min()) <= float(values.max()) <= limit:
        return None
    return tuple(np.argwhere(~(np.abs(values, dtype=np.float64) <= limit))[0].tolist())


def _bad_value(value: float, name: str, position: str, limit: float) -> ValueError:
    rule = f"no larger than {limit:g}" if np.isfinite(value) else "finite"
    return ValueError(f"{name} holds {_spell(value)} at {position}; values must be {rule}")


def _no_direction(values: np.ndarray, name: str, row: int) -> ValueError:
    fault = "has a length outside 1e-150 to 1e150" if values.any() else "is all zeros"
    return ValueError(f'row {row} of {name} {fault}, so it has no direction for metric="cosine"')


def _spell(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:g}"
