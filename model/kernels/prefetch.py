"""Software prefetching and alignment. With a large model, kernels would otherwise mostly stall on cache misses."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import DTypeLike

from model.kernels.jit import jit_inline
from model.kernels.simd import intrinsic

PREFETCH_DISTANCE = 16  # iterations of a short loop that cover the memory latency
_CACHE_LINE_BYTES = 64
_BYTE_POINTER, _INT32 = ir.IntType(8).as_pointer(), ir.IntType(32)
_READ, _HIGH_LOCALITY, _DATA_CACHE = _INT32(0), _INT32(3), _INT32(1)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line at `index` of the flattened `array`. An out-of-bounds `index` is safe."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, _BYTE_POINTER), _READ, _HIGH_LOCALITY, _DATA_CACHE])

    return types.none(array, types.intp), generate_code


@jit_inline
def prefetch_row(vectors: np.ndarray, row: int) -> None:
    width = vectors.shape[1]
    for column in range(0, width, _CACHE_LINE_BYTES // vectors.itemsize):
        prefetch(vectors, row * width + column)
    prefetch(vectors, row * width + width - 1)  # rows need not be aligned to cache lines


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line. NumPy aligns to 16 bytes, so that rows and vector loads straddle lines."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE_BYTES)


def grow_array(array: np.ndarray, row_count: int) -> np.ndarray:
    """A copy that starts on a cache line, with zeros appended up to `row_count` rows."""
    grown = allocate_array((row_count, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def align_array(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line."""
    return grow_array(array, len(array))
