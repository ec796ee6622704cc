"""The subcommands and their options."""

import argparse
import codecs
import re
from pathlib import Path
from typing import NoReturn

from gpukmeans._api.options import as_bytes
from gpukmeans._core.metric import METRICS

DELIMITER_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpukmeans: error: {message} (see `{self.prog} --help`)\n")


def parser() -> Parser:
    top = Parser(prog="gpukmeans", description="Exact k-means on NVIDIA GPUs and CPUs.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str) -> Parser:
        return commands.add_parser(name, help=about, description=about)

    add = (fit := command("fit", "cluster the rows of tables or arrays")).add_argument
    _add_files(fit)
    about = "how many clusters: a number, auto, 2-12, or each level's total as in 64,4096"
    add("-k", required=True, type=_clusters, help=about)
    add("--residual", action="store_true", help="each level clusters what the last one left")
    add("--columns", metavar="A,B", help="the columns to use, by name or place (2,5-9); text too")
    add("--ignore", metavar="A,B", help="columns to leave out")
    add("--scale", action="store_true", help="give each column mean 0 and variance 1 first")
    add("--impute", action="store_true", help="fill in a missing value with its column's mean")
    add("--metric", choices=METRICS, default="euclidean")
    add("--init", default="auto", help="auto, k-means++, random, or a file of starting centres")
    add("--seed", type=_whole_number, default=0, help="for the random choices (default: 0)")
    add("--max-iter", type=_count, metavar="N", help="the most rounds (default: 300; 3 in levels)")
    add("--model", type=Path, metavar="FILE", help="save the model, for predict")
    add("--checkpoint", type=Path, metavar="FILE", help="save progress there, and resume from it")
    add("--plot", type=Path, metavar="FILE", help="draw the clusters to a .png, .svg or .pdf")
    add = fit.add_argument_group("weights, sizes and fixed centres").add_argument
    add("--weights", metavar="COLUMN", help="the rows' weights; the limits are then on weight")
    add(
        "--min-size", type=_sizes, metavar="N", help="the fewest rows in a cluster, or in each: 5,9"
    )
    add("--max-size", type=_sizes, metavar="N", help="the most rows in a cluster, or in each")
    add("--equal-sizes", action="store_true", help="make the clusters equally large")
    add("--fixed", type=Path, metavar="FILE", help="centres that never move; they come first")
    _add_shared(fit)

    predict = command("predict", "assign rows to the clusters of a saved model")
    predict.add_argument("model", type=Path, metavar="MODEL", help="from fit --model")
    _add_files(predict)
    _add_shared(predict)

    command("info", "say which backends work here")

    command("compile", "compile the CPU kernels now, so that no later call waits for them")

    command("demo", "print the textbook's watermelon example, round by round").add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=Path("watermelon.png"),
        metavar="FILE",
        help="also draw the rounds side by side (default: watermelon.png)",
    )
    return top


def _add_files(command: Parser) -> None:
    about = "tables or arrays (CSV, Parquet, .npy, .xlsx and more), folders, patterns or -"
    command.add_argument("files", type=Path, nargs="+", metavar="FILE", help=about)


def _add_shared(command: Parser) -> None:
    add = command.add_argument
    about = "write the rows with their cluster and distance: .csv, .tsv, .parquet; labels: .npy"
    add("-o", "--output", type=Path, metavar="FILE", help=about)
    add("--keep", metavar="A,B", help="the columns to write (default: all but the vectors)")
    add("--json", action="store_true", help="print the summary as JSON")
    add("--backend", default="auto", help="auto, cpu, cuda, cuda:N or numpy")
    about = "such as 2GB; the rows that do not fit are streamed (default: half of what is free)"
    add("--memory-limit", type=_size, metavar="SIZE", help=about)
    add("--sheet", metavar="NAME", help="the sheet of a workbook, or the array of a .npz file")

    add = command.add_argument_group("text files (all worked out, unless given)").add_argument
    add("--encoding", type=_encoding, help="such as utf-8, gbk or shift_jis")
    add("--delimiter", type=_delimiter, help="one character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--header", action=argparse.BooleanOptionalAction, help="the table starts with names")
    add("--quotes", action=argparse.BooleanOptionalAction, help='" encloses cells')
    add("--skip", type=_whole_number, metavar="N", help="the lines above the table")
    about = "another spelling of a missing value; may be repeated"
    add("--missing", action="append", default=[], metavar="WORD", help=about)


def _clusters(text: str) -> int | range | tuple[int, ...] | None:
    """A count, the candidates for one, or one for each level. None is the library's own range."""
    # A 0 after the comma, as in 1,024, is more likely a separator of thousands.
    if re.fullmatch("[1-9][0-9]*(,[1-9][0-9]*)+", text):
        return tuple(map(int, text.split(",")))
    if text == "auto":
        return None
    match = re.fullmatch("([0-9]+)(?:-([0-9]+))?", text)
    if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not auto, a count from 1, a range, or levels"
        )
    return range(int(match[1]), int(match[2]) + 1) if match[2] else int(text)


def _whole_number(text: str) -> int:
    if not re.fullmatch("[0-9]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def _count(text: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _sizes(text: str) -> float | list[float]:
    """A comma parts the numbers, so 1,000 would be a mistake."""
    parts = text.split(",")
    if not all(re.fullmatch(r"(0|[1-9][0-9]*)(\.[0-9]+)?([eE][0-9]+)?", part) for part in parts):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a number such as 1000 or 2.5, nor a list such as 500,800"
        )
    return float(text) if len(parts) == 1 else list(map(float, parts))


def _size(text: str) -> int:
    try:
        return as_bytes(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB") from None


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known encoding") from None
    return codecs.lookup(name).name


def _delimiter(text: str) -> str:
    character = DELIMITER_NAMES.get(text, text)
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one ASCII character, tab or space")
    return character
