"""Run the GPU tests, then the benchmarks, and write one table. It goes on past any failure."""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from . import shapes
from .contenders import CONTENDERS, OURS
from .shapes import Shape
from .table import Results, report
from .worker import ROOFLINE

ROOT = Path(__file__).resolve().parents[2]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
# The other files under tests/cuda test only the compiler and the emulator.
SKIPPED_TESTS = [
    "test_compiler",
    "test_emulator*",
    "test_first_use",
    "test_kernels",
    "test_command",
]
TOY_TESTS = ["-k", "cuda-direct and watermelon"]
SANITIZED_TESTS = ["tests/cuda/test_assignment.py", "-k", "tiles_over or far_group or referee"]


class Run:
    """Runs commands against one deadline, with a log for each, and notes how they ended."""

    def __init__(self, out: Path, seconds: float) -> None:
        self.out, self.notes = out, list[str]()
        self._deadline = time.monotonic() + seconds

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def command(self, title: str, command: list[str], seconds: float, quiet: bool = False) -> None:
        print(f"{title}: {self.seconds_left():.0f} s left", flush=True)
        log = self.out / f"{title.replace(' ', '-')}.log"
        with log.open("a") as output:
            process = subprocess.Popen(
                command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True
            )
        try:
            outcome = "failed" if process.wait(min(seconds, self.seconds_left())) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if outcome != "passed" or not quiet:
            last_line = ["", *log.read_text().strip().splitlines()][-1]
            self.notes.append(f"{title} {outcome} ({log.name}): {last_line[:200]}")


def read_results(folder: Path) -> Results:
    lines = (folder / "results.jsonl").read_text().splitlines()
    return {(line["name"], line["shape"]): line for line in map(json.loads, lines)}


def run_contender(run: Run, name: str, titles: list[str], toy: bool, seconds: float) -> None:
    """A worker that dies is started again, from the shape after the one that it died on."""
    stop = run.seconds_left() - seconds
    while titles and run.seconds_left() > stop:
        worker = [sys.executable, "-m", "benchmarks.gpu.worker", name, str(run.out)]
        command = [*worker, "toy" if toy else "card", *titles]
        run.command(name, command, run.seconds_left() - stop, quiet=True)
        results = read_results(run.out)
        titles = [title for title in titles if (name, title) not in results][1:]


def run_tests(run: Run, toy: bool) -> None:
    skipped = [f"--ignore-glob=tests/cuda/{name}.py" for name in SKIPPED_TESTS]
    skipped.append("--ignore=tests/cli")
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if importlib.util.find_spec("xdist") else []
    chosen = TOY_TESTS if toy else ["-k", "cuda", *workers]
    run.command("tests", [*PYTEST, "tests", *skipped, *chosen], 100)


def run_benchmarks(run: Run, chosen: list[Shape], names: list[str], toy: bool) -> Results:
    (run.out / "results.jsonl").write_text("")
    run_contender(run, ROOFLINE, [ROOFLINE], toy, 30)
    for place, name in enumerate(names):
        titles = [str(shape) for shape in chosen if _suits(shape, name)]
        # The first ones matter most, so each may take half of the time that is left.
        run_contender(run, name, titles, toy, run.seconds_left() / min(2, len(names) - place))
    return read_results(run.out)


def _suits(shape: Shape, name: str) -> bool:
    typed = name == OURS or shape.dtype != "float64"
    return typed and (shape.problems == 1 or CONTENDERS[name].takes_batches)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu", help="for table and logs")
    parser.add_argument("--seconds", type=float, default=450, help="for the whole run")
    parser.add_argument("--toy", action="store_true", help="tiny shapes, on the emulator")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    run = Run(options.out.resolve(), options.seconds)
    if options.toy:
        run.notes.append("This was a toy run on the emulator. Its times mean nothing.")
    else:
        from gpukmeans.backends.cuda.device import open_device

        # This raises if there is no card, where the tests would pass on the emulator.
        architecture = open_device().properties.architecture
        run.command(
            "compiling", [sys.executable, "-m", "benchmarks.gpu.catalogue", architecture], 60
        )

    if not options.no_tests:
        run_tests(run, options.toy)
    chosen = shapes.TOY_SHAPES if options.toy else shapes.SHAPES
    names = [name for name in options.only if CONTENDERS[name].installed()]
    run.notes += [f"{name} is not installed." for name in options.only if name not in names]
    results = run_benchmarks(run, chosen, names, options.toy)
    if not (options.toy or options.no_tests) and shutil.which("compute-sanitizer"):
        for tool in ("memcheck", "racecheck"):
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            run.command(tool, [*sanitizer, *PYTEST, *SANITIZED_TESTS], 45)

    text = report(chosen, [name for name in names if name != OURS], results, run.notes)
    (options.out / "table.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
