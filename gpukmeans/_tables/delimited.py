"""Read a CSV or TSV file into cells that are still the text that was typed."""

import codecs
import csv
import re
from itertools import islice
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .fields import SAMPLE_RECORDS, find_delimiter, records
from .layout import Layout, find_layout
from .spelling import is_number
from .table import Dialect, Hints, Table, unique_names
from .totals import without_totals

# Latin-1 decodes anything, so doubt never stops a fit. So would UTF-16 with no BOM, but it would
# garble the numbers, so it is a candidate only where there are zero bytes.
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252", "latin_1"]
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "latin_1"]
BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"
# A stray one occurs in text. Many in the first lines mark some binary format.
CONTROL, MOST_CONTROLS = re.compile("[\x00-\x08\x0e-\x1a]"), 20
HEAD_CHARACTERS = 1 << 18
LONGEST_FOOTER = 50
BLOCK_BYTES = 1 << 22


def read_delimited(path: Path, hints: Hints) -> Table:
    text, encoding, bom = _decode(path.read_bytes(), hints.encoding)
    if len(CONTROL.findall(text[:1000])) > MOST_CONTROLS:
        raise ValueError("this is not a CSV, TSV, Parquet or .npy file")
    # An unclosed quote makes one long field, and the check of its row gives the better message.
    csv.field_size_limit(2**31 - 1)
    # Arrow sees a quote only straight after the delimiter.
    if ', "' in _head(text) and not re.search(",[^ \r\n]|[;\t]", _head(text)):
        text = text.replace(', "', ',"')
    delimiter = find_delimiter(_head(text), hints)
    if delimiter == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)|(?<= ) +", "", text)
    layout = find_layout(_head(text), delimiter, hints)
    cells, notes = _parse(text, layout)

    def line_of(row: int) -> int:
        body = records(text, delimiter, layout.first_line)
        return next(islice((r for r in body if len(r.cells) == layout.width), row, None)).line

    dialect = Dialect(encoding, bom, delimiter, "\r\n" if "\r\n" in _head(text) else "\n")
    table = Table(path, cells, layout.headings, None, dialect, line_of, layout.notes + notes)
    return without_totals(table, hints) if len(table) else table


def _decode(data: bytes, encoding: str | None) -> tuple[str, str, bool]:
    """The text, the codec that gives the same bytes back, and whether a BOM came first."""
    if encoding is None:
        start = data[:1024]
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


def _parse(text: str, layout: Layout) -> tuple[pa.Table, list[str]]:
    footer: list[str] = []

    def on_uneven_row(row: pyarrow.csv.InvalidRow) -> str:
        if _is_filler(row.text, layout.delimiter):
            return "skip"
        footer.append(row.text.strip())
        is_prose = not any(map(is_number, row.text.split(layout.delimiter)))
        return "skip" if is_prose and len(footer) <= LONGEST_FOOTER else "error"

    names = unique_names(layout.headings or [""] * layout.width)
    above = islice(re.finditer(r"\r\n?|\n", text), layout.first_line - 1)
    start = max((line_end.end() for line_end in above), default=0)
    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode())[len(text[:start].encode()) :],
            pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values='"' in text,
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(_first_uneven_row(text, layout) or error) from None

    tail = re.split("[\r\n]", text[-HEAD_CHARACTERS:])
    last = [line.strip() for line in tail if not _is_filler(line, layout.delimiter)]
    if footer and sorted(footer) != sorted(last[-len(footer) :]):
        raise ValueError(_first_uneven_row(text, layout) or f"{footer[0]!r:.60} is not a whole row")
    notes = [f"skipped {line!r:.60} below the table" for line in footer]
    return _without_blank_rows(cells), notes


def _is_filler(line: str, delimiter: str) -> bool:
    blank = not line.strip(f'{delimiter}" \t\N{NO-BREAK SPACE}')
    return blank or line.startswith(("# ", "##", "```"))


def _first_uneven_row(text: str, layout: Layout) -> str | None:
    """Arrow's threads do not know the line numbers, so the text is read again."""
    for line, cells in records(text, layout.delimiter, layout.first_line):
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
