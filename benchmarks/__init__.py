"""Benchmarks beside the peers. Speed targets live here, never in the tests."""
