"""Dispatch, and one engine each for NumPy, the CPU and CUDA."""
