"""Copies between arrays in kernels. A slice assignment would need an allocation, in case the two overlap."""

from typing import Any

from numba import types
from numba.core import cgutils

from model.kernels.simd import intrinsic


@intrinsic
def copy_array(_: Any, source: Any, target: Any, offset: Any) -> Any:
    """Copy `source` into `target` at `offset`, and return the end offset. It must fit, and must not overlap."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        source_array = context.make_array(source)(context, builder, arguments[0])
        destination = builder.gep(context.make_array(target)(context, builder, arguments[1]).data, [arguments[2]])
        cgutils.raw_memcpy(builder, destination, source_array.data, source_array.nitems, source.dtype.bitwidth // 8)
        return builder.add(arguments[2], source_array.nitems)

    is_supported = source.dtype == target.dtype and (source.layout, target.layout) == ("C", "C")
    return (types.intp(source, target, types.intp), generate_code) if is_supported else None
