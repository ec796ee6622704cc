"""Our own time and memory, as rows and threads grow."""

import numpy as np
import pytest

from benchmarks.datasets import starting_centers
from benchmarks.peers import ours

SHAPES = [("delays", 50), ("raw-flights", 30), ("patches", 200)]


@pytest.mark.parametrize(("copies", "one_thread"), [(1, True), (1, False), (10, False)])
@pytest.mark.parametrize(("name", "k"), SHAPES)
def test_scaling(measure, load, threads, name, k, copies, one_thread):
    X = load(name)
    start, threads = starting_centers(X, k), 1 if one_thread else threads
    column = f"{copies}× rows, {threads} thread{'s' * (threads > 1)}"
    case = f"{name} {len(X):,}×{X.shape[1]} {X.dtype}, k = {k}"
    measure("Scaling", case, column, ours(np.tile(X, (copies, 1)), start, 25, threads))
