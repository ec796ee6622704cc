"""Other libraries' arrays, seen as NumPy or CuPy arrays with no copy, and the way back.

Whoever holds a PyTorch or JAX array has imported its library, so nothing here imports either.
"""

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukmeans._core.placement import beside, device_of, to_host
from gpukmeans._core.problem import Array

Converter = Callable[[Array], Any]

DLPACK_CUDA = 2


class Home:
    """Where results go: the library and device of the caller's array. This is NumPy or CuPy."""

    library = "cupy"  # as in `Problems`

    def __init__(self, view: Array) -> None:
        self._view = view

    def give_back(self, array: Array) -> Any:
        return beside(self._view, array)

    def give_back_exactly(self, array: Array) -> Any:
        """For centres, which must be those used even where the library would narrow their type."""
        return self.give_back(array)

    def _convert(self, array: Array, from_host: Converter, from_dlpack: Converter) -> Any:
        if device_of(array) is None or device_of(array) != device_of(self._view):
            return from_host(to_host(array))
        with array.device:
            # The caller's library may reuse X's memory on any stream, so work on X must be over.
            sys.modules["cupy"].cuda.get_current_stream().synchronize()
            return from_dlpack(array)


class TorchHome(Home):
    library = "torch"

    def __init__(self, view: Array, tensor: Any) -> None:
        self._view, self._device = view, tensor.device

    def give_back(self, array: Array) -> Any:
        torch = sys.modules["torch"]
        return self._convert(
            array, lambda host: torch.from_numpy(host).to(self._device), torch.from_dlpack
        )


class JaxHome(Home):
    library = "jax"

    def __init__(self, view: Array, array: Any) -> None:
        # Results that are tied to no device can be used together with a sharded array.
        device, *others = array.devices()
        self._view, self._device = view, None if others else device

    def give_back(self, array: Array) -> Any:
        jax = sys.modules["jax"]
        return self._convert(
            array,
            lambda host: jax.device_put(host, self._device),
            # Without a copy, a result would keep the call's whole memory pool alive. The option
            # copy=True does not always make one.
            lambda own: jax.dlpack.from_dlpack(own).copy(),
        )

    def give_back_exactly(self, array: Array) -> Any:
        # Before JAX 0.8, this switch is in jax.experimental.
        jax = sys.modules["jax"]
        home = jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
        with home.enable_x64(True):
            return self.give_back(array)


def unwrap(value: Any, name: str) -> tuple[Any, Home | None]:
    """A view of a foreign array, and the way back if there is one. Other values pass through."""
    if isinstance(value, np.ndarray) or device_of(value) is not None:
        return value, None
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        view = _view_of_tensor(torch, value, name)
        return view, TorchHome(view, value)
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        view = _view_of_jax_array(jax, value, name)
        return view, JaxHome(view, value)
    if hasattr(value, "__dlpack__"):
        if _cupy_for(value):
            return sys.modules["cupy"].from_dlpack(value), None
        if not hasattr(value, "__array__"):
            return np.from_dlpack(value), None
    return value, None


def bfloat16() -> np.dtype:
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16)


def _cupy_for(value: Any) -> Any:
    """CuPy, if `value` is on an NVIDIA GPU. Without it, the rows can still go to the CPU."""
    # Sharded JAX arrays, and Arrow arrays with gaps, refuse to name a device.
    with contextlib.suppress(ImportError, BufferError, TypeError):
        if value.__dlpack_device__()[0] == DLPACK_CUDA:
            return importlib.import_module("cupy")
    return None


def _view_of_tensor(torch: Any, tensor: Any, name: str) -> Array:
    if tensor.layout != torch.strided or tensor.is_quantized:
        cure = "dequantize" if tensor.is_quantized else "to_dense"
        raise ValueError(f"{name} is not a plain dense tensor; pass {name}.{cure}()")
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name} is on the device {str(tensor.device)!r}; pass {name}.cpu()")
    # DLPack refuses a tensor that needs gradients or is conjugated, and loses a pending negation.
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.to(torch.bfloat16)
    is_bfloat16 = tensor.dtype == torch.bfloat16
    bits = tensor.view(torch.int16) if is_bfloat16 else tensor
    if cupy := _cupy_for(bits):
        # PyTorch exports from its current device only. CuPy's stream then waits for PyTorch's.
        with torch.cuda.device(bits.device):
            view = cupy.from_dlpack(bits)
    else:
        view = np.from_dlpack(bits.cpu())
    return view.view(bfloat16()) if is_bfloat16 else view


def _view_of_jax_array(jax: Any, array: Any, name: str) -> Array:
    if isinstance(array, jax.core.Tracer):
        raise ValueError(f"{name} has no values yet; call gpukmeans outside jax.jit, vmap and grad")
    if array.dtype.name.startswith("float8"):
        array = array.astype(bfloat16())
    cupy = _cupy_for(array)
    # On the CPU this too is a view, and unlike NumPy's DLPack it knows bfloat16.
    return cupy.from_dlpack(array) if cupy else np.asarray(array)
