"""X as files: .npy and Parquet, whose headers are checked at once and whose rows are read later."""

import contextlib
import functools
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from gpukmeans._core.notices import warn
from gpukmeans._core.shards import FileShard
from .conversion import as_real
from .dataframes import side_by_side
from .npy import NpyShard
from .tables import columns
from .tables.numbers import NumberReader, holds_numbers, holds_vectors
from .tables.parquet import UnreadTable, open_parquet
from .tables.table import Hints

# Parquet is decoded in batches of this size.
BATCH_BYTES = 1 << 22
HOW_TO_CHOOSE = (
    "to choose, pass pandas.read_parquet(path, columns=[...]), or np.stack of its column of lists"
)


def open_file(path: str | os.PathLike[str]) -> FileShard:
    if os.path.isdir(path):
        raise ValueError(f"{os.fspath(path)} is a folder; pass a list of its files, in their order")
    with open(path, "rb") as file:
        magic = file.read(6)
    if magic == np.lib.format.MAGIC_PREFIX:
        return NpyShard(path)
    if magic.startswith(b"PAR1"):
        return ParquetShard(path)
    raise ValueError(f"{os.fspath(path)} is neither a .npy file nor a Parquet file")


def choose_columns(shards: Sequence["ParquetShard"]) -> list[str]:
    """By the command line's rule. Of files with the same columns, the longest stands for all."""
    longest: dict[tuple, ParquetShard] = {}
    for shard in [shard for shard in shards if shard.shape[0]] or shards:
        kinds = tuple(shard.kinds.items())
        longest[kinds] = max(longest.get(kinds, shard), shard, key=lambda each: each.shape[0])
    first = next(iter(longest.values()))
    with contextlib.ExitStack() as files:
        tables = [
            UnreadTable(Path(shard.name), files.enter_context(shard.open()))
            for shard in longest.values()
        ]
        files.enter_context(_naming_faults(" or ".join(s.name for s in longest.values()), 0))
        try:
            used, left_out = columns.usable([NumberReader(table, Hints()) for table in tables])
        except columns.ColumnsInDoubtError as doubt:
            raise ValueError(f"{doubt}; {HOW_TO_CHOOSE}") from None
    headings = {name: own for table in tables[::-1] for name, own in table.heading_of.items()}
    chosen = [headings[name] for name in used]
    told = ", ".join(
        f"{name!r} ({why})"
        for name, why in left_out.items()
        if name in tables[0].heading_of and why != columns.INDEX
    )
    if not chosen and first.shape[0]:
        name, kind = next(iter(first.kinds.items()))
        if _dtype_of(kind) is None:
            raise first.not_numbers(name)
        raise ValueError(f"{first.name} has no column to cluster: {told:.500}; {HOW_TO_CHOOSE}")
    if told and chosen and not any(shard.holds_lists(chosen[0]) for shard in shards):
        warn(f"left out of {first.name}: {told:.500}; {HOW_TO_CHOOSE}")
    return chosen


class ParquetShard(FileShard):
    """It has no width until `select` has named its columns."""

    encoded = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self._lock = threading.Lock()
        self._batches: Iterator[tuple[int, np.ndarray]] | None = None
        with _naming_faults(self.name, 0), self.open() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            self._groups = np.cumsum([0, *(file.metadata.row_group(g).num_rows for g in groups)])
        self.kinds = dict(zip(schema.names, schema.types, strict=True))
        self._headings = schema.names
        self.shape, self.dtype = (int(self._groups[-1]), 0), np.dtype(np.float64)

    def open(self) -> Any:
        return open_parquet(self._path, streaming=True)

    def holds_lists(self, name: str) -> bool:
        return name in self.kinds and holds_vectors(self.kinds[name])

    def select(self, features: Sequence[str]) -> None:
        """A file with none of these columns may have one of lists, which is matched by position."""
        if not self.shape[0]:
            return  # It says nothing of the length of its lists.
        names = columns.sources(features, self.kinds.__contains__)
        lists = list(filter(self.holds_lists, self.kinds))
        self._names = lists if len(lists) == 1 and self.kinds.keys().isdisjoint(names) else names
        self._lengths: dict[str, int] = {}  # of the lists
        dtypes, counts = [], Counter(self._headings)
        for name in self._names:
            if counts[name] != 1:
                raise ValueError(
                    f"{self.name} must have one column {name!r}, but has {self._headings!s:.500}"
                )
            if self.holds_lists(name):
                self._lengths[name] = self._first_length(name)
            kind = self.kinds[name].value_type if name in self._lengths else self.kinds[name]
            if (dtype := _dtype_of(kind)) is None:
                raise self.not_numbers(name)
            dtypes.append(dtype)
        self.columns = None if self._lengths else tuple(self._names)
        self.shape = self.shape[0], sum(self._lengths.get(name, 1) for name in self._names)
        self.dtype = np.result_type(*set(dtypes))

    def not_numbers(self, name: str) -> ValueError:
        return ValueError(
            f"column {name!r} of {self.name} must hold numbers, but holds {self.kinds[name]}"
        )

    def _first_length(self, name: str) -> int:
        with self._reading(0), _naming_faults(self.name, 0), self.open() as file:
            first = next(file.iter_batches(1, columns=[name])).column(0)[0]
        if not (length := len(first.values or ())):
            raise ValueError(f"row 0 of {self.name} has no values")
        return length

    def _decode_from(self, start: int) -> Iterator[tuple[int, np.ndarray]]:
        """Batches, with the number of each one's first row, from the row group of `start` on."""
        first_group = int(self._groups.searchsorted(start, "right")) - 1
        size = max(1, BATCH_BYTES // (max(1, self.shape[1]) * self.dtype.itemsize))
        with _naming_faults(self.name, start), self.open() as file:
            for group in range(first_group, len(self._groups) - 1):
                row = int(self._groups[group])
                batches = file.iter_batches(size, [group], self._names, use_threads=False)
                while True:
                    with _naming_faults(self.name, row):
                        if (batch := next(batches, None)) is None:
                            break
                    yield row, self._as_rows(batch, row)
                    row += len(batch)

    def _as_rows(self, batch: Any, row: int) -> np.ndarray:
        parts = [self._values(batch.column(name), name, row) for name in self._names]
        if len(parts) == 1:
            return parts[0].reshape(len(batch), -1)
        return side_by_side([column for part in parts for column in np.atleast_2d(part.T)])

    def _values(self, column: Any, name: str, row: int) -> np.ndarray:
        """(rows,) numbers, or (rows, length) from lists."""
        if (d := self._lengths.get(name)) is None:
            self._refuse_nulls(column, row, 1, repr(name))
            return as_real(column.to_numpy(zero_copy_only=False), self.name)
        lengths = column.value_lengths().fill_null(0).to_numpy()
        for at in np.flatnonzero(lengths != d)[:1]:
            raise ValueError(f"row {row + at} of {self.name} has {lengths[at]} values, not {d}")
        self._refuse_nulls(values := column.flatten(), row, d, None)
        return as_real(values.to_numpy(zero_copy_only=False), self.name).reshape(-1, d)

    def _refuse_nulls(self, values: Any, row: int, width: int, name: str | None) -> None:
        if values.null_count:
            at, column = divmod(int(np.argmax(values.is_null())), width)
            place = f"row {row + at}, column {name or column}"
            raise ValueError(f"{self.name} has a missing value at {place}")

    def read(self, start: int, stop: int) -> np.ndarray:
        """A row group can be decoded only from its start, so a read goes on from the last one."""
        rows, done = np.empty((stop - start, self.shape[1]), self.dtype), start
        with self._lock, self._reading(start):
            batches, self._batches = self._batches, None
            if batches is None or not self._goes_on_to(start):
                batches = self._decode_from(start)
                self._batch = next(batches)
            while done < stop:
                first, batch = self._batch
                if len(piece := batch[done - first : stop - first]):
                    rows[done - start : done - start + len(piece)] = piece
                    done += len(piece)
                else:
                    self._batch = next(batches)
            if stop < self.shape[0]:
                self._batches = batches
            else:
                del self._batch
        return rows

    def _goes_on_to(self, start: int) -> bool:
        here, there = self._groups.searchsorted([self._batch[0], start], "right")
        return self._batch[0] <= start and there <= here + 1


@contextlib.contextmanager
def _naming_faults(name: str, row: int) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{name} is truncated or damaged, from row {row} on: {error}") from None


@functools.cache
def _dtype_of(kind: Any) -> np.dtype | None:
    """None unless it is a type of numbers. Arrow's `to_pandas_dtype` may need pandas."""
    if not (holds_numbers(kind) or kind == pyarrow.bool_()):
        return None
    return as_real(pyarrow.nulls(0, kind).to_numpy(zero_copy_only=False), "").dtype
