"""The annotations of a kernel's parameters, and what they mean to the compiler and the launcher.

A parameter is a `Pointer[np.float32]`, a scalar such as `Int32`, or a NamedTuple of these. A type
variable, as in `Pointer[Element]`, stands for a dtype that each variant of the kernel chooses.
"""

from collections.abc import Mapping
from typing import (
    Annotated,
    Any,
    NamedTuple,
    Protocol,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
from numpy.typing import DTypeLike

Int32 = Annotated[int, np.int32]
Int64 = Annotated[int, np.int64]
Float32 = Annotated[float, np.float32]
Float64 = Annotated[float, np.float64]

_Item_co = TypeVar("_Item_co", covariant=True)


class Pointer(Protocol[_Item_co]):
    """The first element of a contiguous array in global memory. It has no shape and no checks."""

    def __getitem__(self, index: Any) -> Any: ...

    def __setitem__(self, index: Any, value: Any) -> None: ...


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_pointer: bool


class Group(NamedTuple):
    """A NamedTuple parameter, whose fields reach the kernel as consecutive arguments."""

    name: str
    tuple_class: type[tuple]
    fields: "Signature"


Signature = tuple[Parameter | Group, ...]


def read_signature(annotated: Any, dtypes: Mapping[str, DTypeLike]) -> Signature:
    """The parameters of a function or the fields of a NamedTuple; `dtypes` binds type variables."""
    hints = get_type_hints(annotated, include_extras=True)
    hints.pop("return", None)
    return tuple(_read_parameter(name, hint, dtypes) for name, hint in hints.items())


def _read_parameter(name: str, hint: Any, dtypes: Mapping[str, DTypeLike]) -> Parameter | Group:
    origin = get_origin(hint) or hint
    if origin is Annotated:
        return Parameter(name, np.dtype(get_args(hint)[1]), is_pointer=False)
    if origin is Pointer:
        (item,) = get_args(hint)
        dtype = dtypes[item.__name__] if isinstance(item, TypeVar) else item
        return Parameter(name, np.dtype(dtype), is_pointer=True)
    if hasattr(origin, "_fields"):
        return Group(name, origin, read_signature(origin, dtypes))
    raise TypeError(f"{name} must be a Pointer, a sized scalar or a NamedTuple, not {hint}")
