"""Turn a column's cells into numbers, or say which cell is in the way."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .samples import SAMPLE_CELLS, Samples, share
from .spelling import GROUPERS, OTHER_MARK, UNIT, VECTOR, number_pattern
from .table import CellBatch, ColumnCells, Table
from .vectors import (
    WHOLE_VECTOR,
    as_lists,
    has_fractions,
    holds_numbers,
    holds_text,
    holds_vectors,
    lengths_of,
    value_type,
)

SAMPLE_VECTORS = 100
# Text with whole numbers in brackets is a list of tags, unless this share of them are equally long.
EVEN_SHARE = 0.9


Answer = TypeVar("Answer")
Question = Callable[["NumberReader", str], Answer]


def _once_per_column(method: Question[Answer]) -> Question[Answer]:
    """Unlike `functools.cache`, it lets the reader and its samples go when the file is done."""

    @functools.wraps(method)
    def cached(reader: "NumberReader", name: str) -> Answer:
        if (method, name) not in reader._answers:
            reader._answers[method, name] = method(reader, name)
        return reader._answers[method, name]

    return cached


class NumberReader:
    """Reads the columns of one table. How a column is spelt is settled once, for all its batches.

    Several threads may read batches at once.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        self.samples = Samples(table)
        # The units seen in each column, each with a cell that has it.
        self._units: dict[str, dict[str, str]] = {}
        self._marks_used: set[str] = set()
        self._answers: dict[tuple[Callable, str], Any] = {}

    @_once_per_column
    def looks_numeric(self, name: str) -> bool:
        return share(self.samples.of(name), number_pattern(".,")) >= 0.5

    @_once_per_column
    def looks_like_vectors(self, name: str) -> bool:
        if not holds_text(kind := self.table.kind(name)):
            return holds_vectors(kind)
        return share(self.samples.of(name)[:SAMPLE_VECTORS], VECTOR) >= 0.5

    @_once_per_column
    def vectors(self, name: str) -> pa.Array | None:
        """A sample of the column as lists, if it holds vectors."""
        if not self.looks_like_vectors(name):
            return None
        sample = self.samples.of(name)[:SAMPLE_VECTORS]
        if not holds_text(sample.type):
            return as_lists(sample)
        lists = as_lists(sample.filter(pc.match_substring_regex(sample, WHOLE_VECTOR)))
        for batch in () if len(lists) else self.table.batches([name]):
            self._lists(batch.column(name))  # This names the first broken vector.
        lengths, usual = lengths_of(lists)
        even = np.mean(lengths[lengths > 0] == usual) >= EVEN_SHARE if usual else False
        return lists if even or has_fractions(lists) else None

    def whole_column(self, name: str) -> np.ndarray:
        return np.concatenate([self.read(batch, name) for batch in self.table.batches([name])])

    def read(self, batch: CellBatch, name: str, length: int | None = None) -> np.ndarray:
        """(rows,) values, or (rows, length) from vectors. NaN marks the missing ones."""
        column = batch.column(name)
        if length is not None:
            return self._from_vectors(column, length)
        return as_numpy(self._from_text(column) if holds_text(column.cells.type) else column.cells)

    def _lists(self, column: ColumnCells) -> pa.Array:
        if column.cells.type == pa.null():
            return column.cells.cast(pa.list_(pa.float32()))
        if not holds_text(column.cells.type):
            return as_lists(column.cells)
        cells = self.samples.present(column.cells)
        row = pc.index(pc.match_substring_regex(cells, WHOLE_VECTOR), False).as_py()
        if row >= 0:
            cell = cells[row].as_py()
            cause = "; the ... stands for values that were not saved" * ("..." in cell)
            raise ValueError(
                f"{column.where(row)}: {cell!r:.60} is not a whole vector{cause}; "
                "correct the cell, or leave the column out with --ignore"
            )
        return as_lists(cells)

    def _from_vectors(self, column: ColumnCells, d: int) -> np.ndarray:
        lists = self._lists(column)
        lengths, _ = lengths_of(lists)
        present = lengths > 0
        for row in np.flatnonzero(present & (lengths != d))[:1]:
            where = column.where(row)
            raise ValueError(f"{where}: the vector has {lengths[row]} values, and most have {d}")
        values = as_numpy(lists.flatten()).reshape(np.count_nonzero(present), d)
        if present.all():
            return values
        padded = np.full((len(lists), d), np.nan, np.result_type(values.dtype, np.float16))
        padded[present] = values
        return padded

    def _from_text(self, column: ColumnCells) -> pa.Array:
        cells, mark = column.cells, self._decimal_mark(column)
        self._marks_used.add(mark)
        if (values := self._from_plain(cells, mark)) is None:
            return self._from_spelt_out(column, mark)
        if "" not in self._units.get(column.name, ()) and values.null_count < len(values):
            self._check_unit(column, "", pc.index(values.is_valid(), True).as_py())
        return values

    def _from_plain(self, cells: pa.Array, mark: str) -> pa.Array | None:
        """Arrow's own parser is ten times as quick as the patterns, and serves most columns."""
        if mark == "," and pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        for has_gaps in (True,) if self.table.hints.missing else (False, True):
            plain = self.samples.present(cells) if has_gaps else cells
            plain = plain if mark == "." else pc.replace_substring(plain, ",", ".")
            with contextlib.suppress(pa.ArrowInvalid):
                if len(plain) > 2 * SAMPLE_CELLS:
                    # A failing cast is slow, so the first cells go ahead.
                    plain[:SAMPLE_CELLS].cast(pa.float64())
                return plain.cast(pa.float64())
        return None

    def _from_spelt_out(self, column: ColumnCells, mark: str) -> pa.Array:
        """Numbers with units, marks between thousands, or an accountant's signs."""
        cells = self.samples.present(column.cells)
        _check_spelling(column._replace(cells=cells), mark)
        units = pc.replace_substring_regex(cells, r"[^$€£¥￥₹₩₽%R]+", "")
        for unit in pc.unique(units).drop_null().to_pylist():
            self._check_unit(column, unit, pc.index(units, unit).as_py())
        for pattern, replacement in [
            (f"{UNIT}|[{OTHER_MARK[mark]}{GROUPERS})]", ""),
            ("[(−]", "-"),
            ("^(.*)-$", r"-\1"),
            (",", "."),
        ]:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
        return cells.cast(pa.float64())

    def _check_unit(self, column: ColumnCells, unit: str, row: int) -> None:
        """Beside 12%, is 0.5 half a per cent or a half? Beside $5, a bare 7 is plainly dollars."""
        cell, seen = column.cells[row].as_py(), self._units.setdefault(column.name, {})
        seen.setdefault(unit, cell)
        for other, example in seen.copy().items():
            if other != unit and ("%" in (unit, other) or (unit and other)):
                raise ValueError(
                    f"{column.where(row)}: {cell!r} is in another unit than {example!r}; "
                    "use one unit in a column"
                )

    def usual_mark(self) -> str:
        """The decimal mark for numbers that are added to the table, given the columns read."""
        return "," if "," in self._marks_used else "."

    def _decimal_mark(self, column: ColumnCells) -> str:
        if mark := self.table.hints.decimal or self._mark_in_sample(column.name):
            return mark
        # Searching the bytes is far quicker than searching each cell.
        _, _, data = column.cells.buffers()
        text = data.to_pybytes() if data else b""
        return self._mark_past_sample(column.name) if b"." in text or b"," in text else "."

    @_once_per_column
    def _mark_in_sample(self, name: str) -> str | None:
        return _shown_mark(self.samples.of(name))

    @_once_per_column
    def _mark_past_sample(self, name: str) -> str:
        """The first batch whose numbers have a point or a comma decides."""
        for batch in self.table.batches([name]):
            column = batch.column(name)
            has_mark = pc.match_substring_regex(column.cells, "[.,]")
            marked = self.samples.present(column.cells.filter(has_mark))
            if mark := _shown_mark(marked):
                return mark
            doubtful = marked.filter(pc.match_substring_regex(marked, number_pattern(".")))
            if len(doubtful):
                return self._mark_from_context(column, doubtful)
        return "."

    def _mark_from_context(self, column: ColumnCells, doubtful: pa.Array) -> str:
        """For cells such as 1.234 or 1,234: what the other columns show, or else the delimiter."""
        if len(self._marks_in_samples) == 1:
            return next(iter(self._marks_in_samples))
        # Programs write the first of those. Spreadsheets may mean either.
        delimiter = self.table.delimiter or ","
        all_marked = share(self.samples.of(column.name), "[.]") == 1
        if not share(doubtful, ",") and (delimiter == "," or (delimiter != ";" and all_marked)):
            return "."
        cell = doubtful[0].as_py()
        where = column.where(pc.index(self.samples.present(column.cells), cell).as_py())
        raise ValueError(
            f"{where}: {cell!r} could have a decimal mark or a thousands separator; give the "
            "file's decimal mark with --decimal . or --decimal ,"
        )

    @functools.cached_property
    def _marks_in_samples(self) -> set[str]:
        """The decimal marks that the columns of numbers show beyond doubt."""
        text = [name for name in self.table.names if holds_text(self.table.kind(name))]
        return set(filter(None, map(self._mark_in_sample, filter(self.looks_numeric, text))))


def _check_spelling(column: ColumnCells, mark: str) -> None:
    row = pc.index(pc.match_substring_regex(column.cells, number_pattern(mark)), False).as_py()
    if row < 0:
        return
    cell, where = column.cells[row].as_py(), column.where(row)
    if share(column.cells[row : row + 1], number_pattern(OTHER_MARK[mark])):
        raise ValueError(
            f"{where}: {cell!r} does not fit the decimal mark {mark!r}; correct the cell, "
            "or check --decimal"
        )
    raise ValueError(
        f"{where}: {cell!r:.60} is not a number; correct the cell, count it as missing "
        "with --missing WORD, or leave the column out with --ignore"
    )


def _shown_mark(cells: pa.Array) -> str | None:
    """The mark under which more of the cells are numbers."""
    point, comma = (share(cells, number_pattern(mark)) for mark in ".,")
    if point != comma:
        return "." if point > comma else ","
    # In an even split of 1.5 and 1,5 either mark will do, for it leads to the error.
    return "." if share(cells, number_pattern(".,")) > point else None


def as_numpy(values: pa.Array) -> np.ndarray:
    """Floats, and integers of up to 32 bits with none missing, keep their type."""
    kind = values.type
    is_narrow = (pa.types.is_integer(kind) or kind == pa.bool_()) and kind.bit_width <= 32
    if not (pa.types.is_floating(kind) or (is_narrow and not values.null_count)):
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False)


@functools.cache
def dtype_of(kind: pa.DataType) -> np.dtype | None:
    """That of a column's numbers. None if it can hold none."""
    kind = value_type(kind) or kind
    if not (holds_numbers(kind) or holds_text(kind) or kind in (pa.bool_(), pa.null())):
        return None
    return as_numpy(pa.nulls(0, kind)).dtype
