"""Exact k-means on NVIDIA GPUs and CPUs."""

from . import datasets
from ._fit import fit
from ._model_file import load
from ._result import Clustering, Step
from ._scaling import Scaling

__all__ = ["Clustering", "Scaling", "Step", "datasets", "fit", "load"]
