"""A checkpoint as one safetensors file, whose format docs/long-runs.md defines."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._core.limits import Pricing
from gpukmeans._core.placement import to_host
from gpukmeans._core.position import Position, Resume
from .tensor_file import Format, verify

FORMAT = Format("checkpoint", key="gpukmeans.checkpoint", version=2)
NEW_IN_2 = {"min_size", "max_size", "fixed"}  # A call with none of these is written as format 1.


class Saved(NamedTuple):
    generator: dict[str, Any]  # its state for the next start that is drawn
    resume: Resume


def write(path: Path, call: dict[str, Any], saved: Saved) -> None:
    fields = {
        "version": 2 if NEW_IN_2 & call.keys() else 1,
        "call": call,
        "generator": saved.generator,
    }
    fields |= saved.resume._asdict()
    tensors = {}
    for name in ("best", "current"):
        if (position := getattr(saved.resume, name)) is not None:
            tensors[name] = np.ascontiguousarray(to_host(position.centers)[0])
            fields[name] = {"round": position.round, "moved": int(position.moved[0])}
            for part, values in zip(Pricing._fields, position.pricing or (), strict=False):
                if values is not None:
                    tensors[f"{name}.{part}"] = values
    FORMAT.write(path, fields, tensors, patient=False)


def read(path: Path) -> tuple[dict[str, Any], Saved]:
    """The call that wrote the file, and how far it got. A ValueError says why there is none."""
    if not path.is_file():
        raise ValueError("it is not a regular file")
    with FORMAT.open(path) as (fields, file):
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
    verify(fields, tensors)

    def position(name: str) -> Position:
        parts = [tensors[key] for part in Pricing._fields if (key := f"{name}.{part}") in tensors]
        moved, pricing = np.array([fields[name]["moved"]]), Pricing(*parts) if parts else None
        return Position(tensors[name][None], fields[name]["round"], moved, pricing)

    positions = {name: position(name) for name in ("best", "current") if name in tensors}
    return fields["call"], Saved(fields["generator"], Resume(fields["runs_done"], **positions))
