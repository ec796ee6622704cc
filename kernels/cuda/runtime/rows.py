"""Reading the caller's rows where they lie, whatever their type and strides.

Kernels that read rows are compiled once for each `Kind`. A value is read as float32 if that holds
every value of its type, and as float64 otherwise. The unit kinds bring each row to unit length as
they read it, in the centres' precision.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import ptx
from .compiler import device_function, f32, f64, i32
from .intrinsics import strided, strided_i64
from .kernel import Kernel, kernel
from .selection import own_team
from .signature import Int32, Int64, Pointer

UNSIGNED, SIGNED, FLOAT, BFLOAT = range(4)


class Kind(enum.Enum):
    FLOAT32 = enum.auto()
    FLOAT64 = enum.auto()
    SMALL = enum.auto()  # any type of 1 or 2 bytes
    LARGE_INTEGER = enum.auto()
    NARROW_UNIT = enum.auto()  # FLOAT32 or SMALL, for float32 centres
    FLOAT64_UNIT = enum.auto()  # for float64 centres
    ANY_UNIT = enum.auto()

    @classmethod
    def of(cls, dtype: np.dtype) -> "Kind":
        if dtype.itemsize <= 2:
            return cls.SMALL
        if dtype.kind != "f":
            return cls.LARGE_INTEGER
        return cls.FLOAT32 if dtype.itemsize == 4 else cls.FLOAT64

    def unit(self, center_dtype: np.dtype) -> "Kind":
        if self.real != center_dtype or self is Kind.LARGE_INTEGER:
            return Kind.ANY_UNIT
        return Kind.FLOAT64_UNIT if self is Kind.FLOAT64 else Kind.NARROW_UNIT

    @property
    def is_unit(self) -> bool:
        return self in (Kind.NARROW_UNIT, Kind.FLOAT64_UNIT, Kind.ANY_UNIT)

    @property
    def real(self) -> type[np.floating]:
        return np.float32 if self in (Kind.FLOAT32, Kind.SMALL, Kind.NARROW_UNIT) else np.float64


class Matrix(NamedTuple):
    address: Int64
    row_bytes: Int64
    column_bytes: Int64
    columns: Int32
    item_bytes: Int32
    encoding: Int32
    # For the unit kinds: the address of a float64 for each row, and the size of a unit value.
    scales: Int64 = 0
    unit_bytes: Int32 = 0

    @classmethod
    def of(cls, array: Any, dtype: np.dtype) -> "Matrix":
        """A device array that holds the bits of `dtype`. The caller keeps it alive."""
        encoding = {"b": UNSIGNED, "u": UNSIGNED, "i": SIGNED, "f": FLOAT}.get(dtype.kind, BFLOAT)
        row_bytes, column_bytes = array.strides
        return cls(
            array.data.ptr, row_bytes, column_bytes, array.shape[1], dtype.itemsize, encoding
        )


@device_function
def _address(rows: Matrix, row: int, column: int) -> int:
    return rows.address + row * rows.row_bytes + column * rows.column_bytes


@device_function
def prefetch_value(rows: Matrix, row: int, column: int) -> None:
    ptx.prefetch(_address(rows, row, column))


@device_function
def _read_float32(rows: Matrix, row: int, column: int) -> float:
    return ptx.load_f32(_address(rows, row, column))


@device_function
def _read_float64(rows: Matrix, row: int, column: int) -> float:
    return ptx.load_f64(_address(rows, row, column))


@device_function
def _decode_small(rows: Matrix, bits: int) -> float:
    sign_bit = i32(i32(rows.encoding == SIGNED) << i32(8 * rows.item_bytes - 1))
    integer = f32(i32((bits ^ sign_bit) - sign_bit))
    half, brain_half = ptx.f16_to_f32(bits), ptx.f32_from_bits(bits << 16)
    real = half if rows.encoding == FLOAT else brain_half
    return real if rows.encoding >= FLOAT else integer


@device_function
def _read_small(rows: Matrix, row: int, column: int) -> float:
    return _decode_small(rows, ptx.load_small(_address(rows, row, column), rows.item_bytes))


@device_function
def _read_large_integer(rows: Matrix, row: int, column: int) -> float:
    """The product is exact, so the value is rounded once."""
    address, signed = _address(rows, row, column), rows.encoding == SIGNED
    low, top = ptx.load_i32(address), ptx.load_i32(address + rows.item_bytes - 4)
    high = f64(top if signed else top & 0xFFFFFFFF)
    return high if rows.item_bytes == 4 else high * 2.0**32 + f64(low & 0xFFFFFFFF)


@device_function
def _scaled(rows: Matrix, row: int, value: float) -> float:
    return f64(value) * ptx.load_f64(rows.scales + 8 * row)


@device_function
def _read_narrow_unit(rows: Matrix, row: int, column: int) -> float:
    bits = ptx.load_narrow(_address(rows, row, column), rows.item_bytes)
    small = _decode_small(rows, bits)
    return f32(_scaled(rows, row, ptx.f32_from_bits(bits) if rows.item_bytes == 4 else small))


@device_function
def _read_float64_unit(rows: Matrix, row: int, column: int) -> float:
    return _scaled(rows, row, _read_float64(rows, row, column))


@device_function
def _read_any_unit(rows: Matrix, row: int, column: int) -> float:
    """Its branches keep only one load in flight, which the rare pairs of types can afford."""
    if rows.item_bytes <= 2:
        value = f64(_read_small(rows, row, column))
    elif rows.encoding != FLOAT:
        value = _read_large_integer(rows, row, column)
    elif rows.item_bytes == 4:
        value = f64(_read_float32(rows, row, column))
    else:
        value = _read_float64(rows, row, column)
    unit = _scaled(rows, row, value)
    return f64(f32(unit)) if rows.unit_bytes == 4 else unit


READERS: dict[Kind, Callable[[Matrix, int, int], float]] = {
    Kind.FLOAT32: _read_float32,
    Kind.FLOAT64: _read_float64,
    Kind.SMALL: _read_small,
    Kind.LARGE_INTEGER: _read_large_integer,
    Kind.NARROW_UNIT: _read_narrow_unit,
    Kind.FLOAT64_UNIT: _read_float64_unit,
    Kind.ANY_UNIT: _read_any_unit,
}


@functools.cache
def gather(kind: Kind) -> Kernel:
    """Copy the `listed` rows, or the first ones, to `wide` if `to_float64` or else to `narrow`.

    The copies are `pitch` values apart.
    """
    read = READERS[kind]

    @kernel(threads=256)
    def gather(
        rows: Matrix,
        indices: Pointer[np.int64],
        listed: Int32,
        count: Int64,
        team_bits: Int32,
        pitch: Int32,
        to_float64: Int32,
        wide: Pointer[np.float64],
        narrow: Pointer[np.float32],
    ) -> None:
        team, rank, teams = own_team(team_bits)
        for position in strided_i64(team, count, teams):
            for column in strided(rank, rows.columns, 1 << team_bits):
                value = read(rows, indices[position] if listed else position, column)
                if to_float64:
                    wide[position * pitch + column] = value
                else:
                    narrow[position * pitch + column] = value

    return gather
