"""A vector of floats for Numba, whose own vectoriser keeps no sums in registers across a loop.

LLVM lowers these to whatever the CPU has. A row need not fill its last vector: the lanes past its
end read as 0, and are not written.
"""

from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

_AVX512 = binding.get_host_cpu_features().get("avx512f")
LANES = 32 if _AVX512 else 16  # two registers' worth
SIDE = 8  # of a block that `transpose_block` moves

# Callers leave out the first argument, which mypy cannot tell.
intrinsic: Any = extending.intrinsic

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_ZEROS = _FLOATS(None)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


VECTOR = _Vector()


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _splat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, LANES)(None))


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """The address of matrix[row, column], whether a whole vector fits, and the lanes that do."""
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, arguments[0])
    address = cgutils.get_item_pointer(context, builder, kind, matrix, arguments[1:3])
    left = builder.trunc(builder.sub(builder.extract_value(matrix.shape, 1), arguments[2]), _INT)
    lanes = ir.VectorType(_INT, LANES)(list(range(LANES)))
    inside = builder.icmp_signed("<", lanes, _splat(builder, left))
    # With AVX-512 a mask costs less than the branch. Some other CPUs have no masks at all.
    whole = cgutils.false_bit if _AVX512 else builder.icmp_signed(">=", left, _INT(LANES))
    return builder.bitcast(address, _FLOATS.as_pointer()), whole, inside


@intrinsic
def borrowed(typing: Any, array: Any) -> Any:
    """The array with no count of its references. Its views then need no atomic operations.

    Numba frees an array after its last use, so the original must be an argument or be used later.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), generate


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    return VECTOR(types.float32), lambda _, builder, __, arguments: _splat(builder, arguments[0])


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column:column + LANES], of a matrix whose rows are contiguous."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, whole, inside = _locate(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(whole) as (plain, masked):
            with plain:
                builder.store(builder.load(address, align=4), result)
            with masked:
                name, rest = f"llvm.masked.load.v{LANES}f32.p0", (_INT(4), inside, _ZEROS)
                builder.store(_call(builder, name, _FLOATS, address, *rest), result)
        return builder.load(result)

    return (VECTOR(matrix, types.intp, types.intp), generate) if matrix.layout == "C" else None


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, whole, inside = _locate(context, builder, signature, arguments)
        with builder.if_else(whole) as (plain, masked):
            with plain:
                builder.store(arguments[3], address, align=4)
            with masked:
                name = f"llvm.masked.store.v{LANES}f32.p0"
                _call(builder, name, ir.VoidType(), arguments[3], address, _INT(4), inside)

    signature = types.void(matrix, types.intp, types.intp, VECTOR)
    return (signature, generate) if matrix.layout == "C" else None


@intrinsic
def add_product(typing: Any, total: Any, factor: Any, vector: Any) -> Any:
    """total + factor × vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, factor, vector = arguments
        name = f"llvm.fmuladd.v{LANES}f32"
        return _call(builder, name, _FLOATS, _splat(builder, factor), vector, total)

    return VECTOR(VECTOR, types.float32, VECTOR), generate


@intrinsic
def relu_of_sum(typing: Any, vector: Any, offset: Any) -> Any:
    """The offset is a number or a vector. NaN stays NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, addend = arguments
        total = builder.fadd(vector, addend if offset == VECTOR else _splat(builder, addend))
        return builder.select(builder.fcmp_ordered("<", total, _ZEROS), _ZEROS, total)

    return VECTOR(VECTOR, VECTOR if offset == VECTOR else types.float32), generate


@intrinsic
def where_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return VECTOR(*[VECTOR] * 4), generate


@intrinsic
def transpose_block(typing: Any, out: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Copies the block that starts at matrix[row, column] to out[column, row]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def line(which: int, start: Any, down: int, across: Any) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, arguments[which])
            place = [builder.add(start, start.type(down)), across]
            address = cgutils.get_item_pointer(context, builder, kind, array, place)
            return builder.bitcast(address, ir.VectorType(ir.FloatType(), SIDE).as_pointer())

        (row, column), half = arguments[2:], SIDE // 2
        lines = [builder.load(line(1, row, i, column), align=4) for i in range(SIDE)]
        riffle = [i // 2 + i % 2 * SIDE for i in range(2 * SIDE)]
        masks = [ir.VectorType(_INT, SIDE)(each) for each in (riffle[:SIDE], riffle[SIDE:])]
        for _ in range(SIDE.bit_length() - 1):  # Each riffle rotates the bits of an entry's place.
            pairs = list(zip(lines[:half], lines[half:], strict=True))
            lines = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for i, each in enumerate(lines):
            builder.store(each, line(0, column, i, row), align=4)

    signature = types.void(out, matrix, types.intp, types.intp)
    return (signature, generate) if out.layout == matrix.layout == "C" else None
