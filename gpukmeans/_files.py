"""X as files: .npy and Parquet, whose headers are checked at once and whose rows are read later."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _checks
from ._dataframes import as_frame, as_matrix
from .backends.shards import Shard

# Parquet is decoded in batches of this size, through a read buffer of this size for each column.
BATCH_BYTES = 1 << 22
BUFFER_BYTES = 1 << 16


def open_file(path: str | os.PathLike[str], columns: tuple[str, ...] | None) -> "FileShard":
    """A table with names gives the `columns` asked for."""
    if os.path.isdir(path):
        raise ValueError(f"{os.fspath(path)} is a folder; pass a list of its files, in their order")
    with open(path, "rb") as file:
        magic = file.read(6)
    if magic == np.lib.format.MAGIC_PREFIX:
        return NpyShard(path)
    if magic.startswith(b"PAR1"):
        return ParquetShard(path, columns)
    raise ValueError(f"{os.fspath(path)} is neither a .npy file nor a Parquet file")


class FileShard(Shard):
    columns: tuple[str, ...] | None = None

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name, self._path = os.fspath(path), os.path.abspath(path)
        self._version = self._version_now()

    def _version_now(self) -> tuple[int, int]:
        status = os.stat(self._path)
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self, row: int) -> None:
        if self._version_now() != self._version:
            raise ValueError(f"{self.name} was changed during the call, before row {row} was read")


class NpyShard(FileShard):
    """Each read maps the file anew, so that thousands of shards hold no descriptor and no page."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        with open(path, "rb") as file:
            try:
                old = np.lib.format.read_magic(file) == (1, 0)
                read = getattr(np.lib.format, f"read_array_header_{1 if old else 2}_0")
                shape, self._by_column, self.dtype = read(file)
            except ValueError as error:
                raise ValueError(f"{self.name} has a broken header: {error}") from None
            self._offset = file.tell()
        if self.dtype.char not in _checks.REAL_TYPES or self.dtype.itemsize > 8:
            raise ValueError(f"{self.name} must hold real numbers, but holds {self.dtype}")
        if len(shape) not in (1, 2):
            raise ValueError(f"{self.name} must have shape (rows, columns), but has shape {shape}")
        n, d = self.shape = shape[0], math.prod(shape[1:])
        if (held := (self._version[0] - self._offset) // self.dtype.itemsize) < n * d:
            row = max(0, held - n * (d - 1)) if self._by_column else held // d
            raise ValueError(f"{self.name} is truncated at row {row} of its {n} rows")

    def read(self, start: int, stop: int) -> np.ndarray:
        self._check_unchanged(start)
        order: Any = "F" if self._by_column else "C"
        rows = np.memmap(self._path, self.dtype, "r", self._offset, self.shape, order)
        return np.asarray(rows[start:stop])


class ParquetShard(FileShard):
    """One column of lists, whatever stands beside it; or else columns that are all numbers."""

    encoded = True

    def __init__(self, path: str | os.PathLike[str], columns: tuple[str, ...] | None) -> None:
        import pyarrow

        super().__init__(path)
        self._lock = threading.Lock()
        self._batches: Iterator[tuple[int, np.ndarray]] | None = None
        with self._naming_faults(0), self._open() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            self._groups = np.cumsum([0, *(file.metadata.row_group(g).num_rows for g in groups)])
            lists = [field for field in schema if _is_numbers(getattr(field.type, "value_type", 0))]
            lists = [field for field in lists if pyarrow.types.is_nested(field.type)]
            if len(lists) > 1:
                names = [field.name for field in lists]
                raise ValueError(f"{self.name} must have one column of lists, but has {names}")
            self._is_list = bool(lists) and not (columns and set(columns) <= set(schema.names))
            if self._is_list:
                self._names, dtypes = [lists[0].name], [lists[0].type.value_type.to_pandas_dtype()]
                first = next(file.iter_batches(1, columns=self._names), None)
                width = None if first is None else len(first.column(0)[0].values or ())
            else:
                self.columns = columns or tuple(_data_columns(schema))
                self._names, width = list(self.columns), len(self.columns)
                dtypes = [self._dtype_of(schema, name) for name in self._names]
        # A file with no rows says nothing of the length of its lists.
        self.shape = int(self._groups[-1]), width or 0
        if self.shape[0] and not width:
            raise ValueError(f"row 0 of {self.name} has no values")
        self.dtype = np.result_type(*dtypes)

    def _dtype_of(self, schema: Any, name: str) -> np.dtype:
        if schema.names.count(name) != 1:
            raise ValueError(f"{self.name} must have one column {name!r}, but has {schema.names}")
        if not _is_numbers(kind := schema.field(name).type):
            raise ValueError(f"column {name!r} of {self.name} must hold numbers, but holds {kind}")
        return np.dtype(kind.to_pandas_dtype())

    def _open(self) -> Any:
        from pyarrow import parquet

        return parquet.ParquetFile(self._path, buffer_size=BUFFER_BYTES, pre_buffer=False)

    @contextlib.contextmanager
    def _naming_faults(self, row: int) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError) as error:
            message = f"{self.name} is truncated or damaged, from row {row} on: {error}"
            raise ValueError(message) from None

    def _decode_from(self, start: int) -> Iterator[tuple[int, np.ndarray]]:
        """Batches, with the number of each one's first row, from the row group of `start` on."""
        first_group = int(self._groups.searchsorted(start, "right")) - 1
        size = max(1, BATCH_BYTES // (max(1, self.shape[1]) * self.dtype.itemsize))
        with self._open() as file:
            for group in range(first_group, len(self._groups) - 1):
                row = int(self._groups[group])
                batches = file.iter_batches(size, [group], self._names, use_threads=False)
                while True:
                    with self._naming_faults(row):
                        if (batch := next(batches, None)) is None:
                            break
                    yield row, self._as_rows(batch, row)
                    row += len(batch)

    def _as_rows(self, batch: Any, row: int) -> np.ndarray:
        if not self._is_list:
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                self._refuse_nulls(column, row, 1, repr(name))
            frame = as_frame(batch)
            assert frame is not None
            return as_matrix(frame, self.name, self.columns)
        column, d = batch.column(0), self.shape[1]
        lengths = column.value_lengths().fill_null(0).to_numpy()
        for at in np.flatnonzero(lengths != d)[:1]:
            raise ValueError(f"row {row + at} of {self.name} has {lengths[at]} values, not {d}")
        self._refuse_nulls(values := column.flatten(), row, d, None)
        return values.to_numpy(zero_copy_only=False).reshape(-1, d)

    def _refuse_nulls(self, values: Any, row: int, width: int, name: str | None) -> None:
        if values.null_count:
            at, column = divmod(int(np.argmax(values.is_null())), width)
            place = f"row {row + at}, column {name or column}"
            raise ValueError(f"{self.name} has a missing value at {place}")

    def read(self, start: int, stop: int) -> np.ndarray:
        """A row group can be decoded only from its start, so a read goes on from the last one."""
        self._check_unchanged(start)
        rows, done = np.empty((stop - start, self.shape[1]), self.dtype), start
        with self._lock:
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


def _is_numbers(kind: Any) -> bool:
    import pyarrow

    tests = pyarrow.types.is_integer, pyarrow.types.is_floating, pyarrow.types.is_boolean
    return isinstance(kind, pyarrow.DataType) and any(test(kind) for test in tests)


def _data_columns(schema: Any) -> list[str]:
    """pandas writes a table's index as columns too."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name not in index]
