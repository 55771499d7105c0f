"""The inner loops of matrix products, generated for each shape that fits this processor's registers.

Whatever the shape, an output's terms are added in the same order.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from tersely.models.cpu.kernel import Pointer, helper
from tersely.models.cpu.vectors import (
    BYTE,
    FLOAT,
    FUSED,
    INT,
    LANES,
    LONG,
    POINTER,
    SHORT,
    at,
    broadcast,
    call,
    fetch,
    multiply_add,
    read,
    read_floats,
    write,
)

_LISTED = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = {feature[1:] for feature in _LISTED.split(",") if feature.startswith("+")}
TALLEST, SUMS = (8, 24) if "avx512f" in FEATURES else (6, 6)  # an fp32 tile's most rows, and most vectors

DOT_LANES, DOT_ROWS, DOT_OUTPUTS = (16, 4, 6) if "avx512f" in FEATURES else (8, 4, 3)

GROUP = 32  # outputs whose 8-bit weights are stored together, as [input // 4, output, input % 4]
BLOCK = 256  # inputs that share a scale, at most
RECORD = BLOCK + 64  # bytes: a row's block of 8-bit inputs, their scale, and -128 times their sum
VNNI = bool(FEATURES & {"avx512vnni", "avxvnni"})
INT8_LANES, INT8_TALLEST, INT8_SUMS = (16, 12, 24) if "avx512vnni" in FEATURES else (8, 5, 10)

# A start, then the steps from one row and from one column to the next.
Matrix = tuple[Pointer, int, int]


def _switch(builder: Any, value: Any, cases: Iterable[int], emit: Callable[[int], None]) -> None:
    done = builder.append_basic_block()
    switch = builder.switch(value, done)
    for case in cases:
        switch.add_case(LONG(case), block := builder.append_basic_block())
        builder.position_at_end(block)
        emit(case)
        builder.branch(done)
    builder.position_at_end(done)


def _place(builder: Any, start: Any, *terms: tuple[Any, Any]) -> Any:
    """A pointer, moved on by each count times its step."""
    for term in terms:
        count, step = (LONG(each) if isinstance(each, int) else each for each in term)
        start = builder.gep(start, [builder.mul(count, step)])
    return start


@intrinsic
def _float_tile(_: Any, c: Any, a: Any, b: Any, shape: Any, depth: Any, add: Any, ahead: Any) -> Any:
    """The shape is ten times the rows, plus the vectors in each."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (z, z_row, z_panel), (x, x_row, x_step), (y, y_step, y_panel) = (
            cgutils.unpack_tuple(builder, matrix) for matrix in args[:3]
        )
        shape, depth, add, ahead = args[3:]
        zeros = ir.VectorType(FLOAT, LANES)(0.0)

        def emit(shape: int) -> None:
            rows, panels = map(range, divmod(shape, 10))
            outputs = {(r, p): _place(builder, z, (r, z_row), (p, z_panel)) for r in rows for p in panels}
            sums = {key: cgutils.alloca_once_value(builder, zeros) for key in outputs}
            with builder.if_then(add):
                for key, output in outputs.items():
                    builder.store(read(builder, output, FLOAT, LANES), sums[key])
            with cgutils.for_range(builder, depth) as loop:
                places = [_place(builder, y, (loop.index, y_step), (panel, y_panel)) for panel in panels]
                vectors = [read_floats(builder, place, b[0], LANES) for place in places]
                for place in places:  # bf16 is a large model's cache, which comes from memory
                    fetch(builder, builder.gep(place, [ahead]), 1 if b[0] == POINTER else 2)
                for row in rows:
                    number = builder.load(_place(builder, x, (loop.index, x_step), (row, x_row)))
                    spread = broadcast(builder, number, LANES)
                    for panel in panels:
                        held = sums[row, panel]
                        builder.store(multiply_add(builder, spread, vectors[panel], builder.load(held)), held)
            for key, output in outputs.items():
                write(builder, output, builder.load(sums[key]))

        shapes = [10 * r + p for r in range(1, TALLEST + 1) for p in (1, 2, 4) if r * p <= SUMS]
        _switch(builder, shape, shapes, emit)

    matrices = [types.Tuple([each[0], types.intp, types.intp]) for each in (c, a, b)]
    return types.void(*matrices, types.intp, types.intp, types.boolean, types.intp), build


@helper
def multiply(
    c: Matrix, a: Matrix, b: Matrix, rows: int, columns: int, depth: int, add: bool, ahead: int
) -> None:
    """`c = a @ b`, or `c += a @ b`, on storage rounded up to LANES columns. `b` may be bf16.

    In `b` and `c`, LANES columns lie side by side, and the column step leads to the next LANES.
    What lies `ahead` of `b` is fetched meanwhile.
    """
    (cs, c_row, c_panel), (as_, a_row, a_column), (bs, b_row, b_panel) = c, a, b
    tiles, panels, panel = (rows + TALLEST - 1) // TALLEST, (columns + LANES - 1) // LANES, 0
    tall = rows if tiles <= 1 else (rows + tiles - 1) // tiles
    while panel < panels:
        wide = 4
        while wide > panels - panel or wide * tall > SUMS:
            wide >>= 1
        row = 0
        while row < rows:
            z = at(cs, row * c_row + panel * c_panel), c_row, c_panel
            x, y = (at(as_, row * a_row), a_row, a_column), (at(bs, panel * b_panel), b_row, b_panel)
            _float_tile(z, x, y, 10 * min(tall, rows - row) + wide, depth, add, ahead)
            row += tall
        panel += wide


@intrinsic
def dot_tile(_: Any, y: Any, x: Any, w: Any, biases: Any, shape: Any, fetching: Any) -> Any:
    """DOT_OUTPUTS outputs for a few rows. The shape is the rows, their width, and the step between `y`'s.

    `fetching` is how far ahead to start fetching weights, and how far to go on for each vector of them read.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        y, x, w, biases = args[:4]
        (rows, width, step), (ahead, pace) = (cgutils.unpack_tuple(builder, each) for each in args[4:])
        outputs, zeros = range(DOT_OUTPUTS), ir.VectorType(FLOAT, DOT_LANES)(0.0)

        def emit(rows: int) -> None:
            sums = {(r, o): cgutils.alloca_once_value(builder, zeros) for r in range(rows) for o in outputs}
            with cgutils.for_range(builder, builder.udiv(width, LONG(DOT_LANES))) as loop:

                def vector(start: Any, row: int) -> Any:
                    return read(
                        builder,
                        _place(builder, start, (row, width), (loop.index, DOT_LANES)),
                        FLOAT,
                        DOT_LANES,
                    )

                coming = _place(builder, w, (1, ahead), (loop.index, builder.mul(pace, LONG(DOT_OUTPUTS))))
                for line in range(0, DOT_OUTPUTS * DOT_LANES, LANES):
                    fetch(builder, _place(builder, coming, (1, line)))
                weights = [vector(w, output) for output in outputs]
                for row in range(rows):
                    inputs = vector(x, row)
                    for output in outputs:
                        held = sums[row, output]
                        builder.store(
                            multiply_add(builder, inputs, weights[output], builder.load(held)), held
                        )
            bias = read(builder, biases, FLOAT, DOT_OUTPUTS)
            for row in range(rows):
                totals = _totals(builder, [builder.load(sums[row, output]) for output in outputs])
                write(builder, _place(builder, y, (row, step)), builder.fadd(totals, bias, flags=FUSED))

        _switch(builder, rows, range(1, DOT_ROWS + 1), emit)

    triple, pair = types.UniTuple(types.intp, 3), types.UniTuple(types.intp, 2)
    return types.void(POINTER, POINTER, POINTER, POINTER, triple, pair), build


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """A vector of each one's sum. Two at a time are folded into one, which saves most of the additions."""
    wanted, run = len(vectors), vectors[0].type.count  # each sum's terms so far lie in a run of lanes
    while run := run // 2:
        folded = []
        for one, other in itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1]):
            lanes = range(one.type.count * (2 if len(vectors) > 1 else 1))
            halves = ([lane for lane in lanes if lane & run == half] for half in (0, run))
            low, high = (builder.shuffle_vector(one, other, ir.VectorType(INT, len(h))(h)) for h in halves)
            folded.append(builder.fadd(low, high, flags=FUSED))
        vectors = folded
    return builder.shuffle_vector(vectors[0], vectors[0], ir.VectorType(INT, wanted)(list(range(wanted))))


def _dot(builder: Any, sums: Any, weights: Any, inputs: Any) -> Any:
    """Add to each lane the four products of its unsigned bytes of `weights` and signed bytes of `inputs`."""
    integers, lanes = sums.type, sums.type.count
    as_bytes = [builder.bitcast(each, ir.VectorType(BYTE, 4 * lanes)) for each in (weights, inputs)]
    if VNNI:
        return call(builder, f"x86.avx512.vpdpbusd.{32 * lanes}", integers, sums, *as_bytes)
    if "avx2" in FEATURES:  # it adds pairs in 16 bits, which `int8.quantize` keeps from overflowing
        shorts = ir.VectorType(SHORT, 2 * lanes)
        pairs = call(builder, "x86.avx2.pmadd.ub.sw", shorts, *as_bytes)
        return builder.add(sums, call(builder, "x86.avx2.pmadd.wd", integers, pairs, shorts(1)))
    for shift in (24, 16, 8, 0):
        weight, value = (builder.shl(each, integers(shift)) for each in (weights, inputs))
        product = builder.mul(builder.lshr(weight, integers(24)), builder.ashr(value, integers(24)))
        sums = builder.add(sums, product)
    return sums


@intrinsic
def int8_tile(_: Any, totals: Any, records: Any, weights: Any, rows: Any, block: Any, fetching: Any) -> Any:
    """Add one block's products to `totals`, which is [row, GROUP].

    `fetching` is how far ahead to start fetching weights, and the bytes to go on by for each four inputs.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        totals, records, weights, rows, block, fetching = args
        ahead, pace = cgutils.unpack_tuple(builder, fetching)
        lanes, floats = INT8_LANES, ir.VectorType(FLOAT, INT8_LANES)

        def word(row: int, index: Any, kind: Any) -> Any:
            place = _place(builder, records, (row, RECORD), (index, 4))
            return broadcast(builder, builder.load(builder.bitcast(place, kind.as_pointer())), lanes)

        def sweep(rows: range, columns: range) -> None:
            offsets = [word(row, BLOCK // 4 + 1, INT) for row in rows]
            sums = {(r, c): cgutils.alloca_once_value(builder, offsets[r]) for r in rows for c in columns}
            with cgutils.for_range(builder, builder.lshr(block, LONG(2))) as loop:
                places = {c: _place(builder, weights, (loop.index, 4 * GROUP), (c, 4)) for c in columns}
                vectors = {column: read(builder, place, INT, lanes) for column, place in places.items()}
                if not columns.start:
                    for line in (0, 64):
                        fetch(builder, _place(builder, weights, (1, ahead), (loop.index, pace), (1, line)))
                if len(rows) > 4:  # the next tile's inputs
                    fetch(
                        builder, _place(builder, records, (len(rows), RECORD), (loop.index, 5 * len(rows))), 1
                    )
                for row in rows:
                    inputs = word(row, loop.index, INT)
                    for column in columns:
                        held = sums[row, column]
                        builder.store(_dot(builder, builder.load(held), vectors[column], inputs), held)
            for (row, column), held in sums.items():
                place = _place(builder, totals, (row, GROUP), (column, 1))
                exact, before = builder.sitofp(builder.load(held), floats), read(builder, place, FLOAT, lanes)
                write(builder, place, multiply_add(builder, exact, word(row, BLOCK // 4, FLOAT), before))

        def emit(rows: int) -> None:
            width = GROUP if rows * GROUP // lanes <= INT8_SUMS else GROUP // 2
            for first in range(0, GROUP, width):
                sweep(range(rows), range(first, first + width, lanes))

        _switch(builder, rows, range(1, INT8_TALLEST + 1), emit)

    pair = types.UniTuple(types.intp, 2)
    return types.void(POINTER, records, weights, types.intp, types.intp, pair), build
