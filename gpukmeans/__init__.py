"""Exact k-means on NVIDIA GPUs and CPUs."""

from typing import TYPE_CHECKING

from . import _checkout, _forks, datasets, plot  # noqa: F401  The first two act on import.
from ._batch import Batch, fit_batch
from ._choice import Choice
from ._choose import choose_k
from ._fit import fit
from ._model_file import load
from ._result import Clustering, Step
from ._scaling import Scaling
from ._scores import Scores

if TYPE_CHECKING:
    from ._estimator import KMeans as KMeans

# Without KMeans, so that `import *` does not need scikit-learn.
__all__ = [
    "Batch",
    "Choice",
    "Clustering",
    "Scaling",
    "Scores",
    "Step",
    "choose_k",
    "datasets",
    "fit",
    "fit_batch",
    "load",
    "plot",
]


def __getattr__(name: str) -> type:
    if name != "KMeans":
        raise AttributeError(f"module 'gpukmeans' has no attribute {name!r}")
    try:
        from ._estimator import KMeans
    except ImportError as error:
        raise ImportError(
            f"gpukmeans.KMeans needs scikit-learn 1.6 or later ({error}). "
            "Run `pip install 'scikit-learn>=1.6'`."
        ) from error
    return KMeans
