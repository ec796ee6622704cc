"""Exact k-means on NVIDIA GPUs and CPUs."""

from . import datasets
from ._fit import fit
from ._result import Clustering, Step

__all__ = ["Clustering", "Step", "datasets", "fit"]
