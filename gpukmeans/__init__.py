"""Exact k-means on NVIDIA GPUs and CPUs."""
