"""25 rounds from the same centres, each library's own preparation included."""

import pytest

from benchmarks.datasets import starting_centers
from benchmarks.peers import LIBRARIES
from benchmarks.quality import error_of

ROUNDS = 25
SHAPES = {
    "Rounds, on the data used for tuning": [
        *(("pixels", 16), ("pixels", 256), ("flights", 8), ("flights", 100)),
        *(("sift", 32), ("sift", 1024), ("tokens", 1024), ("gpt2", 256)),
        *(("weights", 2), ("weights", 16), ("delays", 50), ("subvectors", 256), ("weather", 12)),
        *(("raw-flights", 200), ("tiny-patches", 16_384), ("patches", 10), ("patches", 500)),
        *(("bert", 1000), ("roberta", 100), ("large-patches", 64)),
        *(("noise-24", 40), ("noise-512", 400)),
    ],
    "Rounds, on other data": [
        *(("air-times", 5), ("superpixels", 300), ("filters", 6), ("filters", 128)),
        *(("gradients", 24), ("gradients", 1000), ("lognormal-48", 15), ("noise-200", 4)),
        *(("whisper", 12), ("whisper", 600), ("t5", 50), ("contextual", 256)),
    ],
}


def pytest_generate_tests(metafunc):
    shapes = [(table, *shape) for table, some in SHAPES.items() for shape in some]
    if path := metafunc.config.getoption("npy"):
        shapes = [("Rounds, on your data", path.stem, metafunc.config.getoption("clusters"))]
    metafunc.parametrize("table, name, k", shapes, ids=[f"{name}-{k}" for _, name, k in shapes])
    metafunc.parametrize("library", LIBRARIES)


def test_rounds(measure, benchmark, load, threads, table, name, k, library):
    module, prepare, fewest_columns = LIBRARIES[library]
    pytest.importorskip(module)
    X = load(name)
    if X.shape[1] < fewest_columns:
        pytest.skip(f"{library} is made for more columns")
    start = starting_centers(X, k)
    case = f"{name} {len(X):,}×{X.shape[1]} {X.dtype}, k = {k}"
    job, rehearsal = prepare(X, start, ROUNDS, threads), prepare(X, start, 1, threads)
    centers, rounds = measure(table, case, library, job, rehearsal, shortened=ROUNDS / 3)
    benchmark.extra_info.update(rounds=rounds, error=error_of(X, centers))
