"""A checkpoint as one safetensors file, whose format docs/long-runs.md defines."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from ._atomic import replacing
from ._identity import digest, digest_json
from ._lloyd import Replay
from ._model_file import read_metadata
from .backends.engine import Array
from .backends.placement import to_host

VERSION = 1
METADATA_KEY = "gpukmeans.checkpoint"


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
    fields = {"version": VERSION, "call": call, **state._asdict()}
    tensors = {}
    for name, mark in (("best", state.best), ("current", state.current)):
        if mark is not None:
            tensors[name] = np.ascontiguousarray(to_host(mark.centers)[0])
            fields[name] = {"round": mark.replay.number, "moved": int(mark.replay.moved[0])}
    fields["checksum"] = _checksum(fields, tensors)
    content = safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(fields)})
    with replacing(path) as partial:
        partial.write_bytes(content)


def read(path: Path) -> tuple[dict[str, Any], State]:
    """The call that wrote the file, and how far it got. A ValueError says why there is none."""
    if not path.is_file():
        raise ValueError("it is not a regular file")
    # Python's error for a forbidden file is clearer than that of safetensors.
    path.open("rb").close()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            fields = read_metadata(file, METADATA_KEY, "checkpoint", VERSION)
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut short, or is not a safetensors file ({error})") from None
    if fields.pop("checksum", None) != _checksum(fields, tensors):
        raise ValueError("it is damaged: its checksum does not match")
    marks = {
        name: Mark(centers[None], Replay(fields[name]["round"], np.array([fields[name]["moved"]])))
        for name, centers in tensors.items()
    }
    return fields["call"], State(fields["generator"], fields["runs_done"], **marks)


def _checksum(fields: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    # Damage can make a signalling NaN, which warns when it is widened.
    with np.errstate(invalid="ignore"):
        contents = {name: [value.shape, digest([value])] for name, value in tensors.items()}
    return digest_json([fields, contents])
