"""Read the rows that `fit` and `predict` work on."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpukmeans._core.problem import Array
from gpukmeans._io.tables.columns import ColumnsInDoubtError, matching
from gpukmeans._io.tables.features import Features, blocks, gather
from gpukmeans._io.tables.files import read_tables
from gpukmeans._io.tables.numbers import NumberReader
from gpukmeans._io.tables.table import Hints
from .text import counted, listed


def open_files(
    files: Sequence[Path], options: Namespace, flat_is_a_row: bool
) -> list[NumberReader]:
    hints = Hints(*(getattr(options, name) for name in Hints._fields))
    return [NumberReader(table, hints) for table in read_tables(files, hints, flat_is_a_row)]


def gather_like(readers: list[NumberReader], names: Sequence[str] | None, d: int) -> Features:
    """The d columns that stand for `names`."""
    try:
        columns = matching(readers, names)
    except ColumnsInDoubtError as doubt:
        raise ValueError(f"{doubt}; save a file with only the columns to use") from None
    features = gather(readers, columns) if columns else None
    if features is None or len(features.names) != d:
        found = features.names if features else []
        raise ValueError(
            f"{readers[0].table.path} has {counted(len(found), 'column')} of numbers "
            f"({listed(found)}), but the centres have {d}"
            + (f" ({listed(names)})" if names else "")
        )
    return features


def check_directions(features: Features, X: Array) -> None:
    """The library refuses such a row too, but cannot name its line."""
    for block in blocks(X):
        for row in block.start + np.flatnonzero(~X[block].any(axis=1))[:1]:
            raise ValueError(f"{features.where(row)}: a row of zeros has no cosine distance")
