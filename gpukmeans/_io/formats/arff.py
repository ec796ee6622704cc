"""Weka's ARFF files: a header that declares the attributes, and then a row on each line."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from ..input_file import Hints, InputFile
from ..tables.table import CATEGORY, FileTable
from .text import TextFile

ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))\s*(\S*)""", re.I)
NUMERIC = ("numeric", "real", "integer")
OPENING_QUOTE = re.compile(r"""(?:^|,)\s*(['"])""")
BATCH_CELLS = 1 << 18


def open_file(file: InputFile, hints: Hints) -> "ArffTable":
    return ArffTable(file, hints._replace(decimal="."))


class ArffTable(FileTable):
    delimiter = ","

    def __init__(self, file: InputFile, hints: Hints) -> None:
        self._text = TextFile(file, hints.encoding)
        headings, types = [], []
        for number, line in self._text.lines():
            if attribute := ATTRIBUTE.match(line):
                headings.append(attribute[1] or attribute[2] or attribute[3] or "")
                types.append(pa.string() if attribute[4].lower().startswith(NUMERIC) else CATEGORY)
            elif headings and line.strip().lower().startswith("@data"):
                self._first_line = number + 1
                break
        else:
            raise ValueError("an ARFF file needs @attribute lines, and then @data")
        super().__init__(file, hints, headings, types)

    def _data_lines(self) -> Iterator[tuple[int, str]]:
        for number, line in self._text.lines(self._first_line):
            if (line := line.strip()) and not line.startswith("%"):
                yield number, line

    def _values(self, number: int, line: str) -> list[str]:
        if line.startswith("{"):
            raise ValueError(f"line {number} is a sparse row; save the file with all its values")
        values = line.split(",")
        # Weka quotes with apostrophes, and other programs with double quotes.
        if quote := OPENING_QUOTE.search(line):
            (values,) = csv.reader(
                [line], quotechar=quote[1], escapechar="\\", skipinitialspace=True
            )
        if len(values) != len(self.names):
            raise ValueError(f"line {number} has {len(values)} values, not {len(self.names)}")
        return values

    def _read(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        rows = (self._values(number, line) for number, line in self._data_lines())
        while batch := list(islice(rows, 1 + BATCH_CELLS // len(self.names))):
            columns = dict(zip(self.names, zip(*batch, strict=True), strict=True))
            yield pa.table({name: pa.array(columns[name], self.kind(name)) for name in names})

    def place(self, row: int) -> str:
        number, _ = next(islice(self._data_lines(), row, None))
        return f"line {number}"
