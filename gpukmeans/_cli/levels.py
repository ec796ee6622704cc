"""`gpukmeans fit` with several numbers for -k: a tree, or residual codes."""

from argparse import Namespace
from typing import Any

import numpy as np

import gpukmeans
from gpukmeans._io.preparation.prepared import Prepared


def check(options: Namespace) -> None:
    in_levels = isinstance(options.k, tuple)
    if options.residual and not in_levels:
        raise ValueError("--residual needs each level's number of clusters, as in -k 256,256")
    if options.residual and options.metric != "euclidean":
        raise ValueError(f"--residual is Euclidean, and cannot take --metric {options.metric}")
    if options.plot and in_levels:
        raise ValueError("--plot draws one level, so give -k one number")


def cluster(X: Prepared, options: Namespace, settings: dict[str, Any]) -> gpukmeans.Levels:
    if options.residual:
        return gpukmeans.fit_residual(X, options.k, **settings)
    return gpukmeans.fit_tree(X, options.k, metric=options.metric, **settings)


def assigned(model: gpukmeans.Levels, labels: np.ndarray) -> dict[str, Any]:
    """What `predict` says of the labels that it found."""
    ks = [len(centers) for centers in model.centers]
    sizes = [np.bincount(own + 1, minlength=k + 1)[1:] for own, k in zip(labels.T, ks, strict=True)]
    return {"kind": model.kind, "ks": ks, "sizes": [own.tolist() for own in sizes]}


def findings(model: gpukmeans.Levels, scaled: bool) -> dict[str, Any]:
    """The centres are left to the model's file, since there may be millions."""
    return {
        "kind": model.kind,
        "ks": [len(centers) for centers in model.centers],
        "metric": model.metric,
        "scaled": scaled,
        "backend": model.backend,
        "inertia": model.inertia.tolist(),
        "collisions": model.collisions,
        "sizes": [sizes.tolist() for sizes in model.sizes],
    }
