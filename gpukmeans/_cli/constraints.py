"""The options of `gpukmeans fit` for weights and for limits on size."""

from argparse import Namespace
from typing import Any

import numpy as np

from gpukmeans._core.placement import to_host
from gpukmeans._io.preparation.prepared import Prepared
from gpukmeans._io.preparation.record import RawRows
from gpukmeans._io.tables.columns import named
from gpukmeans._io.tables.features import gather
from gpukmeans._io.tables.reader import Reader
from gpukmeans._io.tables.table import Table

# Whole rows seldom add up to equal weights, so --equal-sizes allows them this share either way,
# or the heaviest row's weight if that is more.
WEIGHT_TOLERANCE = 0.01


def check(options: Namespace) -> None:
    limited = options.min_size is not None or options.max_size is not None
    if options.equal_sizes and limited:
        raise ValueError("--equal-sizes sets both limits, so leave out --min-size and --max-size")
    if (limited or options.equal_sizes) and not isinstance(options.k, int | tuple):
        raise ValueError("limits on size depend on k, so give -k a number")
    if options.fixed and not isinstance(options.k, int):
        raise ValueError("--fixed needs one number for -k")


def weight_column(table: Table, options: Namespace) -> list[str]:
    """The name that --weights stands for, or none."""
    names = named(table, options.weights) if options.weights else []
    if len(names) > 1:
        raise ValueError(f"--weights takes one column, but {options.weights} names {len(names)}")
    return names


def read_weights(tables: list[Table], raw: RawRows, options: Namespace) -> np.ndarray | None:
    """For every row of the tables. One that is skipped anyway may lack its weight."""
    if not (names := weight_column(tables[0], options)):
        return None
    column = gather(Reader(tables, names), skip_missing=False, keep_missing=True)
    if len(column.names) != 1:
        raise ValueError(f"--weights takes numbers, but {names[0]!r} holds vectors")
    weights = to_host(column.X.read(slice(0, column.X.shape[0])))[:, 0].astype(np.float64)
    if raw.features is not None:
        weights[~raw.features.complete] = 0
    for row in np.flatnonzero(~(weights >= 0))[:1].tolist():
        fault = "is missing" if np.isnan(weights[row]) else f"is {weights[row]:g}, which is below 0"
        raise ValueError(f"{column.where(row)}: the weight in {names[0]!r} {fault}")
    return weights


def limits(X: Prepared, options: Namespace) -> dict[str, Any]:
    """`min_size` and `max_size`, unless none is asked for."""
    if not options.equal_sizes:
        given = {"min_size": options.min_size, "max_size": options.max_size}
        return {name: sizes for name, sizes in given.items() if sizes is not None}
    k = options.k[-1] if isinstance(options.k, tuple) and not options.residual else options.k
    if X.weights is None:
        mean = X.data.rows.shape[0] / np.array(k)
        return {"min_size": np.floor(mean).tolist(), "max_size": np.ceil(mean).tolist()}
    mean = X.weights.sum() / np.array(k)
    room = np.maximum(WEIGHT_TOLERANCE * mean, X.weights.max())
    return {"min_size": np.maximum(mean - room, 0).tolist(), "max_size": (mean + room).tolist()}
