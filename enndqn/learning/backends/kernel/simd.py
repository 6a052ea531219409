"""Two types for Numba, whose own vectoriser keeps no sums in registers across a loop.

A vector is LANES floats. It has a tensor's operators and a few of torch's functions, so the same
source serves both. A matrix is a view with no bounds and no count of references: `m[i, j]` is a
number, `m[i]` is the vector that starts row i, and `m.at(i, j)` is the view from there on.

In a function with a comprehension, Numba takes `m.at(i, j)[0] = …` for a dead store and drops it.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import models, overload, register_model

from enndqn.runtime.cpu import instruction_set

LANES = 32 if "+avx512f" in instruction_set() else 16  # two registers' worth
SIDE = 8  # of a block that `transpose_block` moves

Vector: TypeAlias = Any
Matrix: TypeAlias = Any
intrinsic: Any = (
    extending.intrinsic
)  # Callers leave out the first argument, which mypy cannot tell.

_FLOATS, _INT = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
_POINTER = types.CPointer(types.float32)
INLINE: Any = {"jit_options": {"forceinline": True}, "strict": False}  # for an overload


class _Vector(types.Type):
    """A number stands for a vector that is full of it."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, types.Number) else None


class _Mask(types.Type):
    pass


class _Matrix(types.Type):
    pass


VECTOR, MASK, MATRIX = _Vector("Vector"), _Mask("Mask"), _Matrix("Matrix")
_FIELDS = [("data", _POINTER), ("down", types.intp), ("across", types.intp)]
register_model(_Vector)(partial(models.PrimitiveModel, be_type=_FLOATS))
register_model(_Mask)(partial(models.PrimitiveModel, be_type=ir.VectorType(ir.IntType(1), LANES)))
register_model(_Matrix)(partial(models.StructModel, members=_FIELDS))
for name, _ in _FIELDS:
    extending.make_attribute_wrapper(_Matrix, name, name)


def _splat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, LANES)(None))


@extending.lower_cast(types.Number, _Vector)
def _filled(context: Any, builder: Any, kind: Any, _: Any, number: Any) -> Any:
    return _splat(builder, context.cast(builder, number, kind, types.float32))


def _llvm(builder: Any, name: str, *arguments: Any, returns: Any = _FLOATS) -> Any:
    signature = ir.FunctionType(returns, [each.type for each in arguments])
    name = f"llvm.{name}.v{LANES}f32" + ".p0" * name.startswith("masked")
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _define(function: Any, signature: Any, generate: Callable[..., Any]) -> None:
    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            return signature if {VECTOR, MASK} & set(arguments) else None

    infer_global(function)(Template)
    extending.lower_builtin(function, *signature.args)(lambda _, b, __, given: generate(b, *given))


def fma(left: Vector, right: Vector, addend: Vector) -> Vector:
    """left × right + addend, in one instruction."""


for operation, instruction in [
    ("add", "fadd"),
    ("sub", "fsub"),
    ("mul", "fmul"),
    ("truediv", "fdiv"),
]:
    for function in (getattr(operator, operation), getattr(operator, f"i{operation}")):
        _define(function, VECTOR(VECTOR, VECTOR), getattr(ir.IRBuilder, instruction))
for operation, sign in [("lt", "<"), ("gt", ">"), ("ge", ">=")]:
    compare = lambda builder, *pair, sign=sign: builder.fcmp_ordered(sign, *pair)  # noqa: E731
    _define(getattr(operator, operation), MASK(VECTOR, VECTOR), compare)
_define(operator.and_, MASK(MASK, MASK), ir.IRBuilder.and_)
_define(torch.where, VECTOR(MASK, VECTOR, VECTOR), ir.IRBuilder.select)
_define(torch.sqrt, VECTOR(VECTOR), lambda builder, x: _llvm(builder, "sqrt", x))
_define(torch.abs, VECTOR(VECTOR), lambda builder, x: _llvm(builder, "fabs", x))
_define(fma, VECTOR(VECTOR, VECTOR, VECTOR), lambda builder, *x: _llvm(builder, "fmuladd", *x))


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes,) = arguments
        while half := lanes.type.count // 2:
            places = (ir.VectorType(_INT, half)([*range(i, i + half)]) for i in (0, half))
            lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, each) for each in places))
        return builder.extract_element(lanes, _INT(0))

    return types.float32(VECTOR), generate


@intrinsic
def view(typing: Any, data: Any, start: Any, down: Any, across: Any) -> Any:
    """Of an array or a matrix's data. Numba frees an array after its last use: see `keep`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, offset, *strides = arguments
        if isinstance(data, types.Array):
            first = context.make_array(data)(context, builder, first).data
        fields = [builder.gep(first, [offset]), *strides]
        return cgutils.make_anonymous_struct(builder, fields, context.get_value_type(MATRIX))

    assert data.dtype == types.float32 and getattr(data, "layout", "C") == "C"
    return MATRIX(data, types.intp, types.intp, types.intp), generate


@intrinsic
def keep(typing: Any, arrays: Any) -> Any:
    """Holds arrays that were made in compiled code until here, for the sake of their views."""
    return types.void(arrays), lambda *_: None


def _access(builder: Any, where: Any, whole: Any, masked: Any) -> None:
    matrix, count = where
    address = builder.bitcast(builder.extract_value(matrix, 0), _FLOATS.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (then, otherwise):
        with then:
            whole(address)
        with otherwise:  # which is slow on some CPUs
            lanes = ir.VectorType(_INT, LANES)([*range(LANES)])
            inside = builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(count, _INT)))
            masked(address, _INT(4), inside)


@intrinsic
def load(typing: Any, matrix: Any, count: Any) -> Any:
    """matrix[0], with zeros in the lanes from `count` on, which are not read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, zeros = cgutils.alloca_once(builder, _FLOATS), _FLOATS(None)
        _access(
            builder,
            arguments,
            lambda address: builder.store(builder.load(address, align=4), result),
            lambda *place: builder.store(_llvm(builder, "masked.load", *place, zeros), result),
        )
        return builder.load(result)

    return VECTOR(MATRIX, types.intp), generate


@intrinsic
def store(typing: Any, matrix: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *where, lanes = arguments
        _access(
            builder,
            where,
            lambda address: builder.store(lanes, address, align=4),
            lambda *place: _llvm(builder, "masked.store", lanes, *place, returns=ir.VoidType()),
        )

    return types.void(MATRIX, types.intp, VECTOR), generate


@extending.overload_method(_Matrix, "at", **INLINE)
def _at(m: Any, i: Any, j: Any) -> Any:
    return lambda m, i, j: view(m.data, i * m.down + j * m.across, m.down, m.across)


@extending.overload_attribute(_Matrix, "T", **INLINE)
def _transposed(m: Any) -> Any:
    return lambda m: view(m.data, 0, m.across, m.down)


@overload(operator.getitem, **INLINE)
def _get(m: Any, i: Any) -> Any:
    if m == MATRIX and isinstance(i, types.Integer):
        return lambda m, i: load(m.at(i, 0), LANES)
    return (lambda m, i: m.at(*i).data[0]) if m == MATRIX else None


@overload(operator.setitem, **INLINE)
def _set(m: Any, i: Any, value: Any) -> Any:
    if m == MATRIX and isinstance(i, types.Integer):
        return lambda m, i, value: store(m.at(i, 0), LANES, value)
    return (lambda m, i, value: operator.setitem(m.at(*i).data, 0, value)) if m == MATRIX else None


@intrinsic
def transpose_block(typing: Any, out: Any, matrix: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def line(of: Any, i: int) -> Any:
            data, down = (builder.extract_value(of, field) for field in range(2))
            address = builder.gep(data, [builder.mul(down, down.type(i))])
            return builder.bitcast(address, ir.VectorType(ir.FloatType(), SIDE).as_pointer())

        lines = [builder.load(line(arguments[1], i), align=4) for i in range(SIDE)]
        riffle = [i // 2 + i % 2 * SIDE for i in range(2 * SIDE)]
        masks = [ir.VectorType(_INT, SIDE)(each) for each in (riffle[:SIDE], riffle[SIDE:])]
        for _ in range(SIDE.bit_length() - 1):  # Each riffle rotates the bits of an entry's place.
            pairs = list(zip(lines[: SIDE // 2], lines[SIDE // 2 :], strict=True))
            lines = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for i, each in enumerate(lines):
            builder.store(each, line(arguments[0], i), align=4)

    return types.void(MATRIX, MATRIX), generate
