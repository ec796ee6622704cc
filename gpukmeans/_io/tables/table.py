"""One input file, whatever its format."""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from gpukmeans._core.problem import Array

SAMPLE_CELLS, SAMPLE_VECTORS = 1000, 100


class Hints(NamedTuple):
    """What the user has said about the text files. None leaves a matter to be worked out."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    skip: int | None = None
    missing: Sequence[str] = ()


class Dialect(NamedTuple):
    """How a text file was saved, so that the output opens in the same program."""

    encoding: str = "utf-8"
    bom: bool = False
    delimiter: str = ","
    newline: str = "\n"


@dataclass
class Table:
    """The rows of a file.

    Attributes:
        cells: A text file's cells as typed, or a Parquet file's columns. Names are unique.
        headings: The names as typed. None if the file has none.
        array: A .npy file's (n, d) numbers, perhaps as an `NpyShard` that is yet to be read.
            `cells` then holds only the row numbers.
        dialect: None unless the file is text.
        line_of: The line of the file on which a row starts.
        notes: What the user should know of how the file was read.
        index: The columns that hold a pandas index.
    """

    path: Path
    cells: pa.Table
    headings: list[str] | None
    array: Array | None = None
    dialect: Dialect | None = None
    line_of: Callable[[int], int] | None = None
    notes: list[str] = field(default_factory=list)
    index: Sequence[str] = ()

    def __len__(self) -> int:
        return self.cells.num_rows

    @functools.cached_property
    def names(self) -> list[str]:
        if self.array is not None:
            return unique_names([""] * self.array.shape[1])
        return self.cells.column_names

    def kind(self, name: str) -> pa.DataType:
        return self.cells[name].type

    def column(self, name: str) -> pa.ChunkedArray:
        return self.cells[name]

    def first_values(self, name: str) -> pa.ChunkedArray:
        """A sample from the top of a column, with no nulls. Empty only if all are null."""
        return self.cells[name].drop_null()[: sample_size(self.kind(name))]

    def find(self, name: str) -> str | None:
        """This file's spelling of a column's name, which may differ in case and spacing."""
        matches = self._spellings.get(folded(name), [])
        return name if name in matches else matches[0] if len(matches) == 1 else None

    @functools.cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(folded(name), []).append(name)
        return spellings

    def where(self, row: int, name: str | None = None) -> str:
        """Lines count from 1, as in an editor, and the rows of binary files from 0."""
        place = f"line {self.line_of(row)}" if self.line_of else f"row {row}"
        return f"{self.path}, {place}" + ("" if name is None else f", column {name!r}")


def sample_size(kind: pa.DataType) -> int:
    return SAMPLE_VECTORS if pa.types.is_nested(kind) else SAMPLE_CELLS


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def unique_names(headings: Iterable[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, heading in enumerate(headings):
        name = stem = " ".join(heading.split()) or f"column {position + 1}"
        copy = 1
        while name in names:
            copy += 1
            name = f"{stem} ({copy})"
        names[name] = None
    return list(names)
