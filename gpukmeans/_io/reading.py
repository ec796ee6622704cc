"""From files and data frames to tables, and from tables to the rows of a call from Python."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from gpukmeans._core.notices import warn
from gpukmeans._core.shards import ArrayShard, Shard, check_widths
from .dataframes import Frame, Names
from .formats import open_file
from .input_file import Hints
from .tables import columns
from .tables.features import gather
from .tables.frames import FrameTable
from .tables.matrices import ArrayTable
from .tables.reader import Reader
from .tables.table import Table, folded

HOW_TO_CHOOSE = "to choose, pass columns=[...]"


def open_tables(
    files: Iterable[str | os.PathLike[str]], hints: Hints, flat_is_a_row: bool = False
) -> list[Table]:
    """Those that have rows. Spark and Dask write a file for an empty partition too."""
    tables: list[Table] = []
    for path in files:
        source = open_file(path, hints)
        if isinstance(source, Shard) and source.flat and flat_is_a_row and source.shape[0]:
            source = ArrayShard(source.read(0, source.shape[0]).T, source.name)
        tables.append(as_table(source))
    if not (filled := [table for table in tables if table.length != 0]):
        raise ValueError(f"{tables[0].name}: there are no rows")
    matrices = [table.shard for table in filled if isinstance(table, ArrayTable)]
    if 0 < len(matrices) < len(filled):
        raise ValueError(
            f"{matrices[0].name} has no column names, so it cannot be mixed with tables"
        )
    check_widths([(shard.name, shard.shape) for shard in matrices])
    return filled


def as_table(source: Table | Shard | Frame, name: str = "X") -> Table:
    if isinstance(source, Frame):
        return FrameTable(source, name)
    return ArrayTable(source) if isinstance(source, Shard) else source


def read_tables(
    sources: dict[int, tuple[Table | Frame, str]], wanted: Names
) -> tuple[dict[int, Shard], Names]:
    """A shard for each source that has rows, under the same key, and the columns' names.

    The columns are those `wanted`, or else those that the command would choose.
    """
    opened = {at: as_table(*source) for at, source in sources.items()}
    if not (filled := {at: table for at, table in opened.items() if table.length != 0}):
        return {}, wanted
    tables = list(filled.values())
    with hinting_at_columns():
        reader = Reader(tables, columns.matching(tables, wanted)) if wanted else choose(tables)
    features = gather(reader, skip_missing=False)
    warn_of_notes(tables)
    return dict(zip(filled, features.X.shards, strict=True)), wanted or names_of(reader)


@contextlib.contextmanager
def hinting_at_columns() -> Iterator[None]:
    try:
        yield
    except columns.ColumnsInDoubtError as doubt:
        raise ValueError(f"{doubt}; {HOW_TO_CHOOSE}") from None


def warn_of_notes(tables: Sequence[Table]) -> None:
    notes = [
        f"{table.name}: {note}"
        for table in tables
        for note in table.notes
        if not note.startswith("found no header")
    ]
    if notes:
        warn(f"{'; '.join(notes):.500}")


def choose(tables: Sequence[Table]) -> Reader:
    first = tables[0]
    chosen, left_out = columns.usable(tables)
    told = ", ".join(
        f"{name!r} ({why})"
        for name, why in left_out.items()
        if first.find(name) and name not in first.index
    )
    if not chosen:
        raise ValueError(f"{first.name} has no column to cluster: {told:.500}; {HOW_TO_CHOOSE}")
    reader = Reader(tables, chosen)
    # Nobody expects the columns beside an embedding to be clustered.
    if told and not reader.lengths:
        warn(f"left out of {first.name}: {told:.500}; {HOW_TO_CHOOSE}")
    return reader


def names_of(reader: Reader) -> Names:
    """As they were typed, so that they match a data frame's. Vectors are matched by position."""
    first = reader.tables[0]
    if reader.lengths or not reader.has_names:
        return None
    headings = {name: first.heading(name) for name in first.names}
    return tuple(
        headings[name] if folded(headings.get(name, "")) == folded(name) else name
        for name in reader.columns
    )
