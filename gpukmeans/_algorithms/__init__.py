"""The algorithms, written once over the protocols that every backend implements."""
