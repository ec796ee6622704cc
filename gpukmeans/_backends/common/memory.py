"""How much memory the host has left, and the refusal of work that cannot fit in it."""

import contextlib
from pathlib import Path

from gpukmeans._core.problem import Problems

# A container's limit, under cgroups 2 and 1.
CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]
# Asking the system would slow small calls, which no machine refuses.
WORTH_ASKING = 1 << 28
# Measured peaks, for each value of the centres and for each row. The first figure of a fit depends
# on the size of the centres' type, since float64 values take longer exact sums.
LABELLING_BYTES_A_VALUE, LABELLING_BYTES_A_ROW = 12, 4
FITTING_BYTES_A_VALUE, FITTING_BYTES_A_ROW = {4: 56, 8: 68}, 32


def free_bytes() -> int:
    import psutil

    free: int = psutil.virtual_memory().available
    for path in CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # With no limit, the file says "max".
            free = min(free, int(path.read_text()) - psutil.Process().memory_info().rss)
    return max(0, free)


def fit_bytes(problems: Problems, iterating: bool) -> int:
    """What any CPU fit takes for its centres and results, apart from a screen's copy of X."""
    (n, d), centers = problems.rows.shape, problems.count * problems.k
    if not iterating:
        return LABELLING_BYTES_A_VALUE * centers * d + LABELLING_BYTES_A_ROW * n
    a_value = FITTING_BYTES_A_VALUE[problems.center_dtype.itemsize]
    return a_value * centers * d + FITTING_BYTES_A_ROW * n


def has_room(needed: int) -> bool:
    """For memory that only saves time, and so is not worth swapping for."""
    return needed < WORTH_ASKING or needed <= free_bytes()


def check_room(needed: int, problems: Problems, hint: str = "") -> None:
    """Linux grants memory that it does not have, and kills the process when it is written to."""
    if needed < WORTH_ASKING:
        return
    import psutil

    if needed > (free := free_bytes() + psutil.swap_memory().free):
        (n, d), centers = problems.rows.shape, problems.count * problems.k
        if problems.sparse:
            hint = "the centres are dense, so drop unused columns or lower k"
        raise MemoryError(
            f"{centers} centres of {d} columns, with {n} rows, need about {needed / 2**30:.1f} GiB "
            f"beyond X, but {free / 2**30:.1f} GiB are free{'; ' * bool(hint)}{hint}"
        )
