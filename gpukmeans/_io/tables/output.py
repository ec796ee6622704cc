"""Write the input's rows with their cluster and distance, a batch at a time."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from ..atomic import replacing
from ..input_file import format_suffix
from .columns import named
from .delimited_writer import as_text, write_delimited
from .features import Features
from .matrices import ArrayTable
from .reader import Reader
from .table import DELIMITERS, CellBatch, Dialect, Table, folded
from .vectors import value_type

# For rows of which no cell is copied.
BATCH_ROWS = 1 << 16
# What can be kept besides the columns: a row's number in its file, from 0, and that file's name.
ORIGINS = {"row": pa.int64(), "file": pa.string()}


class KeptColumns(NamedTuple):
    copied: list[str]
    origins: list[str]


def kept_columns(reader: Reader, keep: str | None) -> KeptColumns:
    """`keep` is a list such as `id,url`. By default it is every column but the vectors."""
    tables, first = reader.tables, reader.tables[0]
    if keep is not None:
        parts = [keep] if first.find(keep) else [part.strip() for part in keep.split(",")]
        origins = [
            part for part in dict.fromkeys(parts) if part in ORIGINS and not first.find(part)
        ]
        names = [name for part in parts if part not in origins for name in named(first, part)]
        return KeptColumns(list(dict.fromkeys(names)), origins)
    wanted: dict[str, bool] = {}
    for table in () if isinstance(first, ArrayTable) else tables:
        for own in table.names:
            name, values = first.find(own) or own, value_type(table.kind(own))
            is_embedding = values is not None and pa.types.is_floating(values)
            wanted[name] = wanted.get(name, True) and not (is_embedding or name in reader.lengths)
    names = [name for name, is_wanted in wanted.items() if is_wanted]
    return KeptColumns(names, ["row"] * (not names) + ["file"] * (len(tables) > 1))


class Output:
    """The rows of all the files, and what was found for each. A label of -1 stands for none.

    Labels in several levels have a column for each, and no distances.
    """

    def __init__(
        self,
        features: Features,
        labels: np.ndarray,
        distances: np.ndarray | None,
        kept: KeptColumns,
    ) -> None:
        self._features, self._labels = features, labels
        if distances is None:
            self._found = {f"level{at}": column for at, column in enumerate(labels.T, 1)}
        else:
            self._found = {"cluster": labels, "distance": distances}
        self._copied, self._origins = kept
        added = {name: ORIGINS[name] for name in self._origins}
        added |= {name: pa.from_numpy_dtype(own.dtype) for name, own in self._found.items()}
        self._schema = _common_schema(features.tables, self._copied)
        for stem, kind in added.items():
            self._schema = self._schema.append(pa.field(_unused(stem, self._schema.names), kind))

    def save(self, path: Path) -> None:
        """In the format that its suffix names."""
        suffix = path.suffix.lower()
        with replacing(path) as partial, partial.open("wb") as file:
            if suffix in (".parquet", ".pq"):
                with ParquetWriter(file, self._schema, write_page_checksum=True) as writer:
                    for batch in self._batches():
                        writer.write_table(batch)
            elif suffix == ".npy":
                np.save(file, self._labels)
            else:
                self.write(file, self.dialect(suffix))

    def dialect(self, suffix: str) -> Dialect:
        """The input's, so that the same program opens it, and a wrong guess at the encoding
        gives the same bytes back."""
        tables = self._features.tables
        dialect = tables[0].dialect()
        if len({table.dialect().encoding for table in tables}) > 1:
            dialect = dialect._replace(encoding="utf-8", bom=True)
        renamed = suffix == ".csv" != format_suffix(tables[0].name) and dialect.delimiter == "\t"
        if suffix == ".tsv":
            return dialect._replace(delimiter="\t")
        if renamed or dialect.delimiter not in DELIMITERS:
            return dialect._replace(delimiter=",")
        return dialect

    def write(self, file: BinaryIO, dialect: Dialect) -> None:
        reader, first = self._features.reader, self._features.tables[0]
        headings = [
            first.heading(name) if name in self._copied and first.find(name) else name
            for name in self._schema.names
        ]
        numeric = {name for name in reader.columns if name not in reader.lengths}
        write_delimited(file, headings, self._batches(), dialect, reader.decimal, numeric)

    def _batches(self) -> Iterator[pa.Table]:
        features = self._features
        for table, (first, stop) in zip(
            features.tables, itertools.pairwise(features.edges), strict=True
        ):
            for _, start, cells in self._cell_batches(table, stop - first):
                own = slice(first + start, first + start + len(cells))
                skipped = self._labels.reshape(len(self._labels), -1)[own, 0] < 0
                columns = [self._copy(name, table, cells) for name in self._copied]
                columns += [_origin(name, table, start, len(cells)) for name in self._origins]
                columns += [pa.array(found[own], mask=skipped) for found in self._found.values()]
                yield pa.table(columns, schema=self._schema)

    def _cell_batches(self, table: Table, rows: int) -> Iterator[CellBatch]:
        """A file is not read again if none of its cells are copied."""
        if names := dict.fromkeys(filter(None, map(table.find, self._copied))):
            return table.batches(list(names))
        no_cells = pa.table({"none": pa.nulls(rows)})
        starts = range(0, rows, BATCH_ROWS)
        return (CellBatch(table, start, no_cells.slice(start, BATCH_ROWS)) for start in starts)

    def _copy(self, name: str, table: Table, cells: pa.Table) -> pa.Array | pa.ChunkedArray:
        kind, own = self._schema.field(name).type, table.find(name)
        if own is None:
            return pa.nulls(len(cells), kind)
        column = cells[own]
        if column.type != kind == pa.string():
            return as_text(column, ".")
        try:
            return column.cast(kind)
        except pa.ArrowInvalid:
            raise ValueError(
                f"{table.name}: column {own!r} would lose digits as {kind}, its type in other "
                "files; leave it out with --keep"
            ) from None


def _common_schema(tables: Sequence[Table], names: Sequence[str]) -> pa.Schema:
    """All the columns are text beside a text file, or if the files disagree on a column's type."""
    if not any(table.delimiter for table in tables):
        schemas = [
            pa.schema({name: table.kind(own) for name in names if (own := table.find(name))})
            for table in tables
        ]
        with contextlib.suppress(pa.ArrowTypeError, pa.ArrowInvalid):
            common = pa.unify_schemas(schemas, promote_options="permissive")
            return pa.schema(map(common.field, names))
    return pa.schema(dict.fromkeys(names, pa.string()))


def _unused(stem: str, names: Sequence[str]) -> str:
    taken = set(map(folded, names))
    candidates = itertools.chain([stem], (f"{stem}_{copy}" for copy in itertools.count(2)))
    return next(name for name in candidates if name not in taken)


def _origin(name: str, table: Table, start: int, count: int) -> pa.Array:
    if name == "row":
        return pa.array(np.arange(start, start + count))
    return pa.repeat(table.name.encode(errors="backslashreplace").decode(), count)
