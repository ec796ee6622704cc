"""The CPU engine: Numba kernels on a thread pool."""
