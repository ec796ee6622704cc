"""`fit`'s runs, with their place saved now and then, and taken up again from there."""

import os
import time
from pathlib import Path

import numpy as np

from gpukmeans._api.job import Job, Outcome, Start
from gpukmeans._core.notices import warn
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import allowing_underflow
from gpukmeans._core.progress import tell, tell_run
from gpukmeans._io import checkpoint_file
from gpukmeans._io.atomic import remove_leftovers
from gpukmeans._io.checkpoint_file import Mark, State

from .identity import generator_state, identify
from .lloyd import Replay

# Saves are at least this far apart, and further if they would take over this share of the time.
LEAST_SECONDS = 1.0
SAVING_SHARE = 0.02


class Checkpoint:
    """The file of one call. It is written only once it is known to be this call's, or absent."""

    @allowing_underflow
    def __init__(self, path: object, job: Job, start: Start) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ValueError(f"checkpoint must be a file's path, but is {path!r:.60}")
        # A callback may change the working folder.
        self._path, self._job, self._start = Path(path).absolute(), job, start
        tell("identifying the rows")
        self._call = identify(job, start)
        self._due, self._warned = 0.0, False
        self._saved: State | None = None
        if self._path.exists():
            self._state = self._saved = self._read()
            job.options.rng.bit_generator.state = self._state.generator
        else:
            self._state = State(generator_state(job.options.rng))
            self._write()  # A bad path should fail before the work.
        remove_leftovers(self._path)

    def _read(self) -> State:
        try:
            call, state = checkpoint_file.read(self._path)
            for name, value in self._call.items():
                if call[name] != value:
                    raise ValueError(
                        f"it is from another fit, whose {name} differs "
                        f"({call[name]!r} there, {value!r} here)"
                    )
        except ValueError as cause:
            raise ValueError(
                f"cannot resume from {str(self._path)!r}: {cause}. It was left as it is; "
                "to start afresh, delete it or name another checkpoint"
            ) from None
        return state

    def best_run(self) -> Outcome:
        """As `Job.best_run`. However it ends, even by Ctrl-C, the last round is saved."""
        try:
            return self._finish_runs()
        finally:
            self._save()

    def _finish_runs(self) -> Outcome:
        job, runs = self._job, self._job.options.runs_from(self._start)
        best = None
        if (mark := self._state.best) is not None:
            best = job.iterate(mark.centers, None, replay=mark.replay)
        for done in range(self._state.runs_done, runs):
            tell_run(done, runs)
            outcome = self._run()
            best = outcome if best is None else job.better_of(best, outcome)
            if outcome.run.interrupted:
                break
            winner = self._state.current if best.centers is outcome.centers else self._state.best
            self._state = State(self._state.generator, done + 1, winner)
        assert best is not None
        return best

    def _run(self) -> Outcome:
        """The current run, from its mark or from a new start."""
        job, mark = self._job, self._state.current
        if mark is None:
            problems = job.engine.problems
            centers = to_host(job.centers_from(self._start)).astype(problems.center_dtype)
            mark = Mark(centers, Replay(1, problems.weighted_rows()))
            drawn = generator_state(job.options.rng)
            self._reach(self._state._replace(generator=drawn, current=mark))
        before = mark.centers

        def on_round(number: int, moved: np.ndarray) -> bool:
            nonlocal before
            self._reach(self._state._replace(current=Mark(before, Replay(number, moved.copy()))))
            before = job.engine.centers()  # On a GPU the copy stays there, unless it is saved.
            return job.options.callback is not None and job.report(number, moved)

        return job.iterate(mark.centers, on_round, replay=mark.replay)

    def _reach(self, state: State) -> None:
        self._state = state
        if time.monotonic() >= self._due:
            self._save()

    def _save(self) -> None:
        """On Windows, another program that has the file open keeps it from being replaced."""
        try:
            self._write()
        except PermissionError as error:
            self._due = time.monotonic() + LEAST_SECONDS
            if not self._warned:
                self._warned = True
                warn(
                    f"cannot save the checkpoint {error.filename!r}: {error.strerror}. It holds "
                    "an earlier round until a later save succeeds"
                )

    def _write(self) -> None:
        if self._state is not self._saved:
            began = time.monotonic()
            checkpoint_file.write(self._path, self._call, self._state)
            self._saved, now = self._state, time.monotonic()
            self._due = now + max(LEAST_SECONDS, (now - began) / SAVING_SHARE)
