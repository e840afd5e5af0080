"""SIMD vectors for Numba kernels whose loops the compiler would not vectorise.

A vector is an LLVM value, which is split into the registers that the processor has. Its length must
be a power of two, or LLVM works on it element by element.
Vectors support +, - and *. Offsets count a contiguous array's elements, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from pcssl.runtime.jit import cpu_kernel

_FEATURES = binding.get_host_cpu_features()
# The float32 values in one register, and the number of registers.
LANES = 16 if _FEATURES.get("avx512f") else 8 if _FEATURES.get("avx") else 4
REGISTERS = 16 if _FEATURES.get("sse") and LANES < 16 else 32


class Vector(types.Type):
    def __init__(self, dtype: Any, length: int) -> None:
        self.dtype, self.length = dtype, length
        super().__init__(f"Vector({dtype}, {length})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.length))


@cpu_kernel
def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    """A flat array that starts on a cache line. A vector that straddles two takes twice as long."""
    values = np.zeros(count + 64, dtype)
    first = -np.int64(values.ctypes.data) % 64 // values.itemsize
    return values[first : first + count]


def _emitted(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """What an intrinsic returns, for `emit(builder, *arguments)`."""
    return signature, lambda context, builder, signature, arguments: emit(builder, *arguments)


def _address(context: Any, builder: Any, kind: Any, arguments: Any, target: Any) -> Any:
    _, array, offset = arguments
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), target.as_pointer())


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, length: Any) -> Any:
    """A vector of the array's type. The `length` must be a constant."""
    if not isinstance(length, types.IntegerLiteral):
        return None
    kind = Vector(array.dtype, length.literal_value)
    return kind(array, length), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@intrinsic
def load(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """A vector as long as `like`."""
    kind = Vector(array.dtype, like.length)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments, context.get_value_type(kind))
        return builder.load(address, align=1)

    return kind(like, array, types.intp), emit


@intrinsic
def store(_: Any, vector: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, arguments, arguments[0].type)
        builder.store(arguments[0], address, align=1)
        return context.get_dummy_value()

    return (types.void(vector, array, types.intp), emit) if vector.dtype == array.dtype else None


@intrinsic
def broadcast(_: Any, like: Any, array: Any, offset: Any) -> Any:
    """One element, in every lane of a vector as long as `like`."""
    kind = Vector(array.dtype, like.length)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        empty, index = ir.Constant(context.get_value_type(kind), None), ir.IntType(32)
        value = builder.load(_address(context, builder, array, arguments, empty.type.element))
        first = ir.Constant(ir.VectorType(index, like.length), None)
        return builder.shuffle_vector(builder.insert_element(empty, value, index(0)), empty, first)

    return kind(like, array, types.intp), emit


def _add_operator(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _emitted(a(a, b), lambda builder, x, y: getattr(builder, instruction)(x, y))

    overload(function)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None
    )


_add_operator(operator.add, "fadd")
_add_operator(operator.sub, "fsub")
_add_operator(operator.mul, "fmul")


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes, by halves."""

    def emit(builder: Any, x: Any) -> Any:
        index = ir.IntType(32)
        while (half := x.type.count // 2) > 0:
            lanes = (range(first, first + half) for first in (0, half))
            masks = (ir.Constant(ir.VectorType(index, half), list(some)) for some in lanes)
            x = builder.fadd(*(builder.shuffle_vector(x, x, mask) for mask in masks))
        return builder.extract_element(x, index(0))

    return _emitted(a.dtype(a), emit)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, with one rounding where the processor can."""

    def emit(builder: Any, x: Any, y: Any, z: Any) -> Any:
        return builder.fadd(builder.fmul(x, y, flags=["contract"]), z, flags=["contract"])

    return _emitted(a(a, a, a), emit)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """It is `b` where either is NaN."""
    return _emitted(
        a(a, a), lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y)
    )


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """It is `b` where either is NaN."""
    return _emitted(
        a(a, a), lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y)
    )


@intrinsic
def mask_at_most(_: Any, a: Any, b: Any) -> Any:
    """A uint64 whose bit i is set if a[i] <= b[i]."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<=", x, y), ir.IntType(a.length))
        return builder.zext(mask, ir.IntType(64))

    return _emitted(types.uint64(a, a), emit)


@intrinsic
def select(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """a[i] where bit i of the mask is set, and else b[i]."""

    def emit(builder: Any, bits: Any, x: Any, y: Any) -> Any:
        bits = builder.trunc(bits, ir.IntType(a.length))
        return builder.select(builder.bitcast(bits, ir.VectorType(ir.IntType(1), a.length)), x, y)

    return _emitted(a(types.uint64, a, a), emit)


@intrinsic
def sort_keys(_: Any, lengths: Any, indices: Any) -> Any:
    """float64 keys that sort by the lengths as float32, with NaN last, and then by int32 indices.

    A key's lowest 31 bits are its index. Keys are floats since AVX2 has no minimum of int64.
    """

    def emit(builder: Any, values: Any, rows: Any) -> Any:
        def vector(element: Any) -> Any:
            return ir.VectorType(element, lengths.length)

        wide = vector(ir.IntType(64))
        if lengths.dtype != types.float32:
            values = builder.fptrunc(values, vector(ir.FloatType()))
        bits = builder.and_(builder.bitcast(values, rows.type), rows.type(2**31 - 1))
        keys = builder.or_(
            builder.shl(builder.zext(bits, wide), wide(31)), builder.zext(rows, wide)
        )
        # So that no key is subnormal, which a processor may be set to read as 0.
        return builder.bitcast(builder.add(keys, wide(2**52)), vector(ir.DoubleType()))

    return _emitted(Vector(types.float64, lengths.length)(lengths, indices), emit)
