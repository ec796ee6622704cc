"""From a vector to one scalar: the sum, the least or the greatest of its lanes."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from .vectors import I32, Vector, by_kind, emit_maximum, emit_minimum, lanes_of, shuffle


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


@intrinsic
def least_of_each(_: Any, four: Any) -> Any:
    """The `least` of each of four vectors, as one vector. It takes half the shuffles."""
    vector = four.dtype

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(value: Any, lanes: int) -> Any:
            while (count := value.type.count) > lanes:
                halves = (
                    lanes_of(builder, value, count // 2),
                    lanes_of(builder, value, count // 2, count),
                )
                value = emit_minimum(builder, vector, *halves)
            return value

        def merge(a: Any, b: Any) -> Any:
            """Neighbouring lanes' minima: a's and then b's, within each 128 bits."""
            evens = 0, 2, 8, 10, 4, 6, 12, 14
            sides = (shuffle(builder, a, b, [at + odd for at in evens]) for odd in (0, 1))
            return emit_minimum(builder, vector, *sides)

        a, b, c, d = (fold(value, 8) for value in cgutils.unpack_tuple(builder, args[0]))
        return fold(merge(merge(a, b), merge(c, d)), 4)

    return Vector(vector.dtype, 4)(four), codegen
