"""Find the table in a text file from its first lines: the header, and the first row."""

import re
from itertools import pairwise
from typing import NamedTuple

from ...input_file import Hints
from ...tables.spelling import is_numeric, is_word, missing_words
from .fields import LINE_END, NO_DELIMITER, Record, first_records, usual_width

# At most this many lines of titles and export details stand above a header.
LONGEST_PREAMBLE = 50
YEARS = range(1800, 2101)


class TextLayout(NamedTuple):
    delimiter: str
    width: int
    headings: list[str] | None
    first_line: int
    notes: list[str]
    has_row_names: bool = False


def find_layout(head: str, delimiter: str, hints: Hints) -> TextLayout:
    sample = first_records(head, delimiter, hints)
    if not sample:
        raise ValueError("the file is empty")
    width = usual_width(sample)
    if hints.skip is None:
        start = next(at for at, record in enumerate(sample) if len(record.cells) == width)
    else:
        start = int(len(sample[0].cells) != width and hints.header is not False)
    rows = [record for record in sample[start:] if len(record.cells) == width]
    shape = _Shape(rows, width, missing_words(hints.missing))

    header = shape.header(hints)
    has_row_names = False
    if header is None and start and hints.header is not False:
        above_rows = sample[start - 1]
        if has_row_names := _is_written_by_r(head, above_rows, rows, delimiter):
            header = Record(above_rows.line, ["", *above_rows.cells])
        else:
            header = _uneven_header(above_rows, rows, delimiter, hints)
    body = [row for row in rows if header is None or row.line > header.line]
    notes = []
    if above := sum(record.line < (header or body[0]).line for record in sample):
        notes.append(f"skipped {above} line{'s' * (above > 1)} above the table")
    if delimiter == NO_DELIMITER and not hints.decimal and all("," in r.cells[0] for r in body):
        notes.append("read one column; if the commas separate fields, use --delimiter ,")
    if header is None:
        if hints.header is None:
            notes.append(f"found no header; if line {body[0].line} names the columns, use --header")
        if delimiter == "," and width == 2 and hints.delimiter is None and shape.all_whole(body):
            notes.append("read two columns; if the comma is a decimal mark, use --decimal ,")
        return TextLayout(delimiter, width, None, body[0].line, notes)

    after = [record for record in sample if record.line > header.line]
    if len(body) > 1 and after[0] is body[0] and shape.holds_units(body[0]):
        notes.append(f"skipped line {after.pop(0).line}, which holds units or subheadings")
    if not after:
        raise ValueError("there is a header, but no rows")
    return TextLayout(delimiter, width, header.cells, after[0].line, notes, has_row_names)


def _is_written_by_r(head: str, header: Record, rows: list[Record], delimiter: str) -> bool:
    """R's `write.table` quotes the headings and the row names, and puts no heading over those."""
    lines = LINE_END.split(head)
    return (
        len(header.cells) == len(rows[0].cells) - 1
        and lines[header.line - 1] == delimiter.join(f'"{cell}"' for cell in header.cells)
        and all(lines[row.line - 1].startswith('"') for row in rows)
    )


def _uneven_header(
    record: Record, rows: list[Record], delimiter: str, hints: Hints
) -> Record | None:
    """The line above the rows, which has another width than they: a header, or just a title."""
    cells, width = record.cells, len(rows[0].cells)
    comment = cells[0].startswith("#")
    one_short = len(cells) == width - 1 and not any(map(is_numeric, cells))
    # Between spaces every title has several fields, so it takes more to be a header.
    named_rows = rows[0].cells[0] == "1" or not is_numeric(rows[0].cells[0])
    adjoins = one_short and named_rows and rows[0].line == record.line + 1
    if not hints.header and (record.filled < 2 or comment or (delimiter == " " and not adjoins)):
        return None
    if len(cells) > width and not "".join(cells[width:]).strip():
        return Record(record.line, cells[:width])
    if len(cells) < width and not any("".join(row.cells[len(cells) :]).strip() for row in rows):
        return Record(record.line, cells + [""] * (width - len(cells)))
    # Row names have no heading. With commas, a decimal comma would look the same.
    if one_short and delimiter != ",":
        return Record(record.line, ["", *cells])
    raise ValueError(
        f"line {record.line} has {len(cells)} fields, but the rows below it have {width}. If it "
        f"is not their header, use --skip {record.line}; else check --delimiter, and that numbers "
        "with commas are in quotes"
    )


class _Shape:
    """Tells a header from data by the columns that hold numbers further down."""

    def __init__(self, rows: list[Record], width: int, missing: frozenset[str]) -> None:
        self.rows, self.missing = rows, missing
        later = rows[min(len(rows) // 2, LONGEST_PREAMBLE) :]
        self.numeric = [
            column
            for column in range(width)
            if (numbers := sum(is_numeric(row.cells[column]) for row in later))
            and numbers >= sum(is_word(row.cells[column], missing) for row in later)
        ]

    def numbers(self, row: Record) -> list[str]:
        return [row.cells[column] for column in self.numeric if is_numeric(row.cells[column])]

    def words(self, row: Record) -> int:
        return sum(is_word(row.cells[column], self.missing) for column in self.numeric)

    def all_whole(self, rows: list[Record]) -> bool:
        return all(_whole(self.numbers(row)) is not None for row in rows)

    def header(self, hints: Hints) -> Record | None:
        """The fullest row that could be a header, if every row above it is sparser."""
        if hints.header is False:
            return None
        if not self.numeric:
            return self.rows[0]
        found, fullest = None, 0.0
        for at, row in enumerate(self.rows[: LONGEST_PREAMBLE if hints.skip is None else 1]):
            below = self.rows[at + 1 :]
            fullness = self._fullness(row, below)
            forced = hints.header and found is None and 2 * row.filled > len(row.cells)
            if fullness > fullest and (forced or self._names_columns(row, below)):
                found = row
            elif 2 * len(self.numbers(row)) > len(self.numeric) > 1:
                break
            fullest = max(fullest, fullness)
        return found

    def _fullness(self, row: Record, below: list[Record]) -> float:
        # pandas and R leave the heading of the row names empty.
        if row.filled == len(row.cells) - 1 and not row.cells[0]:
            return len(row.cells)
        # A comment, or a title over a blank line, may have as many commas by chance.
        aside = row.cells[0].startswith("# ") or (below and below[0].line > row.line + 1)
        return row.filled - 0.5 * bool(aside and self.words(row))

    def _names_columns(self, row: Record, below: list[Record]) -> bool:
        numbers, words = self.numbers(row), self.words(row)
        if not numbers:
            return words > 0
        values = _whole(numbers)
        has_gaps = not all(row.cells[column].strip() for column in self.numeric if column)
        if values is None or has_gaps or not below:
            return False
        if all(value in YEARS for value in values):
            verdict = words > 0 or self._are_year_headings(values, below)
        else:
            verdict = words > len(values) or self._are_numbered_headings(row, values, below)
        if verdict is None:
            raise ValueError(
                f"the numbers on line {row.line} could be data or the names of columns; "
                "use --header or --no-header"
            )
        return verdict

    def _are_year_headings(self, years: list[int], below: list[Record]) -> bool | None:
        cells = [_whole([number]) or [0] for row in below for number in self.numbers(row)]
        alike = sum(value in YEARS for (value,) in cells)
        if 4 * alike > len(cells) or years not in (sorted({*years}), sorted({*years})[::-1]):
            return False
        if len(years) == 1:
            return False if alike or len(below[0].cells) == 1 else None
        return True if len(years) > 3 or not alike else None

    def _are_numbered_headings(
        self, row: Record, values: list[int], below: list[Record]
    ) -> bool | None:
        """Such as pandas' 0, 1, 2, or wavelengths."""
        if not _evenly_spaced(values):
            return False
        if self.words(row) or (values[0] == 0 and not (row.cells[0] and self.all_whole(below))):
            return True
        like_the_next = _evenly_spaced(_whole(self.numbers(below[0])) or [])
        return False if len(values) == 2 or like_the_next else None

    def holds_units(self, row: Record) -> bool:
        if any(map(is_numeric, row.cells)):
            return False
        others = [cell for column, cell in enumerate(row.cells) if column not in self.numeric]
        dashes = {row.cells[column].strip() for column in self.numeric} - {""} == {"-"}
        unlabelled = not "".join(others).strip()
        return self.words(row) > (0 if others and unlabelled else 1) or (unlabelled and dashes)


def _whole(numbers: list[str]) -> list[int] | None:
    plain = all(re.fullmatch(r"\s*-?[0-9]{1,18}\s*", number) for number in numbers)
    return [int(number) for number in numbers] if plain else None


def _evenly_spaced(values: list[int]) -> bool:
    steps = {after - before for before, after in pairwise(values)}
    return values == [0, 1] or (len(values) > 2 and len(steps) == 1 and min(steps) > 0)
