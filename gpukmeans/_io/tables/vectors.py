"""Columns with a vector in each cell: lists, tensors, Spark's vectors, or text like `[1, 2]`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_VALUE = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:nan|inf))"
# As JSON, Python and PostgreSQL write them, or with spaces as NumPy does.
WHOLE_VECTOR = rf"^[\[{{]\s*(?:{_VALUE}(?:(?:\s*,\s*{_VALUE})*|(?:\s+{_VALUE})*))?\s*[\]}}]$"
SPARK_FIELDS = {"type", "size", "indices", "values"}


def holds_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def holds_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def value_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a column of typed vectors. None for any other column."""
    if isinstance(kind, pa.FixedShapeTensorType):
        kind = kind.storage_type
    elif pa.types.is_struct(kind) and {field.name for field in kind} == SPARK_FIELDS:
        kind = kind["values"].type
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return None
    values = kind.value_type
    return values if holds_numbers(values) or values == pa.bool_() else None


def holds_vectors(kind: pa.DataType) -> bool:
    return value_type(kind) is not None


def as_lists(cells: pa.Array) -> pa.Array:
    """Whole vectors in any form, as lists. Those from text hold their values' texts."""
    if isinstance(cells.type, pa.FixedShapeTensorType):
        return cells.storage
    if pa.types.is_struct(cells.type):
        return _from_spark(cells)
    if not holds_text(cells.type):
        return cells
    inside = pc.ascii_trim(cells, "[]{} \t\r\n\f")
    inside = pc.if_else(pc.equal(inside, ""), None, inside)
    return pc.ascii_split_whitespace(pc.replace_substring(inside, ",", " "))


def _from_spark(cells: pa.Array) -> pa.Array:
    """Spark stores each row as it is shorter: dense, or sparse with a `size` and `indices`."""
    sizes, indices, lists = (pc.struct_field(cells, name) for name in ("size", "indices", "values"))
    sparse = sizes.is_valid().to_numpy(zero_copy_only=False)
    if not sparse.any():
        return lists
    lengths = pc.coalesce(sizes, pc.list_value_length(lists), 0).to_numpy()
    offsets = np.r_[0, np.cumsum(lengths)]
    counts = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(cells)), counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    columns[sparse[rows]] = indices.flatten().to_numpy()
    if ((columns < 0) | (columns >= lengths[rows])).any():
        raise ValueError("a sparse vector has an index outside its size")
    values = np.zeros(offsets[-1])
    values[offsets[rows] + columns] = lists.flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, values)


def lengths_of(lists: pa.Array) -> tuple[np.ndarray, int]:
    """Each list's length, 0 if it is missing; and the most common length of those with values."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return lengths, int(np.bincount(lengths, lengths > 0, minlength=1).argmax())


def has_fractions(lists: pa.Array) -> bool:
    values = pc.list_flatten(lists).cast(pa.float64(), safe=False)
    return bool(pc.any(pc.not_equal(values, pc.floor(values))).as_py())
