"""The CPU backend: Numba kernels on a thread pool."""
