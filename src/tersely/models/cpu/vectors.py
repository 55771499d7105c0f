"""Pointers and SIMD vectors of float32 for Numba, which has neither and cannot vectorise `exp`.

LLVM maps a vector to whatever registers the processor has. Nothing here checks a bound.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16  # of `load`; `load_half` has half as many
FLOAT, INT = ir.FloatType(), ir.IntType(32)
POINTER = types.CPointer(types.float32)
LOOSE = ("contract", "reassoc", "nsz", "arcp")  # not "fast", which may assume that NaN never occurs


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.lanes))


@intrinsic
def at(_: Any, source: Any, offset: Any) -> Any:
    """The pointer that is `offset` floats past another, an array's start or an integer address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = args[0]
        if isinstance(source, types.Array):
            start = context.make_array(source)(context, builder, start).data
        elif isinstance(source, types.Integer):
            start = builder.inttoptr(start, FLOAT.as_pointer())
        return builder.gep(start, [args[1]])

    return POINTER(source, types.intp), build


def _loader(lanes: int) -> Any:
    def load(_: Any, pointer: Any, offset: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            place = builder.gep(args[0], [args[1]], inbounds=True)
            return builder.load(builder.bitcast(place, ir.VectorType(FLOAT, lanes).as_pointer()), align=4)

        return Vector(lanes)(POINTER, types.intp), build

    return intrinsic(load)


def _filler(lanes: int) -> Any:
    def fill(_: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _spread(context, builder, args[0], value, lanes)

        return Vector(lanes)(value), build

    return intrinsic(fill)


load, load_half = _loader(LANES), _loader(LANES // 2)
fill, fill_half = _filler(LANES), _filler(LANES // 2)


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = builder.gep(args[0], [args[1]], inbounds=True)
        builder.store(args[2], builder.bitcast(place, args[2].type.as_pointer()), align=4)

    return types.void(POINTER, types.intp, vector), build


@intrinsic
def prefetch(_: Any, pointer: Any, offset: Any) -> Any:
    """Start fetching a place into the cache. It need not exist."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _call(builder, "prefetch.p0", ir.VoidType(), builder.gep(args[0], [args[1]]), INT(0), INT(3), INT(1))

    return types.void(POINTER, types.intp), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"vector.reduce.fadd.v{vector.lanes}f32", FLOAT, FLOAT(-0.0), args[0])

    return types.float32(vector), build


@intrinsic
def highest(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"vector.reduce.fmax.v{vector.lanes}f32", FLOAT, args[0])

    return types.float32(vector), build


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """2**n times a Taylor series in what is left. It is exactly 0 from -88 down, and stops rising at 88."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, integers = args[0].type, ir.VectorType(INT, vector.lanes)
        x = _choose("<")(builder, _choose(">")(builder, args[0], floats(-88.0)), floats(88.0))
        n = _call(builder, f"rint.v{vector.lanes}f32", floats, builder.fmul(x, floats(1 / math.log(2))))
        for part in (0.693359375, math.log(2) - 0.693359375):  # the first part's multiples are exact
            x = builder.fsub(x, builder.fmul(n, floats(part), flags=LOOSE[:1]), flags=LOOSE[:1])
        series = floats(1 / math.factorial(6))
        for power in range(5, -1, -1):
            term = floats(1 / math.factorial(power))
            series = builder.fadd(builder.fmul(series, x, flags=LOOSE[:1]), term, flags=LOOSE[:1])
        bits = builder.shl(builder.add(builder.fptosi(n, integers), integers(127)), integers(23))
        return builder.fmul(series, builder.bitcast(bits, floats))

    return vector(vector), build


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, args, fastmath=() if isinstance(result, ir.VoidType) else LOOSE)


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.VectorType(FLOAT, lanes)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(INT, lanes)(0))


def _choose(relation: str) -> Callable[..., Any]:
    """The second value where it stands in that relation to the first. A NaN in the first stays."""
    return lambda builder, one, other, **_: builder.select(
        builder.fcmp_ordered(relation, other, one), other, one
    )


def _define(function: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    """Let `function` take two vectors, or a vector and a number in either order."""

    @type_callable(function)
    def typer(_: Any) -> Any:
        return lambda one, other: next((each for each in (one, other) if isinstance(each, Vector)), None)

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs, lanes = zip(args, signature.args, strict=True), signature.return_type.lanes
        return instruction(builder, *(_spread(context, builder, *pair, lanes) for pair in pairs), flags=LOOSE)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(max, _choose(">"))
_define(min, _choose("<"))
