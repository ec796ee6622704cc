"""An observer that saves a fit's place now and then, and says where to resume."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans._core.limits import Pricing
from gpukmeans._core.notices import warn
from gpukmeans._core.placement import to_host
from gpukmeans._core.position import Position, Resume
from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.protocols import Assigner
from gpukmeans._io import checkpoint_file
from gpukmeans._io.atomic import remove_leftovers
from gpukmeans._io.checkpoint_file import Saved
from .identity import generator_state
from .solve import Observer

# Saves are at least this far apart, and further if they would take over this share of the time.
LEAST_SECONDS = 1.0
SAVING_SHARE = 0.02


class Checkpoint(Observer):
    """The file of one call. It is written only once it is known to be this call's, or absent.

    However its `with` block ends, even by Ctrl-C, the last round is saved.
    """

    def __init__(
        self, path: object, call: dict[str, Any], problems: Problems, rng: np.random.Generator
    ) -> None:
        """`call` is from `identify`. If the file exists, `rng` takes the state that it holds."""
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ValueError(f"checkpoint must be a file's path, but is {path!r:.60}")
        self._path = Path(path).absolute()  # A callback may change the working folder.
        self._call, self._problems, self._rng = call, problems, rng
        self._due, self._warned = 0.0, False
        self._written: Saved | None = None
        if self._path.exists():
            self._state = self._written = self._read()
            rng.bit_generator.state = self._state.generator
        else:
            self._state = Saved(generator_state(rng), Resume())
            self._write()  # A bad path should fail before the work.
        remove_leftovers(self._path)

    def __enter__(self) -> Resume:
        return self._state.resume

    def __exit__(self, *_: object) -> None:
        self._save()

    def _read(self) -> Saved:
        try:
            call, state = checkpoint_file.read(self._path)
            for name in {**self._call, **call}:
                if (there := call.get(name)) != (here := self._call.get(name)):
                    raise ValueError(
                        f"it is from another fit, whose {name} differs "
                        f"({there!r} there, {here!r} here)"
                    )
        except ValueError as cause:
            raise ValueError(
                f"cannot resume from {str(self._path)!r}: {cause}. It was left as it is; "
                "to start afresh, delete it or name another checkpoint"
            ) from None
        return state

    def after_start(self, centers: Array, first_round: int, max_iter: int) -> None:
        self._centers = to_host(centers).astype(self._problems.center_dtype)
        if self._state.resume.current is None:
            self._state = self._state._replace(generator=generator_state(self._rng))
            self._reach(Position(self._centers, 1, self._problems.weighted_rows()))

    def note_pricing(self, pricing: Pricing | None) -> None:
        self._pricing = pricing

    def after_round(self, number: int, moved: np.ndarray, assigner: Assigner) -> bool:
        self._reach(Position(self._centers, number, moved.copy(), self._pricing))
        self._centers = assigner.centers()  # On a GPU the copy stays there, unless it is saved.
        return False

    def after_run(self, is_best: bool) -> None:
        done, best, current = self._state.resume
        self._state = self._state._replace(resume=Resume(done + 1, current if is_best else best))

    def _reach(self, position: Position) -> None:
        self._state = self._state._replace(resume=self._state.resume._replace(current=position))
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
        if self._state is not self._written:
            began = time.monotonic()
            checkpoint_file.write(self._path, self._call, self._state)
            self._written, now = self._state, time.monotonic()
            self._due = now + max(LEAST_SECONDS, (now - began) / SAVING_SHARE)
