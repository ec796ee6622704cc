"""Every kernel that the library launches, as the assembler reports it for each architecture."""

import re

import pytest

from benchmarks.gpu.catalogue import every_kernel
from gpukmeans.kernels.cuda.runtime.rows import Kind
from tests.support.cuda_resources import Resources

ARCHITECTURES = ["sm_90a", "sm_75", "sm_80", "sm_89", "sm_100", "sm_120"]
# Consumer cards run float64 at 1/64 of the rate. On float32 rows, only these may use it.
WORK_IN_FLOAT64 = {
    *("change_values", "sum_stretches", "compare_proposals", "measure_proposals", "pull_centers"),
    *("assign_manhattan", "assign_manhattan, float64", "estimate_manhattan_gains"),
    *("measure_manhattan", "take_medians", "transpose_points"),
    *("sum_distances", "sum_distances, manhattan"),
    *("rotate_rows", "measure_drifts", "rank_scores", "all_distances", "solve_columns"),
    *("gather", "prepare_centers", "verify", "recheck", "take_means", "measure", "summarise"),
    *(
        "add_seeds",
        "draw",
        "estimate_gains",
        "move_rows, weighted",
        "scale_rows",
        "normalise_centers",
    ),
}


@pytest.mark.parametrize("entry", every_kernel(), ids=lambda entry: entry.title)
def test_each_kernel_stays_in_registers(entry):
    # The kinds differ only in how they read a value, which is the same on every card.
    architectures = ARCHITECTURES if entry.kind in (None, Kind.FLOAT32) else ARCHITECTURES[:1]
    for architecture in filter(entry.runs_on, architectures):
        binary = entry.kernel.compile(architecture)
        resources = Resources.of(binary)
        faults = resources.spill_bytes, resources.stack_bytes, resources.notices
        assert faults == (0, 0, ()), architecture
    assert not re.search(r"\.local\b|\bcall\b", binary.ptx)
    if entry.kind in (None, Kind.FLOAT32, Kind.SMALL):
        uses_float64 = bool(re.search(r"(?m)^\s*(?!ld\.|st\.)[a-z][\w.]*\.f64\b", binary.ptx))
        assert uses_float64 == (entry.name in WORK_IN_FLOAT64)
