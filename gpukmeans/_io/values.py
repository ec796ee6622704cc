"""Refuse rows and centres whose values no fit can use, and name the first such value."""

from collections.abc import Sequence

import numpy as np

from gpukmeans._core.metric import unit_rows
from gpukmeans._core.problem import LARGEST_VALUE, SMALLEST_SPREAD, allowing_underflow
from gpukmeans._core.protocols import Dataset
from .conversion import on_host, spell_number, spell_position

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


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
        raise bad_value(centers[place], owner, spell_position(place[-2:]), limit)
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


def check_values(dataset: Dataset, columns: Sequence[str] | None = None) -> None:
    """Refuse rows that are not finite, too large to square, or under "cosine" of no direction."""
    if dataset.value_range().largest <= LARGEST_VALUE:
        return
    problems = dataset.problems
    for indices in dataset.suspect_rows(LARGEST_VALUE):
        if (place := _first_bad_value(dataset.rows_at(indices), LARGEST_VALUE)) is None:
            continue
        row = int(indices[place[0]])
        problem = int(problems.edges.searchsorted(row, "right")) - 1
        name, own_row = problems.name_of(problem), row - int(problems.edges[problem])
        if problems.locate is not None:
            name, own_row = problems.locate(row)
        # Under "cosine", `rows_at` gives such a row as all NaN, whatever is wrong with it.
        values = dataset.given_row(row).astype(np.float64)
        if (place := _first_bad_value(values, LARGEST_VALUE)) is None:
            raise _no_direction(values, name, own_row)
        column = place[0] if columns is None else repr(columns[place[0]])
        raise bad_value(values[place], name, spell_position((own_row, column)), LARGEST_VALUE)


def check_spread(dataset: Dataset) -> None:
    """Refuse a problem whose rows differ, but by too little to square."""
    problems = dataset.problems
    if problems.metric.unit_length or 2.0 ** dataset.value_range().lowest_bit >= SMALLEST_SPREAD:
        return
    for problem in range(problems.count):
        if 0 < (spread := _spread(dataset, problem)) < SMALLEST_SPREAD:
            raise ValueError(
                f"all the rows of {problems.name_of(problem)} lie within {spread:.3g} of "
                "each other, so their squared distances vanish in float64; "
                f"scale them to span at least {SMALLEST_SPREAD:g}"
            )


def _spread(dataset: Dataset, problem: int) -> float:
    """The widest range of a column over the rows with weight, read only until it is enough."""
    problems = dataset.problems
    weights, span = problems.weights, problems.span(problem)
    if problems.sparse:
        rows = problems.rows[span] if weights is None else problems.rows[span][weights[span] > 0]
        return float((rows.max(axis=0) - rows.min(axis=0)).max())
    low, high, spread = np.array(np.inf), np.array(-np.inf), 0.0
    for indices in problems.batches(span):
        counted = indices if weights is None else indices[weights[indices] > 0]
        if len(counted):
            rows = dataset.rows_at(counted)
            low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
            if (spread := float((high - low).max())) >= SMALLEST_SPREAD:
                break
    return spread


def _first_bad_value(values: np.ndarray, limit: float) -> tuple[int, ...] | None:
    if -limit <= float(values.min()) <= float(values.max()) <= limit:
        return None
    return tuple(np.argwhere(~(np.abs(values, dtype=np.float64) <= limit))[0].tolist())


def bad_value(value: float, name: str, position: str, limit: float) -> ValueError:
    rule = f"no larger than {limit:g}" if np.isfinite(value) else "finite"
    return ValueError(f"{name} holds {spell_number(value)} at {position}; values must be {rule}")


def _no_direction(values: np.ndarray, name: str, row: int) -> ValueError:
    fault = "has a length outside 1e-150 to 1e150" if values.any() else "is all zeros"
    return ValueError(f'row {row} of {name} {fault}, so it has no direction for metric="cosine"')
