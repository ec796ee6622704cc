"""The CUDA backend: Numba-CUDA kernels launched through CuPy."""
