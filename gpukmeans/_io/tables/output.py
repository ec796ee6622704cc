"""Write the input's rows with their cluster and distance."""

import codecs
import contextlib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import write_table

from ..atomic import replacing
from .delimited import BOM
from .features import Features
from .fields import DELIMITERS
from .files import PARQUET_SUFFIXES
from .numbers import holds_numbers
from .spelling import GROUPERS, UNIT
from .table import Dialect, Table, folded

BATCH_CELLS = 1 << 19
# What a spreadsheet would run, unless it is only a signed number or a dash.
FORMULA = r"^(\s*[=+@-]|[\t\r])"
HARMLESS = rf"^\s*(-+|\+|[+-]({UNIT})?[0-9.,{GROUPERS}]+([eE][+-]?[0-9]+)?({UNIT})?|-nan)\s*$"


class Output:
    """The rows of all the files, and what was found for the complete ones."""

    def __init__(self, features: Features, labels: np.ndarray, distances: np.ndarray) -> None:
        tables, complete = features.tables, features.complete
        self.tables, self.decimal, self.numeric = tables, features.decimal, set(features.names)
        self.cells = _joined(tables)
        self.headings = [*(tables[0].headings or ())]
        self.headings += self.cells.column_names[len(self.headings) :]
        if len(tables) > 1:
            sources = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
            self._append("file", pa.array([_printable(t.path) for t in tables]).take(sources))
        for name, found in (("cluster", labels), ("distance", distances)):
            values = np.zeros(len(complete), found.dtype)
            values[complete] = found
            self._append(name, pa.array(values, mask=~complete))
        self.labels = self.cells.columns[-2]

    def _append(self, stem: str, values: pa.Array) -> None:
        taken, name, copy = set(map(folded, self.cells.column_names)), stem, 1
        while name in taken:
            copy += 1
            name = f"{stem}_{copy}"
        self.cells = self.cells.append_column(name, values)
        self.headings.append(name)

    def save(self, path: Path) -> None:
        """In the format that its suffix names."""
        suffix = path.suffix.lower()
        with replacing(path) as partial, partial.open("wb") as file:
            if suffix in PARQUET_SUFFIXES:
                write_table(self.cells, file, write_page_checksum=True)
            elif suffix == ".npy":
                np.save(file, self.labels.fill_null(-1).to_numpy())
            else:
                self.write(file, self.dialect(suffix))

    def dialect(self, suffix: str) -> Dialect:
        """The input's, so that the same program opens it, and a wrong guess at the encoding
        gives the same bytes back."""
        first = self.tables[0]
        dialect = first.dialect or Dialect()
        if len({(table.dialect or Dialect()).encoding for table in self.tables}) > 1:
            dialect = dialect._replace(encoding="utf-8", bom=True)
        renamed = suffix == ".csv" != first.path.suffix.lower() and dialect.delimiter == "\t"
        if suffix == ".tsv":
            return dialect._replace(delimiter="\t")
        if renamed or dialect.delimiter not in DELIMITERS:
            return dialect._replace(delimiter=",")
        return dialect

    def write(self, file: BinaryIO, dialect: Dialect) -> None:
        def lines(start: int) -> pa.Buffer | bytes:
            batch = self.cells.slice(start, step)
            fields = []
            for name, cells in zip(batch.column_names, batch.columns, strict=True):
                text = _as_text(cells.combine_chunks(), self.decimal)
                inert = name in self.numeric or holds_numbers(cells.type)
                fields.append(_quoted(text if inert else _defused(text), dialect))
            return _encoded(fields, dialect)

        headings = _quoted(_defused(pa.array(self.headings)), dialect)
        file.write((BOM * dialect.bom).encode(dialect.encoding))
        file.write(_encoded([headings[at : at + 1] for at in range(len(headings))], dialect))
        step = max(1, BATCH_CELLS // self.cells.num_columns)
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            file.writelines(pool.map(lines, range(0, len(self.cells), step)))


def _joined(tables: Sequence[Table]) -> pa.Table:
    """One table, with columns matched by name. All become text beside a text file, or if the
    files disagree on a column's type."""
    parts = [
        table.cells.rename_columns([tables[0].find(n) or n for n in table.cells.column_names])
        for table in tables
    ]
    if not any(table.dialect for table in tables):
        with contextlib.suppress(pa.ArrowTypeError, pa.ArrowInvalid):
            return pa.concat_tables(parts, promote_options="permissive")
    pairs = zip(parts, tables, strict=True)
    texts = [part if table.dialect else _all_text(part) for part, table in pairs]
    return pa.concat_tables(texts, promote_options="permissive")


def _all_text(cells: pa.Table) -> pa.Table:
    columns = [_as_text(column.combine_chunks(), ".") for column in cells.columns]
    return pa.table(columns, cells.column_names)


def _printable(path: Path) -> str:
    return str(path).encode(errors="backslashreplace").decode()


def _as_text(cells: pa.Array, decimal: str) -> pa.Array:
    # Arrow casts no lists, and takes every kind of bytes, UUIDs too, for UTF-8.
    if pa.types.is_nested(cells.type) or re.search("binary|^extension", str(cells.type)):
        cells = pa.array([cell if cell is None else str(cell) for cell in cells.to_pylist()])
    text = cells.cast(pa.string()).fill_null("")
    if decimal != "." and holds_numbers(cells.type):
        return pc.replace_substring(text, ".", decimal)
    return text


def _defused(text: pa.Array) -> pa.Array:
    """A leading apostrophe keeps a spreadsheet from running the cell."""
    risky = pc.match_substring_regex(text, FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, HARMLESS))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _quoted(text: pa.Array, dialect: Dialect) -> pa.Array:
    """Quotes only where needed. Arrow's own writer would put them round every typed number."""
    special = '"\r\n\t;' + dialect.delimiter
    everything = _bytes(text).to_pybytes()
    if not any(character.encode() in everything for character in special):
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)


def _encoded(fields: list[pa.Array], dialect: Dialect) -> pa.Buffer | bytes:
    last = pc.binary_join_element_wise(fields[-1], dialect.newline, "")
    utf8 = _bytes(pc.binary_join_element_wise(*fields[:-1], last, dialect.delimiter))
    if dialect.encoding == "utf-8":
        return utf8
    return codecs.decode(utf8).encode(dialect.encoding, "backslashreplace")


def _bytes(text: pa.Array) -> pa.Buffer:
    """The strings end to end, which is how Arrow holds them."""
    _, offsets, data = text.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return data[start:stop] if data else pa.py_buffer(b"")
