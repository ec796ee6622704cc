"""JSON Lines: an object on each line."""

import contextlib
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.json

from ..input_file import Hints, InputFile
from ..tables.table import FileTable
from ..threads import map_in_order
from .text import Chunk, TextFile

# Python writes a missing number as NaN, which is not JSON.
STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN')


def open_file(file: InputFile, hints: Hints) -> "JsonLinesTable":
    return JsonLinesTable(file, hints)


class JsonLinesTable(FileTable):
    """A key may first appear on any line, and a column of whole numbers may go on with fractions.
    So opening the file takes a pass, which settles the columns and their types."""

    def __init__(self, file: InputFile, hints: Hints) -> None:
        self._text = TextFile(file, hints.encoding or "utf-8")
        schema, length = pa.schema([]), 0
        for cells in self._parsed(None):
            length += len(cells)
            own = pa.schema(map(_with_dates_as_text, cells.schema))
            try:
                schema = pa.unify_schemas([schema, own], promote_options="permissive")
            except pa.ArrowTypeError as error:
                raise ValueError(f"a key has values of two types: {error}") from None
        super().__init__(file, hints, schema.names, schema.types)
        self.length = self.most_rows = length

    def _read(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        for cells in self._parsed(pa.schema({self.heading(n): self.kind(n) for n in names})):
            yield cells.rename_columns(names)

    def _parsed(self, schema: pa.Schema | None) -> Iterator[pa.Table]:
        """The keys in the schema, or else all of them."""
        others = "infer" if schema is None else "ignore"
        options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior=others)
        chunks = (chunk for chunk in self._text.chunks() if chunk.data.strip())
        return map_in_order(lambda chunk: _parse(chunk, options), chunks)

    def place(self, row: int) -> str:
        filled = (number for number, line in self._text.lines() if line.strip())
        return f"line {next(islice(filled, row, None))}"


def _parse(chunk: Chunk, options: pyarrow.json.ParseOptions) -> pa.Table:
    def read(data: bytes) -> pa.Table:
        whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        return pyarrow.json.read_json(pa.BufferReader(data), whole, options)

    def fails_by(line: int) -> bool:
        with contextlib.suppress(pa.ArrowInvalid):
            read(b"".join(lines[: line + 1]))
            return False
        return True

    if chunk.line == 1 and re.match(rb"\s*\[", chunk.data):
        raise ValueError("it is a JSON array; save it as JSON Lines, an object on each line")
    data = chunk.data
    if b"NaN" in data:
        data = STRING_OR_NAN.sub(lambda match: match[1] or b"null", data)
    try:
        return read(data)
    except pa.ArrowInvalid as error:
        # Arrow does not name the line, so it is found by bisection.
        lines = data.splitlines(keepends=True)
        line = chunk.line + bisect_left(range(len(lines)), True, key=fails_by)
        raise ValueError(f"line {line}: {str(error).partition(' in row ')[0]}") from None


def _with_dates_as_text(field: pa.Field) -> pa.Field:
    """Arrow takes text such as "2024-01-31" for a time, which the output would spell otherwise."""
    if pa.types.is_timestamp(field.type):
        return field.with_type(pa.string())
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_with_dates_as_text, field.type)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_with_dates_as_text(field.type.value_field)))
    return field
