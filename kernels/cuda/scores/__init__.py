"""Kernels that judge a clustering."""
