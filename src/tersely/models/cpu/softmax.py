"""Kernels over rows of logits: sampling a token, and scoring a given one.

A row is filled up to whole vectors, and only its first `words` count.
"""

import math

import numpy as np

from tersely.core.decoding import Sampling
from tersely.models.cpu.kernel import Array, Kernel, Pointer, exponentiate, helper, share
from tersely.models.cpu.vectors import LANES, at, fill, highest, load, total

Settings = tuple[float, float, int]  # a `Sampling`'s fields


def settings(words: int, sampling: Sampling) -> tuple[int, float, float, int]:
    """The arguments that follow the logits."""
    return words, float(sampling.temperature), float(sampling.top_p), sampling.top_k


@helper
def _weigh(x: Pointer, width: int, words: int, settings: Settings, target: int) -> tuple[float, float]:
    """Overwrite logits with unnormalised probabilities. Returns the highest logit, and their sum.

    Those that top-k and top-p leave out become 0, except a target: an update can move the edge.
    """
    temperature, top_p, top_k = settings
    for k in range(words, width):
        x[k] = -np.inf
    peak, whole = exponentiate(x, width, 1 / temperature)
    if top_k or top_p < 1:
        lowest, whole = _lowest_kept(x, width, whole, top_p, top_k), np.float32(0)
        for k in range(width):
            x[k] = x[k] if x[k] >= lowest or k == target else 0
        for k in range(0, width, LANES):
            whole += total(load(x, k))
    return peak, whole


@helper
def _lowest_kept(weights: Pointer, width: int, whole: float, top_p: float, top_k: int) -> float:
    """Only the weights above a floor are sorted, and the floor falls until they are enough."""
    found, floor = np.empty(width, np.float32), 2.0**-8
    while True:
        count = 0
        for start in range(0, width, LANES):
            if highest(load(weights, start)) > floor:
                for k in range(start, start + LANES):
                    found[count] = weights[k]
                    count += weights[k] > floor
        if floor == 0 or (count >= top_k if top_k else found[:count].sum() >= top_p * whole):
            break
        floor = floor / 16 if floor > 1e-12 else 0.0
    top = np.sort(found[:count])[::-1][: top_k or count]
    left = top_p * (top.sum() if top_k else whole) if top_p < 1 else np.inf
    lowest = 0.0
    for lowest in top:
        if (left := left - lowest) <= 0:
            break
    return lowest


@Kernel
def score(
    part: int,
    parts: int,
    logits: Array,
    words: int,
    temperature: float,
    top_p: float,
    top_k: int,
    targets: Array,
    logprobs: Array,
    sums: Array,
) -> None:
    """Each row's log-prob of its target. Leaves unnormalised probabilities, with their `sums`."""
    rows, width = logits.shape
    for row in share(part, parts, rows):
        chosen, settings = logits[row, targets[row]], (temperature, top_p, top_k)
        peak, sums[row] = _weigh(at(logits, row * width), width, words, settings, targets[row])
        logprobs[row] = (chosen - peak) / temperature - math.log(sums[row])


@Kernel
def choose(
    part: int,
    parts: int,
    logits: Array,
    words: int,
    temperature: float,
    top_p: float,
    top_k: int,
    draws: Array,
    tokens: Array,
    logprobs: Array,
) -> None:
    """The first token at which a row's running probability reaches its draw, or at 0 the likeliest."""
    rows, width = logits.shape
    for row in share(part, parts, rows):
        x = at(logits, row * width)
        token = 0 if temperature else _likeliest(x, words)
        settings = (temperature, top_p, top_k) if temperature else (1.0, 1.0, 0)
        whole = _weigh(x, width, words, settings, -1)[1]
        if temperature:
            token = _reach(x, width, draws[row] * whole)
        tokens[row], logprobs[row] = token, math.log(x[token] / whole)


@helper
def _likeliest(x: Pointer, words: int) -> int:
    whole, peaks = words // LANES * LANES, fill(x[0])
    for k in range(0, whole, LANES):
        peaks = max(peaks, load(x, k))
    peak = highest(peaks)
    for k in range(whole, words):
        peak = max(peak, x[k])
    for token in range(words):
        if x[token] == peak:
            return token
    return 0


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
