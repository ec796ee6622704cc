"""Every CPU route, compiled for the plainest processor, in a process of its own."""

import numpy as np
import pytest

from gpukmeans._backends import reference
from tests.support import problems
from tests.support.processes import run_python
from tests.support.routes import CPU_ROUTES, take_route


@pytest.mark.long
def test_a_processor_with_no_vector_extensions_and_every_index_checked():
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_BOUNDSCHECK": "1"}
    assert int(run_python("-m", __name__, **variables)) > 100


def assert_auto_start_gives_nearest_labels(rows, k, backend, options):
    found = problems.trace(rows, k, "auto", backend, random_state=0, **options)
    dtype, shape, values = found["centers"]
    centers = np.frombuffer(values, dtype).reshape(shape)
    assert found["labels"] == reference.nearest(rows, centers).tolist()


if __name__ == "__main__":
    compared = 0
    for route in CPU_ROUTES:
        for seed, kind in enumerate(problems.KINDS * 2):
            rng = np.random.default_rng(seed)
            rows, k, init, options = problems.random_problem(rng, kind, problems.DTYPES[seed % 3])
            with take_route(route) as backend:
                problems.assert_equals_reference(rows, k, init, backend, **options)
                assert_auto_start_gives_nearest_labels(rows, k, backend, options)
            compared += 1
    print(compared)
