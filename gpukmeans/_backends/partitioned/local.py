"""Parts in this process. Each device works through its own, while the next one's rows are read."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from gpukmeans._core.problem import Array, Problems
from gpukmeans._core.totals import TotalsChange, added
from ..common.layouts import TotalsLayout
from .executor import Column, Executor
from .parts import Part, PartsRound, PerRow

T = TypeVar("T")


class LocalExecutor(Executor):
    def __init__(self, problems: Problems, by_device: Sequence[Sequence[Part]]) -> None:
        self.problems, self._by_device = problems, by_device
        self._parts = [part for parts in by_device for part in parts]
        self.name = ",".join(parts[0].device.name for parts in by_device)
        self.edges = np.array([0, *(part.span.stop for part in self._parts)])
        self._abandoned = threading.Event()

    def _on_devices(self, task: Callable[[Sequence[Part]], T]) -> list[T]:
        """The first device runs in the caller's thread, which therefore sees Ctrl-C."""

        def adopted(parts: Sequence[Part]) -> T:
            parts[0].device.adopt_thread()
            return task(parts)

        first, *others = self._by_device
        with ThreadPoolExecutor(max(1, len(others))) as pool:
            try:
                running = [pool.submit(adopted, parts) for parts in others]
                return [task(first), *(future.result() for future in running)]
            except BaseException:
                self._abandoned.set()
                raise

    def _walk(
        self, parts: Sequence[Part], call: Callable[[Part], T], round_: PartsRound | None = None
    ) -> list[T]:
        answers = []
        with ThreadPoolExecutor(1, initializer=parts[0].device.adopt_thread) as reader:
            ahead = None
            for part, following in zip(parts, [*parts[1:], None], strict=True):
                if self._abandoned.is_set():
                    break
                if ahead is not None:
                    ahead.result()
                ahead = reader.submit(following.read_ahead, round_) if following else None
                try:
                    answers.append(call(part))
                finally:
                    part.device.finish()
                    reader.submit(part.release)  # Unmapping a block takes a while.
        return answers

    def _walk_all(self, call: Callable[[Part], T]) -> list[T]:
        by_device = self._on_devices(lambda parts: self._walk(parts, call))
        return [answer for answers in by_device for answer in answers]

    def ask_all(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self._walk_all(lambda part: method(part, *arguments))

    def ask_some(self, method: Callable[..., Any], own: dict[int, Any], *shared: Any) -> list[Any]:
        answers = []
        for at, argument in own.items():
            answers.append(method(part := self._parts[at], argument, *shared))
            part.device.finish()
            part.release()
        return answers

    def per_row(
        self, columns: list[Column], method: Callable[..., PerRow], *arguments: Any
    ) -> tuple[list[Array], list[Any]]:
        joined = [np.empty((self.edges[-1], *shape), dtype) for dtype, shape in columns]

        def fill(part: Part) -> Any:
            arrays, rest = method(part, *arguments)
            for whole, array in zip(joined, arrays, strict=True):
                whole[part.span] = array
            return rest

        return joined, self._walk_all(fill)

    def totals(
        self, centers: np.ndarray, before: np.ndarray | None, layout: TotalsLayout
    ) -> TotalsChange | None:
        def total(parts: Sequence[Part]) -> TotalsChange | None:
            round_ = PartsRound(centers, before, layout)
            self._walk(parts, lambda part: part.add_moves(round_), round_)
            return round_.totals()

        return added(*self._on_devices(total))
