"""CSV, TSV and other delimited text, as people save it."""

from ...input_file import Hints, InputFile
from ..text import TextFile
from .table import DelimitedTable


def open_file(file: InputFile, hints: Hints) -> DelimitedTable:
    return DelimitedTable(file, hints, TextFile(file, hints.encoding))
