"""Decide which columns to cluster, and say why the others are left out."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from .numbers import NumberReader, holds_numbers, holds_text, holds_vectors, share
from .table import Table

ID_NAME = re.compile(
    r"(.*[\W_])?(?i:id)|.*[a-z](ID|Id)|(?i:index|idx|row|no\.|nr\.?|#|unnamed: 0)"
    r"|__index_level_\d+__|.*(编号|序号)"
)
POSTCODE_NAME = re.compile(
    r"(.*[\W_])?(zip|zip.?code|post(al)?.?code|plz)|邮编|邮政编码", re.IGNORECASE
)
YEAR_NAME = re.compile("year|yr|ano|año|anno|année|jahr|jaar|年|年份|年度", re.I)
# Fewer rows could count up by chance, unless they are the first column and start at 0 or 1.
ROWS_TO_TRUST_A_COUNT = 10
VECTOR_ENTRY = re.compile(r"(.*)\[\d+\]")


def usable(
    readers: Sequence[NumberReader], ignored: Sequence[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """The columns that hold measurements, and the reason for leaving out each of the others."""
    tables = [reader.table for reader in readers]
    unwanted = dict.fromkeys(ignored, "not asked for")
    if tables[0].array is not None:
        return [name for name in tables[0].names if name not in unwanted], unwanted
    reasons: dict[str, str | None] = {**unwanted}
    for at, table in enumerate(tables):
        for name in table.names:
            if name not in reasons and not any(other.find(name) for other in tables[:at]):
                owners = [(r, own) for r in readers if (own := r.table.find(name))]
                reasons[name] = _reason_in_all(owners)

    cells = tables[0].cells
    if cells.column_names[-2:] == ["cluster", "distance"] and cells.num_columns > 2:
        reasons["cluster"] = reasons["distance"] = "from an earlier fit"
    vectors = [
        field.name
        for field in cells.schema
        if holds_vectors(field.type) and not reasons[field.name]
    ]
    for name, reason in reasons.items() if vectors else ():
        if reason is None and name not in vectors:
            reasons[name] = "beside a column of vectors"
    used = [name for name, reason in reasons.items() if reason is None]
    return used, {name: reason for name, reason in reasons.items() if reason}


def _reason_in_all(owners: list[tuple[NumberReader, str]]) -> str | None:
    """A column with numbers in any file is one of numbers. The longest file shows what kind."""
    reasons = [_not_numbers(reader, name) for reader, name in owners]
    if all(reasons):
        return next((reason for reason in reasons if reason != "empty"), "empty")
    numeric = [owner for owner, reason in zip(owners, reasons, strict=True) if reason is None]
    return _not_measurements(*max(numeric, key=lambda owner: len(owner[0].table)))


def _not_numbers(reader: NumberReader, name: str) -> str | None:
    cells = reader.table.cells[name]
    if holds_text(cells.type):
        if not len(reader.sample(name)):
            return "empty"
        return None if reader.looks_numeric(name) else "text"
    if cells.null_count == len(cells):
        return "empty"
    return None if holds_numbers(cells.type) or holds_vectors(cells.type) else "not numbers"


def _not_measurements(reader: NumberReader, name: str) -> str | None:
    kind = reader.table.cells[name].type
    if holds_vectors(kind):
        return None
    if holds_text(kind):
        sample = reader.sample(name)
    else:
        sample = reader.table.cells[name].drop_null()[:1000].cast("string")
    whole = share(sample, r"^[0-9]+([.,]0+)?$") == 1
    if whole and reader.table.cells.num_columns > 1 and _counts_rows(reader, name):
        return "row number"
    if ID_NAME.fullmatch(name) and share(sample, r"^[0-9]+[.,][0-9]*[1-9]$") < 0.5:
        return "identifier"
    if YEAR_NAME.fullmatch(name) and share(sample, r"^(1[89]|20)[0-9]{2}([.,]0+)?$") == 1:
        return "calendar year"
    if whole and share(sample, "^0[0-9]+$"):
        return "codes with leading zeros"
    if whole and POSTCODE_NAME.fullmatch(name):
        return "postcode"
    if whole and share(sample, "^[0-9]{16}") >= 0.5:
        return "long identifier"
    return None


def _counts_rows(reader: NumberReader, name: str) -> bool:
    """Whether the values go up by one, or did so from 0 or 1 before the rows were sorted."""
    values = reader.read(name)
    values = values[~np.isnan(values)]
    in_order = bool((np.diff(values) == 1).all())
    if len(values) < ROWS_TO_TRUST_A_COUNT:
        first = name == reader.table.names[0]
        return first and in_order and len(values) > 2 and values[0] <= 1
    if in_order or values.min() > 1 or np.ptp(values) != len(values) - 1:
        return in_order
    return pc.count_distinct(values).as_py() == len(values)


def named(table: Table, wanted: str) -> list[str]:
    """The columns in a list such as `height,weight` or `2,5-9`, where the first is 1."""
    if own := table.find(wanted):
        return [own]
    names, chosen = table.names, []
    for part in wanted.split(","):
        span = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", part)
        if own := table.find(part):
            chosen.append(own)
        elif span and 1 <= int(span[1]) <= int(span[2] or span[1]) <= len(names):
            chosen += names[int(span[1]) - 1 : int(span[2] or span[1])]
        else:
            raise no_such_column(table, part.strip())
    return list(dict.fromkeys(chosen))


def no_such_column(table: Table, name: str) -> ValueError:
    names = table.names
    listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    return ValueError(f"{table.path} has no column {name!r}; its {len(names)} are {listed}")


def matching(readers: Sequence[NumberReader], features: Sequence[str] | None) -> list[str]:
    """The columns that stand for a model's features: by name, or in order if a side has none."""
    table = readers[0].table
    if features is None or all(re.fullmatch(r"column \d+", name) for name in features):
        if features and all(map(table.find, features)):
            return list(features)
        return usable(readers)[0]
    if table.headings is None:
        return table.names if len(table.names) == len(features) else usable(readers)[0]
    entries = ((name, VECTOR_ENTRY.fullmatch(name)) for name in features)
    sources = (entry[1] if entry and not table.find(name) else name for name, entry in entries)
    return list(dict.fromkeys(sources))
