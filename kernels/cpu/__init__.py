"""Numba kernels with explicit vectors. They hold no lock and start no thread."""
