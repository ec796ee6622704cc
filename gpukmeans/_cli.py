"""The `gpukmeans` command."""

import argparse
from collections.abc import Sequence

from ._demo import demo


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="gpukmeans", description="Exact k-means.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    about = "print the textbook's watermelon example, round by round"
    commands.add_parser("demo", help=about, description=about).set_defaults(run=demo)
    parser.parse_args(argv).run()
