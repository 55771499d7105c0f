"""Kernels that treat each row alone: norms, activations and softmax."""

import math

import numpy as np
from numba import prange

from tersely.models.cpu.kernel import Array, Kernel, Pointer, Vector, helper, share
from tersely.models.cpu.vectors import LANES, at, exp, fill, highest, load, store, total

ZERO, ONE = np.float32(0), np.float32(1)
GATE_TERMS = 7


@helper
def _moments(x: Pointer, width: int, centred: bool, epsilon: float) -> tuple[np.float32, np.float32]:
    """The mean to subtract, and the factor that then gives the row a mean square of 1."""
    mean = square = ZERO
    if centred:
        for k in range(width):
            mean += x[k]
        mean /= np.float32(width)
    for k in range(width):
        square += (x[k] - mean) * (x[k] - mean)
    return mean, np.float32(1 / math.sqrt(square / width + epsilon))


@Kernel
def normalise(parts: int, inputs: Array, affine: Array, centred: bool, epsilon: float, out: Array) -> None:
    """`affine` is a row of gains above a row of biases, and its width is that of a run to normalise."""
    width = affine.shape[1]
    for part in prange(parts):
        for row in share(part, parts, inputs.size // width):
            x, y, gains = at(inputs, row * width), at(out, row * width), at(affine, 0)
            mean, factor = _moments(x, width, centred, epsilon)
            for k in range(width):
                y[k] = (x[k] - mean) * factor * gains[k] + gains[width + k]


@Kernel
def normalise_back(
    parts: int, inputs: Array, affine: Array, centred: bool, epsilon: float, grads: Array, sums: Array
) -> None:
    """Turn the outputs' `grads` into the inputs', and add each part's grads of `affine` to `sums[part]`."""
    width = affine.shape[1]
    for part in prange(parts):
        for row in share(part, parts, inputs.size // width):
            x, dy, gains = at(inputs, row * width), at(grads, row * width), at(affine, 0)
            own = at(sums, 2 * width * np.int64(part))
            mean, factor = _moments(x, width, centred, epsilon)
            for k in range(width):
                own[k] += dy[k] * (x[k] - mean) * factor
                own[width + k] += dy[k]
            shift = stretch = ZERO
            for k in range(width):
                shift += dy[k] * gains[k]
                stretch += dy[k] * gains[k] * (x[k] - mean)
            shift, stretch = np.float32(centred * shift / width), np.float32(stretch * factor**2 / width)
            for k in range(width):
                dy[k] = factor * (dy[k] * gains[k] - shift - (x[k] - mean) * stretch)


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
def activate(parts: int, inputs: Array, terms: Array, out: Array) -> None:
    """Where `inputs` is twice as wide as `out`, its second half multiplies the activated first."""
    rows, width = out.shape
    for part in prange(parts):
        for row in share(part, parts, rows):
            x, y = at(inputs, row * inputs.shape[1]), at(out, row * width)
            for k in range(0, width, LANES):
                value = _activation(load(x, k), at(terms, 0))[0]
                store(y, k, value * load(x, width + k) if inputs.shape[1] > width else value)


@Kernel
def activate_back(parts: int, inputs: Array, terms: Array, grads: Array) -> None:
    """Overwrite `inputs` with their grads, given those of the outputs."""
    rows, width = grads.shape
    for part in prange(parts):
        for row in share(part, parts, rows):
            x, dy = at(inputs, row * inputs.shape[1]), at(grads, row * width)
            for k in range(0, width, LANES):
                value, slope = _activation(load(x, k), at(terms, 0))
                if inputs.shape[1] > width:
                    slope = slope * load(x, width + k)
                    store(x, width + k, value * load(dy, k))
                store(x, k, slope * load(dy, k))


@helper
def exponentiate(x: Pointer, width: int, scale: float) -> tuple[float, float]:
    """Overwrite a row with `exp(scale * (x - its highest))`. Returns the highest, and the new sum."""
    peaks, sums = fill(-np.inf), fill(0)
    for k in range(0, width, LANES):
        peaks = max(peaks, load(x, k))
    peak = highest(peaks)
    for k in range(0, width, LANES):
        weights = exp((load(x, k) - peak) * scale)
        store(x, k, weights)
        sums += weights
    return peak, total(sums)


@Kernel
def score(parts: int, logits: Array, scale: float, targets: Array, logprobs: Array, sums: Array) -> None:
    """Each row's log-prob of its target. Leaves the logits exponentiated, with their `sums`."""
    rows, width = logits.shape
    for part in prange(parts):
        for row in share(part, parts, rows):
            chosen = logits[row, targets[row]]
            peak, sums[row] = exponentiate(at(logits, row * width), width, scale)
            logprobs[row] = (chosen - peak) * scale - math.log(sums[row])


@Kernel
def choose(parts: int, logits: Array, temperature: float, draws: Array, tokens: Array, logps: Array) -> None:
    """The first token at which a row's running probability reaches its draw, or at 0 the likeliest."""
    rows, width = logits.shape
    for part in prange(parts):
        for row in share(part, parts, rows):
            x, token = at(logits, row * width), 0
            if not temperature:
                for k in range(width):
                    token = k if x[k] > x[token] else token
            whole = exponentiate(x, width, 1 / (temperature or 1.0))[1]
            if temperature:
                token = _reach(x, width, draws[row] * whole)
            tokens[row], logps[row] = token, math.log(x[token] / whole)


@helper
def _reach(weights: Pointer, width: int, target: float) -> int:
    """Where rounding leaves the target just out of reach, the last token with any weight stands in."""
    start, left, token = 0, target, 0
    for k in range(0, width, LANES):
        block = total(load(weights, k))
        if block > 0:
            start, left, target = k, target, target - block
            if target <= 0:
                break
    for k in range(start, start + LANES):
        if weights[k] > 0 and left > 0:
            token, left = k, left - weights[k]
    return token
