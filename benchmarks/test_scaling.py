"""Our own time and memory, as threads and rows grow. The data needs no network."""

import numpy as np

from benchmarks.datasets import starting_centers
from benchmarks.peers import ours

SHAPES = [("pixels", 64), ("patches", 200), ("sift", 16), ("sift", 1024)]


def pytest_generate_tests(metafunc):
    most = metafunc.config.getoption("threads")
    fewer = [(count, 1) for count in (1, 2, 8) if count < most]
    metafunc.parametrize("name, k", SHAPES)
    metafunc.parametrize("count, copies", [*fewer, (most, 1), (most, 4)])


def test_scaling(measure, load, name, k, count, copies):
    X = load(name)
    column = f"{count} thread{'s' * (count > 1)}" + f", {copies}× rows" * (copies > 1)
    case = f"{name} {len(X):,}×{X.shape[1]} {X.dtype}, k = {k}"
    job = ours(np.tile(X, (copies, 1)), starting_centers(X, k), 25, count)
    measure("Scaling", case, column, job)
