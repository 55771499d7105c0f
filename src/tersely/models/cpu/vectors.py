"""Pointers and SIMD vectors of float32 for Numba, which has neither and cannot vectorise `exp`.

LLVM maps a vector to whatever registers the processor has. Nothing here checks a bound.
NumPy has no bf16, so an array of uint16 stands for one, and is widened as it is read.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
FLOAT, BYTE, SHORT, INT, LONG = ir.FloatType(), *map(ir.IntType, (8, 16, 32, 64))
POINTER = types.CPointer(types.float32)
# Sums are never reordered, so a row's result does not depend on which loop it falls in.
FUSED = ("contract",)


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
    """The pointer that is `offset` elements past another, or past an array's start."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_array = isinstance(source, types.Array)
        start = context.make_array(source)(context, builder, args[0]).data if is_array else args[0]
        return builder.gep(start, [args[1]])

    return types.CPointer(source.dtype)(source, types.intp), build


@intrinsic
def pointer_like(_: Any, example: Any, address: Any) -> Any:
    """A pointer to elements of the example's type."""
    kind = types.CPointer(example.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(kind))

    return kind(example, types.intp), build


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    return types.intp(pointer), lambda context, builder, signature, args: builder.ptrtoint(args[0], LONG)


def read(builder: Any, place: Any, element: Any, lanes: int) -> Any:
    return builder.load(builder.bitcast(place, ir.VectorType(element, lanes).as_pointer()), align=1)


def write(builder: Any, place: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(place, value.type.as_pointer()), align=1)


def read_floats(builder: Any, place: Any, kind: Any, lanes: int) -> Any:
    """From a pointer of that Numba type."""
    if kind == POINTER:
        return read(builder, place, FLOAT, lanes)
    integers = ir.VectorType(INT, lanes)
    bits = builder.shl(builder.zext(read(builder, place, SHORT, lanes), integers), integers(16))
    return builder.bitcast(bits, ir.VectorType(FLOAT, lanes))


def _narrowed(builder: Any, value: Any, kind: Any) -> Any:
    """A number or a vector, as the nearest bf16 if the pointer is to those."""
    if kind == POINTER:
        return value
    many = isinstance(value.type, ir.VectorType)
    integers, shorts = (ir.VectorType(each, value.type.count) if many else each for each in (INT, SHORT))
    rounded = builder.add(builder.bitcast(value, integers), integers(0x8000))
    return builder.trunc(builder.lshr(rounded, integers(16)), shorts)


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return read_floats(builder, builder.gep(args[0], [args[1]], inbounds=True), pointer, LANES)

    return Vector(LANES)(pointer, types.intp), build


@intrinsic
def fill(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], value, LANES)

    return Vector(LANES)(value), build


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        write(builder, builder.gep(args[0], [args[1]], inbounds=True), _narrowed(builder, args[2], pointer))

    return types.void(pointer, types.intp, vector), build


@intrinsic
def get(_: Any, pointer: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(builder.gep(args[0], [args[1]]))
        if pointer == POINTER:
            return value
        return builder.bitcast(builder.shl(builder.zext(value, INT), INT(16)), FLOAT)

    return types.float32(pointer, types.intp), build


@intrinsic
def put(_: Any, pointer: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(_narrowed(builder, args[2], pointer), builder.gep(args[0], [args[1]]))

    return types.void(pointer, types.intp, types.float32), build


def fetch(builder: Any, place: Any, level: int = 2) -> None:
    """Start fetching a place into that level of cache, of which 2 takes more at once. It need not exist."""
    byte = builder.bitcast(place, BYTE.as_pointer())
    call(builder, "prefetch.p0", ir.VoidType(), byte, INT(0), INT(4 - level), INT(1))


def partners(builder: Any, vector: Any, distance: int) -> Any:
    """Lanes that are `distance` apart change places. It is a power of two."""
    lanes = vector.type.count
    order = ir.VectorType(INT, lanes)([lane ^ distance for lane in range(lanes)])
    return builder.shuffle_vector(vector, vector, order)


def _reducer(combine: Callable[..., Any]) -> Any:
    def reduce(_: Any, vector: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, distance = args[0], vector.lanes
            while distance := distance // 2:
                value = combine(builder, value, partners(builder, value, distance), flags=FUSED)
            return builder.extract_element(value, INT(0))

        return types.float32(vector), build

    return intrinsic(reduce)


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """2**n times a Taylor series in what is left. It is exactly 0 from -88 down, and stops rising at 88."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, integers = args[0].type, ir.VectorType(INT, vector.lanes)
        x = _choose("<")(builder, _choose(">")(builder, args[0], floats(-88.0)), floats(88.0))
        n = call(builder, f"rint.v{vector.lanes}f32", floats, builder.fmul(x, floats(1 / math.log(2))))
        for part in (0.693359375, math.log(2) - 0.693359375):  # the first part's multiples are exact
            x = multiply_add(builder, n, floats(-part), x)
        series = floats(1 / math.factorial(6))
        for power in range(5, -1, -1):
            series = multiply_add(builder, series, x, floats(1 / math.factorial(power)))
        bits = builder.shl(builder.add(builder.fptosi(n, integers), integers(127)), integers(23))
        return builder.fmul(series, builder.bitcast(bits, floats))

    return vector(vector), build


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """One of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def multiply_add(builder: Any, one: Any, other: Any, added: Any) -> Any:
    return builder.fadd(builder.fmul(one, other, flags=FUSED), added, flags=FUSED)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(INT, lanes)(0))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, Vector):
        return value
    return broadcast(builder, context.cast(builder, value, kind, types.float32), lanes)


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
        return instruction(builder, *(_as_vector(context, builder, *p, lanes) for p in pairs), flags=FUSED)


total, highest = _reducer(ir.IRBuilder.fadd), _reducer(_choose(">"))
_define(operator.add, ir.IRBuilder.fadd)
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(max, _choose(">"))
_define(min, _choose("<"))
