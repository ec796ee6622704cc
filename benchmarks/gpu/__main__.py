"""Run the GPU benchmarks and tests, most important first, and go on past any failure.

Each figure is saved as it comes, so a run that is cut short keeps what it measured.
"""

import argparse
import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path

from . import shapes
from .contenders import CONTENDERS, OURS
from .measurements import CALLS, DEFAULT_CALL, E_MEANS, PROFILE, ROOFLINE, ROUTES, STEPS, THREADS
from .processes import ROOT, Processes
from .shapes import Shape
from .table import Results, report

Job = tuple[str, Shape]

STAGES = ["fits", "profiles", "calls", "routes", "threads", "tests"]
REPEATS = 5
COMPILING_SECONDS = 120
# The tests and the sanitizers run together, and the timings leave them this share of the time.
TESTING_SHARE = 0.3
# The peers compile their kernels in this many processes each.
REHEARSERS = 3

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
# These test only the compiler, the emulator, planted faults or the command line.
SKIPPED_TESTS = [
    *("kernels/cuda", "support", "cli"),
    *("backends/cuda/test_first_use.py", "test_gpu_benchmark.py"),
]
TOY_TESTS = ["-k", "cuda-direct and watermelon"]
SANITIZED_TESTS = ["tests/backends/cuda/test_trials.py", "-k", "passes"]


def worker(results: Path, repeats: int, toy: bool, jobs: list[Job]) -> list[str]:
    task = json.dumps([str(results), repeats, toy, jobs])
    return [sys.executable, "-m", "benchmarks.gpu.worker", task]


def read_results(path: Path) -> Results:
    lines = map(json.loads, path.read_text().splitlines())
    return {(name, Shape(*fields)): figures for name, fields, figures in lines}


def plan_jobs(chosen: list[Shape], names: list[str], toy: bool) -> dict[str, list[Job]]:
    """Each shape's contenders follow each other, so that they meet the card in the same state."""
    searched = chosen[:1] if toy else [shapes.TYPICAL, *shapes.UNGROUPED[:3]]
    searchers = [DEFAULT_CALL, *[E_MEANS] * bool(not toy and importlib.util.find_spec("faiss"))]
    return {
        "fits": [
            *((name, shape) for shape in chosen for name in names if _suits(shape, name)),
            (ROOFLINE, chosen[0]),
        ],
        "profiles": [(PROFILE, shape) for shape in chosen],
        "calls": [(CALLS, searched[0]), *((name, s) for s in searched for name in searchers)],
        "routes": [
            *((STEPS, shape) for shape in (chosen[:1] if toy else shapes.STEPPED)),
            *((ROUTES, shape) for shape in (chosen[:1] if toy else chosen)),
        ],
        "threads": [(THREADS, shape) for shape in (chosen[:1] if toy else shapes.THREADED)],
    }


def _suits(shape: Shape, name: str) -> bool:
    typed = name == OURS or shape.dtype != "float64"
    return typed and (shape.problems == 1 or CONTENDERS[name].takes_batches)


def compile_kernels(processes: Processes, jobs: list[Job], everything: bool) -> None:
    """Ours, the CPU's and the peers' all at once, into their caches on disk."""
    from gpukmeans._backends.cuda.gpu import open_gpu

    # This raises if there is no card, where the tests would pass on the emulator.
    architecture = open_gpu().properties.architecture
    catalogue = [sys.executable, "-m", "benchmarks.gpu.catalogue", architecture]
    commands = {"compiling": catalogue + ["--all"] * everything}
    for name in {name for name, _ in jobs} & {*CONTENDERS, E_MEANS, THREADS} - {OURS}:
        # Kernels are compiled for a width and a k, so fewer rows will do on the CPU.
        own = [(n, s._replace(n=s.n // 8) if n == THREADS else s) for n, s in jobs if n == name]
        for part in range(REHEARSERS):
            rehearsal = worker(Path(os.devnull), 0, False, own[part::REHEARSERS])
            commands[f"compiling {name} {part + 1}"] = rehearsal
    processes.run_together(commands, COMPILING_SECONDS, quiet=True)


def measure(processes: Processes, results: Path, jobs: list[Job], toy: bool, spared: float) -> None:
    """A worker that dies is started again, from the job after the one that it died on."""
    while jobs and (seconds := processes.seconds_left() - spared) > 0:
        command = worker(results, 0 if toy else REPEATS, toy, jobs)
        processes.run("timing", command, seconds, quiet=True)
        done = read_results(results)
        jobs = [job for job in jobs if job not in done][1:]


def run_tests(processes: Processes, toy: bool) -> None:
    skipped = [f"--ignore=tests/{name}" for name in SKIPPED_TESTS]
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if importlib.util.find_spec("xdist") else []
    chosen = TOY_TESTS if toy else ["-k", "cuda", *workers]
    commands = {"tests": [*PYTEST, "tests", *skipped, *chosen]}
    if not toy:
        commands["stress"] = [sys.executable, "-m", "tests.stress", "500", "--backend", "cuda"]
    if not toy and shutil.which("compute-sanitizer"):
        for tool in ("memcheck", "racecheck"):
            sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            commands[tool] = [*sanitizer, *PYTEST, *SANITIZED_TESTS]
    processes.run_together(commands, processes.seconds_left(), quiet=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu", help="for table and logs")
    parser.add_argument("--seconds", type=float, default=450, help="for the whole run")
    parser.add_argument("--toy", action="store_true", help="tiny shapes, on the emulator")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=[OURS, "FlashLib"])
    options = parser.parse_args()
    out, toy, testing = options.out.resolve(), options.toy, "tests" in options.stages
    out.mkdir(parents=True, exist_ok=True)
    processes, results = Processes(out, options.seconds), out / "results.jsonl"
    results.write_text("")

    names = [name for name in options.only if CONTENDERS[name].installed()]
    processes.notes += [f"{name} is not installed." for name in options.only if name not in names]
    families = shapes.TOY_FAMILIES if toy else shapes.FAMILIES
    planned = plan_jobs([shape for family in families.values() for shape in family], names, toy)
    jobs = [job for stage in options.stages for job in planned.get(stage, [])]

    def write_report() -> str:
        text = report(families, names, read_results(results), processes.notes)
        (out / "table.md").write_text(text)
        return text

    if toy:
        processes.notes.append("This was a toy run on the emulator. Its times mean nothing.")
    else:
        compile_kernels(processes, jobs, everything=testing)
    measure(processes, results, jobs, toy, TESTING_SHARE * options.seconds * testing)
    write_report()
    if testing:
        run_tests(processes, toy)
    print(write_report())


if __name__ == "__main__":
    main()
