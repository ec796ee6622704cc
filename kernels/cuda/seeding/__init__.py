"""The passes of k-means++."""
