"""Find a quote that was meant as a character, and would make one cell of the rows after it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from .fields import LINE_END, SAMPLE_RECORDS
from .spelling import is_numeric

# A file with this many proper cells of several lines comes from a program that quotes correctly.
# Among its many texts, one may look like rows by chance.
CELLS_TO_TRUST = 20


def stray_quote(text: str, delimiter: str, start: int, trusted: bool) -> tuple[int, str] | None:
    """The place of the first one from `start` on, and what is wrong with it.

    If quotes are `trusted`, a cell that is properly closed may hold anything.
    """
    cell_end = re.compile(rf" *(?:[{re.escape(delimiter)}\r\n]|\Z)")
    for count, cell in enumerate(_cells_past_a_line_end(text, delimiter, start)):
        if not (cell["closing"] and cell_end.match(text, cell.end())):
            return cell.start(), "an unclosed quote"
        if not trusted and count < CELLS_TO_TRUST and _holds_rows(cell, delimiter):
            return cell.start(), "a quote that takes in lines which look like rows"
    return None


def _cells_past_a_line_end(text: str, delimiter: str, start: int) -> Iterator[re.Match[str]]:
    """The quoted cells that are not closed on the line where they open."""
    between = re.escape(delimiter)
    opened = r'"(?:[^"\r\n]|"")*'
    whole = rf'(?:{opened}"|[^"{between}\r\n])[^{between}\r\n]*'
    open_line = rf"(?:^|[\r\n])(?:(?:{whole})?{between})*{opened}(?:[\r\n]|$)"
    # Most files have none, which Arrow finds out many times faster than the loop below.
    if not pc.match_substring_regex(pa.scalar(text, pa.large_string()), open_line).as_py():
        return
    quoted = re.compile(rf'"(?<![^{between}\r\n]")[^"]*(?:""[^"]*)*(?P<closing>"?)')
    for cell in quoted.finditer(text, start):
        if "\n" in cell[0] or "\r" in cell[0] or not cell["closing"]:
            yield cell


def _holds_rows(cell: re.Match[str], delimiter: str) -> bool:
    """Whether most of the cell's lines are as wide as its record, with numbers in one column."""
    text, between = cell.string, re.escape(delimiter)
    first = 1 + max(text.rfind(end, 0, cell.start()) for end in "\r\n")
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
