"""Point out what in the data may make a correct fit a useless one."""

from collections.abc import Iterator

import numpy as np

from gpukmeans._io.tables.features import Features
from .spread import moments
from .text import listed

SAMPLE_VALUES = 1 << 20
MOST_SPREADSHEET_ROWS = 1 << 20
# The share of the variance past which one, two or three columns swamp the rest.
DOMINANT_SHARES = {1: 0.9, 2: 0.99, 3: 0.99}


def advice(features: Features, scaled: bool) -> Iterator[str]:
    half = len(features.complete) / 2
    if patchy := [name for name, gaps in features.missing.items() if gaps > half]:
        yield f"most rows lack {listed(patchy)}; --ignore leaves a column out, and keeps its rows"
    if _ends_with_totals(features):
        where = features.where(len(features.X) - 1)
        yield f"{where} is the sum of the rows above; if it holds totals, delete it"
    if not scaled:
        yield from _swamping(features)


def _ends_with_totals(features: Features) -> bool:
    rows = features.X.shards[-1].shape[0]
    if not (features.tables[-1].delimiter and 4 < rows <= MOST_SPREADSHEET_ROWS):
        return False
    X = features.X
    last = X[-1:][0]
    above = (X[window].sum(axis=0) for _, window in X.windows(slice(len(X) - rows, len(X) - 1)))
    return bool(last.all()) and np.allclose(sum(above), last, rtol=1e-4, atol=0)


def _swamping(features: Features) -> Iterator[str]:
    X = features.X
    _, variance = moments(X.take(np.arange(0, len(X), 1 + X.size // SAMPLE_VALUES)))
    widest = np.argsort(-variance)
    for count, least in DOMINANT_SHARES.items():
        held = variance[widest[:count]].sum()
        if 2 * count <= len(variance) and held > least * variance.sum():
            yield (
                f"{' and '.join(features.names[at] for at in widest[:count])} "
                f"hold{'s' * (count == 1)} {held / variance.sum():.1%} of the variance, so the "
                "other columns hardly count; --scale weighs them equally"
            )
            return
