"""Keep quoted cells whole, and find a quote that would make one cell of the rows after it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ...tables.spelling import is_numeric
from ..text import Chunk
from .fields import LINE_END, SAMPLE_RECORDS

# A file with this many proper cells of several lines comes from a program that quotes correctly.
# Among its many texts, one may look like rows by chance.
CELLS_TO_TRUST = 20
# A quote that is still open after this many characters is taken never to close.
LONGEST_CELL = 1 << 26


class StrayQuoteError(ValueError):
    def __init__(self, cell: re.Match[str], first_line: int, what: str) -> None:
        line = first_line + len(LINE_END.findall(cell.string, 0, cell.start()))
        self.fault = f"line {line}, character {1 + cell.start() - _line_start(cell)}: {what}"
        super().__init__(
            f"{self.fault}; correct the cell, or say whether quotes enclose cells with --quotes or "
            "--no-quotes"
        )


def whole_records(chunks: Iterator[Chunk], delimiter: str, trusted: bool) -> Iterator[Chunk]:
    """The same text, cut only between records.

    If quotes are `trusted`, a cell that is properly closed may hold anything.
    """
    cell_end = re.compile(rf" *(?:[{re.escape(delimiter)}\r\n]|\Z)")
    proper_cells = 0
    unfinished: Chunk | None = None
    for chunk in chunks:
        if unfinished:
            chunk = chunk._replace(line=unfinished.line, data=unfinished.data + chunk.data)
            unfinished = None
        record_start = record_end = 0
        for cell in _cells_past_a_line_end(chunk.data, delimiter):
            # The cell's line may itself begin inside an earlier cell.
            if (line_start := _line_start(cell)) >= record_end:
                record_start = line_start
            record_end = cell.end()
            if not (cell["closing"] or chunk.is_last or len(cell[0]) > LONGEST_CELL):
                cut = len(cell.string[:record_start].encode())
                unfinished = Chunk(chunk.line_at(cut), chunk.data[cut:], is_last=False)
                chunk = chunk._replace(data=chunk.data[:cut])
            elif not (cell["closing"] and cell_end.match(cell.string, cell.end())):
                raise StrayQuoteError(cell, chunk.line, "an unclosed quote")
            elif not trusted and proper_cells < CELLS_TO_TRUST:
                if _holds_rows(cell, delimiter):
                    what = "a quote that takes in lines which look like rows"
                    raise StrayQuoteError(cell, chunk.line, what)
                proper_cells += 1
        if chunk.data or chunk.is_last:
            yield chunk


def _cells_past_a_line_end(data: bytes, delimiter: str) -> Iterator[re.Match[str]]:
    """The quoted cells that are not closed on the line where they open."""
    if b'"' not in data:
        return
    between = re.escape(delimiter)
    opened = r'"(?:[^"\r\n]|"")*'
    whole = rf'(?:{opened}"|[^"{between}\r\n])[^{between}\r\n]*'
    open_line = rf"(?:^|[\r\n])(?:(?:{whole})?{between})*{opened}(?:[\r\n]|$)"
    # Most files have none, which Arrow finds out many times faster than the loop below.
    if not pc.match_substring_regex(pa.scalar(data, pa.large_binary()), open_line).as_py():
        return
    quoted = re.compile(rf'"(?<![^{between}\r\n]")[^"]*(?:""[^"]*)*(?P<closing>"?)')
    for cell in quoted.finditer(data.decode()):
        if "\n" in cell[0] or "\r" in cell[0] or not cell["closing"]:
            yield cell


def _line_start(cell: re.Match[str]) -> int:
    after_feed = 1 + cell.string.rfind("\n", 0, cell.start())
    return max(after_feed, 1 + cell.string.rfind("\r", after_feed, cell.start()))


def _holds_rows(cell: re.Match[str], delimiter: str) -> bool:
    """Whether most of the cell's lines are as wide as its record, with numbers in one column."""
    text, between = cell.string, re.escape(delimiter)
    first = _line_start(cell)
    last = LINE_END.search(text, cell.end())
    lines = [*filter(None, LINE_END.split(text[first : last.start() if last else None]))]
    width = len(next(csv.reader(lines, delimiter=delimiter)))
    field = re.compile(rf'{between}("(?:[^"]|"")*"(?={between}|$)|[^{between}]*)')
    rows = [field.findall(delimiter + line) for line in lines[:SAMPLE_RECORDS]]
    numbers = Counter(
        column
        for row in rows
        if len(row) == width
        for column, value in enumerate(row)
        if is_numeric(value)
    )
    return 2 * max(numbers.values(), default=0) > len(rows)
