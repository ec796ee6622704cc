"""The CUDA engine: Numba-CUDA kernels launched through CuPy."""
