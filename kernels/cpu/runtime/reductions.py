"""From a vector to one scalar: the sum, the least or the greatest of its lanes."""

from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic

from .vectors import I32, by_kind, emit_maximum, emit_minimum, lanes_of


def _reduction(emit: Callable[..., Any]) -> Any:
    """Fold a vector's lanes by halves, which is the same order on every processor."""

    @intrinsic
    def function(_: Any, vector: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = args[0]
            while (half := value.type.count // 2) > 0:
                low, high = lanes_of(builder, value, half), lanes_of(builder, value, half, 2 * half)
                value = emit(builder, vector, low, high)
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), codegen

    return function


total = _reduction(lambda b, vector, x, y: by_kind(vector, b.fadd, b.add, b.add)(x, y))
least = _reduction(emit_minimum)
greatest = _reduction(emit_maximum)
