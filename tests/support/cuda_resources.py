"""Read the assembler's log of a kernel."""

import re
from typing import NamedTuple


class Resources(NamedTuple):
    """What a kernel takes, by the assembler's account."""

    registers: int
    spill_bytes: int
    stack_bytes: int
    static_shared_bytes: int
    """For sm_90, this may include the 1 KB that the system reserves in each block."""
    notices: tuple[str, ...]
    """The C75xx lines, which say that `wgmma` instructions were serialised or had to be fenced."""

    @classmethod
    def of(cls, binary):
        def number(unit):
            return max(int(count) for count in re.findall(rf"(\d+) {unit}", binary.log))

        return cls(
            registers=number("registers"),
            spill_bytes=number("bytes spill stores"),
            stack_bytes=number("bytes stack frame"),
            static_shared_bytes=number("bytes smem"),
            notices=tuple(re.findall(r"\(C75\d\d\).*", binary.log)),
        )
