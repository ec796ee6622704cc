"""Numba-CUDA kernels, over a small table of inline-PTX primitives."""
