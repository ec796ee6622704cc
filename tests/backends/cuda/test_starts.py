"""The steps of the starts that the card takes for the host."""

from collections import Counter

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._algorithms.starts import annealing, kmeans_plus_plus
from gpukmeans._algorithms.starts.coreset import draw_coreset
from gpukmeans._algorithms.starts.moves import WeightedCenters
from gpukmeans._algorithms.starts.samples import Population
from gpukmeans._backends.cuda import first_use
from gpukmeans._backends.cuda.step_trials import StepTrial
from gpukmeans._backends.reference import squared_distances
from gpukmeans.kernels.cuda.seeding import plus_plus
from tests.support import problems
from tests.support.cuda_datasets import open_batch
from tests.support.cuda_routes import emulated

X = problems.noise(np.random.default_rng(0), 1500, 6).astype(np.float32)


def downloads_of(work, cupy):
    """Their sizes, the second time, when the trials have run."""
    work()
    cupy.log.clear()
    work()
    return [event.detail for event in cupy.log if event.kind == "download"]


def test_mini_batches_are_read_back_once(monkeypatch):
    monkeypatch.setattr(annealing, "POLISH_STEPS", (6, 6))
    start, rng = WeightedCenters(X[None, :5], np.zeros((1, 5))), np.random.default_rng(0)
    with emulated() as cupy:
        population = Population.of(open_batch([X], 5))
        sizes = downloads_of(lambda: annealing.polish(population, start, rng), cupy)
    assert sizes == [8 * X[:5].size, 8 * 5]


def test_a_batch_of_seeds_is_read_back_once():
    with emulated() as cupy:
        dataset, rng = open_batch([X[:200]], 12), np.random.default_rng(0)
        sizes = Counter(downloads_of(lambda: kmeans_plus_plus(dataset, rng), cupy))
    assert (sizes[8 * (1 + 6 + 1)], sizes.total()) == (11, 13)


def test_a_coreset_is_the_hosts_and_only_its_pool_crosses_the_bus(monkeypatch):
    monkeypatch.setattr("gpukmeans._algorithms.starts.coreset.POOL_ROWS", 100)
    parts = [X[:900] * np.where(np.arange(900) == 7, 1e4, 1)[:, None].astype("f4"), X[900:]]
    centers, found = np.array([X[:4], X[4:8]]), []
    with emulated() as cupy:
        dataset = open_batch(parts, 4)

        def draw():
            found.append(
                draw_coreset(Population.of(dataset), centers, 50, np.random.default_rng(0))
            )

        assert max(downloads_of(draw, cupy)) <= 2 * 8 * 2 * 101
        dataset.choices = dataset.choices._replace(takes=lambda *_: False)
        draw()
    own, hosts = found[1:]
    assert 7 in own.rows[0]
    assert own.rows[own.weights > 0].tolist() == hosts.rows[hosts.weights > 0].tolist()
    np.testing.assert_allclose(own.weights, hosts.weights)
    np.testing.assert_allclose(own.estimated, hosts.estimated)


def wrong_d2_after_a_batch():
    """The rows lie all but midway between the first seed and the next, which is row 1."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 6)) * [1e-8, 1, 1, 1, 1, 1] + [0.3, 0, 0, 0, 0, 0]
    rows[:2] = [[-0.7, 0, 0, 0, 0, 0], [1.3, 0, 0, 0, 0, 0]]
    dataset = open_batch([rows], 3)
    seeding = dataset.seeding()
    seeding.add_seeds(rows[None, :1])
    points, _ = seeding.propose(dataset, np.zeros((1, 1, 1)), np.zeros((1, 1)))
    assert points[0, 0].tolist() == rows[1].tolist()
    (drawn,), (d2,) = seeding.draw(np.linspace(0, 0.999, 300)[None])
    return np.count_nonzero(d2 != squared_distances(rows[drawn, None], rows[:2]).min(axis=1))


def test_the_marks_keep_every_seed_that_is_nearer(cupy):
    assert wrong_d2_after_a_batch() == 0


def test_the_marks_need_their_margin(cupy, monkeypatch):
    wrong_d2_after_a_batch()  # The trial runs now.
    monkeypatch.setattr(plus_plus, "MARK_MARGIN", 0.0)
    monkeypatch.setattr(
        plus_plus, "_take_gains", plus_plus.device_function(plus_plus._take_gains.py_func)
    )
    monkeypatch.setattr(plus_plus, "estimate_gains", plus_plus.estimate_gains.__wrapped__)
    assert wrong_d2_after_a_batch() > 0


def test_a_step_that_fails_its_trial_is_left_to_the_host(cupy, monkeypatch):
    def fault_of(option, trial, gpu):
        return "went wrong" if isinstance(trial, StepTrial) else None

    expected = fit(X[:200], 4, "k-means++", max_iter=1, random_state=0, backend="cuda")
    monkeypatch.setattr(first_use, "_fault_of", fault_of)
    monkeypatch.setattr(first_use, "_reported", set())
    with pytest.warns(UserWarning, match=r"for k-means\+\+ went wrong.*set aside"):
        result = fit(X[:200], 4, "k-means++", max_iter=1, random_state=0, backend="cuda")
    assert result.centers.tolist() == expected.centers.tolist()
