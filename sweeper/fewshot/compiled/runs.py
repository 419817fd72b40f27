"""Arithmetic on short runs of an array's numbers, in vector instructions, for use within compiled loops.

Numba's own vectorised loops are made for long runs: on a word's 50 numbers they mostly check overlaps and do the rest
one by one. Places count from the start of a contiguous array of any shape. The two runs must not overlap.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = (16, 2, 1)
FUSED = ("contract", "reassoc")
_inlined: Callable[..., Callable[..., Any]] = intrinsic  # callers leave out the first argument


def _start(context: Any, builder: Any, kind: Any, array: Any, place: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [place])


def _by_vectors(builder: Any, number: Any, starts: tuple[Any, Any], count: Any, body: Callable[..., None]) -> None:
    """Emit `body(vector type, pointer, pointer)` along two runs, in the widest vectors that fit what is left."""
    done = count.type(0)
    for lanes in LANES:
        vector, end = ir.VectorType(number, lanes), builder.and_(count, count.type(-lanes))
        with cgutils.for_range_slice(builder, done, end, count.type(lanes)) as (i, _):
            body(vector, *(builder.bitcast(builder.gep(start, [i]), vector.as_pointer()) for start in starts))
        done = end


@_inlined
def add_run(_: Any, target: Any, at: Any, weight: Any, source: Any, start: Any, count: Any) -> Any:
    """`target[at : at + count] += weight * source[start : start + count]`."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> None:
        def body(vector: Any, to: Any, of: Any) -> None:
            first = builder.insert_element(vector(None), given[2], cgutils.int32_t(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)(None))
            scaled = builder.fmul(spread, builder.load(of, align=4), flags=FUSED)
            builder.store(builder.fadd(builder.load(to, align=4), scaled, flags=FUSED), to, align=4)

        starts = _start(context, builder, target, *given[:2]), _start(context, builder, source, *given[3:5])
        _by_vectors(builder, given[2].type, starts, given[5], body)

    return types.void(target, types.intp, target.dtype, source, types.intp, types.intp), emit


@_inlined
def dot_run(_: Any, a: Any, at: Any, b: Any, start: Any, count: Any) -> Any:
    """`a[at : at + count] @ b[start : start + count]`."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        number = context.get_value_type(a.dtype)
        sums = {lanes: cgutils.alloca_once_value(builder, ir.VectorType(number, lanes)(None)) for lanes in LANES}

        def body(vector: Any, *pointers: Any) -> None:
            product = builder.fmul(*(builder.load(pointer, align=4) for pointer in pointers), flags=FUSED)
            builder.store(builder.fadd(builder.load(sums[vector.count]), product, flags=FUSED), sums[vector.count])

        starts = _start(context, builder, a, *given[:2]), _start(context, builder, b, *given[2:4])
        _by_vectors(builder, number, starts, given[4], body)
        total = number(0)
        for lanes, summed in sums.items():
            loaded = builder.load(summed)
            for lane in range(lanes):
                total = builder.fadd(total, builder.extract_element(loaded, cgutils.int32_t(lane)), flags=FUSED)
        return total

    return a.dtype(a, types.intp, b, types.intp, types.intp), emit
