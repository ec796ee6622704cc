"""The first-use trials pass on a sound card, and notice a fault at any edge of a kernel's loops."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

from gpukmeans import fit
from gpukmeans._backends.cuda import plans, trials
from gpukmeans._backends.cuda.cell_screen import CELLS
from gpukmeans._backends.cuda.direct_screen import DIRECT, RECHECK_ALONE
from gpukmeans._backends.cuda.gpu import open_gpu
from gpukmeans._backends.cuda.step_trials import StepTrial
from gpukmeans.kernels.cuda.runtime.rows import Kind
from tests.support.cuda_routes import emulated, forcing, has_card, require_tensor_cores, screen_of
from tests.support.emulator import KernelFault, native

TILES = [plans.NARROW, plans.TALL, plans.SQUARE, plans.WIDE]
SUMMATIONS = [plans.BY_VALUE, plans.BY_PRODUCT]
FEW_COLUMNS = plans.Size(10**6, 3, 9)


def faults_of(option, kind=Kind.FLOAT32):
    device = open_gpu()
    require_tensor_cores(plans.NARROW if option == plans.SHORTLISTING else option)
    if option in SUMMATIONS:
        chosen = [trials.MeansTrial(option, kind)]
    elif option in plans.STEPS:
        chosen = [StepTrial(option, kind)]
    else:
        chosen = screen_of(option).trials(kind, FEW_COLUMNS, device.properties)
    return (trial.fault(device) for trial in chosen)


def loops_repeated_by(work, cupy):
    for program in cupy.programs:
        program.reached[:] = False
    work()
    return {(program, loop) for program in cupy.programs for loop in program.loops_repeated()}


@pytest.mark.parametrize(
    "option", [*TILES, CELLS, DIRECT, RECHECK_ALONE, *SUMMATIONS, *plans.STEPS], ids=str
)
def test_a_sound_card_passes(cupy, option):
    assert set(faults_of(option)) == {None}


@pytest.mark.parametrize("step", plans.STEPS)
def test_each_step_passes_under_cosine(cupy, step):
    assert set(faults_of(step, Kind.NARROW_UNIT)) == {None}


@pytest.mark.parametrize(
    ("method", "d"), [(plans.WIDE, 72), (plans.NARROW, 24), (CELLS, 3), (DIRECT, 3)]
)
def test_the_trials_repeat_every_loop_that_a_fit_does(method, d):
    """A new kernel fails this until it has a trial, or is named here as needing none."""
    simple = {"gather", "value_range", "measure", "summarise", "take_means"}
    X = np.random.default_rng(0).normal(size=(4200 if d == 3 else 700, d)).astype("f4")
    k = 40 if d == 3 else method.centers + 20
    with emulated() as cupy, forcing(method):
        fit(X[:k], k, X[:k], backend="cuda")  # Any trial not yet passed runs now.
        in_fit = loops_repeated_by(lambda: fit(X, k, X[:k], max_iter=4, backend="cuda"), cupy)
        tried = loops_repeated_by(lambda: [*faults_of(method), *faults_of(plans.BY_VALUE)], cupy)
    assert len(in_fit) > 10
    assert {cupy.programs[program] for program, _ in in_fit - tried} <= simple


@pytest.mark.parametrize(
    ("option", "kind", "kernels"),
    [
        (plans.SQUARE, Kind.FLOAT32, ["rank", "collect"]),
        (plans.NARROW, Kind.FLOAT32, ["rank", "round_rows", "list_violations", "decide", "verify"]),
        (CELLS, Kind.FLOAT32, ["screen_cells", "sort_rows", "recheck"]),
        (DIRECT, Kind.FLOAT32, ["screen_directly"]),
        (DIRECT, Kind.NARROW_UNIT, ["screen_directly", "scale_rows"]),
        (plans.BY_VALUE, Kind.FLOAT32, ["move_rows"]),
        (plans.BY_PRODUCT, Kind.NARROW_UNIT, ["move_rows"]),
        (plans.PULLING, Kind.FLOAT32, ["pull_centers", "rotate_rows"]),
        (plans.SAMPLING, Kind.FLOAT32, ["change_values", "draw"]),
        (plans.PROPOSING, Kind.FLOAT32, ["compare_proposals", "measure_proposals"]),
        (plans.SHORTLISTING, Kind.FLOAT32, ["limit_nearest"]),
    ],
    ids=str,
)
def test_a_planted_fault_is_noticed(option, kind, kernels):
    """Threads end where they would go round a kernel's outermost loop again."""
    with emulated() as cupy:
        loops = loops_repeated_by(lambda: list(faults_of(option, kind)), cupy)
        chosen = [program for program, name in cupy.programs.items() if name in kernels]
        assert {cupy.programs[program] for program in chosen} == set(kernels)
        for program in chosen:
            outermost = max((at for owner, at in loops if owner is program), key=program.length_of)
            with program.cutting(outermost):
                try:
                    noticed = any(faults_of(option, kind))
                except KernelFault:
                    noticed = True
            assert noticed, cupy.programs[program]


@pytest.mark.parametrize("tile", [plans.NARROW, plans.WIDE], ids=str)
@pytest.mark.parametrize("bits", [13, 16])
def test_a_card_with_short_sums_is_rejected(tile, bits):
    with emulated():
        kept = ctypes.c_int.in_dll(native.runtime(), "kept_bits")
        usual, kept.value = kept.value, bits
        try:
            assert "labels wrong" in trials.LongSumsTrial(screen_of(tile)).fault(open_gpu())
        finally:
            kept.value = usual


def test_a_deadlock_ends_in_an_error():
    """With no room in its ring for all of a row's slabs, a block waits for one that cannot come."""
    if not has_card():
        pytest.skip("the emulator reports a deadlock before any wait could run out")
    require_tensor_cores(plans.WIDE)
    script = (
        "from gpukmeans._backends.cuda import choice, gpu, plans, trials;"
        "plans.choose_ring = lambda *_: plans.Ring(2, 4, False);"
        "screen = choice.TensorScreen(plans.WIDE, group_tiles=2);"
        "trials.LabelsTrial(screen, trials.Kind.FLOAT32, (9, 200, 300))"
        ".fault(gpu.open_gpu())"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=90)
    assert b"CUDA" in ended.stderr
    assert ended.returncode == 1
