"""A vector of floats for Numba, whose own vectoriser keeps no sums in registers across a loop.

LLVM lowers these to whatever the CPU has. A row need not fill its last vector: the lanes past its
end read as 0, and are not written.
"""

from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16  # two registers' worth

intrinsic: Any = (
    extending.intrinsic
)  # Callers leave out the first argument, which mypy cannot tell.

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)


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
    whole = builder.icmp_signed(">=", left, _INT(LANES))
    return builder.bitcast(address, _FLOATS.as_pointer()), whole, inside


@intrinsic
def zeros(typing: Any) -> Any:
    return VECTOR(), lambda *_: _FLOATS(None)


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column:column + LANES], of a matrix whose rows are contiguous."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, whole, inside = _locate(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(whole) as (plain, masked):  # Some CPUs have no masked loads.
            with plain:
                builder.store(builder.load(address, align=4), result)
            with masked:
                name, rest = f"llvm.masked.load.v{LANES}f32.p0", (_INT(4), inside, _FLOATS(None))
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
