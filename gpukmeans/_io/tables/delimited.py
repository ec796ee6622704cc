"""Read a CSV or TSV file into cells that are still the text that was typed."""

import codecs
import contextlib
import csv
import re
from itertools import islice
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .fields import LINE_END, SAMPLE_RECORDS, find_delimiter, records
from .layout import TextLayout, find_layout
from .quotes import stray_quote
from .spelling import is_numeric
from .table import Dialect, Hints, Table, unique_names
from .totals import without_totals

# Latin-1 decodes anything, so doubt never stops a fit. So would UTF-16 with no BOM, but it would
# garble the numbers, so it is a candidate only where there are zero bytes.
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252", "latin_1"]
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "latin_1"]
BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"
# A stray one occurs in text. Many in the first lines mark some binary format.
CONTROL, MOST_CONTROLS = re.compile("[\x00-\x08\x0e-\x1a]"), 20
# What a crash or an unfinished download leaves in place of the text.
ZEROED = "\0{16,}"
HEAD_CHARACTERS = 1 << 18
LONGEST_FOOTER = 50
COMMENT_MARKS = ("# ", "##", "```")
BLOCK_BYTES = 1 << 22


def read_delimited(path: Path, hints: Hints) -> Table:
    text, encoding, bom = _decode(path.read_bytes(), hints.encoding)
    if len(CONTROL.findall(re.sub(ZEROED, "", text[:1000]))) > MOST_CONTROLS:
        raise ValueError("this is not a CSV, TSV, Parquet or .npy file")
    if "\0" in text and (zeros := text.find("\0\0")) >= 0:
        raise ValueError(
            f"line {_line_at(text, zeros)} holds NUL bytes, so the file is damaged or unfinished"
        )
    # An unclosed quote makes one long field, and the check of the quotes gives the better message.
    csv.field_size_limit(2**31 - 1)
    # Arrow sees a quote only straight after the delimiter.
    if ', "' in _head(text) and not re.search(",[^ \r\n]|[;\t]", _head(text)):
        text = text.replace(', "', ',"')
    delimiter, hints, notes = _find_delimiter_and_quoting(text, hints)
    if delimiter == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)|(?<= ) +", "", text)
    layout = find_layout(_head(text), delimiter, hints)
    cells, skips = _parse(text, layout, hints)

    def line_of(row: int) -> int:
        body = records(text, delimiter, hints, layout.first_line)
        return next(islice((r for r in body if len(r.cells) == layout.width), row, None)).line

    dialect = Dialect(encoding, bom, delimiter, "\r\n" if "\r\n" in _head(text) else "\n")
    notes += layout.notes + skips
    table = Table(path, cells, layout.headings, None, dialect, line_of, notes)
    return without_totals(table, hints) if len(table) else table


def _find_delimiter_and_quoting(text: str, hints: Hints) -> tuple[str, Hints, list[str]]:
    """Between tabs or spaces, as in word vectors, many programs write a quote as any character.
    In a CSV file a stray one is a fault."""
    delimiter = find_delimiter(_head(text), hints)
    if hints.quotes is False or '"' not in text:
        return delimiter, hints, []
    start = _start_of(text, 1 + (hints.skip or 0))
    if (stray := stray_quote(text, delimiter, start, trusted=bool(hints.quotes))) is None:
        return delimiter, hints, []
    fault = f"line {_line_at(text, stray[0])}, character {_column_at(text, stray[0])}: {stray[1]}"
    unquoted = hints._replace(quotes=False)
    with contextlib.suppress(ValueError):
        delimiter = find_delimiter(_head(text), unquoted)
    if hints.quotes is None and delimiter in " \t":
        return delimiter, unquoted, [f"read quotes as ordinary characters, because of {fault}"]
    raise ValueError(
        f"{fault}; correct the cell, or say whether quotes enclose cells with --quotes or "
        "--no-quotes"
    )


def _line_at(text: str, place: int) -> int:
    """From 1."""
    ends = text.count("\n", 0, place)
    if "\r" in text:
        ends += text.count("\r", 0, place) - text.count("\r\n", 0, place)
    return 1 + ends


def _column_at(text: str, place: int) -> int:
    return place - max(text.rfind(end, 0, place) for end in "\r\n")


def _start_of(text: str, line: int) -> int:
    return max((end.end() for end in islice(LINE_END.finditer(text), line - 1)), default=0)


def _decode(data: bytes, encoding: str | None) -> tuple[str, str, bool]:
    """The text, the codec that gives the same bytes back, and whether a BOM came first."""
    if encoding is None:
        start = re.sub(ZEROED.encode(), b"", data[:1024])
        wide = 8 * start.count(0) > len(start)
        evidence = start if data.isascii() else data
        candidates = WIDE_ENCODINGS if wide else ENCODINGS
        # Tables are not prose, so no candidate is rejected for looking untidy.
        found = charset_normalizer.from_bytes(evidence, cp_isolation=candidates, threshold=1e9)
        # Valid UTF-8 is no accident, however well the bytes read in another encoding.
        encoding = max(found, key=lambda match: "utf_8" in match.could_be_from_charset).encoding
    encoding = codecs.lookup(encoding).name.removesuffix("-sig")
    if encoding == "utf-16":
        encoding += "-be" if data.startswith(codecs.BOM_UTF16_BE) else "-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not {encoding}; check --encoding") from None
    return text.removeprefix(BOM), encoding, text.startswith(BOM)


def _head(text: str) -> str:
    """The first lines, whole, and at least a few of them however long they are."""
    end = 0
    for count, match in enumerate(re.finditer(r"\r\n?|\n|\Z", text), 1):
        end = match.end()
        if count >= 10 * SAMPLE_RECORDS or (end > HEAD_CHARACTERS and count >= 10):
            break
    return text[:end]


def _parse(text: str, layout: TextLayout, hints: Hints) -> tuple[pa.Table, list[str]]:
    """The rows, and notes on every line that is not part of one."""
    footer: list[str] = []
    comments: list[str] = []

    def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
        if _is_blank(row.text, layout.delimiter):
            return "skip"
        if row.text.startswith(COMMENT_MARKS):
            comments.append(row.text)
            return "skip"
        footer.append(row.text.strip())
        is_prose = not any(map(is_numeric, row.text.split(layout.delimiter)))
        return "skip" if is_prose and len(footer) <= LONGEST_FOOTER else "error"

    names = unique_names(layout.headings or [""] * layout.width)
    start, quoted = _start_of(text, layout.first_line), hints.quotes is not False and '"' in text
    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode())[len(text[:start].encode()) :],
            pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(_first_uneven_row(text, layout, hints) or error) from None

    tail = re.split("[\r\n]", text[-HEAD_CHARACTERS:])
    last = [line.strip() for line in tail if not _is_filler(line, layout.delimiter)]
    if footer and sorted(footer) != sorted(last[-len(footer) :]):
        uneven = _first_uneven_row(text, layout, hints)
        raise ValueError(uneven or f"{footer[0]!r:.60} is not a whole row")

    cells = _without_blank_rows(cells)
    end = len(text) - len(ending := text[-HEAD_CHARACTERS:]) + len(ending.rstrip())
    blank = _line_at(text, end) - (layout.first_line - 1) - len(cells)
    blank -= sum(len(LINE_END.split(line)) for line in footer + comments)
    if blank and quoted:
        blank -= sum(_line_ends_in(column) for column in cells.columns)
    above = LINE_END.split(text[:start])[hints.skip or 0 : -1]
    blank += sum(_is_blank(line, layout.delimiter) for line in above)
    notes = [f"skipped {line!r:.60} below the table" for line in footer]
    if comments:
        notes.append(f"skipped {_lines(len(comments), 'comment')}, such as {min(comments)!r:.60}")
    if blank > 0:
        notes.append(f"skipped {_lines(blank, 'blank')}")
    return cells, notes


def _lines(count: int, kind: str) -> str:
    return f"{count:,} {kind} line{'s' * (count > 1)}"


def _line_ends_in(column: pa.ChunkedArray) -> int:
    return pc.sum(pc.count_substring_regex(column, LINE_END.pattern)).as_py() or 0


def _is_blank(line: str, delimiter: str) -> bool:
    return not line.strip(f'{delimiter}" \t\N{NO-BREAK SPACE}')


def _is_filler(line: str, delimiter: str) -> bool:
    return _is_blank(line, delimiter) or line.startswith(COMMENT_MARKS)


def _first_uneven_row(text: str, layout: TextLayout, hints: Hints) -> str | None:
    """Arrow's threads do not know the line numbers, so the text is read again."""
    for line, cells in records(text, layout.delimiter, hints, layout.first_line):
        if len(cells) != layout.width and not _is_filler("".join(cells), layout.delimiter):
            return (
                f"the number of fields is {len(cells)} on line {line}, but {layout.width} in the "
                "table; look there for a missing or stray delimiter or an unclosed quote, "
                "or check --delimiter"
            )
    return None


def _without_blank_rows(cells: pa.Table) -> pa.Table:
    blank = None
    for column in cells.columns:
        empty = pc.equal(pc.utf8_trim_whitespace(column), "")
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return cells
    return cells.filter(pc.invert(blank))
