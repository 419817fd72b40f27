"""A run of an array's numbers as one value, which a compiled loop keeps in vector registers.

Numba's own vectorised loops are made for long runs: on a word's 50 numbers they mostly check for overlaps, and store
every partial sum. Places count from the start of a contiguous array of any shape, and lengths are constants.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import int32_t, pack_struct, unpack_tuple
from numba.extending import intrinsic, models, register_model

FUSED = ("contract", "reassoc")
# Callers leave out the first argument.
_inlined: Callable[..., Callable[..., Any]] = intrinsic(prefer_literal=True)


class Vector(types.Type):
    """It is held in parts of at most 16 numbers, each a power of two: LLVM takes other lengths apart in a loop."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.sizes = dtype, [16] * (count // 16) + [size for size in (8, 4, 2, 1) if count & size]
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, known: Any, kind: Vector) -> None:
        number = known.lookup(kind.dtype).get_value_type()
        parts = [ir.VectorType(number, size) for size in kind.sizes]
        super().__init__(known, kind, ir.LiteralStructType(parts))  # type: ignore[no-untyped-call]


def _pointers(context: Any, builder: Any, kind: Any, array: Any, place: Any, vector: Any) -> Iterator[Any]:
    """To each part of the vector at that place."""
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [place])
    for part in vector.elements:
        yield builder.bitcast(pointer, part.as_pointer())
        pointer = builder.gep(pointer, [int32_t(part.count)])


def _lanes(builder: Any, part: Any, places: Sequence[int]) -> Any:
    return builder.shuffle_vector(part, part, ir.VectorType(int32_t, len(places))(list(places)))


@_inlined
def zeros(_: Any, like: Any, count: Any) -> Any:
    kind = Vector(like.dtype, count.literal_value)
    return kind(like, count), lambda context, *_: context.get_value_type(kind)(None)


@_inlined
def load(_: Any, array: Any, place: Any, count: Any) -> Any:
    kind = Vector(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        pointers = _pointers(context, builder, array, given[0], given[1], context.get_value_type(kind))
        return pack_struct(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return kind(array, types.intp, count), emit


@_inlined
def store(_: Any, array: Any, place: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> None:
        pointers = _pointers(context, builder, array, given[0], given[1], given[2].type)
        for part, pointer in zip(unpack_tuple(builder, given[2]), pointers):
            builder.store(part, pointer, align=4)

    return types.void(array, types.intp, vector), emit


@_inlined
def added(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """`total + factor * vector`, where the factor is a vector or a number."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        before, by, values = given
        if isinstance(factor, Vector):
            factors = unpack_tuple(builder, by)
        else:
            alone = builder.insert_element(ir.VectorType(by.type, 1)(None), by, int32_t(0))
            factors = [_lanes(builder, alone, [0] * size) for size in vector.sizes]
        parts = zip(unpack_tuple(builder, before), factors, unpack_tuple(builder, values))
        return pack_struct(
            builder, [builder.fadd(a, builder.fmul(b, c, flags=FUSED), flags=FUSED) for a, b, c in parts]
        )

    return vector(total, factor if isinstance(factor, Vector) else vector.dtype, vector), emit


@_inlined
def summed(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        total, *parts = unpack_tuple(builder, given[0])
        while parts or total.type.count > 1:
            if parts and parts[0].type == total.type:
                other = parts.pop(0)
            else:
                half = total.type.count // 2
                total, other = (_lanes(builder, total, range(start, start + half)) for start in (0, half))
            total = builder.fadd(total, other, flags=FUSED)
        return builder.extract_element(total, int32_t(0))

    return vector.dtype(vector), emit
