"""A table of any format: named columns, whose cells come in batches."""

import functools
import math
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from ..input_file import Hints, InputFile

# Of two that fit a file equally well, the earlier is the less likely to be there by chance.
DELIMITERS = "\t;|,"
# The type of a column that is known to hold categories, even if they are 1, 2 and 3.
CATEGORY = pa.dictionary(pa.int32(), pa.string())


class Dialect(NamedTuple):
    """How a text file was saved, so that the output opens in the same program."""

    encoding: str = "utf-8"
    bom: bool = False
    delimiter: str = ","
    newline: str = "\n"


class CellBatch(NamedTuple):
    """Some rows of some columns, as they are stored. A text file's cells are the text typed."""

    table: "Table"
    first_row: int
    cells: pa.Table

    def column(self, name: str) -> "ColumnCells":
        chunks = self.cells[name]
        cells = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        return ColumnCells(self.table, self.first_row, name, cells)


class ColumnCells(NamedTuple):
    """One column of a batch."""

    table: "Table"
    first_row: int
    name: str
    cells: pa.Array

    def where(self, row: int) -> str:
        return self.table.where(self.first_row + int(row), self.name)


class Table(ABC):
    """Making one looks only at the head. The rows may be read any number of times.

    Attributes:
        name: For messages.
        headings: The columns' names as typed. None if it has none.
        size: In bytes, as it is stored.
        length: The number of rows, if that is known without reading them.
        most_rows: A bound on it.
        delimiter: None unless the cells are typed text.
        index: The columns that only label the rows, and what their writer calls them.
        notes: What the user should know of how it was read. They are complete after a pass.
    """

    length: int | None = None
    most_rows: float = math.inf
    delimiter: str | None = None
    in_memory = False
    index: Mapping[str, str] = {}
    notes: Sequence[str] = ()

    def __init__(
        self,
        name: str,
        size: int,
        hints: Hints,
        headings: Sequence[str] | None,
        types: Sequence[pa.DataType],
    ) -> None:
        self.name, self.size, self.hints, self.headings = name, size, hints, headings
        self.types = types

    @abstractmethod
    def _batches(self, names: Sequence[str], start: int) -> Iterator[pa.Table]: ...

    def batches(self, names: Sequence[str], start: int = 0) -> Iterator[CellBatch]:
        """Some megabytes at a time. `start` is a row that `restart_row` gave."""
        for cells in self._batches(names, start):
            if len(cells):
                yield CellBatch(self, start, cells)
                start += len(cells)

    def batches_with(self, names: Sequence[str], rows: Sequence[int]) -> Iterator[CellBatch]:
        """At least the batches that hold any of these rising rows, and the last one."""
        return self.batches(names)

    def restart_row(self, row: int) -> int:
        """The nearest row, not past this one, from which a read can start."""
        return 0

    def place(self, row: int) -> str:
        """Lines count from 1, as in an editor, and the rows of binary files from 0."""
        return f"row {row}"

    def dialect(self) -> Dialect:
        return Dialect()

    def where(self, row: int, name: str | None = None) -> str:
        return f"{self.name}, {self.place(row)}" + ("" if name is None else f", column {name!r}")

    @functools.cached_property
    def names(self) -> list[str]:
        """The headings, tidied and made unique. A column with none is `column 1` or the like."""
        return unique_names(self.headings or [""] * len(self.types))

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names)}

    def kind(self, name: str) -> pa.DataType:
        return self.types[self._places[name]]

    def heading(self, name: str) -> str:
        return self.headings[self._places[name]] if self.headings else name

    def find(self, name: str) -> str | None:
        """This table's spelling of a column's name, which may differ in case and spacing."""
        if name in self._places:
            return name
        matches = self._spellings.get(folded(name), [])
        return matches[0] if len(matches) == 1 else None

    @functools.cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(folded(name), []).append(name)
        return spellings

    def no_such_column(self, name: str) -> ValueError:
        listed = ", ".join(self.names[:20]) + ", ..." * (len(self.names) > 20)
        return ValueError(f"{self.name} has no column {name!r}; its {len(self.names)} are {listed}")


class FileTable(Table):
    """What a format implements. Errors get the file's name, and a changed file is refused."""

    def __init__(
        self,
        file: InputFile,
        hints: Hints,
        headings: Sequence[str] | None,
        types: Sequence[pa.DataType],
    ) -> None:
        super().__init__(file.name, file.size, hints, headings, types)
        self.file = file

    @abstractmethod
    def _read(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        """These columns, under these names, from row `start` on."""

    def _batches(self, names: Sequence[str], start: int) -> Iterator[pa.Table]:
        return self.file.checked(self._read(names, start), start)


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
