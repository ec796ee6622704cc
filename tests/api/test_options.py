"""`fit`'s options, and the result."""

import numpy as np
import pytest

import gpukmeans
from gpukmeans import fit
from tests.support import problems

X = problems.noise(np.random.default_rng(0), 300, 3)


@pytest.mark.parametrize("dtype", problems.DTYPES, ids=str)
def test_types_of_the_result(dtype):
    result = fit(problems.as_dtype(X, dtype), 3, random_state=0)
    narrow = dtype.name in ("float32", "float16", "bfloat16", "bool") or dtype.itemsize <= 2
    assert result.centers.dtype == (np.float32 if narrow else np.float64)
    assert result.centers.flags.c_contiguous
    assert (result.labels.dtype, result.distances.dtype) == (np.int32, np.float64)
    assert (result.sizes.dtype, result.sizes.shape) == (np.int64, (3,))
    scalars = (result.inertia, result.n_iter, result.converged, result.backend)
    assert list(map(type, scalars)) == [float, int, bool, str]


def test_tol_stops_at_the_first_small_shift(backend):
    steps = []
    fit(X, 8, X[:8], backend=backend, callback=steps.append)
    path = np.array([X[:8], *(step.centers for step in steps)])
    shares = np.square(np.diff(path, axis=0)).sum(axis=(1, 2)) / X.var(axis=0).mean()
    for tol in (shares[2] * 1.0001, shares[2] * 0.9999):
        result = fit(X, 8, X[:8], tol=tol, backend=backend)
        assert (result.n_iter, result.converged) == (np.argmax(shares <= tol) + 1, True)
        assert result.n_iter < len(steps)
        np.testing.assert_array_equal(result.predict(X), result.labels)


def test_the_callback_sees_each_round_and_can_stop_all_the_runs(backend):
    steps = []

    def stop_at_three(step):
        steps.append(step)
        step.centers[:] = 0
        return step.number == 3

    result = fit(X, 8, "random", n_init=4, random_state=0, backend=backend, callback=stop_at_three)
    assert [step.number for step in steps] == [1, 2, 3]
    assert steps[0].moved == 300 > steps[1].moved > 0
    assert (result.n_iter, result.converged) == (3, False)
    three_rounds = fit(X, 8, "random", random_state=0, max_iter=3, backend=backend)
    assert result.centers.tolist() == three_rounds.centers.tolist()
    assert result.labels.tolist() == three_rounds.labels.tolist()


@pytest.mark.parametrize(("answer", "stops"), [(np.True_, True), (3, False), ("ok", False)])
def test_only_true_stops_the_fit(answer, stops):
    class Recorder(list):
        def __call__(self, step):
            self.append(step)
            return answer

    steps = Recorder()
    result = fit(X, 8, X[:8], callback=steps)
    assert (len(steps), result.converged) == (result.n_iter, not stops)


def test_the_callers_numpy_errors_apply_to_the_callback_alone(backend):
    weights, seen = np.exp(-740 * np.random.default_rng(0).random(300)), []
    rows = X * np.array([1, 1e-170, 1e-320])
    with np.errstate(all="raise"):
        options = {"sample_weight": weights, "tol": 1e-9, "backend": backend}
        result = fit(rows, 4, callback=lambda _: seen.append(np.geterr()["under"]), **options)
        np.testing.assert_array_equal(result.predict(rows), result.labels)
    assert set(seen) == {"raise"}


def test_n_init_keeps_the_best_run_whole(backend):
    rng = np.random.default_rng(1)
    runs = [fit(X, 8, "random", max_iter=3, random_state=rng, backend=backend) for _ in range(5)]
    best = min(runs, key=lambda run: run.inertia)
    assert best not in (runs[0], runs[-1])
    result = fit(X, 8, "random", max_iter=3, n_init=5, random_state=1, backend=backend)
    for part in ("centers", "labels", "distances", "sizes", "inertia", "n_iter"):
        np.testing.assert_array_equal(getattr(result, part), getattr(best, part))


def test_an_inertia_past_float64_is_infinite(backend):
    result = fit([-1e150, 1e150], 1, sample_weight=[1e300, 1e300], backend=backend)
    assert (result.centers.item(), result.inertia) == (0, np.inf)


@pytest.mark.parametrize(
    "option",
    [
        *({"k": k} for k in (0, -1, 2.0, True, "3", None)),
        *({"tol": tol} for tol in (-1, np.nan, "0")),
        {"init": "kmeans++"},
        {"max_iter": 0},
        {"n_init": 0},
        {"n_threads": 0},
        {"random_state": -1},
        {"random_state": "seed"},
        {"callback": 3},
        *({"backend": name} for name in ("gpu", "cuda:x", "cuda:-1", None)),
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        fit(X, **{"k": 3, **option})


def test_too_many_rows_are_refused_at_once():
    with pytest.raises(ValueError, match="limits are 2147483647 rows"):
        fit(np.broadcast_to(np.float32(0), (2**31, 1)), 2)


def test_predict_checks_its_rows(backend):
    result = fit(X, 3, X[:3], backend=backend)
    assert result.predict(X[:1]).tolist() == result.labels[:1].tolist()
    assert result.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="the centres have 3 columns"):
        result.predict(X[:, :2])
    with pytest.raises(ValueError, match=r"give one row as shape \(1, 3\)"):
        result.predict(X[0])
    with pytest.raises(ValueError, match="NaN at row 1, column 2"):
        result.predict([[0, 0, 0], [0, 0, np.nan]])


def test_the_result_prints_in_one_line():
    melons = gpukmeans.datasets.watermelon()
    assert repr(fit(melons, 3, melons[[5, 11, 23]], backend="cpu")) == (
        "Clustering(n=30, d=2, k=3, inertia=0.412567, n_iter=5, converged=True, backend='cpu')"
    )
