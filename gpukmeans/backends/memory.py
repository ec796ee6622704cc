"""How much memory the host has left, and the refusal of work that cannot fit in it."""

import contextlib
from pathlib import Path

from .engine import Problems

# A container's limit, under cgroups 2 and 1.
CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
]
# Asking the system would slow small calls, which no machine refuses.
WORTH_ASKING = 1 << 28
# The fewest bytes that any CPU engine takes for each value of the centres, and for each row.
LEAST_TO_LABEL, LEAST_TO_FIT = (12, 4), (50, 20)


def free_bytes() -> int:
    import psutil

    free: int = psutil.virtual_memory().available
    for path in CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # With no limit, the file says "max".
            free = min(free, int(path.read_text()) - psutil.Process().memory_info().rss)
    return max(0, free)


def check_room(problems: Problems, passes: int) -> None:
    """Linux grants memory that it does not have, and kills the process when it is written to."""
    (n, d), centers = problems.rows.shape, problems.count * problems.k
    a_value, a_row = LEAST_TO_FIT if passes > 1 else LEAST_TO_LABEL
    needed = a_value * centers * d + a_row * n
    if needed < WORTH_ASKING:
        return
    import psutil

    if needed > (free := free_bytes() + psutil.swap_memory().free):
        hint = "; the centres are dense, so drop unused columns or lower k" * problems.sparse
        raise MemoryError(
            f"{centers} centres of {d} columns, with {n} rows, need at least "
            f"{needed / 2**30:.1f} GiB beyond X, but {free / 2**30:.1f} GiB are free{hint}"
        )
