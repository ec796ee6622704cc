"""Read the rows that `fit` and `predict` work on."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpukmeans._core.shards import Shards
from gpukmeans._io.input_file import Hints
from gpukmeans._io.reading import open_tables
from gpukmeans._io.tables.columns import ColumnsInDoubtError, matching, named, usable
from gpukmeans._io.tables.features import Features
from gpukmeans._io.tables.reader import Reader
from gpukmeans._io.tables.table import Table
from .text import counted, listed


def open_files(files: Sequence[Path], options: Namespace, flat_is_a_row: bool) -> list[Table]:
    hints = Hints(*(getattr(options, name) for name in Hints._fields))
    return open_tables(files, hints, flat_is_a_row)


def choose_columns(tables: list[Table], options: Namespace) -> tuple[list[str], dict[str, str]]:
    """The columns to cluster, and the reason for leaving out each of the others."""
    table = tables[0]
    ignored = named(table, options.ignore) if options.ignore else []
    if options.columns is None:
        try:
            columns, left_out = usable(tables, ignored)
        except ColumnsInDoubtError as doubt:
            raise ValueError(f"{doubt}; to choose, use --columns or --ignore") from None
    else:
        columns = [name for name in named(table, options.columns) if name not in ignored]
        left_out = {name: "not asked for" for name in table.names if name not in columns}
    if not columns:
        reasons = listed([f"{name}: {reason}" for name, reason in left_out.items()])
        raise ValueError(
            f"{table.name} has no column to cluster ({reasons}); name some with --columns, or "
            "check --delimiter"
        )
    return columns, left_out


def reader_like(tables: list[Table], names: Sequence[str] | None, d: int) -> Reader:
    """For the d columns that stand for `names`."""
    try:
        reader = Reader(tables, matching(tables, names))
    except ColumnsInDoubtError as doubt:
        raise ValueError(f"{doubt}; save a file with only the columns to use") from None
    if len(reader.features) != d:
        raise ValueError(
            f"{tables[0].name} has {counted(len(reader.features), 'column')} of numbers "
            f"({listed(reader.features)}), but the centres have {d}"
            + (f" ({listed(names)})" if names else "")
        )
    return reader


def check_directions(features: Features, X: Shards) -> None:
    """The library refuses such a row too, but cannot name its line."""
    for _, window in X.windows(slice(0, len(X))):
        for row in window.start + np.flatnonzero(~X[window].any(axis=1))[:1]:
            raise ValueError(f"{features.where(row)}: a row of zeros has no cosine distance")
