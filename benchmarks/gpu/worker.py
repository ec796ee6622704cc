"""Takes measurements in a process of its own, and appends a line of JSON as each one ends.

It stops at its first error, since a CUDA fault spoils everything after it in the same process.
"""

import contextlib
import importlib
import json
import sys
import time

import numpy as np

from .measurements import MEASUREMENTS, Bench
from .shapes import Shape


def main(results: str, repeats: int, toy: bool, jobs: list[tuple[str, list]]) -> None:
    with contextlib.ExitStack() as stack:
        if toy:
            from tests.support.emulator import emulated_gpus

            stack.enter_context(emulated_gpus((9, 0)))
        bench = Bench(np if toy else importlib.import_module("cupy"), repeats)
        for name, fields in jobs:
            shape, start = Shape(*fields), time.monotonic()
            figures = MEASUREMENTS[name](bench, shape)
            with open(results, "a") as file:
                print(json.dumps([name, shape, figures]), file=file)
            print(f"{name} on {shape} took {time.monotonic() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
