"""Causal attention with rotary positions, for decoding and for training.

The input has a row for each token, holding its queries, keys and values. `columns[head]` says where: first
the queries that share that head's key, then the key, then the value.

Keys and values are stored in pages of PAGE positions, in the type of the array `kind`. For each layer and
head, a page has the keys as [position // LANES, channel, position % LANES] and then the values as
[position, channel]. Those are the layouts in which `multiply` reads them.
"""

import numpy as np

from tersely.models.cpu.kernel import (
    Array,
    Kernel,
    Pointer,
    exponentiate,
    helper,
    padded,
    release,
    scratch,
    share,
)
from tersely.models.cpu.tiles import multiply
from tersely.models.cpu.vectors import LANES, address_of, at, fill, load, pointer_like, put, store, total

# A span is a run of one sequence's tokens, with START positions before it. In decoding, those are in the
# pages whose addresses are listed at TABLE. In training they are the tokens from PREFIX on, and their grads
# go to the rows from SPARE on. Spans past the input's last row are ignored.
FIRST, COUNT, START, TABLE, PREFIX, SPARE = range(6)
PAGE = 32
BLOCK = 16  # tokens whose queries are scored together
# A vector from here hides the keys that lie ahead.
CEILINGS = np.repeat(np.array([np.inf, -np.inf], np.float32), LANES)
ONE = np.float32(1)

Rotation = tuple[Pointer, int]  # for each position, this many cosines and then as many sines
Head = tuple[Array, Pointer, int]  # `kind`, the pages' addresses, and where in each page the head's keys are


@helper
def _turn(
    to: Pointer, step: int, source: Pointer, channels: int, rotation: Rotation, position: int, scale: float
) -> None:
    """Copy one head's channels `step` apart, rotated and scaled. A negative position rotates back."""
    table, pairs = rotation
    angles, factor = at(table, 2 * pairs * abs(position)), np.float32(scale)
    signed = -factor if position < 0 else factor
    for k in range(pairs):
        one, other = source[k], source[pairs + k]
        cosine, sine = angles[k] * factor, angles[pairs + k] * signed
        put(to, k * step, one * cosine - other * sine)
        put(to, (pairs + k) * step, other * cosine + one * sine)
    for k in range(2 * pairs, channels):
        put(to, k * step, source[k] * factor)


@helper
def _copy(to: Pointer, source: Pointer, channels: int, scale: float) -> None:
    whole = channels // LANES * LANES
    for k in range(0, whole, LANES):
        store(to, k, load(source, k) * scale)
    for k in range(whole, channels):
        put(to, k, source[k] * np.float32(scale))


@helper
def _across(store: Pointer, position: int, channels: int) -> Pointer:
    return at(store, position // LANES * LANES * padded(channels) + position % LANES)


@helper
def _keys(head: Head, position: int) -> Pointer:
    """Those of the page that the position is in. Its values follow them."""
    kind, pages, offset = head
    return at(pointer_like(kind, pages[position // PAGE]), offset)


@helper
def _distance(head: Head, one: Pointer, other: Pointer) -> int:
    return (address_of(other) - address_of(one)) // head[0].itemsize


@helper
def _remember(head: Head, x: Pointer, own: Array, channels: int, rotation: Rotation, position: int) -> None:
    """Store a token's key and value. `own` is the head's row of `columns`."""
    keys, place = _keys(head, position), position % PAGE
    _turn(_across(keys, place, channels), LANES, at(x, own[-2]), channels, rotation, position, 1.0)
    _copy(at(keys, (PAGE + place) * padded(channels)), at(x, own[-1]), channels, 1.0)


@helper
def _local_head(kind: Array, memory: Pointer, pages: Array, wide: int) -> Head:
    """In training, one head's pages at a time are made, in scratch memory."""
    for page in range(len(pages)):
        pages[page] = address_of(at(memory, 2 * page * PAGE * wide))
    return kind, at(pages, 0), 0


@helper
def _weigh(
    weights: Pointer,
    queries: Pointer,
    head: Head,
    shape: tuple[int, int, int],
    start: int,
    window: int,
    factors: Pointer,
) -> tuple[int, int, int]:
    """Unnormalised weights for a block of queries, and the factors that would normalise them.

    Returns the first position weighed, how many are, and the step between rows of weights.
    """
    tokens, group, channels = shape
    low, end = max(0, start + 1 - window) // PAGE * PAGE, start + tokens
    count, wide = end - low, padded(channels)
    step = padded(count) | LANES
    for first in range(low, end, PAGE):
        keys = _keys(head, first)
        following = _keys(head, first + PAGE) if first + PAGE < end else at(_keys(head, low), PAGE * wide)
        scores, across = (at(weights, first - low), step, LANES), (keys, LANES, LANES * wide)
        seen, ahead = min(PAGE, end - first), _distance(head, keys, following)
        multiply(scores, (queries, wide, 1), across, tokens * group, seen, channels, False, ahead)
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
def _in_use(spans: Array, rows: int) -> Array:
    count = 0
    while rows > 0:
        rows, count = rows - spans[count, COUNT], count + 1
    return spans[:count]


@helper
def _share(part: int, parts: int, spans: Array, heads: int) -> range:
    """One part's run of (head, span) pairs, such that the parts have about as much to do."""
    if parts == 1:
        return range(len(spans) * heads)
    whole = done = first = last = 0
    for span in spans:
        whole += heads * span[COUNT] * (2 * span[START] + span[COUNT] + 64)
    for item in range(len(spans) * heads):
        span = spans[item % len(spans)]
        cost = span[COUNT] * (2 * span[START] + span[COUNT] + 64)
        owner, done = parts * (done + cost // 2) // whole, done + cost
        first, last = first + (owner < part), last + (owner <= part)
    return range(first, last)


@Kernel
def remember(
    part: int,
    parts: int,
    inputs: Array,
    spans: Array,
    columns: Array,
    rope: Array,
    kind: Array,
    layer: int,
    channels: int,
) -> None:
    """Write the tokens' keys and values to their pages, which the other spans of this pass may share."""
    spans, heads, rotation = _in_use(spans, len(inputs)), len(columns), (at(rope, 0), rope.shape[1] // 2)
    for item in share(part, parts, len(spans) * heads):
        span, index = spans[item % len(spans)], item // len(spans)
        head = kind, pointer_like(spans, span[TABLE]), (layer * heads + index) * 2 * PAGE * padded(channels)
        for token in range(span[COUNT]):
            x = at(inputs, (span[FIRST] + token) * inputs.shape[1])
            _remember(head, x, columns[index], channels, rotation, span[START] + token)


@Kernel
def attend(
    part: int,
    parts: int,
    inputs: Array,
    spans: Array,
    columns: Array,
    rope: Array,
    kind: Array,
    layer: int,
    window: int,
    scale: float,
    out: Array,
) -> None:
    heads, group, width = len(columns), columns.shape[1] - 2, inputs.shape[1]
    channels, spans = out.shape[1] // (heads * group), _in_use(spans, len(inputs))
    wide, rotation = padded(channels), (at(rope, 0), rope.shape[1] // 2)
    longest = tallest = 0
    for span in spans:
        longest = max(longest, padded(span[START] + span[COUNT], PAGE))
        tallest = max(tallest, min(BLOCK, span[COUNT]) * group)
    local = 0 if spans[0, TABLE] else longest
    held, weights = scratch(tallest * (longest + LANES + wide + 1) + 2 * local * wide)
    memory, pages = at(weights, tallest * (longest + LANES)), np.empty(local // PAGE, np.int64)
    queries, factors = at(memory, 2 * local * wide), at(memory, (2 * local + tallest) * wide)
    head = _local_head(kind, memory, pages, wide)
    for item in _share(part, parts, spans, heads):
        span, index = spans[item % len(spans)], item // len(spans)
        first, start, end, own = span[FIRST], span[START], span[START] + span[COUNT], columns[index]
        if local:
            for position in range(end):
                x = at(inputs, (position + (span[PREFIX] if position < start else first - start)) * width)
                _remember(head, x, own, channels, rotation, position)
        else:
            head = kind, pointer_like(spans, span[TABLE]), (layer * heads + index) * 2 * PAGE * wide
        for block in range(start, end, BLOCK):
            tokens, top = min(BLOCK, end - block), first + block - start
            for token in range(tokens):
                for member in range(group):
                    query, row = at(inputs, (top + token) * width + own[member]), token * group + member
                    _turn(at(queries, row * wide), 1, query, channels, rotation, block + token, scale)
            low, count, step = _weigh(
                weights, queries, head, (tokens, group, channels), block, window, factors
            )
            for done in range(0, count, PAGE):
                keys, seen = _keys(head, low + done), min(PAGE, count - done)
                ahead = _distance(head, keys, _keys(head, low + done + PAGE)) if done + PAGE < count else 0
                shares, values = (at(weights, done), step, 1), (at(keys, PAGE * wide), wide, LANES)
                multiply((queries, wide, LANES), shares, values, tokens * group, wide, seen, done > 0, ahead)
            for token in range(tokens):
                for member in range(group):
                    y = at(out, (top + token) * out.shape[1] + (index * group + member) * channels)
                    _copy(
                        y,
                        at(queries, (token * group + member) * wide),
                        channels,
                        factors[token * group + member],
                    )
    release(held)
    release(pages)


@Kernel
def attend_back(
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
    """Write the inputs' grads to `out`, given those of the outputs."""
    heads, group, width = len(columns), columns.shape[1] - 2, inputs.shape[1]
    channels = grads.shape[1] // (heads * group)
    wide, rotation = padded(channels), (at(rope, 0), rope.shape[1] // 2)
    longest = 0
    for span in spans:
        longest = max(longest, padded(span[START] + span[COUNT], PAGE))
    tallest, size, pages = BLOCK * group, longest * wide, np.empty(longest // PAGE, np.int64)
    held, key_rows = scratch(6 * size + tallest * (2 * (longest + LANES) + 2 * wide + 1))
    values, d_keys, d_values = at(key_rows, size), at(key_rows, 2 * size), at(key_rows, 3 * size)
    head = _local_head(held, at(key_rows, 4 * size), pages, wide)
    queries, d_mixed = at(key_rows, 6 * size), at(key_rows, 6 * size + tallest * wide)
    weights = at(d_mixed, tallest * wide)
    d_scores = at(weights, tallest * (longest + LANES))
    factors = at(d_scores, tallest * (longest + LANES))
    for item in _share(part, parts, spans, heads):
        span, index = spans[item % len(spans)], item // len(spans)
        first, start, end, own = span[FIRST], span[START], span[START] + span[COUNT], columns[index]
        for position in range(end):
            x = at(inputs, (position + (span[PREFIX] if position < start else first - start)) * width)
            key, across = (
                at(key_rows, position * wide),
                _across(_keys(head, position), position % PAGE, channels),
            )
            _turn(key, 1, at(x, own[-2]), channels, rotation, position, 1.0)
            _turn(across, LANES, key, channels, (x, 0), position, 1.0)
            _turn(_across(values, position, channels), LANES, at(x, own[-1]), channels, (x, 0), position, 1.0)
        for k in range(padded(end) * wide):
            d_keys[k] = d_values[k] = 0
        for block in range(start, end, BLOCK):
            tokens, top = min(BLOCK, end - block), first + block - start
            rows = tokens * group
            for token in range(tokens):
                for member in range(group):
                    query, row = at(inputs, (top + token) * width + own[member]), token * group + member
                    _turn(at(queries, row * wide), 1, query, channels, rotation, block + token, scale)
            low, count, step = _weigh(
                weights, queries, head, (tokens, group, channels), block, window, factors
            )
            for token in range(tokens):
                for member in range(group):
                    dy = at(grads, (top + token) * grads.shape[1] + (index * group + member) * channels)
                    _copy(
                        at(d_mixed, (token * group + member) * wide),
                        dy,
                        channels,
                        factors[token * group + member],
                    )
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
            for token in range(tokens):
                for member in range(group):
                    dx, row = at(out, (top + token) * width + own[member]), token * group + member
                    _turn(dx, 1, at(queries, row * wide), channels, rotation, -(block + token), scale)
        for position in range(end):
            dx = at(out, (position + (span[SPARE] if position < start else first - start)) * width)
            _turn(at(dx, own[-2]), 1, at(d_keys, position * wide), channels, rotation, -position, 1.0)
            _copy(at(dx, own[-1]), at(d_values, position * wide), channels, 1.0)
    release(held)
    release(pages)


@helper
def _through_softmax(grads: Pointer, weights: Pointer, count: int, factor: float) -> None:
    sums = fill(0)
    for k in range(0, count, LANES):
        sums += load(grads, k) * load(weights, k)
    mean = total(sums) * factor
    for k in range(0, count, LANES):
        store(grads, k, load(weights, k) * (load(grads, k) - mean))
