"""The file formats. To add one, write a module here and give it a row in `FORMATS`.

The module's `open_file(file, hints)` looks at the file's head, and returns either a `Table`, which
yields Arrow batches of named columns, or a `Shard`, which gives blocks of a matrix. It is imported
when its first file is opened, so a .npy file needs no Arrow.
"""

import importlib
import os
from typing import TYPE_CHECKING, NamedTuple

from gpukmeans._core.shards import Shard
from ..input_file import Hints, InputFile

if TYPE_CHECKING:
    from ..tables.table import Table


class FileFormat(NamedTuple):
    module: str
    suffixes: tuple[str, ...]
    magic: bytes | None = None  # first bytes that mark the format, whatever the suffix


# The first is also for every other suffix.
FORMATS = (
    FileFormat("delimited", (".csv", ".tsv")),
    FileFormat("parquet", (".parquet", ".pq"), b"PAR1"),
    FileFormat("json_lines", (".jsonl", ".ndjson", ".json"), b'{"'),
    FileFormat("arff", (".arff",)),
    FileFormat("workbook", (".xlsx", ".xlsm", ".xls", ".ods")),
    FileFormat("npy", (".npy",), b"\x93NUMPY"),
    FileFormat("npz", (".npz",)),
    FileFormat("vecs", (".fvecs", ".bvecs", ".fbin", ".u8bin", ".i8bin")),
)
SUFFIXES = [suffix for each in FORMATS for suffix in each.suffixes]


def open_file(path: str | os.PathLike[str], hints: Hints) -> "Table | Shard":
    file = InputFile(path)
    by_magic = [each for each in FORMATS if each.magic and file.magic.startswith(each.magic)]
    by_suffix = [each for each in FORMATS if file.suffix in each.suffixes]
    module = importlib.import_module(f".{(by_magic or by_suffix or FORMATS)[0].module}", __name__)
    with file.reading():
        return module.open_file(file, hints)
