"""Clusterings in several levels: trees, and residual codes. Both are made of calls to `solve`."""
