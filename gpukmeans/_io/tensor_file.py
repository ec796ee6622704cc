"""What models and checkpoints are kept in: a safetensors file, with one JSON object as metadata."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .atomic import replacing
from .digests import digest, digest_json


class Format(NamedTuple):
    kind: str  # for messages
    # One entry holds all the metadata: safetensors writes several in an order that differs by run.
    key: str
    version: int

    def write(
        self,
        path: str | os.PathLike[str],
        fields: dict[str, Any],
        tensors: dict[str, np.ndarray],
        patient: bool = True,
    ) -> None:
        """safetensors writes an array's memory as it lies, so the tensors must be in C order.

        `patient` is as for `replacing`.
        """
        import safetensors.numpy

        fields = {**fields, "checksum": _checksum(fields, tensors)}
        content = safetensors.numpy.save(tensors, {self.key: json.dumps(fields)})
        with replacing(path, patient) as partial:
            partial.write_bytes(content)

    @contextlib.contextmanager
    def open(self, path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], Any]]:
        """Yields the fields and the open file. A ValueError says why it is not of this format."""
        import safetensors

        # Python's errors for a missing or forbidden file are clearer than those of safetensors.
        open(path, "rb").close()
        try:
            with safetensors.safe_open(path, "numpy") as file:
                yield self._parsed(file.metadata() or {}), file
        except safetensors.SafetensorError as error:
            raise ValueError(f"it is cut short, or is not a safetensors file ({error})") from None

    def _parsed(self, metadata: dict[str, str]) -> dict[str, Any]:
        if self.key not in metadata:
            raise ValueError(f"it is a safetensors file, but not a gpukmeans {self.kind}")
        try:
            fields = json.loads(metadata[self.key])
        except json.JSONDecodeError as error:
            raise ValueError(f"its metadata is damaged ({error})") from None
        version = fields.get("version") if isinstance(fields, dict) else None
        if not isinstance(version, int) or version < 1:
            raise ValueError("its metadata has no format version")
        if version > self.version:
            raise ValueError(
                f"it has format version {version}, and this gpukmeans reads up to version "
                f"{self.version}; upgrade gpukmeans"
            )
        return fields


def verify(fields: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
    others = {name: value for name, value in fields.items() if name != "checksum"}
    if fields.get("checksum") != _checksum(others, tensors):
        raise ValueError("it is damaged: its checksum does not match")


def _checksum(fields: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    # Damage can make a signalling NaN, which warns when it is widened.
    with np.errstate(invalid="ignore"):
        contents = {name: [value.shape, digest([value])] for name, value in tensors.items()}
    return digest_json([fields, contents])
