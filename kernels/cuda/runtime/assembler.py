"""PTX to machine code, through nvJitLink.

The driver is never handed PTX, because it refuses any that is newer than itself.
"""

import re

from cuda.bindings import nvjitlink


def version() -> str:
    return repr(nvjitlink.version())


def assemble(ptx: str, architecture: str) -> tuple[bytes, str]:
    """The cubin, and the assembler's account of its registers, spills and shared memory.

    Installing PyTorch can leave nvJitLink older than NVVM, which marks PTX with its own version.
    The kernels use nothing that new, so the mark is lowered to the version that nvJitLink names.
    """
    try:
        return _link(ptx, architecture)
    except RuntimeError as error:
        if not (newest := re.search(r"Unsupported \.version .* '([\d.]+)'", str(error))):
            raise
    return _link(re.sub(r"(?m)^\.version .*", f".version {newest[1]}", ptx), architecture)


def _link(ptx: str, architecture: str) -> tuple[bytes, str]:
    # A hit in nvJitLink's own cache would leave the log empty.
    options = [f"-arch={architecture}", "-verbose", "-no-cache"]
    link = nvjitlink.create(len(options), options)
    try:
        source = ptx.encode()
        nvjitlink.add_data(link, nvjitlink.InputType.PTX, source, len(source), "kernel.ptx")
        nvjitlink.complete(link)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(link))
        nvjitlink.get_linked_cubin(link, cubin)
        log = bytearray(nvjitlink.get_info_log_size(link))
        nvjitlink.get_info_log(link, log)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(link))
        nvjitlink.get_error_log(link, log)
        raise RuntimeError(f"cannot assemble for {architecture}: {_text(log)}") from error
    finally:
        nvjitlink.destroy(link)
    return bytes(cubin), _text(log)


def _text(log: bytearray) -> str:
    return log.decode().rstrip("\0")
