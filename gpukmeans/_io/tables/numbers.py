"""Turn a column's cells into numbers, or say which cell is in the way."""

import contextlib
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .spelling import GROUPERS, OTHER_MARK, UNIT, VECTOR, missing_words, number_pattern
from .table import SAMPLE_CELLS, SAMPLE_VECTORS, Hints, Table
from .vectors import WHOLE_VECTOR, as_lists, has_fractions, lengths_of

# Text with whole numbers in brackets is a list of tags, unless this share of them are equally long.
EVEN_SHARE = 0.9


def holds_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def holds_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def holds_vectors(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and (
        holds_numbers(kind.value_type) or kind.value_type == pa.bool_()
    )


def share(cells: pa.Array, pattern: str) -> float:
    """How many of the cells match, from 0 to 1."""
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


class NumberReader:
    """Reads the columns of one table."""

    def __init__(self, table: Table, hints: Hints) -> None:
        self.table, self.hints = table, hints
        self.missing = pa.array(sorted(missing_words(hints.missing)))
        self.sample = functools.cache(self._sample)
        self.vectors = functools.cache(self._vectors)
        self._marks_used: set[str] = set()

    def _sample(self, name: str) -> pa.Array:
        """Cells that are not missing, from all over a text file's column, or from the top of a
        Parquet file's. Empty only if all are missing."""
        if self.table.dialect is None:
            first = self.table.first_values(name)
            if not holds_text(first.type):
                return first
            if len(present := self._present(first).drop_null()) or not len(first):
                return present
        cells = self.table.column(name)
        for step in (1 + len(cells) // SAMPLE_CELLS, 1):
            spread = cells.take(np.arange(0, len(cells), step))
            if len(present := self._present(spread).drop_null()):
                break
        return present

    def _present(self, cells: pa.Array) -> pa.Array:
        cells = pc.utf8_trim_whitespace(cells)
        return pc.if_else(pc.is_in(pc.ascii_lower(cells), self.missing), None, cells)

    def looks_numeric(self, name: str) -> bool:
        return share(self.sample(name), number_pattern(".,")) >= 0.5

    def _vectors(self, name: str) -> pa.Array | None:
        """A sample of the column as lists, if it holds vectors."""
        if not holds_text(kind := self.table.kind(name)):
            return self.sample(name) if holds_vectors(kind) else None
        sample = self.sample(name)[:SAMPLE_VECTORS]
        if share(sample, VECTOR) < 0.5:
            return None
        lists = as_lists(sample.filter(pc.match_substring_regex(sample, WHOLE_VECTOR)))
        if not len(lists):
            self._check_vectors(name, self._present(self.table.column(name)))
        lengths, usual = lengths_of(lists)
        even = np.mean(lengths[lengths > 0] == usual) >= EVEN_SHARE if usual else False
        return lists if even or has_fractions(lists) else None

    def read(self, name: str) -> np.ndarray:
        """(n,) values, or (n, d) from a column of vectors. NaN marks the missing ones."""
        cells = self.table.column(name)
        if holds_text(cells.type):
            if share(self.sample(name)[:SAMPLE_VECTORS], VECTOR) >= 0.5:
                self._check_vectors(name, cells := self._present(cells))
                return self._from_vectors(name, as_lists(cells))
            return self._from_text(name).to_numpy()
        if holds_vectors(cells.type):
            return self._from_vectors(name, cells)
        if holds_numbers(cells.type) or cells.type in (pa.bool_(), pa.null()):
            return _as_floats(cells)
        raise ValueError(f"{self.table.path}: column {name!r} holds {cells.type}, not numbers")

    def _check_vectors(self, name: str, cells: pa.Array) -> None:
        row = pc.index(pc.match_substring_regex(cells, WHOLE_VECTOR), False).as_py()
        if row >= 0:
            cell = cells[row].as_py()
            cause = "; the ... stands for values that were not saved" * ("..." in cell)
            raise ValueError(
                f"{self.table.where(row, name)}: {cell!r:.60} is not a whole vector{cause}; "
                "correct the cell, or leave the column out with --ignore"
            )

    def _from_vectors(self, name: str, cells: pa.Array) -> np.ndarray:
        lengths, d = lengths_of(cells)
        present = lengths > 0
        if len(odd := np.flatnonzero(present & (lengths != d))):
            where = self.table.where(odd[0], name)
            raise ValueError(f"{where}: the vector has {lengths[odd[0]]} values, and most have {d}")
        values = _as_floats(pc.list_flatten(cells)).reshape(np.count_nonzero(present), d)
        if present.all():
            return values
        padded = np.full((len(cells), d), np.nan, values.dtype)
        padded[present] = values
        return padded

    def _from_text(self, name: str) -> pa.Array:
        cells, mark = self.table.column(name), self._decimal_mark(name)
        self._marks_used.add(mark)
        # Arrow's own parser is ten times as quick as the patterns, and most columns need no more.
        if mark == "." or not pc.any(pc.match_substring(cells, ".")).as_py():
            for gaps in (False, True)[bool(self.hints.missing) :]:
                plain = self._present(cells) if gaps else cells
                plain = plain if mark == "." else pc.replace_substring(plain, ",", ".")
                with contextlib.suppress(pa.ArrowInvalid):
                    # A failing cast is slow, so the first cells go ahead.
                    plain[:SAMPLE_CELLS].cast(pa.float64())
                    return plain.cast(pa.float64())

        cells = self._present(cells)
        self._check_spelling(name, cells, mark)
        for pattern, replacement in [
            (f"{UNIT}|[{OTHER_MARK[mark]}{GROUPERS})]", ""),
            ("[(−]", "-"),
            ("^(.*)-$", r"-\1"),
            (",", "."),
        ]:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
        return cells.cast(pa.float64())

    def _check_spelling(self, name: str, cells: pa.Array, mark: str) -> None:
        row = pc.index(pc.match_substring_regex(cells, number_pattern(mark)), False).as_py()
        if row >= 0:
            cell, where = cells[row].as_py(), self.table.where(row, name)
            if share(cells[row : row + 1], number_pattern(OTHER_MARK[mark])):
                raise ValueError(
                    f"{where}: {cell!r} does not fit the decimal mark {mark!r}; correct the cell, "
                    "or check --decimal"
                )
            raise ValueError(
                f"{where}: {cell!r:.60} is not a number; correct the cell, count it as missing "
                "with --missing WORD, or leave the column out with --ignore"
            )
        # Beside 12%, is 0.5 half a per cent or a half? Beside $5, a bare 7 is plainly dollars.
        units = pc.replace_substring_regex(cells, r"[^$€£¥￥₹₩₽%R]+", "")
        found = [unit for unit in pc.unique(units).to_pylist() if unit is not None]
        if len(found := found if "%" in found else list(filter(None, found))) > 1:
            one, other = (pc.index(units, unit).as_py() for unit in found[:2])
            raise ValueError(
                f"{self.table.where(other, name)}: {cells[other].as_py()!r} is in another unit "
                f"than {cells[one].as_py()!r} above it; use one unit in a column"
            )

    def usual_mark(self) -> str:
        """The decimal mark for numbers that are added to the table, given the columns read."""
        return "," if "," in self._marks_used else "."

    def _decimal_mark(self, name: str) -> str:
        """What the column's own cells show, or else the other columns, or else the delimiter."""
        if mark := self.hints.decimal or _shown_mark(self.sample(name)):
            return mark
        cells = self.table.column(name)
        marked = pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ","))
        doubtful = self._present(cells.filter(marked))
        if mark := _shown_mark(doubtful):
            return mark
        doubtful = doubtful.filter(pc.match_substring_regex(doubtful, number_pattern(".")))
        if not len(doubtful):
            return "."
        if len(self._shown_marks) == 1:
            return next(iter(self._shown_marks))
        # Only 1.234 or 1,234 is left. Programs write the first; spreadsheets may mean either.
        delimiter = self.table.dialect.delimiter if self.table.dialect else ","
        all_marked = share(self.sample(name), "[.]") == 1
        if not share(doubtful, ",") and (delimiter == "," or (delimiter != ";" and all_marked)):
            return "."
        cell = doubtful[0].as_py()
        where = self.table.where(pc.index(self._present(cells), cell).as_py(), name)
        raise ValueError(
            f"{where}: {cell!r} could have a decimal mark or a thousands separator; give the "
            "file's decimal mark with --decimal . or --decimal ,"
        )

    @functools.cached_property
    def _shown_marks(self) -> set[str]:
        """The decimal marks that the columns of numbers show beyond doubt."""
        text = [field.name for field in self.table.cells.schema if holds_text(field.type)]
        shown = (_shown_mark(self.sample(name)) for name in text if self.looks_numeric(name))
        return set(filter(None, shown))


def _shown_mark(cells: pa.Array) -> str | None:
    """The mark under which more of the cells are numbers."""
    point, comma = (share(cells, number_pattern(mark)) for mark in ".,")
    if point != comma:
        return "." if point > comma else ","
    # In an even split of 1.5 and 1,5 either mark will do, for it leads to the error.
    return "." if share(cells, number_pattern(".,")) > point else None


def _as_floats(cells: pa.Array) -> np.ndarray:
    if not pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64(), safe=False)
    return cells.to_numpy()
