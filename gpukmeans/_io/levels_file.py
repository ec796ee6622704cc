"""A tree or residual codebooks as a model file. Each tensor holds all the levels, end to end."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpukmeans._core.metric import as_metric
from .conversion import on_host
from .model_file import (
    FORMAT,
    PREPARATION_TENSORS,
    check_fields,
    preparation_tensors,
    read_preparation,
    read_tensors,
)
from .tensor_file import verify
from .values import as_centers

FIELDS: dict[str, Any] = {"kind": str, "metric": str, "columns": list | None, "backend": str}
TENSORS = {
    "ks": (("I64",), "l"),
    "inertia": (("F64",), "l"),
    "labels": (("I32",), "nl"),
    "centers": (("F32", "F64"), "kd"),
    "sizes": (("I64",), "k"),
    "parents": (("I32",), "k"),
    "prices": (("F64",), "k"),
    **PREPARATION_TENSORS,
}
REQUIRED = {"ks", "inertia", "centers", "sizes"}
OPTIONAL_GROUPS = [{"labels"}, {"offsets", "scales"}, {"imputed"}, {"prices"}]
# The attributes that have an array for each level. Centres keep their type.
BY_LEVEL = {"centers": None, "sizes": np.int64, "parents": np.int32, "prices": np.float64}


def write_levels(path: str | os.PathLike[str], model: Mapping[str, Any], labels: bool) -> None:
    """`model` has the attributes of a `Levels`."""
    tensors = {
        name: np.concatenate([on_host(part, name) for part in model[name]], dtype=dtype)
        for name, dtype in BY_LEVEL.items()
        if model[name] is not None
    }
    tensors["ks"] = np.array([len(centers) for centers in model["centers"]], np.int64)
    tensors["inertia"] = np.array(model["inertia"], np.float64)
    if labels and model["labels"] is not None:
        tensors["labels"] = np.ascontiguousarray(on_host(model["labels"], "labels"), np.int32)
    fields = {"version": 2} | {name: model[name] for name in (*FIELDS, "missing", "categories")}
    FORMAT.write(path, fields, tensors | preparation_tensors(model))


def holds_levels(path: str | os.PathLike[str]) -> bool:
    with FORMAT.open(path) as (fields, _):
        return fields["version"] > 1 and "kind" in fields


def read_levels(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The attributes of a `Levels`. A ValueError says why the file holds none."""
    with FORMAT.open(path) as (fields, file):
        check_fields(fields, FIELDS)
        if fields["kind"] not in ("tree", "residual"):
            raise ValueError(f"its kind, {fields['kind']!r:.60}, is unknown")
        required = REQUIRED | ({"parents"} if fields["kind"] == "tree" else set())
        tensors = read_tensors(file, TENSORS, required, OPTIONAL_GROUPS)
    if "checksum" in fields:
        verify(fields, tensors)
    ks, centers, labels = tensors["ks"], tensors["centers"], tensors.get("labels")
    if ks.min() < 1 or sum(ks.tolist()) != len(centers):
        raise ValueError(f"its levels cannot have {ks.tolist()} of its {len(centers)} centres")
    if labels is not None and ((labels < -1) | (labels >= ks)).any():
        raise ValueError("some of its labels name no centre")
    tensors["centers"] = as_centers(centers, "centers", centers.shape, centers.dtype)
    levels = {
        name: np.split(tensors[name], ks.cumsum()[:-1]) if name in tensors else None
        for name in BY_LEVEL
    }
    for parents, above in zip(levels["parents"] or (), [1, *ks], strict=False):
        if (np.diff(parents) < 0).any() or not np.array_equal(np.unique(parents), range(above)):
            raise ValueError("its parents must rise, and give every cluster above a child")
    return (
        {name: fields[name] for name in FIELDS}
        | levels
        | {"labels": labels, "inertia": tensors["inertia"]}
        | {"metric": as_metric(fields["metric"]).name}
        | read_preparation(fields, tensors)
    )
