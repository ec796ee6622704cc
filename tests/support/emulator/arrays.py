"""Device memory, and a stand-in for `cupy.ndarray` that can do no more than the real one.

It can do much less: host code slices, reshapes and views device arrays, and leaves the rest to
kernels.
"""

import ctypes
import threading
import weakref

import numpy as np

ALIGNMENT = 512  # That of CuPy's pool.


class OutOfMemoryError(MemoryError):
    pass


class Memory:
    """One device's allocations. Each lives as long as some array looks into it."""

    def __init__(self, device, capacity):
        self.device = device
        self.capacity = capacity
        self.peak_bytes = 0
        self._live = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    @property
    def used_bytes(self):
        return sum(end - start for start, end in self.regions())

    def regions(self):
        with self._lock:
            return [region for region, _ in list(self._live.items())]

    def allocate(self, shape, dtype, poison=True):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        needed = self.used_bytes + size
        if needed > self.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.peak_bytes = max(self.peak_bytes, needed)
        # The slack keeps an overrun out of the next allocation. 0xFF is NaN, or -1.
        buffer = np.empty(size + 2 * ALIGNMENT, np.uint8)
        if poison:
            buffer.fill(0xFF)
        offset = -buffer.ctypes.data % ALIGNMENT
        start = buffer.ctypes.data + offset
        with self._lock:
            self._live[start, start + size] = buffer
        return DeviceArray(np.ndarray(shape, dtype, buffer, offset), self.device)


class _MemoryPointer:
    def __init__(self, contents, device):
        self.ptr, self.device_id = contents.ctypes.data, device.id
        self._device = device

    def memset_async(self, byte, size):
        self._device.require_current()
        pointer, memory = self.ptr, self._device.memory

        def memset():
            if size and not any(a <= pointer and pointer + size <= b for a, b in memory.regions()):
                raise ValueError("memset outside any allocation")
            ctypes.memset(pointer, byte, size)

        self._device.stream.submit("memset", memset)

    def copy_from_device_async(self, source, size):
        self._device.require_current()
        self._device.stream.submit("copy", lambda: ctypes.memmove(self.ptr, source.ptr, size))

    def copy_to_host_async(self, address, size):
        """The bytes reach the host only once it waits for an event recorded after them."""
        self._device.require_current()
        self._device.stream.transfer("download", size)
        self._device.in_transit.append((address, ctypes.string_at(self.ptr, size)))


class DeviceArray:
    __array_ufunc__ = None  # Makes NumPy's operators refuse it.

    def __init__(self, contents, device):
        self._contents = contents
        self.device = device
        self.data = _MemoryPointer(contents, device)
        for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"):
            setattr(self, name, getattr(contents, name))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __bool__(self):
        raise TypeError("the stand-in has no truth value: download the array")

    def __eq__(self, other):
        raise TypeError("the stand-in has no comparisons: download the array")

    def __len__(self):
        return len(self._contents)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        # With the ellipsis, an element is a 0-d device array, as in CuPy.
        return self._view_of(self._contents[key if ... in key else (*key, ...)])

    @property
    def T(self):
        return self._view_of(self._contents.T)

    def reshape(self, *shape):
        return self._view_of(self._contents.reshape(*shape))

    def view(self, dtype):
        return self._view_of(self._contents.view(dtype))

    def get(self):
        self.device.stream.transfer("download", self.nbytes)
        return self._contents.copy()

    def set(self, array, stream=None):
        self.device.require_current()
        if not isinstance(array, np.ndarray) or array.dtype != self.dtype:
            raise TypeError(f"only a NumPy array of {self.dtype} can be set to this array")
        if array.shape != self.shape:
            raise ValueError(f"Shape mismatch: {self.shape} and {array.shape}")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        # The driver takes pageable memory at once, and reads a pinned buffer when its turn comes.
        source = array if _is_pinned(array) else array.copy()
        (stream or self.device.stream).upload(
            self.nbytes, lambda: np.copyto(self._contents, source)
        )

    def _view_of(self, contents):
        if contents.size and not np.may_share_memory(contents, self._contents):
            raise NotImplementedError("the stand-in makes views only: copy with Device.copy")
        return DeviceArray(contents, self.device)


def _is_pinned(array):
    """The stand-in's pinned memory is a bytearray."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), bytearray)
