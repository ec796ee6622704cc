"""Where large arrays come from, so that the caller can use their memory once a call is over."""

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

Allocator: TypeAlias = Callable[[int], Any]
"""From a size in bytes to a `cupy.cuda.MemoryPointer` on the current device."""


def private_pool(cupy: Any, gpu: int) -> Allocator:
    """Reuses memory within a call, and returns it all to the driver with the call's last array."""
    pool = cupy.cuda.MemoryPool()

    def allocate(size: int) -> Any:
        block = pool.malloc(size)
        # A block refers to its pool only weakly, and would dangle if the pool went first.
        memory = cupy.cuda.UnownedMemory(block.ptr, size, (pool, block), gpu)
        return cupy.cuda.MemoryPointer(memory, 0)

    return allocate


def torch_cache(cupy: Any) -> Allocator:
    """PyTorch's own allocator, which is told the stream that the memory is used on."""
    torch = sys.modules["torch"]
    release = torch.cuda.caching_allocator_delete

    def allocate(size: int, gpu: int) -> int:
        try:
            return torch.cuda.caching_allocator_alloc(size, gpu, cupy.cuda.get_current_stream().ptr)
        except torch.OutOfMemoryError as error:
            raise MemoryError from error

    return cupy.cuda.PythonFunctionAllocator(allocate, lambda address, gpu: release(address)).malloc
