"""The files that folders and patterns stand for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpukmeans._core.notices import warn
from .formats import SUFFIXES
from .input_file import format_suffix

# A workbook or an archive beside these is more likely their source than another shard.
USUAL_SUFFIXES = (".csv", ".tsv", ".npy", ".parquet", ".pq")


def expand(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Each folder's files and each pattern's matches, in name order with part-2 before part-10."""
    return [file for path in paths for file in _expand(Path(path))]


def _expand(path: Path) -> list[Path]:
    matches = [] if os.path.lexists(path) else glob.glob(str(path), recursive=True)
    files = []
    for match in sorted(map(Path, matches), key=_natural_order) or [path]:
        files += _files_of(match) if match.is_dir() else [match]
    # A pattern may match both a partition and its files.
    return list(dict.fromkeys(files))


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _files_of(folder: Path) -> list[Path]:
    files = [path for path in _contents(folder) if format_suffix(path) in SUFFIXES]
    if not files:
        raise ValueError(f"{folder}: the folder has no {', '.join(SUFFIXES)} file")
    files.sort(key=_natural_order)
    usual = [path for path in files if path.suffix.lower() in USUAL_SUFFIXES]
    # A .json file beside the data describes it.
    others = [path for path in files if path.suffix.lower() not in (*USUAL_SUFFIXES, ".json")]
    if usual and others:
        more = f" and {len(others) - 1:,} more" * (len(others) > 1)
        warn(f"passed over {others[0]}{more}, beside {usual[0].name}; name them to read them too")
    return usual or others or files


def _contents(folder: Path) -> Iterator[Path]:
    """Subfolders count if they are named as Spark's are: `lang=en`, or `table.parquet`."""
    for path in folder.glob("[!.]*"):
        if not path.is_dir():
            yield path
        elif "=" in path.name or path.suffix.lower() in USUAL_SUFFIXES:
            yield from _contents(path)
