"""Seeded problems on which a start that works from samples, or from a few moves, can go wrong."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Rng = np.random.Generator
# Rows × centres × (columns + 8) in all of a problem, so that hundreds run in minutes.
MOST_PRODUCTS = 3e8
MOST_CENTER_VALUES = 500_000


class Problem(NamedTuple):
    """One table for `fit`, or several for `fit_batch`."""

    name: str
    tables: list[Any]
    weights: list[np.ndarray | None]
    k: int


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def zipf_labels(rng: Rng, n: int, groups: int, power: float) -> np.ndarray:
    """Every group has a row, and the size of the i-th falls as 1 / i**power."""
    odds = np.arange(1.0, groups + 1) ** -power
    labels = np.r_[np.arange(groups), rng.choice(groups, n, p=odds / odds.sum())][:n]
    return rng.permutation(labels) if rng.random() < 0.7 else np.sort(labels)


def blobs(rng: Rng, n: int, d: int, k: int, power: float = 0) -> np.ndarray:
    groups = max(2, round(k * rng.choice([0.25, 0.5, 1, 1, 2])))
    labels = zipf_labels(rng, n, groups, power)
    widths = rng.lognormal(0, rng.choice([0, 0, 0.7]), (groups, 1))
    means = rng.normal(size=(groups, d)) * log_uniform(rng, 2, 30)
    return means[labels] + widths[labels] * rng.normal(size=(n, d))


def skewed_sizes(rng: Rng, n: int, d: int, k: int) -> np.ndarray:
    return blobs(rng, n, d, k, rng.uniform(1, 2.5))


def missing_cells(rng: Rng, n: int, d: int, k: int) -> np.ndarray:
    """Some cells hold a code for a missing value."""
    X = blobs(rng, n, d, k, rng.choice([0, 1]))
    cells = max(1, round(n * log_uniform(rng, 3e-4, 3e-2)))
    X.flat[rng.integers(X.size, size=cells)] = rng.choice([-9999, -999, 1e6])
    return X


def far_rows(rng: Rng, n: int, d: int, k: int) -> np.ndarray:
    """Rows and small groups, at distances of many scales."""
    X = blobs(rng, n, d, k, rng.choice([0, 1])) if rng.random() < 0.7 else rng.random((n, d))
    scale, spread = X.std() * log_uniform(rng, 5, 1000), rng.choice([0, 1, 2])
    for _ in range(round(k * log_uniform(rng, 0.1, 3)) + 1):
        rows = rng.integers(n, size=rng.choice([1, 1, 2, 10]))
        X[rows] += rng.normal(size=d) * scale * rng.lognormal(0, spread)
    return X


def duplicates(rng: Rng, n: int, d: int, k: int) -> np.ndarray:
    distinct = min(n, round(k * log_uniform(rng, 1.2, 10)) + 1)
    return rng.normal(size=(distinct, d))[zipf_labels(rng, n, distinct, rng.uniform(0.5, 2.5))]


def heavy_tails(rng: Rng, n: int, d: int, k: int) -> np.ndarray:
    noise = rng.normal(size=(n, d))
    match rng.integers(5):
        case 0:
            return noise * rng.lognormal(0, rng.uniform(0.5, 2), (n, 1))
        case 1:
            return np.exp(noise * rng.uniform(0.7, 2.5))
        case 2:
            return rng.standard_t(rng.uniform(1, 4), (n, d))
        case 3:
            return np.floor(rng.pareto(rng.uniform(1.2, 3), (n, d)))
    return blobs(rng, n, d, k) + noise / np.abs(rng.normal(size=(n, 1))) ** rng.uniform(0.3, 1)


DENSE = (missing_cells, far_rows, skewed_sizes, duplicates, heavy_tails)


def documents(rng: Rng, n: int, d: int, k: int) -> Any:
    """Counts of words, from topics of unequal size, in texts of unequal length."""
    topics, d = max(2, round(k * rng.choice([0.5, 1, 2]))), round(log_uniform(rng, 50, 30_000))
    d = min(d, MOST_CENTER_VALUES // k)
    lengths = np.ceil(rng.lognormal(2.5, rng.uniform(0.2, 1.2), n)).astype(int)
    rows = np.arange(n).repeat(lengths)
    labels = zipf_labels(rng, n, topics, rng.uniform(0, 1.5))[rows]
    shifts = rng.integers(d, size=topics)[labels] * (rng.random(len(rows)) < rng.uniform(0.4, 0.9))
    columns = (rng.zipf(1.3, len(rows)) + shifts) % d
    X = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n, d))
    if rng.random() < 0.5:
        X.data /= np.sqrt(X.power(2).sum(axis=1)).repeat(np.diff(X.indptr))
    return X


def categories(rng: Rng, n: int, d: int, k: int) -> Any:
    """One-hot codes of a few columns, whose values are unequally common."""
    sizes = rng.integers(k + 2, 4 * k + 8, size=rng.integers(1, 6))
    codes = [np.eye(size)[zipf_labels(rng, n, size, rng.uniform(0.5, 2))] for size in sizes]
    return sparse.csr_array(np.hstack(codes))


def mostly_zeros(rng: Rng, n: int, d: int, k: int) -> Any:
    X = DENSE[rng.integers(len(DENSE))](rng, n, d, k)
    return sparse.csr_array(X * (np.abs(X) >= np.quantile(np.abs(X), rng.uniform(0, 0.8))))


def uneven_weights(rng: Rng, n: int) -> np.ndarray:
    match rng.integers(4):
        case 0:
            return rng.lognormal(0, rng.uniform(1, 3), n)
        case 1:
            return np.minimum(rng.zipf(rng.uniform(1.5, 2.5), n), 1e6)
        case 2:
            return np.where(rng.random(n) < log_uniform(rng, 1e-3, 0.1), 1e4, 1)
    return rng.integers(4, size=n) * 1.0


Maker = Callable[[Rng, int, int, int], Any]
FAMILIES: dict[str, tuple[Maker, ...]] = {
    **{maker.__name__.replace("_", " "): (maker,) for maker in DENSE},
    "many columns": (missing_cells, far_rows, skewed_sizes, heavy_tails),
    "weights": (blobs, *DENSE),
    "batches": (blobs, *DENSE),
    "sparse rows": (documents, documents, categories, mostly_zeros),
}


def family_of(seed: int) -> str:
    return list(FAMILIES)[seed % len(FAMILIES)]


def hard_problem(seed: int) -> Problem:
    """The families take turns."""
    rng, family = np.random.default_rng(seed), family_of(seed)
    maker = FAMILIES[family][rng.integers(len(FAMILIES[family]))]
    count = int(rng.choice([3, 12, 24])) if family == "batches" else 1
    while True:
        n, k = round(log_uniform(rng, 300, 200_000)), round(log_uniform(rng, 2, 300))
        d = int(rng.choice([1, 2, 3, 4, 8, 16, 32, 48, 128]))
        if family == "many columns":
            n, k, d = max(n, 5000), k + 16, int(rng.choice([24, 48, 128, 256]))
        if n >= 8 * k and count * n * (k + 30) * (d + 8) <= MOST_PRODUCTS:
            break
    tables = [maker(rng, n, d, k) for _ in range(count)]
    weighted = family == "weights" or (len(FAMILIES[family]) > 1 and rng.random() < 0.2)
    weights = [uneven_weights(rng, n) if weighted else None for _ in tables]
    shape = "×".join(map(str, (count,) * (count > 1) + tables[0].shape))
    name = f"{maker.__name__.replace('_', ' ')}{', weighted' * weighted}, {shape}, k = {k}"
    return Problem(name, tables, weights, k)
