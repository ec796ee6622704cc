"""JSON Lines: an object on each line."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.json

from ..input_file import Hints, InputFile
from ..tables.table import FileTable
from ..threads import map_in_order
from .text import Chunk, TextFile


def open_file(file: InputFile, hints: Hints) -> "JsonLinesTable":
    return JsonLinesTable(file, hints)


class JsonLinesTable(FileTable):
    """A key may first appear on any line, and a column of whole numbers may go on with fractions.
    So opening the file takes a pass, which settles the columns and their types."""

    def __init__(self, file: InputFile, hints: Hints) -> None:
        self._text = TextFile(file, hints.encoding or "utf-8")
        self._stored: pa.Schema | None = None
        schema, length = pa.schema([]), 0
        for cells in map_in_order(self._parse, self._text.chunks()):
            length += len(cells)
            try:
                own = pa.schema(map(_with_dates_as_text, cells.schema))
                schema = pa.unify_schemas([schema, own], promote_options="permissive")
            except pa.ArrowTypeError as error:
                raise ValueError(f"a key has values of two types: {error}") from None
        self._stored = schema
        super().__init__(file, hints, schema.names, schema.types)
        self.length = self.most_rows = length

    def _parse(self, chunk: Chunk) -> pa.Table:
        if not chunk.data.strip():
            return pa.schema(self._stored or []).empty_table()
        if chunk.line == 1 and re.match(rb"\s*\[", chunk.data):
            raise ValueError("it is a JSON array; save it as JSON Lines, an object on each line")
        try:
            return pyarrow.json.read_json(
                pa.BufferReader(chunk.data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=self._stored),
            )
        except pa.ArrowInvalid as error:
            cause, _, row = str(error).partition(" in row ")
            line = self._line_of(int(row), chunk.line) if row.isdecimal() else None
            where = f"line {line}" if line else f"from line {chunk.line} on"
            raise ValueError(f"{where}: {cause}") from None

    def _read(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        for cells in map_in_order(self._parse, self._text.chunks()):
            yield cells.rename_columns(self.names).select(names)

    def _line_of(self, row: int, first_line: int = 1) -> int | None:
        filled = (number for number, line in self._text.lines(first_line) if line.strip())
        return next(islice(filled, row, None), None)

    def place(self, row: int) -> str:
        return f"line {self._line_of(row)}"


def _with_dates_as_text(field: pa.Field) -> pa.Field:
    """Arrow takes text such as "2024-01-31" for a time, which the output would spell otherwise."""
    if pa.types.is_timestamp(field.type):
        return field.with_type(pa.string())
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_with_dates_as_text, field.type)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_with_dates_as_text(field.type.value_field)))
    return field
