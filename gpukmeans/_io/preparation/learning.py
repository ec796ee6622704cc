"""Find a fit's `Preparation`, in streaming passes over its raw rows."""

from collections.abc import Iterator

import numpy as np

from gpukmeans._core.problem import LARGEST_VALUE, Array, allowing_underflow, center_dtype
from gpukmeans._core.progress import tell
from ..conversion import spell_position
from ..scaling import Scaling
from ..values import bad_value
from .blocks import blocks_of
from .record import Missing, Preparation, RawRows, one_hot_names

# A value with a smaller share of its column, or with only one row, is rare: it gets no column.
LEAST_SHARE = 1 / 200


@allowing_underflow
def learn(raw: RawRows, scale: bool, missing: Missing, weights: np.ndarray | None) -> Preparation:
    names = raw.data.columns
    if not (scale or raw.values or missing == "mean"):
        return Preparation(names, missing=missing)
    tell("measuring the columns")
    rows, count = raw.data.rows, raw.data.rows.shape[1] - len(raw.values)
    shares = None if weights is None else weights / weights.max()
    means, variances = np.zeros(count), np.ones(count)
    if count and (scale or missing == "mean"):
        _check_values(raw, missing)
        means = column_means(rows, count, shares)
        for at in np.flatnonzero(np.isnan(means))[:1].tolist():
            raise ValueError(f"column {repr(names[at]) if names else at} of X has no value at all")
        variances = column_variances(rows, means, shares) if scale else variances

    categories = {}
    total = rows.shape[0] if weights is None else weights.sum()
    for name, (counts, amounts) in zip(raw.values, _frequencies(raw, weights), strict=True):
        codes = _common_codes(name, raw.values[name], counts, amounts)
        categories[name] = tuple(raw.values[name][code] for code in codes)
        own = amounts[codes] / amounts.sum()
        # The one-hot columns share one scale, which brings the sum of their variances to 1.
        variance = (own * (1 - own)).sum() * amounts.sum() / total
        means, variances = np.r_[means, own], np.r_[variances, np.full(len(own), variance)]

    scales = np.where(variances > 0, np.sqrt(variances), 1)
    scaling = Scaling(means if scale else np.zeros(len(means)), scales)
    return Preparation(
        columns=(*(names or ()), *one_hot_names(categories)) if categories else names,
        scaling=scaling if scale or categories else None,
        missing=missing,
        # Rounded, so that rows of any type get the same value.
        imputed=means.astype(center_dtype(rows)).astype(np.float64) if missing == "mean" else None,
        categories=categories or None,
    )


def column_means(rows: Array, count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Of the values that the first `count` columns have; NaN if they have none."""
    origins = np.full(count, np.nan)
    sums, totals = np.zeros(count), np.zeros(count)
    for block, own in _weighted_blocks(rows, count, weights):
        # Measured from one of its values, a constant column has exactly that value as its mean.
        if (unknown := np.flatnonzero(np.isnan(origins))).size:
            origins[unknown] = block[np.isnan(block[:, unknown]).argmin(axis=0), unknown]
        block -= origins
        totals += len(block) if own is None else own.sum()
        if np.isnan(block.max()):
            totals -= _sum_down(absent := np.isnan(block), own)
            block[absent] = 0
        sums += _sum_down(block, own)
    return origins + sums / np.where(np.isnan(origins), 1, totals)


def column_variances(
    rows: Array, means: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """With the mean in place of each missing value."""
    variances, total = np.zeros(len(means)), rows.shape[0] if weights is None else weights.sum()
    for block, own in _weighted_blocks(rows, len(means), weights):
        block -= means
        variances += _sum_down(np.fmax(np.square(block, out=block), 0, out=block), own) / total
    return variances


def _weighted_blocks(
    rows: Array, count: int, weights: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Float64 copies of the first columns of the rows that have weight, with those weights."""
    for span, block in blocks_of(rows):
        numbers = block[:, :count].astype(np.float64, order="C")
        if weights is None:
            yield numbers, None
        elif (counted := weights[span] > 0).any():
            yield numbers[counted], weights[span][counted]


def _sum_down(block: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Not as a matrix product, whose last bits depend on the BLAS."""
    return (block if weights is None else block * weights[:, None]).sum(axis=0)


def _check_values(raw: RawRows, missing: Missing) -> None:
    """One bad value would spoil its whole column, so it is named first. Tables' readers have."""
    data = raw.data
    for span, block in () if raw.features else blocks_of(data.rows):
        sizes = np.abs(block, dtype=np.float64)
        wrong = sizes > LARGEST_VALUE if missing == "mean" else ~(sizes <= LARGEST_VALUE)
        if wrong.any():
            row, at = np.argwhere(wrong)[0].tolist()
            name, own_row = data.locator()(span.start + row)
            place = spell_position((own_row, repr(data.columns[at]) if data.columns else at))
            raise bad_value(float(block[row, at]), name, place, LARGEST_VALUE)


def _frequencies(raw: RawRows, weights: np.ndarray | None) -> list[np.ndarray]:
    """For each text column, (2, codes): how many rows have each value, and their weight."""
    found = [np.zeros((2, 0)) for _ in raw.values]
    for span, block in blocks_of(raw.data.rows) if raw.values else ():
        own = np.ones(len(block)) if weights is None else weights[span]
        for at, codes in enumerate(block[:, -len(found) :].T):
            counted = ~np.isnan(codes) & (own > 0)
            codes, known = codes[counted].astype(np.intp), found[at].shape[1]
            more = np.array([np.bincount(codes, by, known) for by in (None, own[counted])], float)
            more[:, :known] += found[at]
            found[at] = more
    return found


def _common_codes(
    column: str, values: list[str], counts: np.ndarray, amounts: np.ndarray
) -> list[int]:
    """Commonest first. Ties go by the text, so that the order of the rows does not matter."""
    if not (total := amounts.sum()):
        raise ValueError(f"column {column!r} has no value at all")
    is_common = (amounts >= LEAST_SHARE * total) & (np.maximum(counts, amounts) >= 2)
    if 2 * amounts[is_common].sum() < total:
        example = values[np.flatnonzero(~is_common & (counts > 0))[0]]
        raise ValueError(
            f"column {column!r} has {np.count_nonzero(counts):,} different values, such as "
            f"{example!r:.60}, and most rows have a rare one, so it holds no categories; leave it "
            "out, group its values, or convert them to numbers"
        )
    codes = np.flatnonzero(is_common).tolist()
    return sorted(codes, key=lambda code: (-amounts[code], values[code]))
