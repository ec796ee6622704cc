"""Limits on the clusters' sizes, and centres that never move."""
