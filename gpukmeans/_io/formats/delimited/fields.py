"""Split the first lines of a text file into fields, and find the delimiter that does it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ...input_file import Hints
from ...tables.spelling import is_numeric, is_vector, is_word, missing_words
from ...tables.table import DELIMITERS

NO_DELIMITER = "\N{INFORMATION SEPARATOR ONE}"
SAMPLE_RECORDS = 200
LINE_END = re.compile(r"\r\n?|\n")


class Record(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def records(text: str, delimiter: str, hints: Hints, first_line: int) -> Iterator[Record]:
    """The records that hold anything. Slow: it serves samples and error messages."""
    lines = islice(io.StringIO(text, newline=""), first_line - 1, None)
    quoting: Any = csv.QUOTE_NONE if hints.quotes is False else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting)
    line = first_line
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield Record(line, cells)
        line = first_line + reader.line_num


def first_records(head: str, delimiter: str, hints: Hints) -> list[Record]:
    return list(islice(records(head, delimiter, hints, 1 + (hints.skip or 0)), SAMPLE_RECORDS))


def usual_width(sample: list[Record]) -> int:
    """Of the records with numbers, if any; and the later of two equally common widths."""
    rows = [record for record in sample if any(map(is_numeric, record.cells))] or sample
    widths = Counter(len(record.cells) for record in reversed(rows))
    return max(widths, key=widths.__getitem__, default=0)


def find_delimiter(head: str, hints: Hints) -> str:
    """The one that sets most characters apart as numbers. Even widths alone would mislead:
    `573,63;243,54` has three fields between commas on every line."""
    if hints.delimiter:
        return hints.delimiter
    if _is_one_column(first_records(head, NO_DELIMITER, hints), hints):
        return NO_DELIMITER

    samples = {each: first_records(head, each, hints) for each in DELIMITERS}
    digits = {each: _characters_in_numbers(sample) for each, sample in samples.items()}
    even = [each for each, sample in samples.items() if _splits_evenly(sample)]
    best = max(digits, key=digits.__getitem__)
    if not digits[best]:
        spaced = _characters_in_numbers(first_records(head, " ", hints))
        return even[0] if even else " " if spaced else NO_DELIMITER
    if best in even or not even:
        return best
    # `best` lies within a column of lists, or else a title has as many commas as the decimals.
    if even == [","]:
        raise ValueError(f"either ',' or {best!r} could separate the fields; use --delimiter")
    return even[0]


def squeezed(text: bytes, delimiter: str) -> bytes:
    """With one delimiter for each run of them, and none at the ends of a line."""
    mark = delimiter.encode()
    while 2 * mark in text:
        text = text.replace(2 * mark, mark)
    for end in (b"\n", b"\r"):
        text = text.replace(mark + end, end).replace(end + mark, end)
    return text.strip(mark)


def has_doubled_tabs(head: str, hints: Hints) -> bool:
    """Whether rows differ in width only by empty fields, of which the narrowest have none."""
    sample = records(head, "\t", hints, 1 + (hints.skip or 0))
    rows = [record for record in sample if record.filled > 1 and any(map(is_numeric, record.cells))]
    widths = {len(row.cells) for row in rows}
    return len(widths) > 1 and {row.filled for row in rows} == {min(widths)}


def _characters_in_numbers(sample: list[Record]) -> int:
    width = usual_width(sample)
    rows = (record.cells for record in sample if len(record.cells) == width > 1)
    return sum(len(cell.strip()) for row in rows for cell in row if is_numeric(cell))


def _splits_evenly(sample: list[Record]) -> bool:
    widths = {len(record.cells) for record in sample}
    return len(widths) == 1 and widths != {1}


def _is_one_column(sample: list[Record], hints: Hints) -> bool:
    """Whether every line is one number. `1,5` or `10 200` could also be two, so needs a sign."""
    lines, missing = [record.cells[0].strip() for record in sample], missing_words(hints.missing)
    first = next((at for at, line in enumerate(lines) if is_numeric(line)), len(lines))
    if first == len(lines) or any(is_word(line, missing) for line in lines[first:]):
        return False
    if is_vector(lines[first]):
        return True
    if first == 0:
        shapes = {(line.count(","), line.count(" ")) for line in lines}
        return len(shapes) > 1 or shapes == {(0, 0)} or (hints.decimal == "," and "," in lines[0])
    heading = lines[first - 1]
    if set(heading) & set(DELIMITERS) or all(map(is_numeric, heading.split())):
        return False
    return not all(" " in line for line in lines[first - 1 :])
