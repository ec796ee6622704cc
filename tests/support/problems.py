"""Seeded problems that are hard on fast k-means, and the comparison with the reference."""

import functools
import hashlib
import pickle
import warnings

import ml_dtypes
import numpy as np

import gpukmeans

DTYPES = [
    *map(np.dtype, ["f4", "f8", "f2", "u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]),
    np.dtype(ml_dtypes.bfloat16),
]


def noise(rng, n, d):
    return rng.normal(size=(n, d))


def blobs(rng, n, d):
    return rng.normal(size=(7, d))[rng.integers(7, size=n)] * 6 + noise(rng, n, d)


def ties(rng, n, d):
    return rng.integers(0, rng.choice([2, 4, 9]), (n, d)).astype(float)


def decimals(rng, n, d):
    """Ties in decimal, which binary rounding decides."""
    return rng.integers(0, 12, (n, d)) / 10


def near_ties(rng, n, d):
    return ties(rng, n, d) + noise(rng, n, d) * 10.0 ** rng.integers(-16, -2)


def duplicates(rng, n, d):
    return noise(rng, n, d)[rng.integers(max(1, n // 8), size=n)]


def offset(rng, n, d):
    return blobs(rng, n, d) + 10.0 ** rng.integers(3, 13)


def far_groups(rng, n, d):
    return blobs(rng, n, d) + rng.choice([-1, 1], (n, 1)) * 10.0 ** rng.integers(2, 13)


def outliers(rng, n, d):
    X = blobs(rng, n, d)
    X[rng.integers(n, size=2), rng.integers(d, size=2)] = rng.choice([-3.4e38, 1e9, 300, 1e150], 2)
    return X


def heavy_tails(rng, n, d):
    return rng.standard_cauchy((n, d))


def unscaled_columns(rng, n, d):
    return noise(rng, n, d) * 10.0 ** rng.integers(-6, 7, d)


def every_magnitude(rng, n, d):
    return noise(rng, n, d) * 10.0 ** rng.integers(-324, rng.choice([-30, 1, 140]), (n, d))


def tiny(rng, n, d):
    """The bulk's squares vanish; one ordinary row keeps the data from being refused."""
    X = blobs(rng, n, d) * rng.choice([1e-42, 1e-22, 1e-161, 1e-200])
    X[rng.integers(n)] = 1
    return X


KINDS = [
    *(noise, blobs, ties, decimals, near_ties, duplicates, offset, far_groups, outliers),
    *(heavy_tails, unscaled_columns, every_magnitude, tiny),
]


def as_dtype(X, dtype):
    if dtype.kind == "b":
        return np.median(X) < X
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.clip(np.round(X * 8), info.min, min(info.max, 2**63 - 1024)).astype(dtype)
    largest = min(float(ml_dtypes.finfo(dtype).max), 1e150)
    return np.clip(X, -largest, largest).astype(dtype)


def random_weights(rng, n):
    weights = [
        lambda: rng.integers(0, 4, n).astype(float),
        lambda: rng.random(n),
        lambda: rng.random(n) * 10.0 ** rng.integers(-320, 300, n),
    ][rng.integers(3)]()
    weights[rng.integers(n)] = 1
    return weights


def random_problem(rng, kind, dtype):
    """X, k, init and options, in an awkward shape."""
    n = int(rng.choice([1, 2, 15, 33, 130, 199, 300], p=[0.03, 0.04, 0.08, 0.15, 0.2, 0.25, 0.25]))
    d = int(rng.choice([1, 2, 3, 4, 7, 15, 17, 33, 70]))
    k = min(n, int(rng.choice([1, 2, 3, 5, 16, 17, 37, 70])))
    X = as_dtype(kind(rng, n, d), dtype)
    if dtype == np.float64 and n < 15:
        X[0] = 1
    init = X[rng.choice(n, k, replace=rng.random() < 0.3)].astype(np.float64)
    if rng.random() < 0.2:
        init[rng.integers(k)] = rng.choice([0, 1e4, -1e30])
    options = {"max_iter": int(rng.choice([1, 3, 12])), "n_threads": int(rng.integers(1, 4))}
    if rng.random() < 0.3:
        options["sample_weight"] = random_weights(rng, n)
    if rng.random() < 0.15:
        options["tol"] = 0.01
    return X, k, init, options


def squares_vanish(X, weights):
    """Whether the guide's limits rule out these rows, which may be sparse or a list of shards."""
    rows = np.concatenate(X) if isinstance(X, list) else X
    rows = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows, np.float64)
    rows = rows if weights is None else rows[np.asarray(weights) > 0]
    return 0 < np.ptp(rows, axis=0).max() < 1e-150


def trace(X, k, init, backend, **options):
    """Everything that a fit shows of itself, in a form that == compares bit for bit."""
    steps = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = gpukmeans.fit(X, k, init, backend=backend, callback=steps.append, **options)
        except ValueError as error:
            if "vanish" not in str(error) or not squares_vanish(X, options.get("sample_weight")):
                raise
            return {"refused": str(error)}
    assert all("distinct rows" in str(warning.message) for warning in caught), caught[0]
    assert result.backend.startswith(backend if isinstance(backend, str) else backend[0])
    np.testing.assert_array_equal(result.predict(X), result.labels)
    return {
        "moved": [step.moved for step in steps],
        "labels": result.labels.tolist(),
        "rounds": [step.centers.tobytes() for step in steps],
        "centers": (result.centers.dtype, result.centers.shape, result.centers.tobytes()),
        "distances": result.distances.tolist(),
        "sizes": result.sizes.tolist(),
        "scalars": (result.inertia, result.n_iter, result.converged, len(caught)),
    }


@functools.lru_cache(maxsize=2000)
def _known_trace(digest):
    """Empty at first, for `reference_trace` to fill."""
    return {}


def reference_trace(X, k, init, **options):
    """Every route asks about the same problems, and the reference is the slowest to answer."""
    if isinstance(init, str):  # A named start depends on constants that tests change.
        return trace(X, k, init, "numpy", **options)
    problem = X, getattr(X, "strides", None), k, init, options
    known = _known_trace(hashlib.sha256(pickle.dumps(problem)).digest())
    if not known:
        known.update(trace(X, k, init, "numpy", **options))
    return known


def assert_equals_reference(X, k, init, backend, **options):
    """A refusal passes only for rows that must be refused, which `trace` makes sure of."""
    got, expected = trace(X, k, init, backend, **options), reference_trace(X, k, init, **options)
    assert [part for part in expected if got.get(part) != expected[part]] == []


def on_bisectors(rng, centers, n, nudge):
    """Rows all but equally far from two centres, and no nearer to a third than chance has it."""
    first = rng.integers(len(centers), size=n)
    a, b = centers[first], centers[first ^ 1]
    axis, aside = b - a, noise(rng, n, centers.shape[1]) * np.abs(b - a).mean()
    unit = axis / np.abs(axis).max(axis=1, keepdims=True)
    aside -= unit * ((aside * unit).sum(axis=1) / (unit * unit).sum(axis=1))[:, None]
    return (a + b) / 2 + aside + axis * nudge * rng.normal(size=(n, 1))


def all_distances(model, X, dtype):
    """What `KMeans.transform` gives, for any model and any X."""
    predictor, prepared = model._query(X)
    return predictor.all_distances(prepared.data, np.dtype(dtype))
