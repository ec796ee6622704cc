"""Open the files that the user named, each by its format."""

import glob
import os
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..npy import NpyShard
from .delimited import read_delimited
from .parquet import read_parquet
from .table import Hints, Table

PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".npy", *PARQUET_SUFFIXES)
# The first bytes of workbooks, archives and compressed files, which would decode as nonsense.
PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")


def expand(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for its tables, and a pattern for its matches, with part-2 before part-10.

    The shells of Windows leave patterns to the program.
    """

    def natural_order(path: Path) -> list[str | int]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]

    def matches(path: Path) -> list[Path]:
        found = [] if os.path.lexists(path) else map(Path, glob.glob(str(path)))
        return sorted(found, key=natural_order) or [path]

    files = []
    for path in chain.from_iterable(map(matches, paths)):
        if not path.is_dir():
            files.append(path)
            continue
        inside = [file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES]
        if not inside:
            raise ValueError(f"{path}: the folder has no {', '.join(SUFFIXES)} file")
        files += sorted(inside, key=natural_order)
    return files


def read_tables(files: Sequence[Path], hints: Hints, flat_is_a_row: bool) -> list[Table]:
    """Those that have rows. Spark and Dask write a file for an empty partition too."""
    tables = []
    for path in files:
        try:
            tables.append(_read(path, hints, flat_is_a_row))
        except (ValueError, EOFError, pa.ArrowException) as error:
            cause = str(error)
            if cause.startswith(f"{path} "):
                cause = "it" + cause.removeprefix(str(path))
            raise ValueError(f"{path}: {cause}") from None
    if not (tables := [table for table in tables if len(table)]):
        raise ValueError(f"{files[0]}: there are no rows")
    if len({table.array is None for table in tables}) > 1:
        raise ValueError(".npy files have no column names, so they cannot be mixed with tables")
    return tables


def _read(path: Path, hints: Hints, flat_is_a_row: bool) -> Table:
    magic = b""
    if not path.is_fifo():
        with path.open("rb") as file:
            magic = file.read(8)
    if magic.startswith(PACKED) or path.suffix.lower() in (".json", ".jsonl"):
        raise ValueError("workbooks, archives and JSON are not read; save it as CSV or .npy")
    if magic.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npy":
        return _read_array(path, flat_is_a_row)
    if magic.startswith(b"PAR1") or path.suffix.lower() in PARQUET_SUFFIXES:
        return read_parquet(path)
    return read_delimited(path, hints)


def _read_array(path: Path, flat_is_a_row: bool) -> Table:
    shard = NpyShard(path)
    rows = shard[:].T if shard.flat and flat_is_a_row else shard
    return Table(path, pa.table({"row": np.arange(len(rows))}), None, rows)
