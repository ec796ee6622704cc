"""Point out what in the data may make a correct fit a useless one."""

from collections.abc import Iterator

import numpy as np

from gpukmeans._core.text import listed
from gpukmeans._io.preparation.blocks import rows_at
from gpukmeans._io.preparation.learning import column_means, column_variances
from gpukmeans._io.preparation.prepared import Prepared
from gpukmeans._io.tables.features import Features
from .summary import features_of

SAMPLE_VALUES = 1 << 20
MOST_SPREADSHEET_ROWS = 1 << 20
# The share of the variance past which one, two or three columns swamp the rest.
DOMINANT_SHARES = {1: 0.9, 2: 0.99, 3: 0.99}
# Imputing is suggested once this share of the rows is skipped.
MANY_SKIPPED = 0.02


def advice(prepared: Prepared, scaled: bool) -> Iterator[str]:
    features = features_of(prepared)
    half = len(features.complete) / 2
    if patchy := [name for name, gaps in features.missing.items() if gaps > half]:
        yield f"most rows lack {listed(patchy)}; --ignore leaves a column out, and keeps its rows"
    else:
        yield from _imputing(features)
    if _ends_with_totals(features):
        where = features.where(len(features.X) - 1)
        yield f"{where} is the sum of the rows above; if it holds totals, delete it"
    if not scaled:
        yield from _swamping(prepared)


def _imputing(features: Features) -> Iterator[str]:
    """A row that lacks most of its values would be little but means."""
    total, skipped = len(features.complete), len(features.complete) - len(features.X)
    lacking = sum(features.missing.values())
    if skipped >= MANY_SKIPPED * total and 2 * lacking <= skipped * len(features.names):
        yield (
            f"{skipped / total:.0%} of the rows lack a value; --impute fills in the column's mean, "
            "and so gives them a cluster too"
        )


def _ends_with_totals(features: Features) -> bool:
    rows = features.X.shards[-1].shape[0]
    if not (features.tables[-1].delimiter and 4 < rows <= MOST_SPREADSHEET_ROWS):
        return False
    X, count = features.X, len(features.reader.features)
    last = X[-1:][0, :count]
    above = (
        X[window][:, :count].sum(axis=0)
        for _, window in X.windows(slice(len(X) - rows, len(X) - 1))
    )
    return bool(count and last.all()) and np.allclose(sum(above), last, rtol=1e-4, atol=0)


def _swamping(prepared: Prepared) -> Iterator[str]:
    X, reader = prepared.data.rows, features_of(prepared).reader
    names = [*reader.features, *reader.text]
    sample = rows_at(X, np.arange(0, len(X), 1 + X.size // SAMPLE_VALUES))
    variance = column_variances(sample, column_means(sample, len(reader.features)))
    variance = np.r_[variance, np.ones(len(reader.text))]
    widest = np.argsort(-variance)
    for count, least in DOMINANT_SHARES.items():
        held = variance[widest[:count]].sum()
        if 2 * count <= len(variance) and held > least * variance.sum():
            yield (
                f"{' and '.join(names[at] for at in widest[:count])} "
                f"hold{'s' * (count == 1)} {held / variance.sum():.1%} of the variance, so the "
                "other columns hardly count; --scale weighs them equally"
            )
            return
