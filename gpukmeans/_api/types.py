"""The types of the public calls' arguments, for users' editors and type checkers."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import numpy as np

from gpukmeans._core.shards import Shards

StartName = Literal["auto", "k-means++", "random"]
GpuName = Literal["cuda:0", "cuda:1", "cuda:2", "cuda:3", "cuda:4", "cuda:5", "cuda:6", "cuda:7"]
# A list takes any GPUs' names, such as [f"cuda:{rank}"].
Backend = Literal["auto", "cpu", "cuda", "numpy"] | GpuName | list[str] | tuple[str, ...]
RandomState = int | np.random.Generator | None

# The type of a result's arrays: NumPy's, unless X is a PyTorch or JAX array.
if TYPE_CHECKING:
    import typing_extensions

    ArrayT = typing_extensions.TypeVar("ArrayT", bound=Any, covariant=True, default=np.ndarray)
    QueryT = typing_extensions.TypeVar("QueryT", default=np.ndarray)
else:  # A TypeVar takes a default only from Python 3.13.
    ArrayT, QueryT = TypeVar("ArrayT", covariant=True), TypeVar("QueryT")


class _TorchTensor(Protocol[ArrayT]):
    def detach(self) -> ArrayT: ...


class _JaxArray(Protocol[ArrayT]):
    def block_until_ready(self) -> ArrayT: ...


# A type checker finds ArrayT only if no other member of `Input` fits a tensor. So these are known
# by attributes that tensors lack.
class _DataFrame(Protocol):
    def to_numpy(self) -> Any: ...


class _SparseArray(Protocol):
    def toarray(self) -> Any: ...


class _ChunkedArray(Protocol):
    @property
    def chunks(self) -> Any: ...


_InMemory = _TorchTensor[ArrayT] | _JaxArray[ArrayT] | np.ndarray | _DataFrame | _SparseArray
Input = _InMemory[ArrayT] | _ChunkedArray | Shards | Sequence[Any] | os.PathLike[str]
Init = StartName | _InMemory[Any] | list[Any] | tuple[Any, ...]
