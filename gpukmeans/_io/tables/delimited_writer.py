"""Arrow tables as lines of delimited text, which a spreadsheet opens and does not run."""

import codecs
import re
from collections.abc import Collection, Iterable, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..threads import map_in_order
from .spelling import GROUPERS, UNIT
from .table import Dialect
from .vectors import holds_numbers

# What a spreadsheet would run, unless it is only a signed number or a dash.
FORMULA = r"^(\s*[=+@-]|[\t\r])"
HARMLESS = rf"^\s*(-+|\+|[+-]({UNIT})?[0-9.,{GROUPERS}]+([eE][+-]?[0-9]+)?({UNIT})?|-nan)\s*$"


def write_delimited(
    file: BinaryIO,
    headings: Sequence[str],
    batches: Iterable[pa.Table],
    dialect: Dialect,
    decimal: str,
    numeric: Collection[str],
) -> None:
    """The `numeric` columns are text that has been read as numbers, so none is a formula."""

    def lines(batch: pa.Table) -> pa.Buffer | bytes:
        fields = []
        for name, cells in zip(batch.column_names, batch.columns, strict=True):
            text = as_text(cells, decimal)
            inert = name in numeric or holds_numbers(cells.type)
            fields.append(_quoted(text if inert else _defused(text), dialect))
        return _encoded(fields, dialect)

    header = _quoted(_defused(pa.array(headings)), dialect)
    file.write(("\N{ZERO WIDTH NO-BREAK SPACE}" * dialect.bom).encode(dialect.encoding))
    file.write(_encoded([header[at : at + 1] for at in range(len(header))], dialect))
    file.writelines(map_in_order(lines, batches))


def as_text(column: pa.ChunkedArray, decimal: str) -> pa.Array:
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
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
