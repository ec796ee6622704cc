"""Barriers in shared memory, and bulk copies: a right hand-over, and planted faults."""

import numpy as np
import pytest

from gpukmeans.kernels.cuda.runtime import ptx, warp
from gpukmeans.kernels.cuda.runtime.compiler import cuda
from gpukmeans.kernels.cuda.runtime.intrinsics import global_address, shared_address
from gpukmeans.kernels.cuda.runtime.kernel import kernel
from gpukmeans.kernels.cuda.runtime.signature import Int32, Pointer
from tests.support.emulator import KernelFault

LAPS, LANES, BYTES = 3, 32, 128
NONE, NO_WAIT_FOR_ARRIVAL, NO_WAIT_UNTIL_DONE, NO_RELEASE, SHORT_COPY = range(5)


@kernel(threads=64)
def sum_lines(lines: Pointer[np.int32], sums: Pointer[np.int32], fault: Int32) -> None:
    """One warp copies each line to the same place, and the other adds them up."""
    line = cuda.shared.array(LANES, np.int32, alignment=16)
    arrived = shared_address(cuda.shared.array(2, np.int64), 0)
    done = arrived + 8
    if cuda.threadIdx.x == 0:
        ptx.barrier_start(arrived, 1)
        ptx.barrier_start(done, warp.LANES)
    cuda.syncthreads()
    for lap in range(LAPS):
        if warp.index() == 1:
            while fault != NO_WAIT_FOR_ARRIVAL and not ptx.barrier_has_ended(arrived, lap & 1):
                pass
            sums[warp.lane()] += line[warp.lane()]
            ptx.barrier_arrive_if(done, fault != NO_RELEASE)
        elif warp.lane() == 0:
            while fault != NO_WAIT_UNTIL_DONE and not ptx.barrier_has_ended(done, ~lap & 1):
                pass
            ptx.barrier_arrive_expecting(arrived, BYTES)
            source, size = global_address(lines, lap * warp.LANES), BYTES >> (fault == SHORT_COPY)
            ptx.cp_async_bulk(shared_address(line, 0), source, size, arrived)


def run(device, fault):
    lines, sums = np.arange(LAPS * 32, dtype=np.int32).reshape(LAPS, 32), device.zeros(32, np.int32)
    device.launch(sum_lines, 1, device.upload(lines), sums, fault)
    return device.download(sums).tolist() == lines.sum(axis=0).tolist()


def test_a_hand_over(device):
    assert run(device, NONE)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (NO_WAIT_FOR_ARRIVAL, "in flight|race|deadlock"),
        (NO_WAIT_UNTIL_DONE, "too many arrivals"),
        (NO_RELEASE, "deadlock"),
        (SHORT_COPY, "deadlock"),
    ],
)
def test_a_broken_hand_over(device, fault, complaint):
    with pytest.raises(KernelFault, match=complaint):
        run(device, fault)
