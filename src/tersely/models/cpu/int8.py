"""8-bit products: weights with a scale for each output, and inputs with one for each block of a row.

Both sides are first turned by the same Hadamard matrix, block by block. That leaves their product as it
is, and spreads the few huge channels of a trained model over their neighbours. The sums are integers and
no scale is shared between rows, so a row's result is the same to the last bit in any batch.
"""

import hashlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from tersely.models.cpu.kernel import Array, Kernel, Pointer, helper, padded, release, scratch, share
from tersely.models.cpu.tiles import BLOCK, GROUP, INT8_TALLEST, RECORD, int8_tile
from tersely.models.cpu.vectors import (
    BYTE,
    INT,
    LANES,
    address_of,
    at,
    call,
    fill,
    get,
    highest,
    load,
    multiply_add,
    partners,
    pointer_like,
    store,
    total,
    write,
)

FORMAT = 1  # of packed weights; raise it when they change, as they are cached on disk
SWEEP = 192  # rows whose inputs stay in the processor's cache while the weights go past
AHEAD = 4096  # bytes between the weights being read and those being fetched
# Without them, the turn would gather a block's mean into one channel.
SIGNS = np.float32(2) * np.unpackbits(np.frombuffer(hashlib.sha256().digest(), np.uint8)) - 1


@register_jitable
def blocks_of(width: int) -> tuple[int, int]:
    """The size and the number of a row's blocks. The last is filled up with zeros."""
    size = max(64, min(BLOCK, width & -width))
    return size, padded(width, size) // size


def packed_shape(outputs: int, inputs: int) -> tuple[int, int]:
    """A row of bytes for each GROUP outputs: their weights plus 128, and then their scales."""
    size, blocks = blocks_of(inputs)
    return padded(outputs, GROUP) // GROUP, GROUP * (size * blocks + 4)


@intrinsic
def _turn_lanes(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for distance in (1, 2, 4, 8):
            signs = value.type([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
            value = multiply_add(builder, value, signs, partners(builder, value, distance))
        return value

    return vector(vector), build


@intrinsic
def _neighbours(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, args: partners(builder, args[0], 1)


@intrinsic
def _store_rounded(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    """As signed bytes. Returns the whole numbers that were stored."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rounded = call(builder, f"rint.v{LANES}f32", args[2].type, args[2])
        integers = builder.fptosi(rounded, ir.VectorType(INT, LANES))
        write(builder, builder.gep(args[0], [args[1]]), builder.trunc(integers, ir.VectorType(BYTE, LANES)))
        return rounded

    return vector(pointer, types.intp, vector), build


@helper
def _turn(to: Pointer, source: Pointer, count: int, size: int) -> None:
    """A block's Walsh-Hadamard transform, which makes it the square root of `size` times as long."""
    if count < size:
        for k in range(size):
            to[k] = get(source, k) if k < count else 0
    for k in range(0, size, LANES):
        store(to, k, _turn_lanes((load(to, k) if count < size else load(source, k)) * load(at(SIGNS, 0), k)))
    distance = LANES
    while distance < size:
        for k in range(0, size, LANES):
            if not k & distance:
                one, other = load(to, k), load(to, k + distance)
                store(to, k, one + other)
                store(to, k + distance, one - other)
        distance *= 2


@helper
def _round(to: Pointer, x: Pointer, width: int, pairs: bool) -> tuple[float, float]:
    """Store the numbers as bytes, and return their scale and their sum. A NaN reaches the scale."""
    peaks = sums = fill(1e-30)
    for k in range(0, width, LANES):
        value = load(x, k)
        peaks = max(peaks, max(value, 0 - value))
        if pairs:
            value += _neighbours(value)
            peaks = max(peaks, max(value, 0 - value))
    scale = highest(peaks) / np.float32(127)
    for k in range(0, width, LANES):
        sums += _store_rounded(to, k, load(x, k) * (1 / scale))
    return scale + 0 * total(sums), total(sums)


@Kernel
def pack(part: int, parts: int, weights: Array, packed: Array) -> None:
    (outputs, width), (size, blocks) = weights.shape, blocks_of(weights.shape[1])
    held, turned = scratch(size * blocks)
    rounded = np.empty(size * blocks // 4, np.uint32)
    for group in share(part, parts, len(packed)):
        start = address_of(at(packed, group * packed.shape[1]))
        fours, scales = pointer_like(rounded, start), pointer_like(held, start + GROUP * size * blocks)
        for lane in range(GROUP):
            row = min(group * GROUP + lane, outputs - 1)
            for k in range(0, width, size):
                _turn(at(turned, k), at(weights, row * width + k), width - k, size)
            to = pointer_like(packed, address_of(at(rounded, 0)))
            scales[lane] = _round(to, turned, size * blocks, False)[0] / size
            for k in range(len(rounded)):
                fours[k * GROUP + lane] = rounded[k] ^ 0x80808080
    release(held)


@Kernel
def quantize(part: int, parts: int, inputs: Array, records: Array) -> None:
    """Fill `records` as [block, row, RECORD].

    No two neighbours add up to more than 128, so that AVX2 can add their products in 16 bits.
    """
    (rows, width), (size, blocks) = inputs.shape, blocks_of(inputs.shape[1])
    held, turned = scratch(size)
    for row in share(part, parts, rows):
        for block in range(blocks):
            record = at(records, (block * rows + row) * RECORD)
            _turn(turned, at(inputs, row * width + block * size), width - block * size, size)
            scale, whole = _round(record, turned, size, True)
            pointer_like(held, address_of(record) + BLOCK)[0] = scale
            pointer_like(_WORD, address_of(record) + BLOCK)[1] = np.int32(-128 * whole)
    release(held)


_WORD = np.empty(0, np.int32)


@Kernel
def project(
    part: int, parts: int, records: Array, packed: Array, biases: Array, outputs: Array, first: int, add: bool
) -> None:
    """`outputs[:, first:] = inputs @ weights.T + biases`, or `+=`."""
    blocks, (count, step) = records.shape[1] // RECORD, outputs.shape
    size = (packed.shape[1] // GROUP - 4) // blocks
    held, totals = scratch(min(count, SWEEP) * GROUP)
    for top in range(0, count, SWEEP):
        rows = min(SWEEP, count - top)
        tiles = (rows + INT8_TALLEST - 1) // INT8_TALLEST
        tall, pace = (rows + tiles - 1) // tiles, (4 * GROUP + tiles - 1) // tiles
        for group in share(part, parts, len(packed)):
            weights = at(packed, group * packed.shape[1])
            for block in range(blocks):
                row, ahead = 0, AHEAD + (tiles > 1) * size * GROUP
                while row < rows:  # each tile fetches its share of what comes next
                    inputs, sums = at(records, (block * count + top + row) * RECORD), at(totals, row * GROUP)
                    int8_tile(sums, inputs, weights, min(tall, rows - row), size, (ahead, pace))
                    row, ahead = row + tall, ahead + pace * size // 4
                weights = at(weights, size * GROUP)
            scales, column = pointer_like(held, address_of(weights)), group * GROUP
            for row in range(rows):
                y, sums = at(outputs, (top + row) * step + first + column), at(totals, row * GROUP)
                _finish(y, sums, scales, at(biases, column), len(biases) - column, add)
    release(held)


@helper
def _finish(y: Pointer, sums: Pointer, scales: Pointer, biases: Pointer, count: int, add: bool) -> None:
    """Write at most GROUP of the `count` outputs that are left, and clear the sums."""
    for k in range(0, GROUP, LANES):
        if k + LANES <= count:
            value = load(sums, k) * load(scales, k) + load(biases, k)
            store(y, k, value + load(y, k) if add else value)
        else:
            for lane in range(k, count):
                y[lane] = sums[lane] * scales[lane] + biases[lane] + (y[lane] if add else np.float32(0))
        store(sums, k, fill(0))
