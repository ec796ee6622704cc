"""A slice of what `python -m tests.stress` runs."""

import pytest

from gpukmeans._backends.cpu.assigner import CpuAssigner
from tests import stress


@pytest.mark.parametrize(("backend", "count"), [("cpu", 100), ("cuda", 20)])
def test_the_first_seeds(backend, count):
    for seed in range(count):
        stress.run_seed(seed, backend)


def test_each_check_notices_a_wrong_distance(monkeypatch, capsys):
    summary = CpuAssigner.summary

    def wrong(dataset):
        right = summary(dataset)
        return right._replace(distances=right.distances * 1.001 + 1e-3)

    monkeypatch.setattr(CpuAssigner, "summary", wrong)
    assert stress.main([str(len(stress.CHECKS))]) == 1
    failures = capsys.readouterr().out
    # These three give no distances of a fit.
    unaffected = {stress.nearest, stress.silhouette, stress.levels}
    for check in set(stress.SHARES) - unaffected:
        assert f", {check.__name__}:" in failures
