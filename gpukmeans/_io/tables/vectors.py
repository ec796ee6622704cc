"""Columns with a vector in each cell: lists of numbers, or text such as `[0.1, 0.2]`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_VALUE = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:nan|inf))"
# As JSON, Python and PostgreSQL write them, or with spaces as NumPy does.
WHOLE_VECTOR = rf"^[\[{{]\s*(?:{_VALUE}(?:(?:\s*,\s*{_VALUE})*|(?:\s+{_VALUE})*))?\s*[\]}}]$"


def as_lists(cells: pa.Array) -> pa.Array:
    """Texts that are whole vectors, as lists of their values' texts."""
    inside = pc.ascii_trim(cells, "[]{} \t\r\n\f")
    inside = pc.if_else(pc.equal(inside, ""), None, inside)
    return pc.ascii_split_whitespace(pc.replace_substring(inside, ",", " "))


def lengths_of(lists: pa.Array) -> tuple[np.ndarray, int]:
    """Each list's length, 0 if it is missing; and the most common length of those with values."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return lengths, int(np.bincount(lengths, lengths > 0, minlength=1).argmax())


def has_fractions(lists: pa.Array) -> bool:
    values = pc.list_flatten(lists).cast(pa.float64(), safe=False)
    return bool(pc.any(pc.not_equal(values, pc.floor(values))).as_py())
