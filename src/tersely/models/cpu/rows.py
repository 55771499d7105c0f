"""Kernels that treat each row alone: embeddings, norms, activations and sums."""

import math

import numpy as np

from tersely.models.cpu.kernel import Array, Kernel, Pointer, Vector, helper, share
from tersely.models.cpu.vectors import LANES, at, exp, fill, get, load, store, total

GATE_TERMS = 7
ID, POSITION = range(2)  # a token's fields


@Kernel
def embed(
    part: int, parts: int, tokens: Array, field: int, table: Array, scale: float, out: Array, add: bool
) -> None:
    width, factor = table.shape[1], np.float32(scale)
    for row in share(part, parts, len(tokens)):
        x, y = at(table, tokens[row, field] * width), at(out, row * width)
        for k in range(width):
            y[k] = get(x, k) * factor + (y[k] if add else np.float32(0))


@Kernel
def add(part: int, parts: int, inputs: Array, out: Array) -> None:
    x, y = at(inputs, 0), at(out, 0)
    for k in share(part, parts, inputs.size):
        y[k] += x[k]


@Kernel
def copy(part: int, parts: int, inputs: Array, out: Array) -> None:
    x, y = at(inputs, 0), at(out, 0)
    for k in share(part, parts, inputs.size):
        y[k] = x[k]


@helper
def _dot(x: Pointer, x_less: float, y: Pointer, y_less: float, width: int) -> np.float32:
    """Of `x - x_less` and `y - y_less`."""
    sums, whole = fill(0), width // LANES * LANES
    for k in range(0, whole, LANES):
        sums += (load(x, k) - x_less) * (load(y, k) - y_less)
    result = total(sums)
    for k in range(whole, width):
        result += (x[k] - np.float32(x_less)) * (y[k] - np.float32(y_less))
    return np.float32(result)


@helper
def _sum(x: Pointer, width: int) -> np.float32:
    sums, whole = fill(0), width // LANES * LANES
    for k in range(0, whole, LANES):
        sums += load(x, k)
    result = total(sums)
    for k in range(whole, width):
        result += x[k]
    return np.float32(result)


@helper
def _moments(x: Pointer, width: int, centred: bool, epsilon: float) -> tuple[np.float32, np.float32]:
    """The mean to subtract, and the factor that then gives the row a mean square of 1."""
    mean = np.float32(_sum(x, width) / width if centred else 0)
    return mean, np.float32(1 / math.sqrt(_dot(x, mean, x, mean, width) / width + epsilon))


@Kernel
def normalise(
    part: int,
    parts: int,
    inputs: Array,
    affine: Array,
    centred: bool,
    epsilon: float,
    first: int,
    last: int,
    out: Array,
) -> None:
    """The columns from `first` to `last`, in runs as wide as `affine`: a row of gains above one of biases."""
    width, gains = affine.shape[1], at(affine, 0)
    for row in share(part, parts, len(inputs)):
        for start in range(row * inputs.shape[1] + first, row * inputs.shape[1] + last, width):
            x, y = at(inputs, start), at(out, start)
            mean, factor = _moments(x, width, centred, epsilon)
            for k in range(width):
                y[k] = (x[k] - mean) * factor * gains[k] + gains[width + k]


@Kernel
def normalise_back(
    part: int,
    parts: int,
    inputs: Array,
    affine: Array,
    centred: bool,
    epsilon: float,
    first: int,
    last: int,
    grads: Array,
    sums: Array,
) -> None:
    """Turn the outputs' `grads` into the inputs', and add each part's grads of `affine` to `sums[part]`."""
    width, gains, own = affine.shape[1], at(affine, 0), at(sums, part * affine.size)
    for row in share(part, parts, len(inputs)):
        for start in range(row * inputs.shape[1] + first, row * inputs.shape[1] + last, width):
            x, dy = at(inputs, start), at(grads, start)
            mean, factor = _moments(x, width, centred, epsilon)
            for k in range(width):
                own[k] += dy[k] * (x[k] - mean) * factor
                own[width + k] += dy[k]
                dy[k] *= gains[k]
            shift = np.float32(_sum(dy, width) / width if centred else 0)
            stretch = np.float32(_dot(dy, 0.0, x, mean, width) * factor**2 / width)
            for k in range(width):
                dy[k] = factor * (dy[k] - shift - (x[k] - mean) * stretch)


@helper
def _activation(x: Vector, terms: Pointer) -> tuple[Vector, Vector]:
    """`x * sigmoid(x * polynomial(x**2))` and its slope. After the terms comes a ceiling for `x**2`."""
    square = min(x * x, terms[GATE_TERMS])
    value = slope = fill(0)
    for power in range(GATE_TERMS - 1, -1, -1):
        slope, value = slope * square + value, value * square + terms[power]
    gate = 1 / (1 + exp(0 - x * value))
    return x * gate, gate + x * gate * (1 - gate) * (value + 2 * square * slope)


@Kernel
def activate(part: int, parts: int, inputs: Array, terms: Array, out: Array) -> None:
    """Where `inputs` is twice as wide as `out`, its second half multiplies the activated first."""
    rows, width = out.shape
    for row in share(part, parts, rows):
        x, y = at(inputs, row * inputs.shape[1]), at(out, row * width)
        for k in range(0, width, LANES):
            value = _activation(load(x, k), at(terms, 0))[0]
            store(y, k, value * load(x, width + k) if inputs.shape[1] > width else value)


@Kernel
def activate_back(part: int, parts: int, inputs: Array, terms: Array, grads: Array) -> None:
    """Overwrite `inputs` with their grads, given those of the outputs."""
    rows, width = grads.shape
    for row in share(part, parts, rows):
        x, dy = at(inputs, row * inputs.shape[1]), at(grads, row * width)
        for k in range(0, width, LANES):
            value, slope = _activation(load(x, k), at(terms, 0))
            if inputs.shape[1] > width:
                slope = slope * load(x, width + k)
                store(x, width + k, value * load(dy, k))
            store(x, k, slope * load(dy, k))
