"""Published length-aware scores. Each takes one problem's responses and gives a score for each."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, pstdev
from typing import NamedTuple


class Outcome(NamedTuple):
    correct: bool
    tokens: int
    truncated: bool = False


def kimi(group: Sequence[Outcome], limit: int) -> list[float]:
    low, high = min(each.tokens for each in group), max(each.tokens for each in group)
    bonuses = [0.5 - (each.tokens - low) / (high - low) if high > low else 0.0 for each in group]
    return [
        1 + bonus if each.correct else min(0.0, bonus) for each, bonus in zip(group, bonuses, strict=True)
    ]


def arora(group: Sequence[Outcome], limit: int) -> list[float]:
    right = [each.tokens for each in group if each.correct] or [0]
    mean, spread = fmean(right), pstdev(right) or 1.0
    return [1 - 0.1 / (1 + math.exp((mean - e.tokens) / spread)) if e.correct else 0.0 for e in group]


def l1(group: Sequence[Outcome], target: int) -> list[float]:
    return [each.correct - 0.0003 * abs(target - each.tokens) for each in group]


def cosine(group: Sequence[Outcome], limit: int) -> list[float]:
    def score(each: Outcome) -> float:
        shortness = (1 + math.cos(math.pi * each.tokens / limit)) / 2
        return -10.0 if each.truncated else 1 + shortness if each.correct else -10 * shortness

    return list(map(score, group))


def overlong(group: Sequence[Outcome], limit: int) -> list[float]:
    """The penalty covers the last fifth of the limit, as in DAPO."""
    return [each.correct - max(0.0, 5 * each.tokens / limit - 4) for each in group]


def accuracy_alone(group: Sequence[Outcome], limit: int) -> list[float]:
    return [float(each.correct) for each in group]


LENGTH_REWARDS: dict[str, Callable[[Sequence[Outcome], int], list[float]]] = {
    "kimi": kimi,
    "arora": arora,
    "l1": l1,
    "cosine": cosine,
    "overlong": overlong,
    "none": accuracy_alone,
}
