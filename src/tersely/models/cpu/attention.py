"""Causal attention with rotary positions, for decoding and for training.

The input has a row for each token, holding its queries, keys and values. `columns[head]` says where: first
the queries that share that head's key, then the key, then the value.

One head's keys are stored as [position // LANES, channel, position % LANES], and its values as
[position, channel] after them. Those are the layouts in which `multiply` reads them.
"""

import numpy as np
from numba import prange

from tersely.models.cpu.kernel import Array, Kernel, Pointer, helper, padded, release, scratch
from tersely.models.cpu.products import multiply
from tersely.models.cpu.rows import ONE, exponentiate
from tersely.models.cpu.vectors import LANES, at, fill, load, store, total

# A span is a run of one sequence's tokens, with START positions before it. In training those are the tokens
# from PREFIX on, and their grads go to the rows from SPARE on. In decoding, the first SPLIT are in the
# prompt's cache and the rest in the row's own, each given by its address and its room in positions.
FIRST, COUNT, START, PREFIX, SPARE, SPLIT, PROMPT, PROMPT_ROOM, OWN, OWN_ROOM = range(10)
BLOCK = 16  # tokens whose queries are scored together
# A vector from here hides the keys that lie ahead.
CEILINGS = np.repeat(np.array([np.inf, -np.inf], np.float32), LANES)

Rotation = tuple[Pointer, int]  # for each position, this many cosines and then as many sines
# Where position 0's key would be, how far on its value would be, and the positions that are really there.
Segment = tuple[Pointer, int, int, int]


@helper
def _turn(
    to: Pointer, step: int, source: Pointer, channels: int, rotation: Rotation, position: int, scale: float
) -> None:
    """Copy one head's channels `step` apart, rotated and scaled. A negative position rotates back."""
    table, pairs = rotation
    angles, factor = at(table, 2 * pairs * abs(position)), np.float32(scale)
    signed = -factor if position < 0 else factor
    for k in range(pairs):
        one, other, cosine, sine = (
            source[k],
            source[pairs + k],
            angles[k] * factor,
            angles[pairs + k] * signed,
        )
        to[k * step], to[(pairs + k) * step] = one * cosine - other * sine, other * cosine + one * sine
    for k in range(2 * pairs, channels):
        to[k * step] = source[k] * factor


@helper
def _across(store: Pointer, position: int, channels: int) -> Pointer:
    return at(store, position // LANES * LANES * padded(channels) + position % LANES)


@helper
def _weigh(
    weights: Pointer,
    queries: Pointer,
    segments: tuple[Segment, ...],
    shape: tuple[int, int, int],
    start: int,
    window: int,
    factors: Pointer,
) -> tuple[int, int, int]:
    """Unnormalised weights for a block of queries, and the factors that would normalise them.

    Returns the first position weighed, how many are, and the step between rows of weights.
    """
    tokens, group, channels = shape
    low = max(0, start + 1 - window) // LANES * LANES
    count, wide = start + tokens - low, padded(channels)
    step = padded(count) | LANES
    for keys, to_values, begin, end in segments:
        first, last = max(low, begin), min(low + count, end)
        scores, across = (
            (at(weights, first - low), step, LANES),
            (at(keys, first * wide), LANES, LANES * wide),
        )
        multiply(scores, (queries, wide, 1), across, tokens * group, last - first, channels, False, to_values)
    for token in range(tokens):
        end = start + token + 1 - low
        for row in range(token * group, (token + 1) * group):
            own = at(weights, row * step)
            for k in range(end - window):
                own[k] = -np.inf
            for k in range(end // LANES * LANES, count, LANES):
                store(own, k, min(load(own, k), load(at(CEILINGS, LANES), min(0, k - end))))
    for row in range(tokens * group):
        factors[row] = ONE / exponentiate(at(weights, row * step), count, ONE)[1]
    return low, count, step


@helper
def _share(part: int, parts: int, spans: Array, heads: int) -> range:
    """One part's run of (span, head) pairs, such that the parts have about as much to do."""
    whole = done = first = last = 0
    for span in spans:
        whole += heads * span[COUNT] * (2 * span[START] + span[COUNT] + 64)
    for item in range(len(spans) * heads):
        span = spans[item // heads]
        cost = span[COUNT] * (2 * span[START] + span[COUNT] + 64)
        owner, done = parts * (done + cost // 2) // whole, done + cost
        first, last = first + (owner < part), last + (owner <= part)
    return range(first, last)


@helper
def _forward(
    part: int,
    parts: int,
    inputs: Array,
    spans: Array,
    columns: Array,
    rope: Array,
    layer: int,
    window: int,
    scale: float,
    out: Array,
) -> None:
    heads, group, width = len(columns), columns.shape[1] - 2, inputs.shape[1]
    channels = out.shape[1] // (heads * group)
    wide, rotation = padded(channels), (at(rope, 0), rope.shape[1] // 2)
    longest = tallest = 0
    for span in spans:
        longest = max(longest, padded(span[START] + span[COUNT]))
        tallest = max(tallest, min(BLOCK, span[COUNT]) * group + 3)
    own = 0 if spans[0, OWN] else 2 * longest * wide
    held, weights = scratch(tallest * (longest + LANES + wide + 1) + own)
    local = at(weights, tallest * (longest + LANES))
    queries, factors = at(local, own), at(local, own + tallest * wide)
    for item in _share(part, parts, spans, heads):
        span, head = spans[item // heads], item % heads
        first, start, end = span[FIRST], span[START], span[START] + span[COUNT]
        shared, room, known = (local, 0, 0, 0), longest, 0
        keys, split, index = local, span[SPLIT], 2 * (layer * heads + head)
        if span[OWN]:
            room, known, size = span[OWN_ROOM], start, span[PROMPT_ROOM] * wide
            shared = at(span[PROMPT], index * size), size, 0, split
            keys = at(span[OWN], (index * room - split) * wide)
        segments, values = (shared, (keys, room * wide, split, end)), at(keys, room * wide)
        for position in range(known, end):
            x = at(inputs, (position + (span[PREFIX] if position < start else first - start)) * width)
            key, value = at(x, columns[head, group]), at(x, columns[head, group + 1])
            _turn(_across(keys, position, channels), LANES, key, channels, rotation, position, 1.0)
            _turn(at(values, position * wide), 1, value, channels, (x, 0), position, 1.0)
        for block in range(start, end, BLOCK):
            tokens, top = min(BLOCK, end - block), first + block - start
            for row in range(tokens * group):
                query = at(inputs, (top + row // group) * width + columns[head, row % group])
                _turn(at(queries, row * wide), 1, query, channels, rotation, block + row // group, scale)
            low, count, step = _weigh(
                weights, queries, segments, (tokens, group, channels), block, window, factors
            )
            for source, to_values, begin, stop in segments:
                lowest, seen = max(low, begin), min(low + count, stop) - max(low, begin)
                mixed, shares = (queries, wide, LANES), (at(weights, lowest - low), step, 1)
                stored = (at(source, to_values + lowest * wide), wide, LANES)
                multiply(mixed, shares, stored, tokens * group, channels, seen, lowest > low, to_values)
            for row in range(tokens * group):
                y = at(out, (top + row // group) * out.shape[1] + (head * group + row % group) * channels)
                _turn(y, 1, at(queries, row * wide), channels, (y, 0), block, float(factors[row]))
    release(held)


@helper
def _backward(
    part: int,
    parts: int,
    inputs: Array,
    spans: Array,
    columns: Array,
    rope: Array,
    window: int,
    scale: float,
    grads: Array,
    out: Array,
) -> None:
    heads, group, width = len(columns), columns.shape[1] - 2, inputs.shape[1]
    channels = grads.shape[1] // (heads * group)
    wide, rotation = padded(channels), (at(rope, 0), rope.shape[1] // 2)
    longest = 0
    for span in spans:
        longest = max(longest, padded(span[START] + span[COUNT]))
    tallest, size = BLOCK * group, longest * wide
    held, keys = scratch(5 * size + tallest * (2 * (longest + LANES) + 2 * wide + 1))
    key_rows, values, d_keys, d_values = (
        at(keys, size),
        at(keys, 2 * size),
        at(keys, 3 * size),
        at(keys, 4 * size),
    )
    queries, d_mixed = at(keys, 5 * size), at(keys, 5 * size + tallest * wide)
    weights = at(d_mixed, tallest * wide)
    d_scores = at(weights, tallest * (longest + LANES))
    factors = at(d_scores, tallest * (longest + LANES))
    for item in _share(part, parts, spans, heads):
        span, head = spans[item // heads], item % heads
        first, start, end = span[FIRST], span[START], span[START] + span[COUNT]
        for position in range(end):
            x = at(inputs, (position + (span[PREFIX] if position < start else first - start)) * width)
            key, value = at(x, columns[head, group]), at(x, columns[head, group + 1])
            _turn(_across(keys, position, channels), LANES, key, channels, rotation, position, 1.0)
            _turn(at(key_rows, position * wide), 1, key, channels, rotation, position, 1.0)
            _turn(_across(values, position, channels), LANES, value, channels, (x, 0), position, 1.0)
        segments = ((keys, 0, 0, end),)
        for k in range(padded(end) * wide):
            d_keys[k] = d_values[k] = 0
        for block in range(start, end, BLOCK):
            tokens, top = min(BLOCK, end - block), first + block - start
            rows = tokens * group
            for row in range(rows):
                query = at(inputs, (top + row // group) * width + columns[head, row % group])
                _turn(at(queries, row * wide), 1, query, channels, rotation, block + row // group, scale)
            low, count, step = _weigh(
                weights, queries, segments, (tokens, group, channels), block, window, factors
            )
            for row in range(rows):
                dy = at(
                    grads, (top + row // group) * grads.shape[1] + (head * group + row % group) * channels
                )
                _turn(at(d_mixed, row * wide), 1, dy, channels, (dy, 0), block, float(factors[row]))
            seen = low * wide
            by_value = (at(values, seen), LANES, LANES * wide)
            multiply((d_scores, step, LANES), (d_mixed, wide, 1), by_value, rows, count, channels, False, 0)
            for row in range(rows):
                _through_softmax(at(d_scores, row * step), at(weights, row * step), count, factors[row])
            to_values, to_keys = (at(d_values, seen), wide, LANES), (at(d_keys, seen), wide, LANES)
            multiply(to_values, (weights, 1, step), (d_mixed, wide, LANES), count, channels, rows, True, 0)
            multiply(to_keys, (d_scores, 1, step), (queries, wide, LANES), count, channels, rows, True, 0)
            by_key = (at(key_rows, seen), wide, LANES)
            multiply((queries, wide, LANES), (d_scores, step, 1), by_key, rows, channels, count, False, 0)
            for row in range(rows):
                dx = at(out, (top + row // group) * width + columns[head, row % group])
                _turn(dx, 1, at(queries, row * wide), channels, rotation, -(block + row // group), scale)
        for position in range(end):
            dx = at(out, (position + (span[SPARE] if position < start else first - start)) * width)
            d_key, d_value = at(dx, columns[head, group]), at(dx, columns[head, group + 1])
            _turn(d_key, 1, at(d_keys, position * wide), channels, rotation, -position, 1.0)
            _turn(d_value, 1, at(d_values, position * wide), channels, (dx, 0), position, 1.0)
    release(held)


@helper
def _through_softmax(grads: Pointer, weights: Pointer, count: int, factor: float) -> None:
    sums = fill(0)
    for k in range(0, count, LANES):
        sums += load(grads, k) * load(weights, k)
    mean = total(sums) * factor
    for k in range(0, count, LANES):
        store(grads, k, load(weights, k) * (load(grads, k) - mean))


@Kernel
def attend(
    parts: int,
    inputs: Array,
    spans: Array,
    columns: Array,
    rope: Array,
    layer: int,
    window: int,
    scale: float,
    out: Array,
) -> None:
    for part in prange(parts):
        _forward(np.int64(part), parts, inputs, spans, columns, rope, layer, window, scale, out)


@Kernel
def attend_back(
    parts: int,
    inputs: Array,
    spans: Array,
    columns: Array,
    rope: Array,
    window: int,
    scale: float,
    grads: Array,
    out: Array,
) -> None:
    """Write the inputs' grads to `out`, given those of the outputs."""
    for part in prange(parts):
        _backward(np.int64(part), parts, inputs, spans, columns, rope, window, scale, grads, out)
