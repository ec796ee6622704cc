"""Zero an array from within a graph, all of whose nodes are kernels."""

import numpy as np

from .intrinsics import strided_i64
from .kernel import kernel
from .selection import own_team
from .signature import Int64, Pointer


@kernel(threads=256)
def clear(array: Pointer[np.uint8], size: Int64) -> None:
    thread, _, threads = own_team(0)
    for at in strided_i64(thread, size, threads):
        array[at] = 0
