"""What `fit` and `predict` share: reading the rows, accounting for them, and writing them back."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._atomic import replacing
from .._tables.columns import matching
from .._tables.features import Features, gather
from .._tables.files import read_tables
from .._tables.numbers import NumberReader
from .._tables.output import Output
from .._tables.table import Hints
from .text import counted, listed


def open_files(
    files: Sequence[Path], options: Namespace, flat_is_a_row: bool
) -> list[NumberReader]:
    hints = Hints(*(getattr(options, name) for name in Hints._fields))
    return [NumberReader(table, hints) for table in read_tables(files, hints, flat_is_a_row)]


def gather_like(readers: list[NumberReader], names: Sequence[str] | None, d: int) -> Features:
    """The d columns that stand for `names`."""
    columns = matching(readers, names)
    features = gather(readers, columns) if columns else None
    if features is None or len(features.names) != d:
        found = features.names if features else []
        raise ValueError(
            f"{readers[0].table.path} has {counted(len(found), 'column')} of numbers "
            f"({listed(found)}), but the centres have {d}"
            + (f" ({listed(names)})" if names else "")
        )
    return features


def check_directions(features: Features, X: np.ndarray) -> None:
    """The library refuses such a row too, but cannot name its line."""
    for row in np.flatnonzero(~X.any(axis=1))[:1]:
        raise ValueError(f"{features.where(row)}: a row of zeros has no cosine distance")


def account(features: Features) -> dict[str, Any]:
    """The part of a summary that says what was read."""
    return {
        "rows": len(features.X),
        "incomplete_rows": len(features.complete) - len(features.X),
        "missing": features.missing,
        "columns": features.names,
        "notes": [f"{table.path}: {note}" for table in features.tables for note in table.notes],
    }


def save_rows(output: Output, path: Path) -> None:
    with replacing(path) as partial:
        output.save(partial, path.suffix.lower())
