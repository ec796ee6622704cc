"""A delimited file as batches of cells that are still the text that was typed."""

import contextlib
import copy
import csv
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import compress, islice, pairwise

import pyarrow as pa

from ...input_file import Hints, InputFile
from ...tables.table import CellBatch, Dialect, FileTable
from ...threads import map_in_order
from ..text import Chunk, TextFile
from . import totals
from .fields import SAMPLE_RECORDS, find_delimiter, has_doubled_tabs, squeezed
from .layout import find_layout
from .quotes import StrayQuoteError, whole_records
from .rows import RowParser, Skipped, is_blank

HEAD_LINES, HEAD_CHARACTERS = 10 * SAMPLE_RECORDS, 1 << 18


class DelimitedTable(FileTable):
    delimiter: str

    def __init__(self, file: InputFile, hints: Hints, text: TextFile) -> None:
        # An unclosed quote makes one long field, and the check of quotes gives the better message.
        csv.field_size_limit(2**31 - 1)
        self._text = text
        head = _head(text, hints.skip or 0)
        self._newline = "\r\n" if "\r\n" in head else "\n"
        # Arrow sees a quote only straight after the delimiter.
        self._spaced_quotes = ', "' in head and not re.search(",[^ \r\n]|[;\t]", head)
        if self._spaced_quotes:
            head = head.replace(', "', ',"')
        hints, notes = self._find_delimiter_and_quoting(head, hints)

        doubled_tabs = self.delimiter == "\t" and has_doubled_tabs(head, hints)
        notes += ["read runs of tabs as one"] * doubled_tabs
        if squeezes := doubled_tabs or self.delimiter == " ":
            head = squeezed(head.encode(), self.delimiter).decode()
        layout = find_layout(head, self.delimiter, hints)

        super().__init__(file, hints, layout.headings, [pa.string()] * layout.width)
        self.notes = self._head_notes = notes + layout.notes
        self.index = {self.names[0]: "row names"} if layout.has_row_names else {}
        if text.is_plain:
            self.most_rows = file.size
        self._first_line = layout.first_line
        self._parser = RowParser(self.names, self.delimiter, hints, squeezes)
        above = re.split(r"\r\n?|\n", head)[hints.skip or 0 : layout.first_line - 1]
        self._blank_above = sum(is_blank(line, self.delimiter) for line in above)
        self._looks_for_totals = True
        self._ends_with_totals: bool | None = None
        self._chunk_edges: list[int] = []  # in rows, once a pass has counted them

    def _find_delimiter_and_quoting(self, head: str, hints: Hints) -> tuple[Hints, list[str]]:
        """Between tabs or spaces, as in word vectors, many programs write a quote as any character.
        In a CSV file a stray one is a fault."""
        self.delimiter = find_delimiter(head, hints)
        chunks = self._chunks(1 + (hints.skip or 0), hints)
        try:
            # Where one stray quote changes how all the others are read, it is looked for first.
            deque(chunks if self.delimiter in " \t" else islice(chunks, 1), maxlen=0)
        except StrayQuoteError as stray:
            unquoted = hints._replace(quotes=False)
            with contextlib.suppress(ValueError):
                self.delimiter = find_delimiter(head, unquoted)
            if hints.quotes or self.delimiter not in " \t":
                raise
            return unquoted, [f"read quotes as ordinary characters, because of {stray.fault}"]
        return hints, []

    def _chunks(self, first_line: int, hints: Hints) -> Iterator[Chunk]:
        chunks = self._text.chunks(first_line)
        if self._spaced_quotes:
            chunks = (chunk._replace(data=chunk.data.replace(b', "', b',"')) for chunk in chunks)
        if hints.quotes is False:
            return chunks
        return whole_records(chunks, self.delimiter, trusted=bool(hints.quotes))

    def _read(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        skipped = Skipped(blank=self._blank_above)
        chunks = self._chunks(self._first_line, self.hints)
        edges = [0]
        for cells, own, is_last in map_in_order(self._parser.parse, chunks):
            skipped += own
            if is_last:
                cells, last_notes = self._without_totals(cells)
                self.notes = self._head_notes + skipped.notes() + last_notes
            edges.append(edges[-1] + len(cells))
            yield cells.select(names)
        self._chunk_edges = edges

    def batches_with(self, names: Sequence[str], rows: Sequence[int]) -> Iterator[CellBatch]:
        """After one pass, the other chunks need not be parsed."""
        if not (edges := self._chunk_edges):
            yield from self.batches(names)
            return
        spans = list(pairwise(edges))
        wanted = [bisect_left(rows, start) < bisect_left(rows, stop) for start, stop in spans]
        wanted[-1] = True
        chunks = compress(self._chunks(self._first_line, self.hints), wanted)
        parsed = (cells for cells, _, _ in map_in_order(self._parser.parse, chunks))
        tables = self.file.checked(parsed, 0)
        for cells, (start, stop) in zip(tables, compress(spans, wanted), strict=True):
            yield CellBatch(self, start, cells.select(names)[: stop - start])

    def _without_totals(self, cells: pa.Table) -> tuple[pa.Table, list[str]]:
        """The label alone is not enough, since a firm may be called Total."""
        if not (self._looks_for_totals and (label := totals.last_label(cells))):
            return cells, []
        if self._ends_with_totals is None:
            with_last_row = copy.copy(self)
            with_last_row._looks_for_totals = False
            self._ends_with_totals = totals.last_row_sums_up(with_last_row, cells)
        if self._ends_with_totals:
            return cells[:-1], [f"skipped the last row, {label!r}"]
        return cells, [f"kept the last row, {label!r}, since it does not sum up the others"]

    def place(self, row: int) -> str:
        """Line numbers are not kept, so the file is read again."""
        for chunk in self._chunks(self._first_line, self.hints):
            if row < (count := len(self._parser.parse(chunk).cells)):
                break
            row -= count
        return f"line {self._parser.line_of(row, chunk)}"

    def dialect(self) -> Dialect:
        return Dialect(self._text.encoding, self._text.has_bom, self.delimiter, self._newline)


def _head(text: TextFile, skip: int) -> str:
    """The first lines, whole, and at least a few of them however long they are."""
    lines: list[bytes] = []
    size = 0
    for chunk in text.chunks():
        for line in chunk.data.splitlines(keepends=True):
            lines.append(line)
            size += len(line)
            if len(lines) - skip >= (10 if size > HEAD_CHARACTERS else HEAD_LINES):
                return b"".join(lines).decode()
    return b"".join(lines).decode()
