"""Read the rows that `fit` and `predict` work on."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from gpukmeans._core.text import listed
from gpukmeans._io.input_file import Hints
from gpukmeans._io.preparation.record import Preparation
from gpukmeans._io.preparation.tables import reader_for_model
from gpukmeans._io.reading import open_tables
from gpukmeans._io.tables.columns import ColumnsInDoubtError, named, usable
from gpukmeans._io.tables.reader import Reader
from gpukmeans._io.tables.table import Table
from .constraints import weight_column


def open_files(files: Sequence[Path], options: Namespace, flat_is_a_row: bool) -> list[Table]:
    hints = Hints(*(getattr(options, name) for name in Hints._fields))
    return open_tables(files, hints, flat_is_a_row)


def choose_columns(tables: list[Table], options: Namespace) -> tuple[list[str], dict[str, str]]:
    """The columns to cluster, and the reason for leaving out each of the others."""
    table = tables[0]
    ignored = named(table, options.ignore) if options.ignore else []
    weights = weight_column(table, options)
    if options.columns is None:
        try:
            columns, left_out = usable(tables, ignored + weights)
        except ColumnsInDoubtError as doubt:
            raise ValueError(f"{doubt}; to choose, use --columns or --ignore") from None
    else:
        columns = [name for name in named(table, options.columns) if name not in ignored]
        left_out = {name: "not asked for" for name in table.names if name not in columns}
    left_out |= {name: "the weights" for name in weights if name not in columns}
    if not columns:
        reasons = listed([f"{name}: {reason}" for name, reason in left_out.items()])
        raise ValueError(
            f"{table.name} has no column to cluster ({reasons}); name some with --columns, or "
            "check --delimiter"
        )
    return columns, left_out


def reader_like(tables: list[Table], preparation: Preparation, d: int) -> Reader:
    """For the columns that centres of d columns were made from."""
    try:
        return reader_for_model(tables, preparation, d)
    except ColumnsInDoubtError as doubt:
        raise ValueError(f"{doubt}; save a file with only the columns to use") from None
