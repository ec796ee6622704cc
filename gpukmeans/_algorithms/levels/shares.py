"""Share a level's clusters among its parents, before any of them is fitted."""

import numpy as np

# The claims are at least this share of the largest, so that they can take what the others cannot.
LEAST_CLAIM = 2.0**-100
BISECTIONS = 64


def shares_by_inertia(total: int, inertias: np.ndarray, rows: np.ndarray, d: int) -> np.ndarray:
    """Each parent gets at least one cluster, and at most one for each of its `rows`.

    With k clusters, a smooth density keeps about k^(-2/d) of its inertia (Zador). Then one cluster
    more is worth the same in every parent if k is in proportion to inertia^(d / (d + 2)).
    """
    return apportion(total, inertias ** (d / (d + 2)), np.ones_like(rows), np.maximum(rows, 1))


def even_edges(total: int, parents: int) -> np.ndarray:
    """Under size limits, parent p gets the clusters from edges[p] to edges[p + 1]."""
    return np.arange(parents + 1) * total // parents


def apportion(total: int, claims: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to `total`, in proportion to the claims as far as their bounds
    allow. The largest remainders round up.
    """
    claims = np.maximum(claims / (claims.max() or 1), LEAST_CLAIM)
    low, high = 1.0, total / LEAST_CLAIM
    for _ in range(BISECTIONS):
        middle = (low * high) ** 0.5
        if np.clip(middle * claims, least, most).sum() <= total:
            low = middle
        else:
            high = middle
    quotas = np.clip(low * claims, least, most)
    shares = quotas.astype(np.int64)
    shares[np.argsort(shares - quotas, kind="stable")[: total - shares.sum()]] += 1
    return shares
