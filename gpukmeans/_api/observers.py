"""The observers behind the options `callback` and `progress`."""

import numpy as np

from gpukmeans._algorithms.solve import Observer
from gpukmeans._core.problem import Array
from gpukmeans._core.progress import is_watched, tell, tell_run
from gpukmeans._core.protocols import Assigner
from gpukmeans._io.libraries import Home
from .results import Step


def observers_for(callback: object, home: Home) -> list[Observer]:
    """With none, a GPU may run several rounds for each read-back."""
    observers: list[Observer] = [_ProgressNotes()] if is_watched() else []
    return observers if callback is None else [*observers, _Callback(callback, home)]


class _ProgressNotes(Observer):
    def before_run(self, done: int, runs: int) -> None:
        tell_run(done, runs)

    def after_start(self, centers: Array, first_round: int, max_iter: int) -> None:
        self._k, self._max_iter = centers.shape[1], max_iter
        tell(f"k = {self._k}, round {first_round}", (first_round - 1) / max_iter)

    def after_round(self, number: int, moved: np.ndarray, assigner: Assigner) -> bool:
        tell(f"k = {self._k}, round {number}: {moved.sum():,} rows moved", number / self._max_iter)
        return False


class _Callback(Observer):
    def __init__(self, callback: object, home: Home) -> None:
        if not callable(callback):
            raise ValueError(f"callback must be a function, but is {callback!r}")
        self._callback, self._home, self._callers_errors = callback, home, np.geterr()

    def after_round(self, number: int, moved: np.ndarray, assigner: Assigner) -> bool:
        step = Step(number, self._home.give_back_exactly(assigner.centers()[0]), int(moved[0]))
        with np.errstate(**self._callers_errors):
            answer = self._callback(step)
        # Not any true value: `lambda step: log.write(...)` returns a count.
        return answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer))
