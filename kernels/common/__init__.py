"""Scalar code that the CPU and the GPU both compile, and the cache of compiled kernels."""
