"""Zhou's worked example (Machine Learning, section 9.4.1), in both of its printed versions."""

import subprocess
import sys

import numpy as np
import pytest

import gpukmeans

X = gpukmeans.datasets.watermelon()

# For each round: its labels, and the means and inertia after its update.
X27_ROUND = (
    "333311111122111211113313333333",
    [(0.473143, 0.214286), (0.393667, 0.066), (0.623462, 0.387923)],
    0.699167392,
)
X24_LAST_ROUND = (
    "331312121222112112221333333333",
    [(0.632556, 0.161667), (0.334556, 0.214111), (0.6005, 0.404917)],
    0.412567250,
)
ROUNDS = {
    27: [X27_ROUND, X27_ROUND],
    24: [
        (
            "331311111122113211113313333333",
            [(0.492714, 0.206714), (0.393667, 0.066), (0.602385, 0.396077)],
            0.731926381,
        ),
        (
            "333311111222111112113313333333",
            [(0.508846, 0.199), (0.2975, 0.15275), (0.623462, 0.387923)],
            0.625925596,
        ),
        (
            "333311111222112112223313333333",
            [(0.5634, 0.1719), (0.310143, 0.211286), (0.623462, 0.387923)],
            0.498607740,
        ),
        X24_LAST_ROUND,
        X24_LAST_ROUND,
    ],
}


def spell(labels):
    return "".join(str(label + 1) for label in labels)


@pytest.mark.parametrize("third", ROUNDS)
def test_round_by_round(backend, third):
    centers = start = X[[6 - 1, 12 - 1, third - 1]]
    steps = []
    result = gpukmeans.fit(X, 3, start, backend=backend, callback=steps.append)
    for step, (labels, means, error) in zip(steps, ROUNDS[third], strict=True):
        assigned = gpukmeans.fit(centers, 3, centers, backend=backend).predict(X)
        assert spell(assigned) == labels
        np.testing.assert_allclose(step.centers, means, atol=5e-7, rtol=0)
        assert np.square(X - step.centers[assigned]).sum() == pytest.approx(error, abs=5e-10)
        centers = step.centers
    assert (spell(result.labels), result.n_iter, result.converged) == (labels, len(steps), True)
    assert result.inertia == pytest.approx(error, abs=5e-10)


def test_the_data_gives_the_printed_distances():
    assert (X.shape, X.dtype) == ((30, 2), np.float64)
    distances = np.linalg.norm(X[0] - X[[5, 11, 26]], axis=1)
    np.testing.assert_allclose(distances, [0.369, 0.506, 0.16544], atol=5e-4)


def test_demo_prints_every_round_and_needs_no_compiler():
    command = [sys.executable, "-X", "importtime", "-m", "gpukmeans", "demo"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    for number, (_, _, error) in enumerate(ROUNDS[24], 1):
        (line,) = (line for line in run.stdout.splitlines() if line.startswith(f"Round {number}"))
        assert line.endswith(f"inertia = {error:.6f}")
    assert "(0.633, 0.162)  x3 x5 x7 x9 x13 x14 x16 x17 x21\n" in run.stdout
    assert run.stdout.endswith("inertia = 0.412567\n")
    imported = {line.split("|")[-1].strip().split(".")[0] for line in run.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"numba", "llvmlite", "cupy", "cuda"}
