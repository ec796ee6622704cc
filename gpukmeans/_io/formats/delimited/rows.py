"""Split a chunk of text into rows, and account for every line that is not part of one."""

import dataclasses
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...input_file import Hints
from ...tables.spelling import is_numeric
from ..text import TAIL_BYTES, Chunk, count_line_ends
from .fields import LINE_END, Record, records, squeezed

LONGEST_FOOTER = 50
COMMENT_MARKS = ("# ", "##", "```")


@dataclasses.dataclass(frozen=True)
class Skipped:
    blank: int = 0
    comments: int = 0
    first_comment: str = ""
    footer: tuple[str, ...] = ()

    def __add__(self, later: "Skipped") -> "Skipped":
        return Skipped(
            self.blank + later.blank,
            self.comments + later.comments,
            self.first_comment or later.first_comment,
            later.footer,
        )

    def notes(self) -> list[str]:
        notes = [f"skipped {line!r:.60} below the table" for line in self.footer]
        if self.comments:
            example = f"such as {self.first_comment!r:.60}"
            notes.append(f"skipped {_lines(self.comments, 'comment')}, {example}")
        if self.blank > 0:
            notes.append(f"skipped {_lines(self.blank, 'blank')}")
        return notes


class ParsedChunk(NamedTuple):
    cells: pa.Table
    skipped: Skipped
    is_last: bool


class RowParser(NamedTuple):
    names: list[str]
    delimiter: str
    hints: Hints
    squeezes: bool  # whether a run of delimiters counts as one

    def parse(self, chunk: Chunk) -> ParsedChunk:
        footer: list[str] = []
        comments: list[str] = []

        def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
            if is_blank(row.text, self.delimiter):
                return "skip"
            if row.text.startswith(COMMENT_MARKS):
                comments.append(row.text)
                return "skip"
            footer.append(row.text.strip())
            is_prose = not any(map(is_numeric, row.text.split(self.delimiter)))
            fits = chunk.is_last and len(footer) <= LONGEST_FOOTER
            return "skip" if is_prose and fits else "error"

        data = self._data(chunk)
        quoted = self.hints.quotes is not False and b'"' in data
        try:
            cells = pyarrow.csv.read_csv(
                pa.py_buffer(data or b"\n"),
                pyarrow.csv.ReadOptions(
                    column_names=self.names, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=quoted and '"',
                    newlines_in_values=quoted,
                    invalid_row_handler=on_uneven_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid as error:
            raise ValueError(self._first_uneven_row(chunk) or error) from None
        if footer and not self._ends_with(footer, data):
            uneven = self._first_uneven_row(chunk)
            raise ValueError(uneven or f"{footer[0]!r:.60} is not a whole row")

        # Arrow passes over empty lines in silence, so they are what no row or note accounts for.
        cells = _without_blank_rows(cells)
        lines = count_line_ends(data.rstrip()) + 1 if chunk.is_last else count_line_ends(data)
        blank = lines - len(cells) - sum(len(LINE_END.split(line)) for line in footer + comments)
        if blank and quoted:
            blank -= sum(map(_line_ends_in, cells.columns))
        skipped = Skipped(blank, len(comments), "".join(comments[:1]), tuple(footer))
        return ParsedChunk(cells, skipped, chunk.is_last)

    def line_of(self, row: int, chunk: Chunk) -> int:
        """Of one of the rows that `parse` finds in the chunk."""
        rows = (record for record in self._records(chunk) if len(record.cells) == len(self.names))
        return next(islice(rows, row, None)).line

    def _data(self, chunk: Chunk) -> bytes:
        return squeezed(chunk.data, self.delimiter) if self.squeezes else chunk.data

    def _records(self, chunk: Chunk) -> Iterator[Record]:
        for line, cells in records(self._data(chunk).decode(), self.delimiter, self.hints, 1):
            yield Record(chunk.line - 1 + line, cells)

    def _is_filler(self, line: str) -> bool:
        return is_blank(line, self.delimiter) or line.startswith(COMMENT_MARKS)

    def _ends_with(self, footer: list[str], data: bytes) -> bool:
        tail = re.split("[\r\n]", data[-TAIL_BYTES:].decode(errors="ignore"))
        return (
            footer == [line.strip() for line in tail if not self._is_filler(line)][-len(footer) :]
        )

    def _first_uneven_row(self, chunk: Chunk) -> str | None:
        width = len(self.names)
        for line, cells in self._records(chunk):
            if len(cells) != width and not self._is_filler("".join(cells)):
                return (
                    f"the number of fields is {len(cells)} on line {line}, but {width} in the "
                    "table; look there for a missing or stray delimiter or an unclosed quote, "
                    "or check --delimiter"
                )
        return None


def is_blank(line: str, delimiter: str) -> bool:
    return not line.strip(f'{delimiter}" \t\N{NO-BREAK SPACE}')


def _lines(count: int, kind: str) -> str:
    return f"{count:,} {kind} line{'s' * (count > 1)}"


def _line_ends_in(column: pa.ChunkedArray) -> int:
    return pc.sum(pc.count_substring_regex(column, LINE_END.pattern)).as_py() or 0


def _without_blank_rows(cells: pa.Table) -> pa.Table:
    blank = None
    for column in cells.columns:
        empty = pc.equal(pc.utf8_trim_whitespace(column), "")
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return cells
    return cells.filter(pc.invert(blank))
