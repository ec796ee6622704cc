"""The files that a command writes. They are checked first, so that no work is lost to a typo."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpukmeans._io.atomic import IN_USE, replacing
from gpukmeans._io.formats import SUFFIXES
from gpukmeans._io.input_file import COMPRESSED_SUFFIXES, STANDARD_INPUT
from gpukmeans.plot import new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WRITTEN = (".csv", ".tsv", ".parquet", ".pq", ".npy")
# Any other name gets delimited text, unless it promises another format.
NOT_WRITTEN = {*SUFFIXES, *COMPRESSED_SUFFIXES, ".zip", ".feather"}.difference(WRITTEN)


def check_targets(targets: dict[str, Path | None], inputs: Sequence[Path]) -> None:
    """`targets` are keyed by their option."""
    taken: dict[Path, str] = {}
    sources = [Path("/dev/stdin") if str(path) == STANDARD_INPUT else path for path in inputs]
    sources = list(filter(Path.exists, sources))
    for option, path in targets.items():
        if path is None:
            continue
        if path.exists() and any(path.samefile(source) for source in sources):
            raise ValueError(f"{option} {path} would replace an input; choose another name")
        if (other := taken.setdefault(real := path.resolve(), option)) != option:
            raise ValueError(f"{other} and {option} both name {path}")
        if str(path) == "-" or (path.exists() and not path.is_file()):
            raise ValueError(f"{option} {path} is not a regular file")
        if not real.parent.is_dir():
            raise ValueError(f"{option} {path}: there is no folder {real.parent}")
        if not all(os.access(part, os.W_OK) for part in (real, real.parent) if part.exists()):
            raise ValueError(f"{option} {path}: no permission to write there")
        if real.exists() and option != "--checkpoint":
            try:
                real.open("rb+").close()  # On Windows, a spreadsheet locks the file that it shows.
            except PermissionError:
                raise ValueError(f"{option} {path} cannot be written; {IN_USE}") from None
        if option == "--output" and path.suffix.lower() in NOT_WRITTEN:
            raise ValueError(f"--output {path}: the name must end in .csv, .tsv, .parquet or .npy")


def check_picture(path: Path) -> None:
    if path.suffix.lower()[1:] not in new_figure(1, 1).canvas.get_supported_filetypes():
        raise ValueError(f"--plot {path}: the name must end in a format such as .png, .svg or .pdf")


def save_picture(figure: "Figure", path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix.lower()[1:])
