"""Exact k-means on NVIDIA GPUs and CPUs."""

from . import datasets
from ._batch import Batch, fit_batch
from ._fit import fit
from ._model_file import load
from ._result import Clustering, Step
from ._scaling import Scaling

__all__ = ["Batch", "Clustering", "Scaling", "Step", "datasets", "fit", "fit_batch", "load"]
