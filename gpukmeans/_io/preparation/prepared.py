"""The rows that are clustered or assigned, with the way back to the rows of X."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukmeans._backends.partitioned.spill import decoded_once
from gpukmeans._core.metric import Metric
from gpukmeans._core.problem import Array, center_dtype
from gpukmeans._core.shards import Shards
from gpukmeans._core.text import counted, listed
from ..arrays import Data, as_data
from ..conversion import as_weights, on_host
from ..sparse import is_sparse
from .blocks import blocks_of, converted, on_this_machine, only
from .learning import learn
from .raw import Columns, raw_rows, raw_rows_like, table_sources
from .record import Preparation, RawRows, as_missing, one_hot_spans


class Prepared(NamedTuple):
    """The command passes one as X, since it reads the files by options of its own.

    Attributes:
        data: The rows that are not skipped, as the centres see them.
        raw: The same rows, as they were read.
        kept: For each row of X, whether it is among them. None if all are.
        weights: Theirs.
    """

    data: Data
    preparation: Preparation
    raw: RawRows
    kept: np.ndarray | None
    weights: np.ndarray | None = None

    def spread(self, values: Any, blank: float) -> Any:
        """A result for the rows that were kept, with `blank` for each of the others."""
        if self.kept is None:
            return values
        own = on_host(values, "the result")
        spread = np.full((len(self.kept), *own.shape[1:]), blank, own.dtype)
        spread[self.kept] = own
        return self.data.home.give_back(spread)

    def spell_rows(self) -> str:
        """For messages."""
        rows = f"the {counted(self.data.rows.shape[0], 'row')}"
        if self.kept is None:
            return f"{rows} of X"
        lacking = self.raw.features and listed([*self.raw.features.missing])
        return f"{rows} with no value missing (see {lacking})" if lacking else f"{rows} not skipped"

    def encoder(self) -> Callable[[np.ndarray], np.ndarray]:
        """From a block of raw rows to the centres' columns, in X's units and with its gaps."""
        return _encoder(self.raw, self.preparation, self.data.rows.shape[1])

    def points(self, given: Any, name: str) -> Any:
        """Centres that the caller gives in X's units, as the fit is to see them."""
        if given is None or isinstance(given, str):
            return given
        preparation, rows = self.preparation, self.data.rows
        d, dtype = rows.shape[1], center_dtype(rows)
        if preparation.categories and table_sources(given):
            given = raw_rows_like(given, preparation._replace(missing="error"), d, name)
        if isinstance(given, RawRows):
            return _applied(given, preparation, d, dtype)[:]
        if preparation.scaling is None:
            return given
        points = as_data(given, name, d, preparation.columns).rows
        return preparation.scaling.scaled_rows(on_this_machine(points), dtype)


def prepare(
    X: Any, columns: Columns, scale: Any, missing: Any, metric: Metric, sample_weight: object
) -> Prepared:
    """For a fit: find the preparation, and apply it."""
    if isinstance(X, Prepared):
        return X
    if not isinstance(scale, bool | np.bool_):
        raise ValueError(f"scale must be True or False, but is {scale!r:.60}")
    missing = as_missing(missing)
    raw, kept = _complete(X if isinstance(X, RawRows) else raw_rows(X, columns, missing), missing)
    weights = _weights_of(sample_weight, raw, kept)
    if raw.data.rows.shape[0] == 0:
        lacking = f" (see {listed([*raw.features.missing])})" if raw.features else ""
        raise ValueError(f"every row has a missing value{lacking}")
    if scale or raw.values or missing == "mean":
        raw = _ready_for_passes(raw)
    preparation = learn(raw, bool(scale), missing, weights)
    d = raw.data.rows.shape[1] - len(raw.values) + preparation.one_hot_width
    prepared = _finished(raw, kept, weights, preparation, metric, d, center_dtype(raw.data.rows))
    if prepared.data.rows.shape[0] == 0:
        raise ValueError('every row is all zeros, and so has no direction for metric="cosine"')
    return prepared


def prepare_like(
    X: Any, preparation: Preparation, metric: Metric, centers: Array, sample_weight: object = None
) -> Prepared:
    """For a query of a model that has these (k, d) centres."""
    if isinstance(X, Prepared):
        return X
    d = centers.shape[1]
    raw = X if isinstance(X, RawRows) else raw_rows_like(X, preparation, d)
    raw, kept = _complete(raw, preparation.missing)
    weights = _weights_of(sample_weight, raw, kept)
    return _finished(raw, kept, weights, preparation, metric, d, centers.dtype)


def _complete(raw: RawRows, missing: str) -> tuple[RawRows, np.ndarray | None]:
    """Under "skip", without the rows that lack a value; and the mask of those that remain."""
    if missing != "skip":
        return raw, None
    if raw.features is not None:
        return raw, None if (kept := raw.features.complete).all() else kept
    kept = ~_rows_with(raw.data.rows, np.isnan)
    return (raw, None) if kept.all() else (raw._replace(data=only(raw.data, kept)), kept)


def _weights_of(sample_weight: object, raw: RawRows, kept: np.ndarray | None) -> np.ndarray | None:
    if kept is None:
        return as_weights(sample_weight, raw.data.rows.shape[0])
    weights = as_weights(sample_weight, len(kept))
    return None if weights is None else _weights_left(weights, kept)


def _weights_left(weights: np.ndarray, kept: np.ndarray) -> np.ndarray | None:
    if not weights[kept].any():
        raise ValueError("sample_weight is zero for every row that is not skipped")
    return as_weights(weights[kept], int(np.count_nonzero(kept)))


def _ready_for_passes(raw: RawRows) -> RawRows:
    rows = raw.data.rows
    if is_sparse(rows):
        raise ValueError("X is sparse, and scaling or imputing would fill it in; pass X.toarray()")
    if isinstance(rows, Shards):
        return raw._replace(data=raw.data._replace(rows=decoded_once(rows)))
    return raw


def _finished(
    raw: RawRows,
    kept: np.ndarray | None,
    weights: np.ndarray | None,
    preparation: Preparation,
    metric: Metric,
    d: int,
    dtype: np.dtype,
) -> Prepared:
    data = raw.data
    if preparation.scaling is not None or preparation.missing != "error":
        rows = _applied(raw, preparation, d, dtype)
        data = Data(rows, data.home, preparation.columns, data.locate)
    if preparation.missing == "skip" and metric.unit_length:
        directed = _rows_with(data.rows, lambda values: values != 0)
        if not directed.all():
            data, raw = only(data, directed), raw._replace(data=only(raw.data, directed))
            weights = None if weights is None else _weights_left(weights, directed)
            kept = np.ones(len(directed), bool) if kept is None else kept.copy()
            kept[kept.nonzero()] = directed
    return Prepared(data, preparation, raw, kept, weights)


def _applied(raw: RawRows, preparation: Preparation, d: int, dtype: np.dtype) -> Array:
    """`dtype` is the centres'."""
    rows, scaling, imputed = raw.data.rows, preparation.scaling, preparation.imputed
    if imputed is None and not preparation.categories:
        if scaling is None:
            return rows
        # On a GPU or on Dask, the rows are scaled where they lie.
        in_memory = isinstance(rows, Shards) and rows.in_memory
        return scaling.scaled_rows(rows[:] if in_memory else rows, dtype)
    if is_sparse(rows):
        raise ValueError("X is sparse, and imputing would fill it in; pass X.toarray()")
    dtype = np.result_type(dtype, center_dtype(rows)) if scaling is None else dtype
    encode = _encoder(raw, preparation, d)

    def apply(block: np.ndarray) -> np.ndarray:
        block = encode(block)
        if imputed is not None:
            block = np.where(np.isnan(block), imputed, block)
        return block.astype(dtype) if scaling is None else scaling.scaled_rows(block, dtype)

    return converted(rows, apply, dtype, d)


def _encoder(raw: RawRows, preparation: Preparation, d: int) -> Callable[[np.ndarray], np.ndarray]:
    if not (categories := preparation.categories):
        return lambda block: block
    spans, places = one_hot_spans(categories, d), []
    for name, values in raw.values.items():
        columns = {value: at for at, value in enumerate(categories[name], spans[name].start)}
        places.append(np.array([*(columns.get(value, -1) for value in values), -1]))
    return partial(_one_hot, spans=list(spans.values()), places=places)


def _one_hot(block: np.ndarray, spans: list[slice], places: list[np.ndarray]) -> np.ndarray:
    """`places` gives each code's column, or -1. A missing value is NaN in all of its span."""
    count = spans[0].start
    encoded = np.zeros((len(block), spans[-1].stop), block.dtype)
    encoded[:, :count] = block[:, :count]
    for codes, span, own in zip(block[:, count:].T, spans, places, strict=True):
        absent = np.isnan(codes)
        columns = own[np.where(absent, -1, codes).astype(np.intp)]
        encoded[columns >= 0, columns[columns >= 0]] = 1
        encoded[absent, span] = np.nan
    return encoded


def _rows_with(rows: Array, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Which rows have a value that passes a test, which 0 does not."""
    found = np.zeros(rows.shape[0], bool)
    if is_sparse(rows):
        found[rows.indptr.searchsorted(np.flatnonzero(test(rows.data)), "right") - 1] = True
        return found
    for span, block in blocks_of(rows):
        found[span] = test(block).any(axis=1)
    return found
