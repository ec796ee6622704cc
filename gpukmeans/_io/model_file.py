"""A model as one safetensors file, whose format docs/saving.md defines."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpukmeans._core.metric import as_metric
from .conversion import on_host
from .scaling import Scaling
from .tensor_file import Format, verify
from .values import as_centers

FORMAT = Format("model", key="gpukmeans", version=2)
FIELDS: dict[str, Any] = {
    "metric": str,
    "columns": list | None,
    "n_iter": int,
    "converged": bool,
    "backend": str,
}
# Each tensor's types, and its axes.
PREPARATION_TENSORS = dict.fromkeys(["offsets", "scales", "imputed"], (("F64",), "d"))
TENSORS = {
    "centers": (("F32", "F64"), "kd"),
    "sizes": (("I64",), "k"),
    "inertia": (("F64",), ""),
    "labels": (("I32",), "n"),
    "distances": (("F64",), "n"),
    "prices": (("F64",), "k"),
    **PREPARATION_TENSORS,
}
REQUIRED = {"centers", "sizes", "inertia"}
OPTIONAL_GROUPS = [{"labels", "distances"}, {"offsets", "scales"}, {"imputed"}, {"prices"}]


def write_model(path: str | os.PathLike[str], model: Mapping[str, Any], labels: bool) -> None:
    """`model` has the attributes of a `Clustering`."""

    def tensor(name: str, dtype: type | None = None) -> np.ndarray:
        return np.asarray(on_host(model[name], name), dtype, order="C")

    tensors = {
        "centers": tensor("centers"),
        "sizes": tensor("sizes", np.int64),
        "inertia": tensor("inertia", np.float64),
    }
    if labels and model["labels"] is not None:
        tensors.update(labels=tensor("labels", np.int32), distances=tensor("distances", np.float64))
    tensors |= preparation_tensors(model)
    fields = {"version": 1} | {name: model[name] for name in FIELDS}
    if model["missing"] != "error" or model["categories"]:
        fields |= {"version": 2, "missing": model["missing"], "categories": model["categories"]}
    if model["prices"] is not None:
        tensors.update(prices=tensor("prices", np.float64))
        fields["version"] = 2
    FORMAT.write(path, fields, tensors)


def preparation_tensors(model: Mapping[str, Any]) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    if (scaling := model["scaling"]) is not None:
        tensors.update(offsets=scaling.offsets, scales=scaling.scales)
    if model["imputed"] is not None:
        tensors["imputed"] = np.ascontiguousarray(on_host(model["imputed"], "imputed"), np.float64)
    return tensors


def read_model(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The attributes of a `Clustering`. A ValueError says why the file holds none."""
    with FORMAT.open(path) as (fields, file):
        check_fields(fields, FIELDS)
        tensors = read_tensors(file, TENSORS, REQUIRED, OPTIONAL_GROUPS)
    if "checksum" in fields:  # The format does not demand one.
        verify(fields, tensors)
    centers, labels = tensors["centers"], tensors.get("labels")
    least = -1 if fields["version"] > 1 else 0  # A skipped row has no cluster.
    if labels is not None and not least <= labels.min() <= labels.max() < len(centers):
        raise ValueError("some of its labels name no centre")
    return {name: fields[name] for name in FIELDS} | {
        "centers": as_centers(centers, "centers", centers.shape, centers.dtype),
        "labels": labels,
        "distances": tensors.get("distances"),
        "sizes": tensors["sizes"],
        "prices": tensors.get("prices"),
        "inertia": float(tensors["inertia"]),
        "metric": as_metric(fields["metric"]).name,
        **read_preparation(fields, tensors),
    }


def read_preparation(fields: dict[str, Any], tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        "columns": None if fields["columns"] is None else tuple(fields["columns"]),
        "scaling": Scaling(tensors["offsets"], tensors["scales"]) if "scales" in tensors else None,
        "imputed": tensors.get("imputed"),
        **(_read_table_fields(fields) if fields["version"] > 1 else {}),
    }


def _read_table_fields(fields: dict[str, Any]) -> dict[str, Any]:
    categories = fields.get("categories") or {}
    if not isinstance(categories, dict) or not all(
        isinstance(values, list) and all(isinstance(value, str) for value in values)
        for values in categories.values()
    ):
        raise ValueError("its metadata lacks a valid 'categories'")
    return {
        "missing": fields.get("missing", "error"),
        "categories": {name: tuple(values) for name, values in categories.items()} or None,
    }


def check_fields(fields: dict[str, Any], kinds: dict[str, Any]) -> None:
    for name, kind in kinds.items():
        if name not in fields or not isinstance(fields[name], kind):
            raise ValueError(f"its metadata lacks a valid {name!r}")


def read_tensors(
    file: Any, known: Mapping[str, Any], required: set[str], optional: list[set[str]]
) -> dict[str, np.ndarray]:
    """A tensor that is not understood could change predictions, so none is passed over."""
    names = set(file.keys())
    expected = required.union(*(group for group in optional if group & names))
    if names != expected:
        name = min(names ^ expected)
        raise ValueError(f"the tensor {name!r} is {'unknown' if name in names else 'missing'}")
    lengths: dict[str, int] = {}
    for name in filter(names.__contains__, known):
        (dtypes, axes), header = known[name], file.get_slice(name)
        dtype, shape = header.get_dtype(), header.get_shape()
        agreed = [lengths.setdefault(*pair) for pair in zip(axes, shape, strict=False)]
        if dtype not in dtypes or len(shape) != len(axes) or shape != agreed or 0 in shape:
            raise ValueError(f"the tensor {name!r} cannot be {dtype} of shape {tuple(shape)}")
    return {name: file.get_tensor(name) for name in names}
