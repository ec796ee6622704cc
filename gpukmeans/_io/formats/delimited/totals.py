"""Recognise the row of totals or means that spreadsheets often end with."""

import re

import numpy as np
import pyarrow as pa

from ...tables.numbers import NumberReader
from ...tables.spelling import is_numeric
from ...tables.table import Table

LABEL = re.compile(
    r"((grand )?totals?|totale|totaal|sum|summe|gesamt|mean|average|合计|总计|平均值?)\s*:?", re.I
)
# Totals are often rounded.
TOLERANCE = 0.01


def last_label(cells: pa.Table) -> str | None:
    """The word that the last of these rows starts with, if it is one such as Total."""
    if not len(cells):
        return None
    label = next(filter(None, map(str.strip, _last_row(cells).values())), "")
    return label if LABEL.fullmatch(label) else None


def last_row_sums_up(table: Table, last_cells: pa.Table) -> bool:
    """Whether in any column the last value is the sum or the mean of those above it."""
    reader = NumberReader(table)
    for name, cell in _last_row(last_cells).items():
        if is_numeric(cell) and reader.looks_numeric(name):
            try:
                values = reader.whole_column(name)
            except ValueError:
                continue  # It is reported later, if the column is used.
            above = values[:-1][~np.isnan(values[:-1])]
            summaries = above.sum() / np.array([1, max(1, len(above))])
            if (
                len(values) > 2
                and above.any()
                and np.isclose(summaries, values[-1], TOLERANCE, 0).any()
            ):
                return True
    return False


def _last_row(cells: pa.Table) -> dict[str, str]:
    return cells.slice(len(cells) - 1).to_pylist()[0]
