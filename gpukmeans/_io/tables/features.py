"""Gather the chosen columns of all the files into one matrix."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpukmeans._core.problem import LARGEST_VALUE, Array
from ..dataframes import side_by_side
from .columns import no_such_column
from .numbers import NumberReader
from .table import Table

BLOCK_VALUES = 1 << 18


@dataclass(frozen=True)
class Features:
    """What is clustered.

    Attributes:
        names: One for each column of X. A column of vectors gives `name[0]`, `name[1]`...
        X: The rows with no value missing. If they are a whole .npy file, its `NpyShard`, of
            which a slice reads the rows.
        complete: For each row of the files, whether it is in X.
        missing: How many values each column of X lacks, if any.
        decimal: The mark that the first file's numbers are written with.
    """

    tables: list[Table]
    names: list[str]
    X: Array
    complete: np.ndarray
    missing: dict[str, int]
    decimal: str

    def where(self, row: int) -> str:
        """The file and line of a row of X."""
        return _where(self.tables, np.flatnonzero(self.complete)[row])


def gather(readers: Sequence[NumberReader], columns: Sequence[str]) -> Features:
    tables = [reader.table for reader in readers]
    _check_widths(tables, [table.array for table in tables if table.array is not None])
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        names, parts = zip(*(_matrix(reader, columns, pool) for reader in readers), strict=True)
    _check_widths(tables, parts)
    X = parts[0] if len(parts) == 1 else _joined(parts)
    complete, gaps = _value_range(X, tables, names[0])
    missing = {name: int(count) for name, count in zip(names[0], gaps, strict=True) if count}
    if not complete.all():
        X = np.concatenate([X[block][complete[block]] for block in blocks(X)])
    return Features(tables, names[0], X, complete, missing, readers[0].usual_mark())


def blocks(X: Array) -> list[slice]:
    """The rows in pieces that take little memory."""
    step = max(1, BLOCK_VALUES // max(1, X.shape[1]))
    return [slice(start, start + step) for start in range(0, len(X), step)]


def _joined(parts: Sequence[Array]) -> np.ndarray:
    """Only one file's rows are read at a time."""
    dtype = np.result_type(*{part.dtype for part in parts})
    X, start = np.empty((sum(map(len, parts)), parts[0].shape[1]), dtype), 0
    for part in parts:
        X[start : start + len(part)] = part[:]
        start += len(part)
    return X


def _check_widths(tables: list[Table], parts: Sequence[Array]) -> None:
    for table, part in zip(tables, parts, strict=False):
        if part.shape[1] != parts[0].shape[1]:
            raise ValueError(
                f"{table.path} has {part.shape[1]} values in a row, "
                f"but {tables[0].path} has {parts[0].shape[1]}"
            )


def _matrix(
    reader: NumberReader, columns: Sequence[str], pool: ThreadPoolExecutor
) -> tuple[list[str], Array]:
    table = reader.table
    if table.array is not None:
        positions = {name: at for at, name in enumerate(table.names)}
        chosen = [positions[name] for name in columns]
        if chosen == list(positions.values()):
            return list(columns), table.array
        return list(columns), _joined([table.array[at][:, chosen] for at in blocks(table.array)])

    own = []
    for name in columns:
        if (found := table.find(name)) is None:
            raise no_such_column(table, name)
        own.append(found)
    parts = list(pool.map(reader.read, own))
    names = []
    for name, part in zip(columns, parts, strict=True):
        names += [name] if part.ndim == 1 else [f"{name}[{i}]" for i in range(part.shape[1])]
    if len(parts) == 1:
        return names, parts[0].reshape(len(table), -1)
    return names, side_by_side([column for part in parts for column in np.atleast_2d(part.T)])


def _value_range(X: Array, tables: list[Table], names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are complete, and each column's count of gaps. Refuses an infinite value."""
    complete, gaps = np.ones(len(X), bool), np.zeros(X.shape[1], np.int64)
    if X.dtype.kind != "f":
        return complete, gaps
    limit = min(LARGEST_VALUE, float(np.finfo(X.dtype).max))
    for rows in blocks(X):
        block, start = X[rows], rows.start
        if (np.abs(block) <= limit).all():
            continue
        for row, column in np.argwhere(np.abs(block) > limit)[:1]:
            raise ValueError(
                f"{_where(tables, start + row, names[column])}: {block[row, column]:g} is too "
                "large to cluster; correct the cell, or count it as missing with --missing WORD"
            )
        absent = np.isnan(block)
        complete[rows] = ~absent.any(axis=1)
        gaps += absent.sum(axis=0)
    return complete, gaps


def _where(tables: list[Table], row: int, name: str | None = None) -> str:
    for table in tables:
        if row < len(table):
            break
        row -= len(table)
    return table.where(row, name)
