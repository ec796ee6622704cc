"""Recognise the row of totals or means that spreadsheets often end with."""

import dataclasses
import re

import numpy as np

from .numbers import NumberReader
from .spelling import is_numeric
from .table import Hints, Table

LABEL = re.compile(
    r"((grand )?totals?|totale|totaal|sum|summe|gesamt|mean|average|合计|总计|平均值?)\s*:?", re.I
)
# Totals are often rounded.
TOLERANCE = 0.01


def without_totals(table: Table, hints: Hints) -> Table:
    """The label alone is not enough, since a firm may be called Total."""
    (last,) = table.cells.slice(len(table) - 1).to_pylist()
    label = next(filter(None, map(str.strip, last.values())), "")
    if not LABEL.fullmatch(label) or len(table) < 3:
        return table
    reader = NumberReader(table, hints)
    for name, cell in last.items():
        if is_numeric(cell) and reader.looks_numeric(name):
            try:
                values = reader.read(name)
            except ValueError:
                continue  # It is reported later, if the column is used.
            above = values[:-1][~np.isnan(values[:-1])]
            summaries = above.sum() / np.array([1, max(1, len(above))])
            if above.any() and np.isclose(summaries, values[-1], TOLERANCE, 0).any():
                notes = [*table.notes, f"skipped the last row, {label!r}"]
                return dataclasses.replace(table, cells=table.cells[:-1], notes=notes)
    table.notes.append(f"kept the last row, {label!r}, since it does not sum up the others")
    return table
