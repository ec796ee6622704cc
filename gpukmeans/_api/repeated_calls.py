"""Prepare the centres of a model that is asked about a few rows again and again."""

import weakref
from dataclasses import dataclass

import numpy as np

from gpukmeans._backends.factory import prepare_centers
from gpukmeans._core.protocols import PreparedCenters
from gpukmeans._io.arrays import Data
from .predictor import Predictor

# Preparing takes as long as a few calls, and once on each machine it compiles a kernel.
CALLS_BEFORE_PREPARING = 8
# A copy of the centres and their prepared form take up to 18 bytes a value,
# for as long as the model lives.
MOST_VALUES, MOST_ROWS = 1 << 20, 500


@dataclass
class _Streak:
    """Calls that found the same centres. The caller may edit them at any time."""

    fingerprint: tuple[object, ...]
    calls: int = 0
    prepared: PreparedCenters | None = None


_streaks: weakref.WeakKeyDictionary[object, _Streak] = weakref.WeakKeyDictionary()


def quickened(model: object, predictor: Predictor, data: Data) -> Predictor:
    """A predictor that gives the same bits as this one of the model's, and perhaps sooner."""
    centers, metric, request = predictor[:3]
    if (
        type(data.rows) is not np.ndarray
        or len(data.rows) > MOST_ROWS
        or centers.size > MOST_VALUES
    ):
        return predictor
    fingerprint = centers.tobytes(), centers.shape, metric.name, request
    if (streak := _streaks.get(model)) is None or streak.fingerprint != fingerprint:
        streak = _streaks[model] = _Streak(fingerprint)
    streak.calls += 1
    if streak.calls == CALLS_BEFORE_PREPARING:
        streak.prepared = prepare_centers(centers, metric, request)
    return predictor._replace(prepared=streak.prepared)
