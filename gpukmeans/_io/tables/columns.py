"""Decide which columns to cluster, and say why the others are left out."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from .matrices import ArrayTable
from .numbers import NumberReader
from .samples import SAMPLE_CELLS, may_hold_numbers, share
from .table import Table
from .vectors import has_fractions, holds_text, lengths_of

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
VECTOR_NAME = re.compile(r"embed|vector|(^|[\W_])(emb|vec|features)($|[\W_])", re.IGNORECASE)
# Shorter lists of whole numbers may well be tags or counts. Longer ones are pixels or codes.
SHORTEST_WHOLE_VECTOR = 16
# Arrow's spelling of types with vectors somewhere inside, such as lists of lists.
WRAPPED_VECTORS = re.compile(r"list<\w+: (half)?(float|double)|tensor")
# Text such as `[np.float32(0.5), ...]`, `tensor([0.5, ...])` or `[[0.5, ...]]`.
PRINTED_VECTOR = r"^(\[np\.float[0-9]+\(|(tensor|array)\(\[+|\[\[)\s*-?[0-9]+\.[^\[]*$"
WHOLE_NUMBER = r"^[0-9]+([.,]0+)?$"
TWO_DECIMALS = r"[0-9]\.[0-9].*[0-9]\.[0-9]"
BESIDE_VECTORS = "beside a column of vectors"
# Of many files with the same columns, so many of the largest stand for all.
MOST_FILES_SAMPLED = 8


class ColumnsInDoubtError(ValueError):
    """The caller adds how its user can choose."""


def representatives(tables: Sequence[Table]) -> list[NumberReader]:
    """The tables whose heads are looked at, in their order. The first is always among them."""
    alike: dict[tuple, list[Table]] = {}
    for table in sorted(tables, key=lambda table: -table.size):
        alike.setdefault((*(table.headings or ()), *table.types), []).append(table)
    chosen = {tables[0], *(t for group in alike.values() for t in group[:MOST_FILES_SAMPLED])}
    return [NumberReader(table) for table in tables if table in chosen]


def usable(
    tables: Sequence[Table], ignored: Sequence[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """The columns that hold measurements, and the reason for leaving out each of the others."""
    unwanted = dict.fromkeys(ignored, "not asked for")
    if isinstance(tables[0], ArrayTable):
        return [name for name in tables[0].names if name not in unwanted], unwanted
    readers = representatives(tables)
    tables = [reader.table for reader in readers]
    reasons: dict[str, str | None] = {**unwanted}
    for at, table in enumerate(tables):
        for name in table.names:
            if name not in reasons and not any(other.find(name) for other in tables[:at]):
                owners = [(r, own) for r in readers if (own := r.table.find(name))]
                reasons[name] = _reason_in_all(owners)

    reasons |= dict.fromkeys(_earlier_results(readers[0]), "from an earlier fit")
    used = [name for name, reason in reasons.items() if reason is None]
    if (vector := _vector_among(readers, used)) is not None:
        reasons |= {name: BESIDE_VECTORS for name in used if name != vector}
        used = [vector]
    else:
        unread = [name for name, reason in reasons.items() if reason in ("text", "not numbers")]
        _refuse_unreadable_vectors(readers[0], unread)
    return used, {name: reason for name, reason in reasons.items() if reason}


def _earlier_results(reader: NumberReader) -> list[str]:
    """The columns that one fit after another has added at the end of the table."""
    names = [name for name in reader.table.names if name not in reader.table.index]
    # A name that was taken got a suffix such as `_2`.
    stems, end = [re.sub(r"_[0-9]+$", "", name) for name in names], len(names)
    while True:
        depth = re.fullmatch(r"level([2-9]|[1-9][0-9])", stems[end - 1]) if end else None
        levels = [f"level{at + 1}" for at in range(int(depth[1]))] if depth else []
        added = levels or ["cluster", "distance"]
        first = end - len(added)
        if first < 1 or stems[first:end] != added:
            return names[end:]
        if levels and not all(_holds_labels(reader, name) for name in names[first:end]):
            return names[end:]
        end = first


def _holds_labels(reader: NumberReader, name: str) -> bool:
    if _not_numbers(reader, name) or reader.vectors(name) is not None:
        return False
    return share(reader.samples.of(name).cast("string"), WHOLE_NUMBER) == 1


def _refuse_unreadable_vectors(reader: NumberReader, names: list[str]) -> None:
    """They may be the data, so the columns beside them are not clustered in their place."""
    for name in filter(None, map(reader.table.find, names)):
        if holds_text(kind := reader.table.kind(name)):
            pattern = TWO_DECIMALS if VECTOR_NAME.search(name) else PRINTED_VECTOR
            found = share(sample := reader.samples.of(name), pattern) >= 0.5
            form = repr(sample[0].as_py())
        else:
            found, form = bool(WRAPPED_VECTORS.search(str(kind))), str(kind)
        if found:
            raise ColumnsInDoubtError(
                f"{reader.table.name} has vectors in {name!r}, in a form that is not read "
                f"({form:.80}); save them as plain lists of numbers"
            )


def _vector_among(readers: Sequence[NumberReader], names: list[str]) -> str | None:
    """A column of vectors is the data, if its name or its values show it to be an embedding."""
    longest_first = sorted(readers, key=lambda reader: -reader.table.size)
    samples = {}
    for name in names:
        owners = ((r, own) for r in longest_first if (own := r.table.find(name)))
        reader, own = next(owner for owner in owners if _not_numbers(*owner) is None)
        if (sample := reader.vectors(own)) is not None:
            samples[name] = sample
    path = readers[0].table.name
    if len(samples) > 1:
        raise ColumnsInDoubtError(f"{path} must have one column of lists, but has {[*samples]}")
    for name, sample in samples.items():
        others, (_, length) = [other for other in names if other != name], lengths_of(sample)
        measured = has_fractions(sample) or length >= SHORTEST_WHOLE_VECTOR
        if not others or VECTOR_NAME.search(name) or (measured and length > len(others)):
            return name
        raise ColumnsInDoubtError(
            f"the data in {path} could be the lists in {name!r}, or the columns {others!s:.200}"
        )
    return None


def _reason_in_all(owners: list[tuple[NumberReader, str]]) -> str | None:
    """A column with numbers in any file is one of numbers. The longest file shows what kind."""
    for reader, name in owners:
        if name in reader.table.index:
            return reader.table.index[name]
    reasons = []
    for owner in sorted(owners, key=lambda owner: -owner[0].table.size):
        if (reason := _not_numbers(*owner)) is None:
            return _not_measurements(*owner)
        reasons.append(reason)
    return next((reason for reason in reasons if reason != "empty"), "empty")


def _not_numbers(reader: NumberReader, name: str) -> str | None:
    kind = reader.table.kind(name)
    if not may_hold_numbers(kind):
        return "empty" if kind == pa.null() else "not numbers"
    if not len(reader.samples.of(name)):
        return "empty"
    if holds_text(kind) and not reader.looks_numeric(name) and reader.vectors(name) is None:
        return "text"
    return None


def _not_measurements(reader: NumberReader, name: str) -> str | None:
    if reader.vectors(name) is not None:
        return None
    sample = reader.samples.of(name).cast("string")
    whole = share(sample, WHOLE_NUMBER) == 1
    if whole and len(reader.table.names) > 1 and _counts_rows(reader, name):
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
    # The head settles it for most columns, and a large file need not be read for them.
    head = _without_gaps(reader.read(reader.samples.head, name))
    if len(head) >= SAMPLE_CELLS and (np.diff(head) == 1).all():
        return True
    if _repeats(head) or (len(head) and np.ptp(head) >= reader.table.most_rows):
        return False
    values = _without_gaps(reader.whole_column(name))
    in_order = bool((np.diff(values) == 1).all())
    if len(values) < ROWS_TO_TRUST_A_COUNT:
        return name == reader.table.names[0] and in_order and len(values) > 2 and values[0] <= 1
    if in_order or values.min() > 1 or np.ptp(values) != len(values) - 1:
        return in_order
    return not _repeats(values)


def _without_gaps(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)].astype(np.float64, copy=False)


def _repeats(values: np.ndarray) -> bool:
    ordered = np.sort(values)
    return bool((ordered[1:] == ordered[:-1]).any())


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
            raise table.no_such_column(part.strip())
    return list(dict.fromkeys(chosen))


def matching(tables: Sequence[Table], features: Sequence[str] | None) -> list[str]:
    """The columns that stand for a model's features: by name, or in order if a side has none."""
    table = tables[0]
    if features is None or all(re.fullmatch(r"column \d+", name) for name in features):
        if features and all(map(table.find, features)):
            return list(features)
        return usable(tables)[0]
    if table.headings is None:
        return table.names if len(table.names) == len(features) else usable(tables)[0]
    return sources(features, table.find)


def sources(features: Sequence[str], is_column: Callable[[str], object]) -> list[str]:
    """The columns that hold the features: `v[0]` and `v[1]` come from the vectors in `v`."""
    entries = ((name, VECTOR_ENTRY.fullmatch(name)) for name in features)
    names = (entry[1] if entry and not is_column(name) else name for name, entry in entries)
    return list(dict.fromkeys(names))
