"""The host's memory for size limits. It reaches the rows only through a `Dataset`."""
