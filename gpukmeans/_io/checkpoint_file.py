"""A checkpoint as one safetensors file, whose format docs/long-runs.md defines."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._algorithms.lloyd import Replay
from gpukmeans._core.placement import to_host
from gpukmeans._core.problem import Array

from .tensor_file import Format, verify

FORMAT = Format("checkpoint", key="gpukmeans.checkpoint", version=1)


class Mark(NamedTuple):
    """A place in a run. Repeating one round from it restores the rest, labels and bounds too."""

    centers: Array  # (1, k, d), before that round
    replay: Replay


class State(NamedTuple):
    generator: dict[str, Any]  # its state for the next start that is drawn
    runs_done: int = 0
    best: Mark | None = None  # the last round of the best of those runs
    current: Mark | None = None  # the run after them, if its start has been drawn


def write(path: Path, call: dict[str, Any], state: State) -> None:
    fields = {"version": FORMAT.version, "call": call, **state._asdict()}
    tensors = {}
    for name, mark in (("best", state.best), ("current", state.current)):
        if mark is not None:
            tensors[name] = np.ascontiguousarray(to_host(mark.centers)[0])
            fields[name] = {"round": mark.replay.number, "moved": int(mark.replay.moved[0])}
    FORMAT.write(path, fields, tensors, patient=False)


def read(path: Path) -> tuple[dict[str, Any], State]:
    """The call that wrote the file, and how far it got. A ValueError says why there is none."""
    if not path.is_file():
        raise ValueError("it is not a regular file")
    with FORMAT.open(path) as (fields, file):
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
    verify(fields, tensors)
    marks = {
        name: Mark(centers[None], Replay(fields[name]["round"], np.array([fields[name]["moved"]])))
        for name, centers in tensors.items()
    }
    return fields["call"], State(fields["generator"], fields["runs_done"], **marks)
