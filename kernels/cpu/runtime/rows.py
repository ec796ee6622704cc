"""Reading the caller's rows as float64, whatever their type and layout, with no copy of X.

Each type has one small reader, which kernels call through its address. So a kernel is compiled
once for all inputs, and a new type costs only its reader. Under the cosine metric, the reader
also brings each row to unit length, so the kernels need not know.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import c_function, inline, kernel, processor_has
from .lengths import row_scale
from .simd import convert, lane, prefetch, store
from .vectors import F32x8, Vector, call_llvm

# Float64 rows in scratch are padded with zeros to whole vectors of this many values.
ROW_LANES = 8 if processor_has("avx512f") else 4
Doubles, Singles = Vector(types.float64, ROW_LANES), Vector(types.float32, ROW_LANES)
Longs, Shorts = Vector(types.int64, ROW_LANES), Vector(types.int16, ROW_LANES)
OneDouble = Vector(types.float64, 1)
CACHE_LINE = 64
# How much of a row to prefetch. Picked rows are asked for many at once, so each gets only its
# start, and the hardware prefetcher goes on from there.
PICK_BYTES, RANGE_BYTES = 512, 8192

_DOUBLES = types.CPointer(types.float64)
_READER = types.void(
    *[types.int64] * 4, _DOUBLES, types.float64, types.CPointer(types.int32), *[types.int64] * 2,
    _DOUBLES, types.int64,
)  # fmt: skip


class Source(NamedTuple):
    """Where the rows are. Whoever holds this must keep their array alive."""

    reader: int
    address: int
    row_stride: int
    column_stride: int
    columns: int
    scales: int = 0  # the address of `UnitScaling.scales`
    tolerance: float = 0.0
    order: int = 0  # unless 0, the address of int32 row numbers: row r is then X[order[r]]
    as_singles: bool = False  # whether `quantize` may work in float32, and skip the reader


class UnitScaling(NamedTuple):
    """How rows are brought to unit length as they are read."""

    dtype: np.dtype  # what a scaled value is rounded to
    tolerance: float
    scales: np.ndarray  # (n,) float64: 0 until the row is first read, which spares a pass


def source_of(rows: np.ndarray, units: UnitScaling | None = None) -> Source:
    layout = rows.ctypes.data, rows.strides[0], rows.strides[1], rows.shape[1]
    if units is None:
        return Source(_reader(rows.dtype, 0).address, *layout)
    reader = _reader(rows.dtype, units.dtype.itemsize)
    return Source(reader.address, *layout, units.scales.ctypes.data, units.tolerance)


def padded(count: int, multiple: int = ROW_LANES) -> int:
    return -(-count // multiple) * multiple


def _widen_half(builder: Any, bits: Any, word: Any, single: Any) -> Any:
    """Float16 by integer steps, since not every processor has the conversion."""
    bits = builder.zext(bits, word)
    magnitude = builder.and_(bits, word(0x7FFF))
    finite = builder.icmp_unsigned("<", magnitude, word(0x7C00))
    rebias = builder.select(finite, word((127 - 15) << 23), word((255 - 31) << 23))
    normal = builder.add(builder.shl(magnitude, word(13)), rebias)
    subnormal = builder.fmul(builder.sitofp(magnitude, single), single(2.0**-24))
    is_normal = builder.icmp_unsigned(">=", magnitude, word(0x400))
    unsigned = builder.select(is_normal, normal, builder.bitcast(subnormal, word))
    sign = builder.shl(builder.xor(bits, magnitude), word(16))
    return builder.bitcast(builder.or_(unsigned, sign), single)


@intrinsic(prefer_literal=True)
def _values_at(_: Any, vector: Any, address: Any, kind: Any, size: Any, swapped: Any) -> Any:
    """A vector of float64, from the values that lie side by side at an address."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.IntType(8 * size.literal_value), ir.IntType(32)
        elements = *integers, ir.FloatType(), ir.DoubleType()
        word, wide, single, double = (ir.VectorType(one, result.lanes) for one in elements)
        bits = builder.load(builder.inttoptr(args[1], word.as_pointer()), align=1)
        if swapped.literal_value:
            bits = call_llvm(builder, "bswap", bits)
        match kind.literal_value, size.literal_value:
            case "i", _:
                return builder.sitofp(bits, double)
            case "u", _:
                return builder.uitofp(bits, double)
            case "b", _:
                return builder.uitofp(builder.icmp_unsigned("!=", bits, word(0)), double)
            case "bfloat", _:
                bits = builder.shl(builder.zext(bits, wide), wide(16))
            case "f", 2:
                bits = _widen_half(builder, bits, wide, single)
            case "f", 8:
                return builder.bitcast(bits, double)
        return builder.fpext(builder.bitcast(bits, single), double)

    result = vector.instance_type
    return result(vector, types.int64, kind, size, swapped), codegen


@intrinsic
def singles_at(_: Any, address: Any) -> Any:
    """The eight float32 values that lie side by side at an address."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], context.get_value_type(F32x8).as_pointer())
        return builder.load(pointer, align=1)

    return F32x8(types.int64), codegen


@intrinsic
def _as_array(_: Any, pointer: Any, length: Any) -> Any:
    """Numba's `carray` needs its runtime."""
    kind = types.Array(types.float64, 1, "C")

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, size = context.make_array(kind)(context, builder), args[1].type(8)
        layout = {"shape": [args[1]], "strides": [size], "itemsize": size}
        context.populate_array(array, data=args[0], meminfo=None, **layout)
        return array._getvalue()

    return kind(pointer, types.int64), codegen


@functools.cache
def _reader(dtype: np.dtype, unit_size: int) -> Any:
    """Unless `unit_size` is 0, rows are scaled, and rounded to a float of that many bytes."""
    kind = "bfloat" if dtype.name == "bfloat16" else dtype.kind
    size, swapped = dtype.itemsize, not dtype.isnative

    def read(
        address: int,
        row_stride: int,
        column_stride: int,
        columns: int,
        scales: Any,
        tolerance: float,
        picks: Any,
        first: int,
        count: int,
        out: Any,
        pitch: int,
    ) -> None:
        """Rows first, first + 1 and so on; or, if `first` is negative, those in `picks`."""

        values = _as_array(out, count * pitch)

        def row_at(r: int) -> int:
            return first + r if first >= 0 else picks[r]

        def copy(scaled: bool) -> None:
            length, runs = columns, count
            packed = column_stride == size and row_stride == columns * size == pitch * size
            if first >= 0 and packed and not scaled:
                length, runs = columns * count, 1
            if column_stride == size and length >= ROW_LANES:
                for r in range(runs):
                    row = address + row_stride * row_at(r)
                    ahead = address + row_stride * row_at(min(r + 1, runs - 1))
                    scale = scales[row_at(r)] if scaled else 1.0
                    for start in range(0, length, ROW_LANES):
                        j = min(start, length - ROW_LANES)  # The last vector overlaps.
                        prefetch(ahead + j * size)
                        part = _values_at(Doubles, row + j * size, kind, size, swapped)
                        if scaled:
                            part *= scale
                            if unit_size == 4:
                                part = convert(Doubles, convert(Singles, part))
                        store(values, r * pitch + j, part)
                return
            # Narrow rows are too short for vectors, and Fortran order wants this order of loops.
            for j in range(length):
                column = address + j * column_stride
                for r in range(runs):
                    at = column + row_stride * row_at(r)
                    value = lane(_values_at(OneDouble, at, kind, size, swapped), 0)
                    if scaled:
                        value *= scales[row_at(r)]
                        value = np.float64(np.float32(value)) if unit_size == 4 else value
                    out[r * pitch + j] = value

        if unit_size > 0:
            unknown = 0
            for r in range(count):
                unknown += scales[row_at(r)] == 0
            if unknown:
                copy(False)
                for r in range(count):
                    scales[row_at(r)] = row_scale(values, r * pitch, columns, tolerance)
        copy(unit_size > 0)

    return c_function(read, _READER)


@intrinsic
def _call_reader(_: Any, source: Any, picks: Any, first: Any, count: Any, out: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        reader, *layout, order, _ = cgutils.unpack_tuple(builder, args[0])
        layout[4] = builder.inttoptr(layout[4], context.get_value_type(_DOUBLES))
        block = context.make_array(out)(context, builder, args[4])
        start, word = args[2], order.type
        if isinstance(picks, types.Array):
            pointer = context.make_array(picks)(context, builder, args[1]).data
        else:
            # A range of reordered rows is read as the picks from order[first] on.
            address = builder.add(order, builder.mul(start, word(4)))
            pointer = builder.inttoptr(address, context.get_value_type(_READER.args[6]))
            start = builder.select(builder.icmp_unsigned("==", order, word(0)), start, word(-1))
        pitch = builder.extract_value(block.shape, 1)
        values = [*layout, pointer, start, args[3], block.data, pitch]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(reader, kind.as_pointer()), values)

    return types.void(source, picks, types.int64, types.int64, out), codegen


@inline
def read_range(source: Source, first: int, count: int, out: np.ndarray) -> None:
    """out[r, :d] = X[first + r], for r < count."""
    _call_reader(source, None, first, count, out)


@inline
def read_picks(source: Source, picks: np.ndarray, count: int, out: np.ndarray) -> None:
    """out[r, :d] = X[picks[r]], for r < count and int32 picks."""
    if source.order:
        for r in range(count):
            read_range(source, np.int64(picks[r]), 1, out[r:])
    else:
        _call_reader(source, picks, -1, count, out)


@kernel
def gather_rows(source: Source, picks: np.ndarray, out: np.ndarray) -> None:
    read_picks(source, picks, len(picks), out)


@inline
def prefetch_row(source: Source, row: int, most: int) -> None:
    """Ask for up to `most` bytes of a row that will be read, unless its values lie apart.

    `row` may be past the last, so it cannot be looked up in an `order`.
    """
    if source.order:
        return
    start = source.address + row * source.row_stride
    length = min(source.columns * source.column_stride, most) * (source.column_stride <= 8)
    for line in range(start & -CACHE_LINE, start + length, CACHE_LINE):
        prefetch(line)
    if source.scales:
        prefetch(source.scales + 8 * row)
