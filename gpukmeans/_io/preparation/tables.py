"""Read the chosen columns of files and data frames, with a code in place of each text value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukmeans._core.text import counted, listed
from .. import reading
from ..arrays import Data
from ..dataframes import Frame
from ..libraries import Home
from ..tables import columns
from ..tables.features import Transform, gather
from ..tables.frames import FrameTable
from ..tables.matrices import ArrayTable
from ..tables.reader import ParsedBatch, Reader
from ..tables.table import Table
from ..tables.vectors import holds_text
from .record import Categories, Missing, Preparation, RawRows

# Past this many different values, a column is refused at once, and does not fill the memory.
MOST_VALUES = 1 << 16
# Spreadsheets, pandas and Arrow each have their own way to write these.
TRUTH_VALUES = {"true", "false"}


class Vocabulary:
    """The codes of one text column: a model's, or else new ones as its values are first met."""

    def __init__(self, column: str, known: Sequence[str] | None) -> None:
        self.values = list(known or ())
        self._column, self._grows = column, known is None
        self._codes = {value: code for code, value in enumerate(self.values)}

    def encode(self, cells: pa.Array) -> np.ndarray:
        encoded = pc.dictionary_encode(pc.utf8_trim_whitespace(cells))
        codes = np.array([*map(self._code, encoded.dictionary.to_pylist()), np.nan])
        return codes[encoded.indices.fill_null(-1).to_numpy()]

    def _code(self, value: str) -> float:
        if not value:
            return np.nan
        value = value.lower() if value.lower() in TRUTH_VALUES else value
        if self._grows and value not in self._codes:
            if len(self.values) == MOST_VALUES:
                raise ValueError(
                    f"column {self._column!r} has over {MOST_VALUES:,} different values, so it "
                    "holds free text or identifiers, and not categories; leave it out"
                )
            self._codes[value] = len(self.values)
            self.values.append(value)
        return self._codes.get(value, -1)


def read_raw(
    reader: Reader, names: tuple[str, ...] | None, missing: Missing, known: Categories | None = None
) -> RawRows:
    """`names` are those that the model is to keep for the reader's numbers."""
    vocabularies = {name: Vocabulary(name, (known or {}).get(name)) for name in reader.text}

    def with_codes(batch: ParsedBatch) -> np.ndarray:
        codes = map(Vocabulary.encode, vocabularies.values(), batch.text)
        return np.column_stack([batch.numbers, *codes]) if batch.text else batch.numbers

    transform = None
    if reader.text or (missing == "mean" and reader.dtype.kind != "f"):
        dtype = np.result_type(reader.dtype, np.float32)
        transform = Transform([*reader.features, *reader.text], dtype, with_codes)
    features = gather(reader, missing == "skip", transform, keep_missing=missing == "mean")
    data = Data(features.X, Home(np.empty(0)), names, features.locate)
    return RawRows(data, {name: own.values for name, own in vocabularies.items()}, features)


def reader_of(tables: Sequence[Table], chosen: Sequence[str]) -> Reader:
    """For columns that were asked for by name, of which some may be text."""
    text = [] if isinstance(tables[0], ArrayTable) else _text_among(tables, chosen)
    return Reader(tables, [name for name in chosen if name not in text], text)


def reader_for_model(tables: Sequence[Table], preparation: Preparation, d: int) -> Reader:
    """For the columns that centres of d columns were made from."""
    count = d - preparation.one_hot_width
    names = preparation.columns and preparation.columns[:count]
    numbers = columns.matching(tables, names) if count else []
    reader = Reader(tables, numbers, list(preparation.categories or ()))
    if len(reader.features) != count:
        raise ValueError(
            f"{tables[0].name} has {counted(len(reader.features), 'column')} of numbers "
            f"({listed(reader.features)}), but the centres have {count}"
            + (f" ({listed(names)})" if names else "")
        )
    return reader


def read_for_fit(
    sources: Sequence[Table | Frame], wanted: Sequence[str | int] | None, missing: Missing
) -> RawRows:
    tables = tables_with_rows(sources)
    if not tables:
        raise ValueError("X has no rows")
    first = tables[0]
    if wanted is not None:
        reader = reader_of(tables, list(dict.fromkeys(_own_name(first, one) for one in wanted)))
    elif isinstance(first, FrameTable) and not any(map(pa.types.is_nested, first.types)):
        reader = reader_of(tables, first.names)  # All of a frame's columns count.
        if reader.text:
            raise ValueError(
                f"column {reader.text[0]!r} of X holds text; to have it one-hot encoded or left "
                "out, pass columns=[...]"
            )
    else:
        with reading.hinting_at_columns():
            reader = reading.choose(tables)
    names = reading.names_of(reader)
    if names is None and wanted is not None:
        names = tuple(reader.features)
    raw = read_raw(reader, names, missing)
    reading.warn_of_notes(tables)
    return raw


def read_for_model(
    sources: Sequence[Table | Frame], preparation: Preparation, d: int, name: str
) -> RawRows:
    count, categories = d - preparation.one_hot_width, preparation.categories or {}
    if not (tables := tables_with_rows(sources, name)):
        rows = np.empty((0, count + len(categories)))
        return RawRows(Data(rows, Home(rows), None), {column: [] for column in categories})
    with reading.hinting_at_columns():
        reader = reader_for_model(tables, preparation, d)
    raw = read_raw(reader, None, preparation.missing, categories)
    reading.warn_of_notes(tables)
    return raw


def tables_with_rows(sources: Sequence[Table | Frame], name: str = "X") -> list[Table]:
    names = [name] if len(sources) == 1 else [f"{name}[{at}]" for at in range(len(sources))]
    return [table for table in map(reading.as_table, sources, names) if table.length != 0]


def _own_name(table: Table, wanted: str | int) -> str:
    """A whole number is a position, unless a column has it as its name."""
    if own := table.find(str(wanted)):
        return own
    if isinstance(wanted, int) and 0 <= wanted < len(table.names):
        return table.names[wanted]
    raise table.no_such_column(str(wanted))


def _text_among(tables: Sequence[Table], chosen: Sequence[str]) -> list[str]:
    """A file's cells may spell numbers or vectors. A data frame's text is always text."""
    readers = columns.representatives(tables)

    def is_text(name: str) -> bool:
        for reader in readers:
            if (own := reader.table.find(name)) is None:
                continue
            if pa.types.is_dictionary(kind := reader.table.kind(own)):
                return not isinstance(kind.value_type, pa.StructType | pa.BaseExtensionType)
            if holds_text(kind) and len(reader.samples.of(own)):
                spells_numbers = reader.looks_numeric(own) or reader.looks_like_vectors(own)
                return isinstance(reader.table, FrameTable) or not spells_numbers
        return False

    return list(filter(is_text, chosen))
