"""What makes two calls the same fit, in a form that does not depend on the backend."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

from gpukmeans._backends.factory import open_dataset
from gpukmeans._backends.plan import Request
from gpukmeans._core.metric import EUCLIDEAN
from gpukmeans._core.problem import allowing_underflow
from gpukmeans._core.progress import tell
from gpukmeans._core.protocols import Dataset
from gpukmeans._io.digests import digest, digest_json
from .solve import Config, Start

SAMPLE_ROWS = 15
COSTS_AT_A_TIME = 1 << 22


@allowing_underflow
def identify(dataset: Dataset, config: Config, start: Start, request: Request) -> dict[str, Any]:
    """JSON values, under the names that a refusal uses, in the order in which to compare them."""
    tell("identifying the rows")
    problems = dataset.problems
    least, most = config.limits or (None, None)
    constraints = {"min_size": least, "max_size": most, "fixed": config.fixed}
    return {
        "k": config.k,
        "metric": problems.metric.name,
        "max_iter": config.max_iter,
        "tol": config.tol,
        "X.shape": [int(length) for length in problems.rows.shape],
        "center_dtype": problems.center_dtype.name,
        "X": _digest_rows(dataset, request),
        "sample_weight": None if problems.weights is None else digest([problems.weights]),
        "init": start if isinstance(start, str) else digest([start]),
        "n_init": config.runs_from(start),
        "random_state": config.rng and digest_json(generator_state(config.rng)),
        **{name: digest([given]) for name, given in constraints.items() if given is not None},
    }


def generator_state(rng: np.random.Generator) -> dict[str, Any]:
    """With lists for the arrays that some generators have."""
    return json.loads(json.dumps(rng.bit_generator.state, default=np.ndarray.tolist))


def _digest_rows(dataset: Dataset, request: Request) -> str:
    """Of every row's squared distance from one point, which all backends give to the last bit.

    That takes one pass where the rows lie, and only 8 bytes a row leave it.
    """
    if dataset.problems.metric.absolute:
        # A sum of absolute differences stays the same when one value gains what another loses.
        problems = dataclasses.replace(dataset.problems, metric=EUCLIDEAN, k=1, weights=None)
        dataset = open_dataset(problems, request._replace(backend="auto"), 1)
    probe = _probe(dataset)
    dataset.assigner.label(probe[None, None])
    costs = dataset.assigner.costs()
    parts = (costs[at : at + COSTS_AT_A_TIME] for at in range(0, len(costs), COSTS_AT_A_TIME))
    return digest_json([digest([probe]), digest(parts)])


def _probe(dataset: Dataset) -> np.ndarray:
    """A point among the rows, since far away rounding would hide their differences.

    It is off their median by another share in each column, so that no symmetry hides one either.
    """
    n, d = dataset.problems.rows.shape
    sample = dataset.rows_at(np.arange(SAMPLE_ROWS) * (n - 1) // (SAMPLE_ROWS - 1))
    middle = np.sort(sample, axis=0)[SAMPLE_ROWS // 2]
    gaps = np.abs(sample - middle)
    spread = np.median(gaps[gaps > 0]) if gaps.any() else dataset.value_range().largest
    # Unlike NumPy's generators, SHAKE gives the same numbers in every release.
    shares = np.frombuffer(hashlib.shake_128(b"gpukmeans").digest(4 * d), "<u4") / 2.0**33
    # Moving towards zero, by under half the spread, cannot overflow. Adding zero turns -0 into 0.
    probe = middle - np.where(middle > 0, spread, -spread) * shares + 0.0
    return probe.astype(dataset.problems.center_dtype)
