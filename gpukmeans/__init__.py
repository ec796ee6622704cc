"""Exact k-means on NVIDIA GPUs and CPUs."""

from typing import TYPE_CHECKING

from . import datasets, plot
from ._algorithms.scores.table import Scores
from ._api import pickles as _pickles  # noqa: F401  It acts on import.
from ._api.batch import Batch, fit_batch
from ._api.choice import Choice
from ._api.choose_k import choose_k
from ._api.description import Description
from ._api.fit import fit
from ._api.fit_levels import fit_residual, fit_tree
from ._api.levels import Levels
from ._api.prepared_predictor import PreparedPredictor
from ._api.results import Clustering, Step, load
from ._api.silhouette import silhouette
from ._io.scaling import Scaling

if TYPE_CHECKING:
    from ._api.estimator import KMeans as KMeans

# Without KMeans, so that `import *` does not need scikit-learn.
__all__ = [
    "Batch",
    "Choice",
    "Clustering",
    "Description",
    "Levels",
    "PreparedPredictor",
    "Scaling",
    "Scores",
    "Step",
    "choose_k",
    "datasets",
    "fit",
    "fit_batch",
    "fit_residual",
    "fit_tree",
    "load",
    "plot",
    "silhouette",
]


def __getattr__(name: str) -> type:
    if name != "KMeans":
        raise AttributeError(f"module 'gpukmeans' has no attribute {name!r}")
    try:
        from ._api.estimator import KMeans
    except ImportError as error:
        raise ImportError(
            f"gpukmeans.KMeans needs scikit-learn 1.6 or later ({error}). "
            "Run `pip install 'scikit-learn>=1.6'`."
        ) from error
    return KMeans
