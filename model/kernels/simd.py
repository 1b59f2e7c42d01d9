"""SIMD arithmetic on 32 float32 values, for kernels. LLVM maps it to the vector registers of any processor.

numba auto-vectorises long loops, but on rows this short the loop setup dominates.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

SIMD_WIDTH = 32
intrinsic: Any = extending.intrinsic  # its annotations include the typing context, which callers do not pass
_IR_VECTOR, _IR_INDEX = ir.VectorType(ir.FloatType(), SIMD_WIDTH), ir.IntType(32)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _IR_VECTOR)


_VECTOR = _VectorType("simd_vector")


def _is_row(row: Any, *dtypes: Any) -> bool:
    return isinstance(row, types.Array) and (row.ndim, row.layout) == (1, "C") and row.dtype in dtypes


def _get_vector_pointer(context: Any, builder: Any, row_type: Any, row: Any, start: Any) -> Any:
    pointer_type = ir.VectorType(context.get_data_type(row_type.dtype), SIMD_WIDTH).as_pointer()
    return builder.bitcast(builder.gep(context.make_array(row_type)(context, builder, row).data, [start]), pointer_type)


def _call_intrinsic(builder: Any, name: str, result_type: Any, arguments: Any, flags: tuple[str, ...] = ()) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{SIMD_WIDTH}f32")
    return builder.call(function, arguments, fastmath=flags)


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_IR_VECTOR(None), scalar, _IR_INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_IR_INDEX, SIMD_WIDTH)(None))


@intrinsic
def load_vector(_: Any, row: Any, start: Any) -> Any:
    """`row[start : start + SIMD_WIDTH]`, which must be within bounds. A uint16 row holds bfloat16 values."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = builder.load(_get_vector_pointer(context, builder, row, *arguments), align=row.dtype.bitwidth // 8)
        if row.dtype == types.float32:
            return values
        words = ir.VectorType(_IR_INDEX, SIMD_WIDTH)
        return builder.bitcast(builder.shl(builder.zext(values, words), words([16] * SIMD_WIDTH)), _IR_VECTOR)

    return (_VECTOR(row, types.intp), generate_code) if _is_row(row, types.float32, types.uint16) else None


@intrinsic
def store_vector(_: Any, row: Any, start: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_vector_pointer(context, builder, row, *arguments[:2]), align=4)

    return (types.none(row, types.intp, _VECTOR), generate_code) if _is_row(row, types.float32) else None


@intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    """A vector with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[0])

    return _VECTOR(types.float32), generate_code


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, total: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _call_intrinsic(builder, "fmuladd", _IR_VECTOR, arguments)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate_code


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _call_intrinsic(
            builder, "vector.reduce.fadd", ir.FloatType(), [ir.FloatType()(0), *arguments], ("reassoc", "nsz")
        )

    return types.float32(_VECTOR), generate_code


@intrinsic
def select_maximum(_: Any, vector: Any, fallback: Any) -> Any:
    """The greater value in each lane. A lane of `vector` that is NaN takes the value of `fallback`."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _VECTOR(_VECTOR, _VECTOR), generate_code


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """The maximum of a vector that has no NaN."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _call_intrinsic(builder, "vector.reduce.fmax", ir.FloatType(), arguments, ("nnan",))

    return types.float32(_VECTOR), generate_code


@intrinsic
def find_lane(_: Any, vector: Any, scalar: Any) -> Any:
    """The first lane that equals `scalar`, or SIMD_WIDTH."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        mask = builder.fcmp_ordered("==", arguments[0], _broadcast(builder, arguments[1]))
        return builder.cttz(builder.bitcast(mask, ir.IntType(SIMD_WIDTH)), cgutils.false_bit)

    return types.int32(_VECTOR, types.float32), generate_code
